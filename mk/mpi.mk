# The MPI library, also under the name that Debian's MPICH has.

stage: $(STAGE)/include/mpi.h $(addprefix $(STAGE)/lib/,libmpi.so libmpich.so.12 pkgconfig/mpi.pc)

$(STAGE)/lib/libmpi.so.12: build/mpi_stubs.o | $(STAGE)/lib/libfarside.so
	$(LINK_STUBS)

$(STAGE)/lib/libmpi.so $(STAGE)/lib/libmpich.so.12: $(STAGE)/lib/libmpi.so.12
	ln -sf $(<F) $@
