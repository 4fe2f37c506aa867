/* Replaces two routines, as a profiling tool does. */
#include <pshmem.h>

#include "check.h"

static int puts_seen, barriers_seen;
static long word;

void shmem_long_p(long *dest, long value, int pe)
{
    puts_seen++;
    pshmem_long_p(dest, value, pe);
}

void shmem_barrier_all(void)
{
    barriers_seen++;
    pshmem_barrier_all();
}

int main(void)
{
    start(SHMEM_THREAD_SINGLE);
    shmem_free(shmem_malloc(8));
    shmem_p(&word, me, next);
    shmem_barrier_all();
    shmem_finalize();
    CHECK(word == previous && puts_seen == 1 && barriers_seen == 1);
    return 0;
}
