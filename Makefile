# Builds Farside into build/stage, a complete tree that `make install` copies.

PREFIX ?= /usr/local
DIST ?= dist
CARGO ?= cargo
CFLAGS ?= -O2

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
# Not every shell expands the ~ in PREFIX=~/farside.
DESTINATION := $(DESTDIR)$(patsubst ~/%,$(HOME)/%,$(PREFIX))
RELEASE := $(or $(CARGO_TARGET_DIR),target)/release
GENERATED := build/generated
STAGE := build/stage
CORE := $(RELEASE)/libfarside_c.a
STRICT := -Wall -Wextra -Werror
COMPILE := $(CC) $(CFLAGS) $(STRICT) -std=gnu11 -fPIC -fno-plt -I$(GENERATED)/include -Ic-api/c -c
PYTHON_SOURCES := benches/compare
SOURCES := Makefile Cargo.toml Cargo.lock README.md CHANGELOG.md \
	$(shell find bootstrap c-api collectives compat docs examples mk osc runtime shmem tools transports)
# Whatever the umask was, everyone can use what is installed.
PACK := tar --create --owner=0 --group=0 --mode=go=rX
SYSTEM_LIBS := -pthread -lm -ldl

.PHONY: all stage run test lint bench install dist clean
.DELETE_ON_ERROR:
.SECONDARY:

# Cargo and the generator decide what is stale among their files, and make then decides for the rest.
all:
	$(CARGO) build --release --package farside-c-api --package farside-c-generator --package farside-tools
	$(RELEASE)/farside-c-generator $(GENERATED)
	@$(MAKE) --no-print-directory --silent stage
	@touch build/staged

# After `make`, `sudo make install` builds nothing, and so needs no Rust.
build/staged: $(SOURCES)
	$(MAKE) all

include mk/*.mk

run: all
	$(STAGE)/bin/oshcc -O2 $(STRICT) examples/stencil.c -o build/stencil
	$(STAGE)/bin/oshrun -n 4 build/stencil

test: all
	tests/run

lint: build/lint/bin/mypy
	build/lint/bin/ruff check --no-cache $(PYTHON_SOURCES)
	build/lint/bin/mypy --strict --scripts-are-modules --cache-dir build/lint/cache $(PYTHON_SOURCES)
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets -- -D warnings

build/lint/bin/mypy:
	python3 -m venv build/lint
	build/lint/bin/pip install --quiet ruff==0.12.0 mypy==1.16.1

bench: all
	benches/run

install: build/staged
	umask 022 && mkdir -p "$(DESTINATION)"
	$(PACK) -C $(STAGE) bin include lib share | \
		tar -xp --no-same-owner --no-overwrite-dir --keep-directory-symlink -C "$(DESTINATION)"

dist: build/staged
	mkdir -p "$(DIST)"
	$(PACK) -zf "$(DIST)"/farside-$(VERSION)-$$(uname -m).tar.gz -C build \
		--transform 's,^stage,farside-$(VERSION),S' stage

clean:
	$(CARGO) clean
	rm -rf build dist
