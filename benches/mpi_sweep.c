/* Each family of MPI calls over all lengths. */
#include <mpi.h>

#include "sweep.h"

enum { IN_FLIGHT = 16, MOST_RANKS = 64 };

static char *source, *dest;
static MPI_Comm comms[2], ring;
static MPI_Win win;
static MPI_Aint base;

#define COMM comms[lane]
#define ROOT (i % npes)
#define FROM(length) fresh(OWN(source) + 21, length)
#define TO (OWN(dest) + 3)
/* The same for doubles. */
#define OPERAND(length) fresh(OWN(source), length)
#define RESULT (OWN(dest) + 8)
#define PLACE(offset) (base + lane * (MPI_Aint)(LONGEST / 2) + offset)

static void align_processes(void) { MPI_Barrier(MPI_COMM_WORLD); }
static long reporters_value(long value)
{
    MPI_Bcast(&value, 1, MPI_LONG, 0, MPI_COMM_WORLD);
    return value;
}

typedef int (*send_fn)(const void *, int, MPI_Datatype, int, int, MPI_Comm);

static inline void rally(long n, send_fn send, int count, MPI_Datatype type, size_t extent)
{
    for (long i = 0; i < 2 * n; i++)
        if (i % 2 == me)
            send(FROM(extent), count, type, !me, 0, COMM);
        else
            MPI_Recv(TO, count, type, !me, 0, COMM, MPI_STATUS_IGNORE);
}

static void ping_pong(long n) { rally(n, MPI_Send, bytes, MPI_BYTE, bytes); }
static void synchronous(long n) { rally(n, MPI_Ssend, bytes, MPI_BYTE, bytes); }

static void vector(long n)
{
    MPI_Datatype type;
    MPI_Type_vector(bytes / 12, 3, 5, MPI_INT, &type), MPI_Type_commit(&type);
    rally(n, MPI_Send, 1, type, bytes / 3 * 5);
    MPI_Type_free(&type);
}

static void stream(long n)
{
    MPI_Request requests[IN_FLIGHT];
    MPI_Status statuses[IN_FLIGHT];
    EVERY_PE_LOOP {
        for (int k = 0; k < IN_FLIGHT; k++)
            if (me == 0)
                MPI_Isend(fresh(OWN(source) + 21 + k * bytes, bytes), bytes, MPI_BYTE, 1, k, COMM, requests + k);
            else
                MPI_Irecv(TO + k * bytes, bytes, MPI_BYTE, 0, k, COMM, requests + k);
        MPI_Waitall(IN_FLIGHT, requests, statuses);
        if (me == 0)
            MPI_Recv(NULL, 0, MPI_BYTE, 1, 0, COMM, statuses);
        else
            MPI_Send(NULL, 0, MPI_BYTE, 0, 0, COMM);
    }
}

static void shift(long n) { EVERY_PE_LOOP MPI_Sendrecv(FROM(bytes), bytes, MPI_BYTE, (me + 1) % npes, 0, TO, bytes, MPI_BYTE, (me + npes - 1) % npes, 0, COMM, MPI_STATUS_IGNORE); }

static void put(long n) { ORIGIN_LOOP { MPI_Put(FROM(bytes), bytes, MPI_BYTE, target, PLACE(3), bytes, MPI_BYTE, win); MPI_Win_flush(target, win); } }
static void get(long n) { ORIGIN_LOOP { MPI_Get(OWN(dest) + 21, bytes, MPI_BYTE, target, PLACE(3), bytes, MPI_BYTE, win); MPI_Win_flush(target, win); } }
static void accumulate(long n) { ORIGIN_LOOP { MPI_Accumulate(OPERAND(bytes), bytes / 4, MPI_INT, target, PLACE(4), bytes / 4, MPI_INT, MPI_SUM, win); MPI_Win_flush(target, win); } }
static void get_accumulate(long n) { ORIGIN_LOOP { MPI_Get_accumulate(OPERAND(bytes), bytes / 4, MPI_INT, RESULT, bytes / 4, MPI_INT, target, PLACE(4), bytes / 4, MPI_INT, MPI_SUM, win); MPI_Win_flush(target, win); } }

static void barrier(long n) { EVERY_PE_LOOP MPI_Barrier(COMM); }
static void bcast(long n) { EVERY_PE_LOOP MPI_Bcast(me == ROOT ? FROM(bytes) : TO, bytes, MPI_BYTE, ROOT, COMM); }
static void gather(long n) { EVERY_PE_LOOP MPI_Gather(FROM(bytes), bytes, MPI_BYTE, TO, bytes, MPI_BYTE, ROOT, COMM); }
static void scatter(long n) { EVERY_PE_LOOP MPI_Scatter(FROM(me == ROOT ? bytes * npes : 0), bytes, MPI_BYTE, TO, bytes, MPI_BYTE, ROOT, COMM); }
static void allgather(long n) { EVERY_PE_LOOP MPI_Allgather(FROM(bytes), bytes, MPI_BYTE, TO, bytes, MPI_BYTE, COMM); }
static void alltoall(long n) { EVERY_PE_LOOP MPI_Alltoall(FROM(bytes * npes), bytes, MPI_BYTE, TO, bytes, MPI_BYTE, COMM); }
static void neighbors(long n) { EVERY_PE_LOOP MPI_Neighbor_alltoall(FROM(bytes * 2), bytes, MPI_BYTE, TO, bytes, MPI_BYTE, ring); }
static void reduce(long n) { EVERY_PE_LOOP MPI_Reduce(OPERAND(bytes), RESULT, bytes / 8, MPI_DOUBLE, MPI_SUM, ROOT, COMM); }
static void allreduce(long n) { EVERY_PE_LOOP MPI_Allreduce(OPERAND(bytes), RESULT, bytes / 8, MPI_DOUBLE, MPI_SUM, COMM); }
static void reduce_scatter(long n) { EVERY_PE_LOOP MPI_Reduce_scatter_block(OPERAND(bytes * npes), RESULT, bytes / 8, MPI_DOUBLE, MPI_SUM, COMM); }
/* A scan alone lets the low ranks run ahead. */
static void scan(long n) { EVERY_PE_LOOP MPI_Scan(OPERAND(bytes), RESULT, bytes / 8, MPI_DOUBLE, MPI_SUM, COMM), MPI_Barrier(COMM); }

static void alltoallv(long n)
{
    int counts[MOST_RANKS], places[MOST_RANKS];
    for (int rank = 0; rank < npes; rank++)
        counts[rank] = (me + rank) % 3 == 2 ? bytes / 2 : bytes, places[rank] = rank * bytes;
    EVERY_PE_LOOP MPI_Alltoallv(FROM(bytes * npes), counts, places, MPI_BYTE, TO, counts, places, MPI_BYTE, COMM);
}

#define AWAITED(start, ...) EVERY_PE_LOOP { MPI_Request request; start(__VA_ARGS__, COMM, &request), MPI_Wait(&request, MPI_STATUS_IGNORE); }
static void ibcast(long n) { AWAITED(MPI_Ibcast, me == ROOT ? FROM(bytes) : TO, bytes, MPI_BYTE, ROOT) }
static void iallreduce(long n) { AWAITED(MPI_Iallreduce, OPERAND(bytes), RESULT, bytes / 8, MPI_DOUBLE, MPI_SUM) }
static void ialltoall(long n) { AWAITED(MPI_Ialltoall, FROM(bytes * npes), bytes, MPI_BYTE, TO, bytes, MPI_BYTE) }

static void split(long n)
{
    EVERY_PE_LOOP {
        MPI_Comm made;
        MPI_Comm_split(COMM, 0, -me, &made), MPI_Barrier(made), MPI_Comm_free(&made);
    }
}

static const struct family families[] = {
    { "ping_pong", ping_pong, 1, LONGEST, TWO_ONLY | THREADED },
    { "synchronous", synchronous, 1, 70001, TWO_ONLY },
    { "vector", vector, 12, MiB, TWO_ONLY },
    { "stream", stream, 1, MiB, TWO_ONLY | THREADED },
    { "shift", shift, 1, LONG, 0 },
    { "put", put, 1, LONGEST, TWO_ONLY | THREADED },
    { "get", get, 1, LONGEST, TWO_ONLY | THREADED },
    { "accumulate", accumulate, 4, LONG, TWO_ONLY | THREADED },
    { "get_accumulate", get_accumulate, 4, MiB, TWO_ONLY },
    { "barrier", barrier, 1, 1, THREADED },
    { "bcast", bcast, 1, LONGEST, 0 },
    { "gather", gather, 1, LONG, 0 },
    { "scatter", scatter, 1, LONG, 0 },
    { "allgather", allgather, 1, LONG, 0 },
    { "alltoall", alltoall, 1, LONG, 0 },
    { "alltoallv", alltoallv, 1, MiB, 0 },
    { "neighbors", neighbors, 1, MiB, 0 },
    { "reduce", reduce, 8, LONG, 0 },
    { "allreduce", allreduce, 8, LONGEST, THREADED },
    { "reduce_scatter", reduce_scatter, 8, MiB, 0 },
    { "scan", scan, 8, MiB, 0 },
    { "ibcast", ibcast, 1, MiB, 0 },
    { "iallreduce", iallreduce, 8, MiB, 0 },
    { "ialltoall", ialltoall, 1, MiB, 0 },
    { "split", split, 1, 1, 0 },
};

int main(int argc, char **argv)
{
    int level = threads() > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, given, periodic = 1;
    MPI_Init_thread(&argc, &argv, level, &given);
    MPI_Comm_rank(MPI_COMM_WORLD, &me), MPI_Comm_size(MPI_COMM_WORLD, &npes);
    expect(npes > 1 && npes <= MOST_RANKS && given >= level, "set-up (2 to 64 ranks)");
    target = npes - 1;
    source = private_buffer(), dest = private_buffer();
    comms[0] = MPI_COMM_WORLD, MPI_Comm_dup(MPI_COMM_WORLD, comms + 1);
    MPI_Cart_create(MPI_COMM_WORLD, 1, &npes, &periodic, 0, &ring);
    if (npes == 2) {
        char *exposed;
        MPI_Win_allocate(room() + PAGE, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &exposed, &win);
        base = (char *)filled(on_page(exposed), room()) - exposed;
        MPI_Bcast(&base, 1, MPI_AINT, target, MPI_COMM_WORLD);
        MPI_Win_lock_all(0, win);
    }
    sweep(families, sizeof families / sizeof *families);
    if (npes == 2)
        MPI_Win_unlock_all(win), MPI_Win_free(&win);
    MPI_Comm_free(&ring), MPI_Comm_free(comms + 1);
    MPI_Finalize();
    return 0;
}
