/* Joins the job, passes as many barriers as its argument says, and leaves. */
#include <shmem.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    shmem_init();
    for (long barriers = argc > 1 ? atol(argv[1]) : 0; barriers > 0; barriers--)
        shmem_barrier_all();
    shmem_finalize();
    return 0;
}
