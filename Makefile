# Builds Farside into build/stage, a complete tree that `make install` copies.

PREFIX ?= /usr/local
DIST ?= dist
CARGO ?= cargo
CFLAGS ?= -O2

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
RELEASE := $(or $(CARGO_TARGET_DIR),target)/release
GENERATED := build/generated
STAGE := build/stage
CORE := $(RELEASE)/libfarside_c.a
STRICT := -Wall -Wextra -Werror
COMPILE := $(CC) $(CFLAGS) $(STRICT) -std=gnu11 -fPIC -fno-plt -I$(GENERATED)/include -Ic-api/c -c
PYTHON_SOURCES := benches/compare
SYSTEM_LIBS := -pthread -lm -ldl

.PHONY: all stage run test lint bench install dist clean
.DELETE_ON_ERROR:
.SECONDARY:

# Cargo and the generator decide what is stale among their files, and make then decides for the rest.
all:
	$(CARGO) build --release --package farside-c-api --package farside-c-generator --package farside-tools
	$(RELEASE)/farside-c-generator $(GENERATED)
	@$(MAKE) --no-print-directory --silent stage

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

install: all
	mkdir -p "$(DESTDIR)$(PREFIX)"
	cp -RP --remove-destination $(STAGE)/. "$(DESTDIR)$(PREFIX)"

dist: all
	mkdir -p "$(DIST)"
	tar -czf "$(DIST)"/farside-$(VERSION)-$$(uname -m).tar.gz --owner=0 --group=0 -C build \
		--transform 's,^stage,farside-$(VERSION),S' stage

clean:
	$(CARGO) clean
	rm -rf build dist
