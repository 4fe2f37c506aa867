/* Each family of OpenSHMEM 1.4 routines over all lengths. rust/src/sweep.rs has the same rows. */
#include <shmem.h>

#include "sweep.h"

enum { IN_FLIGHT = 16 };

static char *local, *source, *dest;
static long psync[2][SHMEM_SYNC_SIZE], *words;
static double *work[2];

/* Places in `words`, a cache line or more apart. */
enum { VALUE = 0, FLAG = 16, LOCK = 32, COUNTER = 48, WORDS = 96 };

static void align_processes(void) { shmem_barrier_all(); }
static long reporters_value(long value)
{
    words[VALUE] = value;
    shmem_barrier_all();
    value = shmem_long_g(words + VALUE, 0);
    shmem_barrier_all();
    return value;
}

#define FROM(length) fresh(OWN(local) + 21, length)
#define TO (OWN(dest) + 3)
#define SET 0, 0, npes
/* Back-to-back collectives alternate their destinations. */
#define RESULT (dest + 8 + i % 2 * room())

static void put(long n) { ORIGIN_LOOP { shmem_putmem(TO, FROM(bytes), bytes, target); shmem_quiet(); } }
static void get(long n) { ORIGIN_LOOP shmem_getmem(OWN(local) + 21, TO, bytes, target); }
static void iput(long n) { ORIGIN_LOOP { shmem_iput32(dest + 4, fresh(local, bytes), 3, 1, bytes / 4, target); shmem_quiet(); } }
static void iget(long n) { ORIGIN_LOOP shmem_iget32(local, dest + 4, 1, 3, bytes / 4, target); }
static void fetch_add(long n) { ORIGIN_LOOP shmem_long_atomic_fetch_add(words + COUNTER + 16 * lane, 1, target); }
static void lock(long n) { EVERY_PE_LOOP shmem_set_lock(words + LOCK), shmem_clear_lock(words + LOCK); shmem_barrier_all(); }
static void allocate(long n) { EVERY_PE_LOOP shmem_free(shmem_malloc(bytes)); }
static void shift(long n) { EVERY_PE_LOOP shmem_putmem(TO, FROM(bytes), bytes, (me + 1) % npes), shmem_barrier_all(); }

static void stream(long n)
{
    ORIGIN_LOOP {
        FROM(IN_FLIGHT * bytes);
        for (int k = 0; k < IN_FLIGHT; k++)
            shmem_putmem_nbi(TO + k * bytes, OWN(local) + 21 + k * bytes, bytes, target);
        shmem_quiet();
    }
}

/* The receiver reads what it was sent. */
static void ping_pong(long n)
{
    static long turn;
    for (long i = 0; i < 2 * n; i++) {
        turn++;
        if (i % 2 == me) {
            shmem_putmem(TO, FROM(bytes), bytes, !me), shmem_fence(), shmem_long_atomic_set(words + FLAG, turn, !me);
            continue;
        }
        shmem_long_wait_until(words + FLAG, SHMEM_CMP_EQ, turn);
        for (size_t at = 0; at < bytes; at += 64)
            (void)((volatile char *)TO)[at];
    }
}

static void barrier(long n) { EVERY_PE_LOOP shmem_barrier_all(); }
static void broadcast(long n) { EVERY_PE_LOOP { shmem_broadcast32(RESULT, me ? source : fresh(source, bytes), bytes / 4, 0, SET, psync[i & 1]); shmem_sync_all(); } }
static void reduce(long n) { EVERY_PE_LOOP shmem_double_sum_to_all((double *)RESULT, fresh(source, bytes), bytes / 8, SET, work[i & 1], psync[i & 1]); }
static void fcollect(long n) { EVERY_PE_LOOP shmem_fcollect32(RESULT, fresh(source, bytes), bytes / 4, SET, psync[i & 1]); }
static void collect(long n) { EVERY_PE_LOOP shmem_collect32(RESULT, fresh(source, bytes), (bytes / 4 + me % 2) / (1 + me % 2), SET, psync[i & 1]); }
static void alltoall(long n) { EVERY_PE_LOOP shmem_alltoall32(RESULT, fresh(source, bytes * npes), bytes / 4, SET, psync[i & 1]); }
static void alltoalls(long n) { EVERY_PE_LOOP shmem_alltoalls32(RESULT, fresh(source, 2 * bytes * npes), 3, 2, bytes / 4, SET, psync[i & 1]); }

static const struct family families[] = {
    { "put", put, 1, LONGEST, TWO_ONLY | THREADED },
    { "get", get, 1, LONGEST, TWO_ONLY | THREADED },
    { "stream", stream, 1, MiB, TWO_ONLY | THREADED },
    { "ping_pong", ping_pong, 1, LONG, TWO_ONLY },
    { "iput", iput, 4, MiB, TWO_ONLY },
    { "iget", iget, 4, MiB, TWO_ONLY },
    { "shift", shift, 1, LONG, 0 },
    { "fetch_add", fetch_add, 8, 1, THREADED },
    { "lock", lock, 8, 1, 0 },
    { "allocate", allocate, 1, LONG, 0 },
    { "barrier", barrier, 1, 1, 0 },
    { "broadcast", broadcast, 4, LONGEST, 0 },
    { "reduce", reduce, 8, LONG, 0 },
    { "fcollect", fcollect, 4, LONG, 0 },
    { "collect", collect, 4, MiB, 0 },
    { "alltoall", alltoall, 4, LONG, 0 },
    { "alltoalls", alltoalls, 4, 70001, 0 },
};

int main(void)
{
    int level = threads() > 1 ? SHMEM_THREAD_MULTIPLE : SHMEM_THREAD_SINGLE, given;
    shmem_init_thread(level, &given);
    me = shmem_my_pe(), npes = shmem_n_pes(), target = npes - 1;
    dest = shmem_align(PAGE, 2 * room()), source = shmem_align(PAGE, room()), words = shmem_calloc(WORDS, sizeof *words);
    local = private_buffer();
    for (int k = 0; k < 2; k++) {
        work[k] = shmem_malloc(LONG / 2);
        for (int i = 0; i < SHMEM_SYNC_SIZE; i++)
            psync[k][i] = SHMEM_SYNC_VALUE;
    }
    expect(npes > 1 && dest && source && work[1] && given >= level, "set-up (2 or more PEs, 1G heap)");
    filled(dest, 2 * room()), filled(source, room());
    sweep(families, sizeof families / sizeof *families);
    shmem_finalize();
    return 0;
}
