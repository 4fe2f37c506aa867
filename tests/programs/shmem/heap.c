/* The symmetric heap. The first argument picks the test. */
#include <time.h>

#include "check.h"

#define MiB ((size_t)1 << 20)

/* Fills the next PE's block, and checks this PE's. */
static void use(char *block, size_t size, size_t step)
{
    CHECK(block);
    for (size_t at = size - 1; at < size; at -= step)
        shmem_char_p(block + at, (char)(me + at / step + 1), next);
    shmem_barrier_all();
    for (size_t at = size - 1; at < size; at -= step)
        CHECK(block[at] == (char)(previous + at / step + 1));
}

static void reuse(void)
{
    size_t sizes[] = { 1, 100, 5000, 3 * MiB + 1, 40 * MiB + 100 };
    for (size_t k = 0; k < COUNT(sizes); k++) {
        size_t size = sizes[k];
        char *dirty = shmem_malloc(size), *fence = shmem_malloc(1);
        memset(dirty, 1, size), *fence = 2;
        shmem_free(dirty);
        char *clean = shmem_calloc(size, 1);
        CHECK(clean == dirty && !memchr(clean, 1, size) && *fence == 2);

        /* It moves, grows where it is, and shrinks. */
        shmem_barrier_all();
        memset(clean, me + 3, size);
        for (size_t factor = 2; factor; factor = (factor + 1) % 4) {
            CHECK((clean = shmem_realloc(clean, factor * size + 64)));
            CHECK(shmem_char_g(clean, next) == next + 3 && shmem_char_g(clean + size - 1, next) == next + 3);
        }
        CHECK(shmem_realloc(clean, 1) == clean && *clean == me + 3 && !shmem_realloc(clean, 0));
        shmem_free(fence);
    }
    for (size_t align = 8; align <= 64 * MiB; align *= 8) {
        char *block = shmem_align(align, 10);
        CHECK((uintptr_t)block % align == 0);
        use(block, 10, 1);
    }
}

/* Far beyond any usual default, and committed only where it is touched. */
static void growth(void)
{
    char *block = shmem_malloc(1024 * MiB);
    use(block, 1024 * MiB, 128 * MiB);
    CHECK(status_kib("RssShmem") < 64 * 1024);
    memset(block, 1, 100 * MiB);
    shmem_free(block);
    CHECK(status_kib("RssShmem") < 64 * 1024);
}

static void impossible(void)
{
    char *kept = shmem_malloc(100);
    memset(kept, 5, 100);
    CHECK(!shmem_malloc((size_t)1 << 50) && !shmem_calloc(SIZE_MAX / 2, 3) && !shmem_realloc(kept, SIZE_MAX) && kept[99] == 5);
    shmem_barrier_all();
    use(kept, 100, 1);
}

/* Touches all that it is given, until it is refused. */
static void exhaust(void)
{
    size_t total = 0;
    for (char *block; (block = shmem_malloc(4 * MiB)); total += 4)
        memset(block, 1, 4 * MiB);
    if (me == 0)
        printf("%zu\n", total);
}

/* Allocates `count` small blocks and frees them in random order. Returns the processor time for each. */
static double churn(long count)
{
    static struct block { char *start, mark; } blocks[1000000];
    clock_t start = clock();
    for (long i = 0; i < count; i++) {
        blocks[i] = (struct block){ shmem_malloc(1 + i % 200), (char)i };
        *blocks[i].start = (char)i;
    }
    char *first = blocks[0].start;
    for (long left = count; left > 0; left--) {
        struct block *chosen = &blocks[random() % left];
        CHECK(*chosen->start == chosen->mark);
        shmem_free(chosen->start);
        *chosen = blocks[left - 1];
    }
    double each = (double)(clock() - start) / count;
    /* The gaps have all joined again. */
    CHECK(shmem_malloc(64 * count) == first);
    shmem_free(first);
    return each;
}

/* A block costs about 3 times as much among a million, for the cache misses. A search would cost 100 times. */
static void small_blocks(void)
{
    double few = churn(10000);
    CHECK(churn(1000000) < 20 * few);
}

/* Prints what the kernel says about the mapping of a block. */
static void pages(void)
{
    char *block = shmem_align(2 * MiB, 8 * MiB), command[200];
    use(block, 8 * MiB, MiB);
    snprintf(command, sizeof command, "grep -h -A25 ^%lx /proc/$PPID/smaps; grep ^%lx /proc/$PPID/numa_maps; true", (long)block, (long)block);
    CHECK(system(command) == 0);
}

int main(int argc, char **argv)
{
    start(SHMEM_THREAD_SINGLE);
#define CASE(name) if (argc > 1 && !strcmp(argv[1], #name)) name(); else
    CASE(reuse) CASE(growth) CASE(impossible) CASE(exhaust) CASE(small_blocks) CASE(pages)
        use(shmem_malloc(atol(argv[1])), atol(argv[1]), 16 * MiB);
    shmem_finalize();
    return 0;
}
