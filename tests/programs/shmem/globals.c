/* Global variables are symmetric, cost nothing untouched, lose no write, and are private after fork.
 * With an argument, peers are expected to reach them by messages. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

long initialized[3] = { 11, 22, 33 };
static char huge[1 << 30];
static long from_constructor, counted, in_handler;
static atomic_int stop;

static void child_handler(void) { in_handler = 1; }

__attribute__((constructor)) static void early(void)
{
    from_constructor = 44;
    pthread_atfork(NULL, NULL, child_handler);
}

static void *count(void *own)
{
    while (!stop)
        ++*(volatile long *)&counted, ++*(long *)own;
    return NULL;
}

static void forked_child_is_private(int depth)
{
    long before = initialized[1];
    int status, go[2];
    CHECK(pipe(go) == 0);
    pid_t child = fork();
    if (child == 0) {
        CHECK(read(go[0], &status, 1) == 1 && in_handler && initialized[1] == before && huge[sizeof huge - 1] == previous + 1);
        initialized[2] = -1, huge[12345] = 1;
        free(malloc(100000));
        if (depth == 0)
            in_handler = 0, initialized[2] = 33, huge[12345] = 0, forked_child_is_private(1);
        exit(0);
    }
    initialized[1]++;
    CHECK(write(go[1], "", 1) == 1 && waitpid(child, &status, 0) == child && status == 0);
    CHECK(initialized[2] == 33 && !huge[12345] && !in_handler);
}

int main(int argc, char **argv)
{
    long own = 0;
    pthread_t thread;
    (void)argv;
    pthread_create(&thread, NULL, count, &own);
    start(SHMEM_THREAD_FUNNELED);
    stop = 1;
    pthread_join(thread, NULL);
    CHECK(counted == own);

    if (shmem_team_n_pes(SHMEM_TEAM_SHARED) == npes && npes > 1)
        CHECK(!shmem_ptr(initialized, next) == (argc > 1) && !shmem_ptr(huge, next) == (argc > 1));
    CHECK(shmem_long_g(&initialized[2], next) == 33 && shmem_long_g(&from_constructor, next) == 44);
    shmem_char_p(&huge[sizeof huge - 1], me + 1, next);
    shmem_long_atomic_add(&initialized[0], 1, 0);
    shmem_barrier_all();
    CHECK(huge[sizeof huge - 1] == previous + 1 && initialized[0] == (me ? 11 : 11 + npes));

    forked_child_is_private(0);
    shmem_barrier_all();
    CHECK(shmem_long_g(&initialized[1], next) == 23);
    shmem_long_sum_reduce(SHMEM_TEAM_WORLD, (long *)huge + 10000, (long *)huge + 20000, 1000);
    CHECK(status_kib("RssShmem") < 8 * 1024 && status_kib("VmHWM") < 256 * 1024);
    shmem_finalize();
    return 0;
}
