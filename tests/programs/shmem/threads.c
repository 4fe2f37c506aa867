/* Threads that communicate at once: on the default context, on their own, and in collectives. */
#include <pthread.h>

#include "check.h"

enum { THREADS = 3, TURNS = 300 };
static shmem_team_t teams[THREADS];
static long total, lock, locked_total, flags[THREADS], sums[THREADS][2], psync[THREADS][SHMEM_SYNC_SIZE];

static void *work(void *argument)
{
    long id = (long)argument, *sum = sums[id];
    shmem_ctx_t ctx;
    CHECK(shmem_ctx_create(id % 2 ? SHMEM_CTX_PRIVATE : SHMEM_CTX_SERIALIZED, &ctx) == 0);
    for (long turn = 1; turn <= TURNS; turn++) {
        shmem_long_atomic_add(&total, 1, 0);
        CHECK(shmem_ctx_long_atomic_fetch_add(ctx, &total, 2, 0) >= 0);
        shmem_ctx_long_atomic_set(ctx, &flags[id], turn, next);
        shmem_long_wait_until(&flags[id], SHMEM_CMP_GE, turn);
        if (turn % 30)
            continue;
        sum[0] = id + turn;
        shmem_long_sum_reduce(teams[id], sum + 1, sum, 1);
        shmem_long_sum_to_all(sum, sum + 1, 1, 0, 0, npes, NULL, psync[id]);
        CHECK(sum[0] == (id + turn) * npes * npes);
        shmem_set_lock(&lock);
        shmem_long_p(&locked_total, shmem_long_g(&locked_total, 0) + 1, 0);
        shmem_clear_lock(&lock);
    }
    shmem_ctx_destroy(ctx);
    return NULL;
}

int main(void)
{
    pthread_t threads[THREADS];
    start(SHMEM_THREAD_MULTIPLE);
    for (long id = 0; id < THREADS; id++) {
        CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, npes, NULL, 0, &teams[id]) == 0);
        pthread_create(&threads[id], NULL, work, (void *)id);
    }
    for (int id = 0; id < THREADS; id++)
        pthread_join(threads[id], NULL);
    shmem_barrier_all();
    CHECK(me != 0 || (total == 3L * THREADS * TURNS * npes && locked_total == THREADS * TURNS / 30 * npes));
    shmem_finalize();
    return 0;
}
