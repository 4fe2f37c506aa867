# The OpenSHMEM library.

SHMEM_HEADERS := shmem.h shmemx.h pshmem.h

stage: $(addprefix $(STAGE)/include/,$(SHMEM_HEADERS) $(addprefix mpp/,$(SHMEM_HEADERS)))
stage: $(addprefix $(STAGE)/lib/,libshmem.so libshmem.a pkgconfig/shmem.pc pkgconfig/farside.pc)
stage: $(addprefix $(STAGE)/lib/cmake/Farside/,FarsideConfig.cmake FarsideConfigVersion.cmake)

$(STAGE)/lib/libshmem.so: build/shmem_stubs.o | $(STAGE)/lib/libfarside.so
	$(LINK_STUBS)

build/shmem_archive.o: $(GENERATED)/shmem_stubs.c c-api/c/startup.h
	$(COMPILE) -DFARSIDE_ARCHIVE $< -o $@

# All of the core that the stubs use, as one object with nothing else global. It cannot clash with
# another Rust library in the same program.
build/shmem_core.o: build/shmem_archive.o $(CORE_OBJECTS) $(CORE)
	nm -u $< | grep -o 'farside_.*' > $@.roots
	$(CC) -r -nostdlib -o $@ $(CORE_OBJECTS) $(CORE) $$(sed 's/^/-u/' $@.roots) \
		-Wl,--gc-sections,--force-group-allocation,--strip-debug
	objcopy --strip-unneeded --keep-global-symbols=$@.roots --remove-section=.llvmbc --remove-section=.llvmcmd $@

$(STAGE)/lib/libshmem.a: build/shmem_archive.o build/shmem_core.o
	mkdir -p $(@D)
	$(RM) $@
	$(AR) rcs $@ $^
