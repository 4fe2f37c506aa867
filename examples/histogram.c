/* Counts random samples into bins that are spread over the PEs, with one atomic add for each. */
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>

#include "mix.h"

enum { BINS_PER_PE = 1000, SAMPLES_PER_PE = 200000 };

static long wrong;

int main(void)
{
    shmem_init();
    long me = shmem_my_pe(), npes = shmem_n_pes(), bins = npes * BINS_PER_PE;
    long *counts = shmem_calloc(BINS_PER_PE, sizeof *counts);

    for (long sample = me * SAMPLES_PER_PE; sample < (me + 1) * SAMPLES_PER_PE; sample++) {
        long bin = mix(sample) % bins;
        shmem_atomic_add(&counts[bin / npes], 1, bin % npes);
    }
    shmem_barrier_all();

    /* Taking all samples out again by hand must leave every bin empty. */
    for (long sample = 0; sample < npes * SAMPLES_PER_PE; sample++) {
        long bin = mix(sample) % bins;
        counts[bin / npes] -= bin % npes == me;
    }
    for (long bin = 0; bin < BINS_PER_PE; bin++)
        wrong += labs(counts[bin]);
    shmem_sum_reduce(SHMEM_TEAM_WORLD, &wrong, &wrong, 1);
    if (me == 0)
        printf("histogram: %ld samples on %ld PEs: %s\n", npes * SAMPLES_PER_PE, npes, wrong ? "WRONG" : "correct");
    shmem_free(counts);
    shmem_finalize();
    return wrong != 0;
}
