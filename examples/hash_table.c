/* A hash table that is spread over the PEs, with linear probing. A compare-and-swap claims a slot,
 * so inserts need no lock and no help from the slot's owner. */
#include <shmem.h>
#include <stdio.h>

#include "mix.h"

enum { KEYS_PER_PE = 2000, SLOTS_PER_PE = 4 * KEYS_PER_PE };

/* Key 0 marks a free slot. */
static struct slot {
    uint64_t key, value;
} *table;
static long wrong;

/* The slot of a key's nth probe, and its PE. */
static struct slot *probe(uint64_t key, uint64_t n, int *pe)
{
    uint64_t index = (mix(key) + n) % ((uint64_t)SLOTS_PER_PE * shmem_n_pes());
    *pe = (int)(index / SLOTS_PER_PE);
    return &table[index % SLOTS_PER_PE];
}

static void insert(uint64_t key, uint64_t value)
{
    for (uint64_t n = 0;; n++) {
        int pe;
        struct slot *slot = probe(key, n, &pe);
        uint64_t found = shmem_atomic_compare_swap(&slot->key, 0, key, pe);
        if (found == 0 || found == key) {
            shmem_p(&slot->value, value, pe);
            return;
        }
    }
}

/* The key's value, or 0. */
static uint64_t find(uint64_t key)
{
    for (uint64_t n = 0;; n++) {
        int pe;
        struct slot copy, *slot = probe(key, n, &pe);
        shmem_getmem(&copy, slot, sizeof copy, pe);
        if (copy.key == 0 || copy.key == key)
            return copy.value;
    }
}

int main(void)
{
    shmem_init();
    uint64_t me = shmem_my_pe(), npes = shmem_n_pes();
    table = shmem_calloc(SLOTS_PER_PE, sizeof *table);

    for (uint64_t key = 1 + me; key <= npes * KEYS_PER_PE; key += npes)
        insert(key, key * key);
    shmem_barrier_all();

    /* Look up what the next PE inserted, and as many keys that nobody did. */
    for (uint64_t key = 1 + (me + 1) % npes; key <= 2 * npes * KEYS_PER_PE; key += npes)
        wrong += find(key) != (key <= npes * KEYS_PER_PE ? key * key : 0);
    shmem_sum_reduce(SHMEM_TEAM_WORLD, &wrong, &wrong, 1);
    if (me == 0)
        printf("hash_table: %d keys on each of %d PEs: %s\n", KEYS_PER_PE, (int)npes, wrong ? "WRONG" : "correct");
    shmem_free(table);
    shmem_finalize();
    return wrong != 0;
}
