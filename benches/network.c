/* What a stream of small operations, a round trip and a computing target cost across nodes.
 * Run it on two or more PEs that are on different nodes. PE 0 prints nanoseconds, each a median. */
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SAMPLES = 9, UPDATES = 1 << 21, BUCKET = 1 << 15, GETS = 1001, MiB = 1 << 20 };

static int me, npes;
static long bins, *table, *inbox, *inbox_counts, *buckets, *counts;
static char *local, *remote;
static long word, finished;

static double now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1e9 + t.tv_nsec;
}

static int by_value(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static void report(const char *name, double *ns, int count)
{
    qsort(ns, count, sizeof *ns, by_value);
    if (me == 0)
        printf("%s\t%.1f\n", name, ns[count / 2]);
}

static void measure(const char *name, void (*kernel)(long), long count)
{
    double ns[SAMPLES];
    for (int i = 0; i < SAMPLES; i++) {
        shmem_barrier_all();
        double start = now();
        kernel(count);
        ns[i] = (now() - start) / count;
    }
    shmem_barrier_all();
    report(name, ns, SAMPLES);
}

#define ON_PE_0(count) for (long i = 0; me == 0 && i < (count); i++)

static void put_stream(long n)
{
    ON_PE_0(n) shmem_long_p(&word, i, npes - 1);
    shmem_quiet();
}

static void get_stream(long n)
{
    ON_PE_0(n) shmem_getmem_nbi(local + i % 512 * 64, remote, 64, npes - 1);
    shmem_quiet();
}

static void round_trip(long n) { ON_PE_0(n) (void)shmem_long_g(&word, npes - 1); }

static void long_put(long n)
{
    ON_PE_0(n) {
        shmem_putmem(remote, local, MiB, npes - 1);
        shmem_quiet();
    }
}

/* The next update of a histogram that is spread over all PEs. */
static inline long next_bin(unsigned long *state, int *pe)
{
    *state = *state * 6364136223846793005UL + 1442695040888963407UL;
    *pe = (int)((*state >> 48) * npes >> 16);
    return (long)(*state >> 20) & (bins - 1);
}

static void histogram_plain(long n)
{
    unsigned long state = me;
    for (long i = 0; i < n; i++) {
        int pe;
        long bin = next_bin(&state, &pe);
        shmem_long_atomic_add(table + bin, 1, pe);
    }
    shmem_barrier_all();
}

/* Sorts the same updates by owner, and sends each owner its list to apply. */
static inline void bucketed(long n, int atomically)
{
    unsigned long state = me;
    for (long round = 0; round < n / BUCKET; round++) {
        long half = round % 2 * npes;
        memset(counts, 0, npes * sizeof *counts);
        for (int i = 0, pe; i < BUCKET; i++) {
            long bin = next_bin(&state, &pe);
            buckets[(long)pe * BUCKET + counts[pe]++] = bin;
        }
        for (int pe = 0; pe < npes; pe++) {
            shmem_long_put_nbi(inbox + (half + me) * BUCKET, buckets + (long)pe * BUCKET, counts[pe], pe);
            shmem_long_p(inbox_counts + half + me, counts[pe], pe);
        }
        shmem_barrier_all();
        for (long from = half; from < half + npes; from++)
            for (long i = 0, count = inbox_counts[from]; i < count; i++)
                if (atomically)
                    shmem_long_atomic_add(table + inbox[from * BUCKET + i], 1, me);
                else
                    table[inbox[from * BUCKET + i]]++;
    }
    shmem_barrier_all();
}

static void histogram_bucketed(long n) { bucketed(n, 1); }
static void histogram_bucketed_nonatomic(long n) { bucketed(n, 0); }

static void histograms(const char *size, long words)
{
    static long own, total;
    bins = words;
    table = shmem_calloc(bins, sizeof *table);
    const char *names[] = {"plain", "bucketed", "bucketed_nonatomic"};
    void (*kernels[])(long) = {histogram_plain, histogram_bucketed, histogram_bucketed_nonatomic};
    for (int k = 0; k < 3; k++) {
        char name[64];
        snprintf(name, sizeof name, "histogram_%s_%s", size, names[k]);
        measure(name, kernels[k], UPDATES);
    }
    own = 0;
    for (long i = 0; i < bins; i++)
        own += table[i];
    shmem_long_sum_reduce(SHMEM_TEAM_WORLD, &total, &own, 1);
    if (total != 3L * SAMPLES * UPDATES * npes) {
        fprintf(stderr, "the histogram holds %ld updates\n", total);
        shmem_global_exit(1);
    }
    shmem_free(table);
}

/* The target never calls the library. The gets are far enough apart that its progress thread sleeps in between. */
static void get_from_a_computing_target(void)
{
    static double ns[GETS];
    shmem_barrier_all();
    ON_PE_0(GETS) {
        for (double until = now() + 200e3; now() < until;) {}
        double start = now();
        (void)shmem_long_g(&word, npes - 1);
        ns[i] = now() - start;
    }
    if (me == 0)
        shmem_long_p(&finished, 1, npes - 1);
    while (me == npes - 1 && !__atomic_load_n(&finished, __ATOMIC_ACQUIRE)) {}
    report("get_from_computing_target", ns, GETS);
}

int main(void)
{
    shmem_init();
    me = shmem_my_pe(), npes = shmem_n_pes();
    local = calloc(1, MiB), remote = shmem_calloc(1, MiB);
    buckets = calloc((size_t)npes * BUCKET, sizeof *buckets), counts = calloc(npes, sizeof *counts);
    inbox = shmem_calloc(2L * npes * BUCKET, sizeof *inbox), inbox_counts = shmem_calloc(2 * npes, sizeof *inbox_counts);
    if (npes < 2 || !local || !remote || !buckets || !counts || !inbox || !inbox_counts) {
        fprintf(stderr, "this needs two or more PEs, and 1 MiB of memory for each\n");
        shmem_global_exit(1);
    }
    memset(local, 1, MiB);
    measure("put_stream_8B", put_stream, 1 << 20);
    measure("get_stream_64B", get_stream, 1 << 19);
    measure("round_trip", round_trip, 1000);
    measure("put_1MiB", long_put, 50);
    histograms("512KiB", 1 << 16);
    histograms("128MiB", 1 << 24);
    get_from_a_computing_target();
    shmem_finalize();
    return 0;
}
