/* The headers are clean in every dialect, and leave common names to the program. */
#include <mpp/pshmem.h>
#include <mpp/shmem.h>
#include <mpp/shmemx.h>

int I, complex, FILE, EOF, NAN, errno, INT_MAX;
static shmem_ctx_t context = SHMEM_CTX_DEFAULT;
static shmem_team_t team = SHMEM_TEAM_WORLD;
static char sizes_are_equal[SHMEM_SYNC_SIZE == SHMEM_BARRIER_SYNC_SIZE && SHMEM_SYNC_SIZE == SHMEM_BCAST_SYNC_SIZE
    && SHMEM_SYNC_SIZE == SHMEM_COLLECT_SYNC_SIZE && SHMEM_SYNC_SIZE == SHMEM_REDUCE_SYNC_SIZE
    && SHMEM_SYNC_SIZE == SHMEM_ALLTOALL_SYNC_SIZE && SHMEM_SYNC_SIZE == SHMEM_ALLTOALLS_SYNC_SIZE ? 1 : -1];

int main(void)
{
    start_pes(0);
    shmem_ctx_quiet(context);
    return shmem_team_my_pe(team) != _my_pe() + sizes_are_equal[0];
}
