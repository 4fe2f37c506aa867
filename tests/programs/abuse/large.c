/* Transfers and an allocation of over 4 GiB. Only marked bytes are ever written to the source. */
#include <sys/mman.h>

#include "../shmem/check.h"

#define SIZE (((size_t)4 << 30) + 12345)
#define MARK(at) ((char)((at) % 251 + 1))
#define EACH_MARK for (size_t at = SIZE - 1; at < SIZE; at -= 16777259)

int main(void)
{
    start(SHMEM_THREAD_SINGLE);
    char *block = shmem_malloc(SIZE), *local = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(block && local != MAP_FAILED);
    madvise(local, SIZE, MADV_HUGEPAGE);
    if (me == 0) {
        EACH_MARK local[at] = MARK(at);
        shmem_putmem(block, local, SIZE, next);
        EACH_MARK local[at] = 0;
        shmem_quiet();
        shmem_getmem(local, block, SIZE, next);
        EACH_MARK CHECK(local[at] == MARK(at) && local[at - 1] == 0);
    }
    shmem_barrier_all();
    if (previous == 0)
        EACH_MARK CHECK(block[at] == MARK(at));
    shmem_finalize();
    return 0;
}
