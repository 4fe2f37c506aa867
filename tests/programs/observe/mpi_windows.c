/* Rank 0 makes known accesses to each kind of window of rank 1. An argument names a mistake. */
#include <mpi.h>
#include <string.h>

#define CASE(name) if (argc > 1 && !strcmp(argv[1], name))

int main(int argc, char **argv)
{
    static long own[100], local[100];
    long *allocated, old;
    int rank;
    MPI_Win windows[2];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Win_allocate(sizeof own, sizeof *own, MPI_INFO_NULL, MPI_COMM_WORLD, &allocated, &windows[0]);
    MPI_Win_create(own, sizeof own, sizeof *own, MPI_INFO_NULL, MPI_COMM_WORLD, &windows[1]);
    for (int kind = 0; kind < 2 && rank == 0; kind++) {
        MPI_Win window = windows[kind];
        CASE("no lock") MPI_Win_unlock(1, window);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
        CASE("overrun") MPI_Put(local, 100, MPI_LONG, 1, 1, 100, MPI_LONG, window);
        CASE("lock kept") MPI_Barrier(MPI_COMM_WORLD), MPI_Barrier(MPI_COMM_WORLD);
        MPI_Put(local, 50, MPI_LONG, 1, 0, 50, MPI_LONG, window);
        MPI_Put(local, 50, MPI_LONG, MPI_PROC_NULL, 0, 50, MPI_LONG, window);
        MPI_Get(local + 50, 20, MPI_LONG, 1, 50, 20, MPI_LONG, window);
        MPI_Accumulate(local, 4, MPI_LONG, 1, 80, 4, MPI_LONG, MPI_SUM, window);
        MPI_Fetch_and_op(local, &old, MPI_LONG, 1, 90, MPI_SUM, window);
        MPI_Win_flush(1, window);
        MPI_Win_unlock(1, window);
    }
    CASE("lock kept") MPI_Barrier(MPI_COMM_WORLD), MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, windows[0]), MPI_Win_unlock(1, windows[0]);
    MPI_Win_free(&windows[0]);
    MPI_Win_free(&windows[1]);
    return MPI_Finalize();
}
