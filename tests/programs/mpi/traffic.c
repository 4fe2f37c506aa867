/* Seeded random traffic among all ranks, which mixes every length, early and late receives, and
 * one-way streams. Payload buffers pass from rank to rank, so it also watches the memory in use. */
#include <unistd.h>

#include "check.h"

enum { ROUNDS = 60, MOST = 12, LONGEST = 1 << 17 };

static unsigned long mixed(unsigned long x)
{
    x = (x ^ x >> 31) * 0x9e3779b97f4a7c15UL;
    return (x ^ x >> 29) * 0xbf58476d1ce4e5b9UL >> 20;
}

static int seed_of(int round, int from, int to, int k) { return mixed(((round * 64L + from) * 64 + to) * 64 + k + 1) % 2000; }

/* Some pairs are silent in a round, so that traffic is often one-way. */
static int messages(int round, int from, int to) { return seed_of(round, from, to, MOST) % 3 ? 0 : seed_of(round, from, to, MOST + 1) % MOST; }

static int length(int seed) { return mixed(seed + 1) % (LONGEST >> seed % 17); }

static void receive_all(int round, MPI_Request *requests, int **buffers)
{
    for (int from = 0; from < size; from++)
        for (int k = 0; k < messages(round, from, me); k++) {
            int at = from * MOST + k, count = length(seed_of(round, from, me, k));
            buffers[at] = filled(count, -1);
            if (requests)
                MPI_Irecv(buffers[at], count, MPI_INT, from, 0, WORLD, requests + at);
            else
                MPI_Recv(buffers[at], count + k % 2, MPI_INT, from, MPI_ANY_TAG, WORLD, IGNORE);
        }
}

static void play(int round)
{
    int slots = size * MOST, style = seed_of(round, me, me, MOST + 2) % 3;
    MPI_Request *requests = malloc(2 * slots * sizeof *requests);
    MPI_Status *statuses = malloc(2 * slots * sizeof *statuses);
    int **buffers = calloc(2 * slots, sizeof *buffers);
    for (int i = 0; i < 2 * slots; i++)
        requests[i] = MPI_REQUEST_NULL;
    if (style == 0)
        receive_all(round, requests, buffers);
    for (int to = 0; to < size; to++)
        for (int k = 0; k < messages(round, me, to); k++) {
            int at = slots + to * MOST + k, seed = seed_of(round, me, to, k);
            (seed % 5 ? MPI_Isend : MPI_Issend)(buffers[at] = filled(length(seed), seed), length(seed), MPI_INT, to, 0, WORLD, requests + at);
        }
    if (round % 2)
        MPI_Barrier(WORLD);
    if (style != 0)
        receive_all(round, style == 1 ? requests : NULL, buffers);
    MPI_Waitall(2 * slots, requests, statuses);
    for (int from = 0; from < size; from++)
        for (int k = 0; k < messages(round, from, me); k++) {
            int seed = seed_of(round, from, me, k), *got = buffers[from * MOST + k];
            CHECK(holds(got, length(seed), seed) && got[length(seed)] == -1);
        }
    for (int i = 0; i < 2 * slots; i++)
        free(buffers[i]);
    free(requests), free(statuses), free(buffers);
}

static long shared_kib(void)
{
    char line[256];
    long kib = -1;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status) && sscanf(line, "RssShmem: %ld", &kib) != 1) {}
    fclose(status);
    return kib;
}

/* Each rank passes one message on for every two that it gets. Rank 0 sends 150 MB. */
static void a_stream_takes_no_more_memory_as_it_goes(void)
{
    enum { COUNT = 5000, TURNS = 7500 };
    int *values = filled(COUNT, 0);
    long before = shared_kib();
    for (int turn = 0; turn < TURNS >> (me ? me - 1 : 0); turn++) {
        if (me > 0)
            MPI_Recv(values, COUNT, MPI_INT, previous, 1, WORLD, IGNORE);
        if (me + 1 < size && (me == 0 || turn % 2))
            MPI_Send(values, COUNT, MPI_INT, next, 1, WORLD);
    }
    CHECK(before >= 0 && shared_kib() - before < 32 * 1024 && holds(values, COUNT, 0));
    free(values);
}

/* Rank 0 makes no call but to receive from rank 1, whose next message is always there. */
static void a_long_send_advances_during_other_receives(void)
{
    enum { TURNS = 20000 };
    int *values = filled(LONGEST, 0), neighbours, unit, value;
    volatile int *arrived;
    MPI_Aint bytes;
    MPI_Comm node;
    MPI_Win win;
    MPI_Request request;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node), MPI_Comm_size(node, &neighbours);
    MPI_Win_allocate_shared(sizeof *arrived, 1, MPI_INFO_NULL, node, &arrived, &win);
    MPI_Win_shared_query(win, 0, &bytes, &unit, &arrived);
    *arrived = 0;
    MPI_Barrier(WORLD);
    for (int turn = 0; neighbours > 2 && turn < TURNS; turn++) {
        if (me == 1)
            MPI_Send(&turn, 1, MPI_INT, 0, 2, WORLD);
        if (me == 2 && turn == 0)
            MPI_Recv(values, LONGEST, MPI_INT, 0, 2, WORLD, IGNORE), *arrived = 1;
        if (me != 0)
            continue;
        if (turn == 10)
            MPI_Isend(values, LONGEST, MPI_INT, 2, 2, WORLD, &request);
        if (!*arrived)
            usleep(200);
        MPI_Recv(&value, 1, MPI_INT, 1, 2, WORLD, IGNORE);
        if (turn == TURNS - 1)
            CHECK(*arrived), MPI_Wait(&request, IGNORE);
    }
    MPI_Win_free(&win), MPI_Comm_free(&node), free(values);
}

int main(void)
{
    start(MPI_THREAD_SINGLE);
    for (int round = 0; round < ROUNDS; round++)
        play(round);
    a_stream_takes_no_more_memory_as_it_goes();
    a_long_send_advances_during_other_receives();
    MPI_Finalize();
    return 0;
}
