/* Prints each PE's peak resident memory in KiB. */
#include "check.h"

int main(void)
{
    start(SHMEM_THREAD_SINGLE);
    printf("%ld\n", status_kib("VmHWM"));
    shmem_finalize();
    return 0;
}
