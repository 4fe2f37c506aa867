/* Each family of MPI calls over all lengths. Transfers are timed on 2 ranks only. */
#include <mpi.h>

#include "sweep.h"

static char *source, *dest;
static MPI_Win win;

static void align_processes(void) { MPI_Barrier(MPI_COMM_WORLD); }
static long reporters_value(long value)
{
    MPI_Bcast(&value, 1, MPI_LONG, 0, MPI_COMM_WORLD);
    return value;
}

static void ping_pong(long n)
{
    for (long i = 0; i < 2 * n; i++)
        if (i % 2 == me)
            MPI_Send(fresh(source + 21, bytes), bytes, MPI_BYTE, !me, 0, MPI_COMM_WORLD);
        else
            MPI_Recv(dest + 3, bytes, MPI_BYTE, !me, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void put(long n) { ORIGIN_LOOP { MPI_Put(fresh(source + 21, bytes), bytes, MPI_BYTE, target, 3, bytes, MPI_BYTE, win); MPI_Win_flush(target, win); } }
static void get(long n) { ORIGIN_LOOP { MPI_Get(dest + 21, bytes, MPI_BYTE, target, 3, bytes, MPI_BYTE, win); MPI_Win_flush(target, win); } }
static void accumulate(long n) { ORIGIN_LOOP { MPI_Accumulate(fresh(source, bytes), bytes / 4, MPI_INT, target, 4, bytes / 4, MPI_INT, MPI_SUM, win); MPI_Win_flush(target, win); } }
static void bcast(long n) { EVERY_PE_LOOP MPI_Bcast(me == i % npes ? fresh(source + 1, bytes) : dest + 3, bytes, MPI_BYTE, i % npes, MPI_COMM_WORLD); }
static void reduce(long n) { EVERY_PE_LOOP MPI_Reduce(fresh(source, bytes), dest + 8, bytes / 8, MPI_DOUBLE, MPI_SUM, i % npes, MPI_COMM_WORLD); }
static void allreduce(long n) { EVERY_PE_LOOP MPI_Allreduce(fresh(source, bytes), dest + 8, bytes / 8, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); }
static void allgather(long n) { EVERY_PE_LOOP MPI_Allgather(fresh(source + 1, bytes), bytes, MPI_BYTE, dest + 3, bytes, MPI_BYTE, MPI_COMM_WORLD); }
static void alltoall(long n) { EVERY_PE_LOOP MPI_Alltoall(fresh(source + 1, bytes * npes), bytes, MPI_BYTE, dest + 3, bytes, MPI_BYTE, MPI_COMM_WORLD); }

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &me), MPI_Comm_size(MPI_COMM_WORLD, &npes);
    expect(npes > 1, "set-up (2 or more ranks)");
    target = npes - 1;
    size_t room = (npes == 2 ? LONGEST : LONGEST_COLLECTIVE) + SLACK, longest = npes == 2 ? LONGEST_COLLECTIVE : MiB;
    source = fresh(calloc(room, 1), room), dest = fresh(calloc(room, 1), room);
    if (npes == 2) {
        char *exposed;
        sweep("ping_pong", ping_pong, 1, LONGEST);
        MPI_Win_allocate(room, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &exposed, &win);
        fresh(exposed, room);
        MPI_Win_lock_all(0, win);
        sweep("put", put, 1, LONGEST), sweep("get", get, 1, LONGEST), sweep("accumulate", accumulate, 4, MiB);
        MPI_Win_unlock_all(win);
        MPI_Win_free(&win);
    }
    sweep("bcast", bcast, 1, longest), sweep("reduce", reduce, 8, longest), sweep("allreduce", allreduce, 8, longest);
    sweep("allgather", allgather, 1, MiB), sweep("alltoall", alltoall, 1, MiB);
    MPI_Finalize();
    return 0;
}
