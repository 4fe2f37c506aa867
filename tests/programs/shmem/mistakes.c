/* The last PE makes the mistake that the first argument names, while the others wait. */
#include <signal.h>
#include <unistd.h>

#include "check.h"

static long words[4], psync[SHMEM_SYNC_SIZE];
static const long constant = 1;

#define CASE(name) if (!strcmp(argv[argc - 1], name))

int main(int argc, char **argv)
{
    long on_stack = 0;
    shmem_ctx_t ctx;
    shmem_team_t team;
    CASE("put before init") shmem_long_p(words, 1, 0);
    CASE("query before init") shmem_my_pe();
    CASE("quiet before init") shmem_quiet();
    start(SHMEM_THREAD_SINGLE);
    char *block = shmem_malloc(100), *freed = shmem_malloc(100);
    shmem_free(freed);
    printf("PE %d was here\n", me);
    shmem_barrier_all();
    int last = me == npes - 1;

    CASE("sizes differ") shmem_malloc(last ? 200 : 100);
    CASE("size zero differs") shmem_malloc(last ? 0 : 100);
    CASE("double free") shmem_free(freed);
    CASE("counts differ") shmem_long_sum_reduce(SHMEM_TEAM_WORLD, words, words, last ? 2 : 3);
    CASE("splits differ") shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, last ? 1 : 2, NULL, 0, &team);
    CASE("after finalize") shmem_finalize(), shmem_long_g(words, 0);
    CASE("no finalize") return 0;
    CASE("failure after finalize") {
        shmem_finalize();
        if (!last)
            usleep(300000), printf("PE %d finished", me);
        return last ? 7 : 0;
    }
    if (last) {
        CASE("pe too high") shmem_long_p(words, 1, 17);
        CASE("pe negative") shmem_getmem(&on_stack, words, 8, -4);
        CASE("pe outside team") shmem_team_create_ctx(SHMEM_TEAM_SHARED, 0, &ctx), shmem_ctx_long_atomic_inc(ctx, words, 9);
        CASE("invalid context") shmem_ctx_long_g(SHMEM_CTX_INVALID, words, 0);
        CASE("null address") shmem_long_put((long *)16, words, 1, 0);
        CASE("stack address") shmem_long_atomic_add(&on_stack, 1, 0);
        CASE("private address") shmem_long_wait_until(malloc(8), SHMEM_CMP_EQ, 1);
        CASE("constant address") shmem_long_p((long *)&constant, 2, 0);
        CASE("private lock") shmem_set_lock(&on_stack);
        CASE("private collective") shmem_long_sum_reduce(SHMEM_TEAM_WORLD, &on_stack, words, 1);
        CASE("overrun") shmem_putmem(block, words, 1 << 30, 0);
        CASE("overflow") shmem_long_get(words, (long *)block, SIZE_MAX / 8 + 2, 0);
        CASE("strided overrun") shmem_long_iput((long *)block, words, -1, 1, 2, 0);
        CASE("misaligned") shmem_int_atomic_fetch_add((int *)(block + 2), 1, 0);
        CASE("inner free") shmem_free(block + 8);
        CASE("foreign free") shmem_free(words);
        CASE("alignment") shmem_align(24, 8);
        CASE("comparison") shmem_long_test(words, 42, 0);
        CASE("signal operation") shmem_putmem_signal(block, words, 8, (uint64_t *)words, 1, 42, 0);
        CASE("no list") shmem_pe_quiet(NULL, 2);
        CASE("root") shmem_broadcastmem(SHMEM_TEAM_WORLD, block, block, 1, 42);
        CASE("active set") shmem_barrier(0, 1, 42, psync);
        CASE("destroy world") shmem_team_destroy(SHMEM_TEAM_WORLD);
        CASE("leave early") return 0;
        CASE("crash") raise(SIGSEGV);
        CASE("killed") raise(SIGKILL);
        CASE("exit") exit(3);
        CASE("global exit") printf("no newline"), shmem_global_exit(42);
    }
    shmem_barrier_all();
    shmem_finalize();
    return 0;
}
