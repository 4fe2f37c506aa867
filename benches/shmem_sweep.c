/* Each family of OpenSHMEM 1.4 routines over all lengths. Transfers are timed on 2 PEs only. */
#include <shmem.h>

#include "sweep.h"

static char *local, *source, *dest;
static long psync[2][SHMEM_SYNC_SIZE];
static double *work[2];

static void align_processes(void) { shmem_barrier_all(); }
static long reporters_value(long value)
{
    *(long *)work[0] = value;
    shmem_barrier_all();
    value = shmem_long_g((long *)work[0], 0);
    shmem_barrier_all();
    return value;
}

#define SET 0, 0, npes
/* Back-to-back collectives alternate their destinations. */
#define DEST (dest + 8 + i % 2 * (LONGEST_COLLECTIVE + 64))

static void put(long n) { ORIGIN_LOOP { shmem_putmem(dest + 3, fresh(local + 21, bytes), bytes, target); shmem_quiet(); } }
static void get(long n) { ORIGIN_LOOP shmem_getmem(local + 21, dest + 3, bytes, target); }
static void iput(long n) { ORIGIN_LOOP { shmem_iput32(dest + 4, fresh(local, bytes), 3, 1, bytes / 4, target); shmem_quiet(); } }
static void broadcast(long n) { EVERY_PE_LOOP { shmem_broadcast32(DEST, me ? source : fresh(source, bytes), bytes / 4, 0, SET, psync[i & 1]); shmem_sync_all(); } }
static void reduce(long n) { EVERY_PE_LOOP shmem_double_sum_to_all((double *)DEST, fresh(source, bytes), bytes / 8, SET, work[i & 1], psync[i & 1]); }
static void fcollect(long n) { EVERY_PE_LOOP shmem_fcollect32(DEST, fresh(source, bytes), bytes / 4, SET, psync[i & 1]); }
static void alltoall(long n) { EVERY_PE_LOOP shmem_alltoall32(DEST, fresh(source, bytes * npes), bytes / 4, SET, psync[i & 1]); }

int main(void)
{
    shmem_init();
    me = shmem_my_pe(), npes = shmem_n_pes(), target = npes - 1;
    dest = shmem_calloc(npes == 2 ? LONGEST + SLACK : 2 * LONGEST_COLLECTIVE + SLACK, 1), source = shmem_calloc(LONGEST_COLLECTIVE, 1);
    for (int k = 0; k < 2; k++) {
        work[k] = shmem_malloc(LONGEST_COLLECTIVE / 2);
        for (int i = 0; i < SHMEM_SYNC_SIZE; i++)
            psync[k][i] = SHMEM_SYNC_VALUE;
    }
    expect(npes > 1 && dest && work[1], "set-up (2 or more PEs, 512M heap)");
    if (npes == 2) {
        local = fresh(malloc(LONGEST + SLACK), LONGEST + SLACK);
        sweep("put", put, 1, LONGEST), sweep("get", get, 1, LONGEST), sweep("iput", iput, 4, MiB);
    }
    size_t longest = npes == 2 ? LONGEST_COLLECTIVE : MiB;
    sweep("broadcast", broadcast, 4, longest), sweep("reduce", reduce, 8, longest);
    sweep("fcollect", fcollect, 4, MiB), sweep("alltoall", alltoall, 4, MiB);
    shmem_finalize();
    return 0;
}
