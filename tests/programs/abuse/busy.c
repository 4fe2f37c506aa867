/* Initializes, communicates and finalizes, over and over, until it is killed. */
#include "../shmem/check.h"

int main(void)
{
    static long lock, words[4000];
    for (;;) {
        start(SHMEM_THREAD_SINGLE);
        long *block = shmem_calloc(COUNT(words), sizeof *block);
        for (int turn = 0; turn < 20; turn++) {
            shmem_set_lock(&lock);
            shmem_long_put(block, words, COUNT(words), next);
            shmem_clear_lock(&lock);
            shmem_long_sum_reduce(SHMEM_TEAM_WORLD, words, words, turn * 100);
        }
        shmem_finalize();
    }
}
