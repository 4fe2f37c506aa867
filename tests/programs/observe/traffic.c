/* Traffic that is known exactly. The first argument picks the pattern. */
#include <shmemx.h>
#include <signal.h>
#include <unistd.h>

#include "../shmem/check.h"

static long word, lock;
static uint64_t signal_word;
static char local[4096];

/* PE p sends 10 (p + 1) blocks of 1,000 bytes to the next PE, and much else that is the same on all. */
static void ring(void)
{
    char *block = shmem_malloc(4096);
    for (int i = 0; i < 10 * (me + 1); i++)
        shmem_putmem(block, local, 1000, next);
    for (int i = 0; i < 5; i++)
        shmem_getmem(local, block, 100, next);
    for (int i = 0; i < 7; i++)
        shmem_long_atomic_inc(&word, next);
    shmem_int_iput((int *)(block + 2048), (int *)local, 3, 2, 6, next);
    shmem_putmem_signal(block + 3072, local, 16, &signal_word, 1, SHMEM_SIGNAL_ADD, next);
    shmem_quiet();
    shmem_set_lock(&lock), shmem_clear_lock(&lock);
    if (me == 0)
        usleep(300000);
    shmem_barrier_all();
    shmem_long_sum_reduce(SHMEM_TEAM_WORLD, &word, &word, 1);
    CHECK(word == 7 * npes);
}

static uint64_t counter(const char *name)
{
    uint64_t value;
    CHECK(shmemx_farside_counter(name, &value) == 0);
    return value;
}

static void own_counters(void)
{
    uint64_t value = 42;
    shmem_long_p(&word, 0, me);
    CHECK(counter("puts") == 0 && counter("shmem_long_p") == 0);
    shmem_barrier_all();
    shmemx_farside_count_start();
    shmemx_farside_count_start();
    ring();
    shmemx_farside_count_stop();
    shmem_long_p(&word, 0, me);
    CHECK(counter("puts") == 10u * (me + 1) + 2 && counter("bytes_put") == 10000u * (me + 1) + 40);
    CHECK(counter("gets") == 5 && counter("bytes_got") == 500 && counter("atomics") == 8);
    CHECK(counter("locks") == 1 && counter("flushes") == 1 && counter("internal_atomics") >= 2);
    CHECK(counter("shmem_getmem") == 5 && counter("shmem_long_p") == 0);
    CHECK(counter("wait_ns") <= counter("call_ns"));
    CHECK(shmemx_farside_counter("shmem_nonsense", &value) != 0 && value == 42);
    for (int index = 0; me == 0 && shmemx_farside_counter_name(index); index++)
        printf("%s %lu\n", shmemx_farside_counter_name(index), counter(shmemx_farside_counter_name(index)));
    CHECK(!shmemx_farside_counter_name(-1));
}

/* More calls than get an event each. */
static void flood(void)
{
    long before = status_kib("RssAnon");
    for (long i = 0; i < 600000; i++)
        shmem_long_p(&word, i, next);
    CHECK(status_kib("RssAnon") - before < 2048);
    shmem_barrier_all();
    CHECK(word == 599999);
    printf("done\n");
}

static void crash(void)
{
    ring();
    if (me == 1)
        usleep(600000), shmem_quiet(), raise(SIGKILL);
    shmem_long_wait_until(&word, SHMEM_CMP_LT, 0);
}

/* PE p sends p + 1 bytes to the next PE. */
static void steps(void)
{
    shmem_putmem(shmem_malloc(4096), local, me + 1, next);
}

/* Each kind of collective moves a different power of ten. */
static void collectives(void)
{
    char *dest = shmem_malloc(100000 * npes), *source = shmem_calloc(100000, npes);
    shmem_collectmem(SHMEM_TEAM_WORLD, dest, source, me + 1);
    shmem_alltoallmem(SHMEM_TEAM_WORLD, dest, source, 10);
    shmem_char_sum_reduce(SHMEM_TEAM_WORLD, dest, source, 100);
    shmem_char_sum_inscan(SHMEM_TEAM_WORLD, dest, source, 1000);
    shmem_team_t reversed;
    shmem_team_split_strided(SHMEM_TEAM_WORLD, npes - 1, -1, npes, NULL, 0, &reversed);
    shmem_broadcastmem(reversed, dest, source, 10000, 0);
}

static void again(void)
{
    steps();
    shmem_finalize();
    shmem_init();
    steps();
}

int main(int argc, char **argv)
{
    start(SHMEM_THREAD_SINGLE);
#define CASE(name) if (argc > 1 && !strcmp(argv[1], #name)) name(); else
    CASE(own_counters) CASE(flood) CASE(crash) CASE(steps) CASE(collectives) CASE(again) ring();
    shmem_finalize();
    return 0;
}
