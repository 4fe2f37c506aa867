/* MPI and OpenSHMEM in one program. Each of the two arguments names the one that goes first. */
#include "check.h"

#include <shmem.h>

static int flag;

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    if (!strcmp(argv[1], "mpi"))
        start(MPI_THREAD_SINGLE), shmem_init();
    else
        shmem_init(), start(MPI_THREAD_SINGLE);
    CHECK(shmem_my_pe() == me && shmem_n_pes() == size);

    /* The send has to go on while its rank waits in OpenSHMEM. */
    enum { LENGTH = 200000 };
    int *values = filled(LENGTH, me), sum;
    MPI_Request request = MPI_REQUEST_NULL;
    if (me == 0)
        MPI_Isend(values, LENGTH, MPI_INT, 1, 0, WORLD, &request), shmem_int_wait_until(&flag, SHMEM_CMP_EQ, 1);
    if (me == 1)
        MPI_Recv(values, LENGTH, MPI_INT, 0, 0, WORLD, IGNORE), CHECK(holds(values, LENGTH, 0)), shmem_int_p(&flag, 1, 0);
    MPI_Wait(&request, IGNORE);

    if (!strcmp(argv[2], "mpi")) {
        MPI_Finalize();
        CHECK(shmem_int_g(&flag, 0) == 1), shmem_finalize();
    } else {
        shmem_finalize();
        MPI_Allreduce(&flag, &sum, 1, MPI_INT, MPI_SUM, WORLD), CHECK(sum == 1), MPI_Finalize();
    }
    return 0;
}
