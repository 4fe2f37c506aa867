/* Rows for the routines that came after OpenSHMEM 1.4, each beside the older way to do the same.
 * They run on any number of PEs. */
#include <shmem.h>

#include "timing.h"

enum { KiB = 1024, MiB = 1024 * KiB, WORDS = 64 };

static int me, npes, target;
static size_t count;
static long *source, *dest, *flags, psync[2][SHMEM_SYNC_SIZE];
static uint64_t signal_word;
static shmem_team_t team;
static shmem_ctx_t ctx;
static volatile long sink;

static int is_reporter(void) { return me == 0; }
static void align_processes(void) { shmem_barrier_all(); }
static long reporters_value(long value)
{
    static long agreed;
    agreed = value;
    shmem_long_broadcast(SHMEM_TEAM_WORLD, &agreed, &agreed, 1, 0);
    return agreed;
}

/* An input with every cache line just written, as a real program's is. */
static long *fresh(size_t elements)
{
    for (size_t k = 0; k < elements; k += 8)
        source[k]++;
    return source;
}

#define EVERY_PE(name, ...) static void name(long n) { for (long i = 0; i < n; i++) { __VA_ARGS__; } }
#define ORIGIN(name, ...) static void name(long n) { for (long i = 0; me == 0 && i < n; i++) { __VA_ARGS__; } shmem_ctx_quiet(ctx); shmem_quiet(); }
#define SET 0, 0, npes

EVERY_PE(team_sync, shmem_team_sync(team))
EVERY_PE(set_sync, shmem_sync(0, 0, npes, psync[0]))
EVERY_PE(team_broadcast, shmem_long_broadcast(team, source, me == i % npes ? fresh(count) : source, count, i % npes))
EVERY_PE(set_broadcast, shmem_broadcast64(source, me == i % npes ? fresh(count) : source, count, i % npes, SET, psync[i & 1]))
EVERY_PE(team_reduce, shmem_long_sum_reduce(team, dest, fresh(count), count))
EVERY_PE(set_reduce, shmem_long_sum_to_all(dest, fresh(count), count, SET, dest + count, psync[i & 1]))
EVERY_PE(team_collect, shmem_long_collect(team, dest, fresh(count), count))
EVERY_PE(set_collect, shmem_collect64(dest, fresh(count), count, SET, psync[i & 1]))
EVERY_PE(team_fcollect, shmem_long_fcollect(team, dest, fresh(count), count))
EVERY_PE(set_fcollect, shmem_fcollect64(dest, fresh(count), count, SET, psync[i & 1]))
EVERY_PE(team_alltoall, shmem_long_alltoall(team, dest, fresh(count * npes), count))
EVERY_PE(set_alltoall, shmem_alltoall64(dest, fresh(count * npes), count, SET, psync[i & 1]))
EVERY_PE(team_alltoalls, shmem_long_alltoalls(team, dest, fresh(count * npes), 2, 1, count))
EVERY_PE(set_alltoalls, shmem_alltoalls64(dest, fresh(count * npes), 2, 1, count, SET, psync[i & 1]))
EVERY_PE(inscan, shmem_long_sum_inscan(team, dest, fresh(count), count))
EVERY_PE(exscan, shmem_long_sum_exscan(team, dest, fresh(count), count))
EVERY_PE(split, shmem_team_t part; shmem_team_split_strided(team, 0, 1, npes, NULL, 0, &part); shmem_team_destroy(part))

ORIGIN(put_signal, shmem_long_put_signal(dest, source, count, &signal_word, 1, SHMEM_SIGNAL_ADD, target))
ORIGIN(put_fence_add, shmem_long_put(dest, source, count, target); shmem_fence(); shmem_uint64_atomic_add(&signal_word, 1, target))
ORIGIN(ibput, shmem_long_ibput(dest, source, 6, 3, 3, count / 3 + 1, target))
ORIGIN(ibget, shmem_long_ibget(dest, source, 3, 6, 3, count / 3 + 1, target))
ORIGIN(ctx_p, shmem_ctx_long_p(ctx, dest, i, target))
ORIGIN(fetch_add_nbi, shmem_long_atomic_fetch_add_nbi(source + i % WORDS, dest, 1, target))
ORIGIN(pe_quiet, shmem_long_p(dest, i, target); shmem_pe_quiet(&target, 1))
ORIGIN(ctx_create, shmem_ctx_t made; shmem_ctx_create(0, &made); shmem_ctx_destroy(made))
ORIGIN(test_all, sink = shmem_long_test_all(flags, WORDS, NULL, SHMEM_CMP_EQ, 0))
ORIGIN(wait_any, sink = shmem_long_wait_until_any(flags, WORDS, NULL, SHMEM_CMP_EQ, 0))
ORIGIN(wait_some, size_t found[WORDS]; sink = shmem_long_wait_until_some(flags, WORDS, found, NULL, SHMEM_CMP_EQ, 0))

static void sized_rows(const char *stem, kernel_fn kernel, const char *older_stem, kernel_fn older)
{
    const char *labels[] = { "8B", "4K", "1M" };
    size_t sizes[] = { 8, 4 * KiB, MiB };
    for (int k = 0; k < 3; k++) {
        char name[64];
        count = sizes[k] / sizeof(long);
        snprintf(name, sizeof name, "%s_%s", stem, labels[k]), row(name, kernel);
        snprintf(name, sizeof name, "%s_%s", older_stem, labels[k]), row(name, older);
    }
}
#define BOTH_FORMS(name) sized_rows("team." #name, team_##name, "set." #name, set_##name)

int main(void)
{
    shmem_init();
    me = shmem_my_pe(), npes = shmem_n_pes(), target = npes - 1;
    source = shmem_calloc(2 * npes + 1, MiB), dest = shmem_calloc(2 * npes + 1, MiB), flags = shmem_calloc(WORDS, sizeof(long));
    expect(source && dest && !shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, npes, NULL, 0, &team) && !shmem_team_create_ctx(team, 0, &ctx), "set-up");

    row("team.sync", team_sync), row("set.sync", set_sync);
    BOTH_FORMS(broadcast), BOTH_FORMS(reduce), BOTH_FORMS(collect), BOTH_FORMS(fcollect), BOTH_FORMS(alltoall), BOTH_FORMS(alltoalls);
    sized_rows("team.inscan", inscan, "team.exscan", exscan);
    row("team.split_destroy", split);
    sized_rows("signal.put_signal", put_signal, "signal.put_fence_add", put_fence_add);
    sized_rows("blocks.ibput", ibput, "blocks.ibget", ibget);
    row("ctx.team_p_stream", ctx_p), row("ctx.create_destroy", ctx_create), row("ctx.p_pe_quiet", pe_quiet);
    row("atomic.fetch_add_nbi", fetch_add_nbi);
    row("wait.test_all_64", test_all), row("wait.any_64", wait_any), row("wait.some_64", wait_some);
    shmem_finalize();
    return 0;
}
