/* Sorts random keys. Each PE owns a range of values. A sender reserves room in the owner's buffer
 * with one fetching add, and fills it with one put. */
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>

#include "mix.h"

enum { KEYS_PER_PE = 100000, CAPACITY = 2 * KEYS_PER_PE };

static long received;
/* How far the keys' number and sum have changed, and how many are out of order. All must be 0. */
static uint64_t faults[3];

static int by_value(const void *a, const void *b)
{
    uint32_t x = *(const uint32_t *)a, y = *(const uint32_t *)b;
    return (x > y) - (x < y);
}

static int owner(uint32_t key)
{
    return (int)((uint64_t)key * shmem_n_pes() >> 32);
}

int main(void)
{
    shmem_init();
    int me = shmem_my_pe();
    uint32_t *keys = malloc(KEYS_PER_PE * sizeof *keys), *bucket = shmem_malloc(CAPACITY * sizeof *bucket);
    for (long i = 0; i < KEYS_PER_PE; i++) {
        keys[i] = (uint32_t)mix((uint64_t)me * KEYS_PER_PE + i);
        faults[0]--, faults[1] -= keys[i];
    }

    qsort(keys, KEYS_PER_PE, sizeof *keys, by_value);
    for (long first = 0, end = 0; first < KEYS_PER_PE; first = end) {
        int pe = owner(keys[first]);
        while (end < KEYS_PER_PE && owner(keys[end]) == pe)
            end++;
        long place = shmem_atomic_fetch_add(&received, end - first, pe);
        if (place + end - first > CAPACITY) {
            fprintf(stderr, "bucket_sort: the bucket of PE %d is full\n", pe);
            shmem_global_exit(1);
        }
        shmem_put_nbi(bucket + place, keys + first, end - first, pe);
    }
    shmem_barrier_all();
    qsort(bucket, received, sizeof *bucket, by_value);

    for (long i = 0; i < received; i++) {
        faults[0]++, faults[1] += bucket[i];
        faults[2] += owner(bucket[i]) != me || (i > 0 && bucket[i - 1] > bucket[i]);
    }
    shmem_sum_reduce(SHMEM_TEAM_WORLD, faults, faults, 3);
    int wrong = faults[0] || faults[1] || faults[2];
    if (me == 0)
        printf("bucket_sort: %d keys on each of %d PEs: %s\n", KEYS_PER_PE, shmem_n_pes(), wrong ? "WRONG" : "correct");
    free(keys);
    shmem_free(bucket);
    shmem_finalize();
    return wrong;
}
