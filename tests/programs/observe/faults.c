/* Makes the mistake that the first argument names. Tests look up a case's line by its name. */
#include <pthread.h>
#include <unistd.h>

#include "../shmem/check.h"

static long flag, words[4], first_lock, second_lock;
static char local[1 << 20];

#define CASE(name) if (argc > 1 && !strcmp(argv[1], name))

static void *wait_for_flag(void *unused)
{
    shmem_long_wait_until(&flag, SHMEM_CMP_GT, 0); /* "in a thread" */
    return unused;
}

static void *set_flag_late(void *unused)
{
    sleep(4);
    shmem_long_atomic_set(&flag, 1, me);
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t thread;
    shmem_team_t team = SHMEM_TEAM_INVALID;
    shmem_ctx_t ctx = SHMEM_CTX_INVALID;
    start(SHMEM_THREAD_MULTIPLE);
    char *odd = shmem_malloc(100), *large = shmem_malloc(100000), *freed = shmem_malloc(100000);
    long *even = shmem_calloc(8, sizeof *even), *shrunk = shmem_realloc(shmem_malloc(4096), 64);
    shmem_free(freed);
    int last = me == npes - 1;

    CASE("counts differ") shmem_long_sum_reduce(SHMEM_TEAM_WORLD, words, words, last ? 2 : 3);
    CASE("roots differ") shmem_broadcastmem(SHMEM_TEAM_WORLD, odd, large, 8, last);
    CASE("kinds differ") last ? shmem_sync_all() : (void)shmem_long_sum_reduce(SHMEM_TEAM_WORLD, words, words, 1);
    CASE("operations differ") (last ? shmem_long_max_reduce : shmem_long_sum_reduce)(SHMEM_TEAM_WORLD, words, words, 1);
    if (argc > 1 && strstr(argv[1], "destroyed")) {
        shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, npes, NULL, 0, &team);
        shmem_team_create_ctx(team, 0, &ctx);
        shmem_team_destroy(team);
    }
    if (me == 0)
        CASE("lock of another") shmem_set_lock(&first_lock);
    shmem_barrier_all();
    if (last) {
        CASE("one byte over") shmem_putmem(odd, local, 101, 0);
        CASE("one index over") shmem_long_atomic_inc(&even[8], 0);
        CASE("large block") shmem_getmem(local, large + 50000, 50008, 0);
        CASE("local block") shmem_getmem(odd, large, 200, 0);
        CASE("strided") shmem_long_iput(even, words, 4, 1, 3, 0);
        CASE("signal") shmem_putmem_signal(odd, local, 8, (uint64_t *)&even[8], 1, SHMEM_SIGNAL_SET, 0);
        CASE("collective") shmem_long_fcollect(SHMEM_TEAM_WORLD, even, (long *)large, 5);
        CASE("shrunk") shmem_long_p(&shrunk[100], 1, 0);
        CASE("freed start") shmem_char_p(freed, 1, 0);
        CASE("freed middle") shmem_char_g(freed + 70000, 0);
        CASE("freed wait") shmem_long_wait_until((long *)freed, SHMEM_CMP_EQ, 1);
        CASE("lock of another") shmem_clear_lock(&first_lock);
        CASE("lock cleared twice") shmem_set_lock(&first_lock), shmem_clear_lock(&first_lock), shmem_clear_lock(&first_lock);
        CASE("destroyed context") shmem_ctx_create(0, &ctx), shmem_ctx_destroy(ctx), shmem_ctx_long_p(ctx, words, 1, 0);
        CASE("destroyed team") shmem_team_sync(team);
        CASE("context of a destroyed team") shmem_ctx_long_atomic_inc(ctx, words, 0);
        CASE("lost flag") shmem_long_wait_until(&flag, SHMEM_CMP_EQ, 1);
        CASE("heap words") shmem_long_wait_until_any(even, 8, NULL, SHMEM_CMP_NE, 0);
        CASE("joined thread") pthread_create(&thread, NULL, wait_for_flag, NULL), pthread_join(thread, NULL);
        CASE("late thread") pthread_create(&thread, NULL, set_flag_late, NULL), wait_for_flag(NULL), pthread_join(thread, NULL);
        CASE("slow peer") sleep(4);
        CASE("peer has left") shmem_long_wait_until(&words[2], SHMEM_CMP_LT, -5);
    }
    CASE("peer has left") return 0;
    CASE("crossed locks") shmem_set_lock(last ? &first_lock : &second_lock), shmem_sync_all(), shmem_set_lock(last ? &second_lock : &first_lock);
    CASE("leaks") for (int i = 0; i < 3; i++) shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, npes, NULL, 0, &team), shmem_team_create_ctx(team, 0, &ctx); /* "leaked" */
    CASE("leaks") shmem_team_destroy(team);
    CASE("held by PE 0") {
        /* A forked child is no PE. PE 0 lets the others go when the file exists. */
        if (me == 0 && fork() == 0) {
            while (access(argv[2], F_OK) && access(argv[3], F_OK) == 0)
                usleep(10000);
            _exit(0);
        }
        while (me == 0 && access(argv[2], F_OK))
            usleep(10000);
        if (me == 0)
            shmem_long_p(&flag, 1, npes - 1);
        if (last)
            shmem_long_wait_until(&flag, SHMEM_CMP_EQ, 1);
    }

    /* All of these reach exactly to the end of their blocks. */
    shmem_putmem(odd, local, 100, next), shmem_getmem(local, large, 100000, next), shmem_long_g(&even[7], next);
    shmem_long_p(&shrunk[7], 1, next), shmem_putmem(odd + 100, local, 0, next), shmem_long_iget(words, even + 7, 1, -7, 2, next);
    shmem_barrier_all(); /* "the last barrier" */
    shmem_finalize();
    return 0;
}
