/* Many teams and contexts at once, and many made and destroyed without a leak. */
#include <dirent.h>

#include "check.h"

enum { TEAMS = 1000, CONTEXTS = 5 };
static shmem_team_t teams[TEAMS];
static long count;

static void round_of_teams(void)
{
    for (int i = 0; i < TEAMS; i++) {
        CHECK(shmem_team_split_strided(i ? teams[i - 1] : SHMEM_TEAM_WORLD, npes - 1, -1, npes, NULL, 0, &teams[i]) == 0);
        for (int k = 0; k < CONTEXTS; k++) {
            shmem_ctx_t ctx;
            CHECK(shmem_team_create_ctx(teams[i], 0, &ctx) == 0);
            shmem_ctx_long_atomic_inc(ctx, &count, shmem_team_translate_pe(SHMEM_TEAM_WORLD, next, teams[i]));
        }
    }
    /* Destroying a team completes and destroys its contexts. */
    for (int i = 0; i < TEAMS; i++)
        shmem_team_destroy(teams[i * 7 % TEAMS]);
    shmem_sync_all();
}

static int descriptors(void)
{
    int open = 0;
    DIR *folder = opendir("/proc/self/fd");
    while (readdir(folder))
        open++;
    closedir(folder);
    return open;
}

int main(void)
{
    start(SHMEM_THREAD_SINGLE);
    round_of_teams();
    CHECK(count == TEAMS * CONTEXTS);
    shmem_barrier_all();
    long shared = status_kib("RssShmem");
    round_of_teams();
    CHECK(status_kib("RssShmem") < shared + 1024);
    shmem_finalize();

    long size = status_kib("VmSize");
    int open = descriptors();
    for (int again = 0; again < 3; again++) {
        shmem_init();
        CHECK(shmem_malloc(1 << 20) && shmem_long_g(&count, next) == 2 * TEAMS * CONTEXTS);
        shmem_finalize();
    }
    CHECK(status_kib("VmSize") < size + (1 << 20) && descriptors() == open);
    return 0;
}
