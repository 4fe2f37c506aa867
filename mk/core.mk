# The core library, the commands, and the rules that every C interface shares.

COMMANDS := $(basename $(notdir $(wildcard tools/src/bin/*)))
WRAPPER_NAMES := oshc++ oshCC oshcxx mpicc mpicxx mpic++
LAUNCHER_NAMES := mpiexec mpirun
MAN := $(STAGE)/share/man/man1
CORE_OBJECTS := $(patsubst c-api/c/%.c,build/%.o,$(wildcard c-api/c/*.c))

stage: $(STAGE)/lib/libfarside.so $(STAGE)/share/doc/farside/README.md
stage: $(addprefix $(STAGE)/bin/,$(COMMANDS) $(WRAPPER_NAMES) $(LAUNCHER_NAMES))
stage: $(patsubst %,$(MAN)/%.1,$(COMMANDS) $(WRAPPER_NAMES) $(LAUNCHER_NAMES))

# Links the stubs in $< into the thin library $@, which finds the core beside itself.
LINK_STUBS = $(CC) $(LDFLAGS) -shared -o $@ $< -Wl,-soname,$(@F) -Wl,-rpath,'$$ORIGIN' -L$(STAGE)/lib -lfarside

# It is never unloaded, because it leaves handlers with libc.
$(STAGE)/lib/libfarside.so: $(CORE) $(CORE_OBJECTS) c-api/c/exports.map
	mkdir -p $(@D)
	$(CC) $(LDFLAGS) -shared -o $@ $(CORE_OBJECTS) -Wl,--whole-archive $(CORE) -Wl,--no-whole-archive \
		-Wl,-soname,$(@F),--version-script=c-api/c/exports.map,--gc-sections,--strip-debug,-z,nodelete,-z,defs \
		-Wl,-Bsymbolic-functions $(SYSTEM_LIBS)

build/%.o: c-api/c/%.c
	$(COMPILE) $< -o $@

build/%_stubs.o: $(GENERATED)/%_stubs.c c-api/c/startup.h
	$(COMPILE) $< -o $@

$(addprefix $(STAGE)/bin/,$(COMMANDS)): $(STAGE)/bin/%: $(RELEASE)/%
	install -D $< $@

$(addprefix $(STAGE)/bin/,$(WRAPPER_NAMES)): | $(STAGE)/bin/oshcc
	ln -sf oshcc $@

$(addprefix $(STAGE)/bin/,$(LAUNCHER_NAMES)): | $(STAGE)/bin/oshrun
	ln -sf oshrun $@

$(MAN)/%.1: tools/man/%.1
	install -D -m 644 $< $@

$(patsubst %,$(MAN)/%.1,$(WRAPPER_NAMES)): | $(MAN)/oshcc.1
	ln -sf oshcc.1 $@

$(patsubst %,$(MAN)/%.1,$(LAUNCHER_NAMES)): | $(MAN)/oshrun.1
	ln -sf oshrun.1 $@

$(STAGE)/include/%: $(GENERATED)/include/%
	install -D -m 644 $< $@

$(STAGE)/lib/%: c-api/packaging/% Cargo.toml
	mkdir -p $(@D)
	sed 's/@VERSION@/$(VERSION)/' $< > $@

$(STAGE)/share/doc/farside/README.md: README.md $(wildcard LICENSE-* CHANGELOG.md docs/*.* docs/plots/* examples/*.c examples/*.h examples/*.rs examples/*/*.rs)
	mkdir -p $(@D)
	cp -R --parents $^ $(@D)
