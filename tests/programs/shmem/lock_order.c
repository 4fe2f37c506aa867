/* PEs that queue for a lock one after another get it in that order. */
#include <unistd.h>

#include "check.h"

static long lock, served;

int main(void)
{
    start(SHMEM_THREAD_SINGLE);
    if (me == 0)
        shmem_set_lock(&lock);
    shmem_barrier_all();
    usleep(200000 * (npes - me));
    if (me != 0)
        shmem_set_lock(&lock);
    CHECK(shmem_long_atomic_fetch_inc(&served, 0) == (npes - me) % npes);
    shmem_clear_lock(&lock);
    shmem_finalize();
    return 0;
}
