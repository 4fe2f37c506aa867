/* Prints the most that any PE holds after init, a barrier and a put to a neighbour. */
#include <dirent.h>
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* The number after `key` in a file of /proc. */
static long field(const char *file, const char *key)
{
    char line[256];
    long value = 0;
    FILE *lines = fopen(file, "r");
    while (lines && fgets(line, sizeof line, lines))
        if (!strncmp(line, key, strlen(key)))
            value = atol(line + strlen(key));
    if (lines)
        fclose(lines);
    return value;
}

static long sockets(void)
{
    long count = 0;
    struct stat file;
    DIR *folder = opendir("/proc/self/fd");
    for (struct dirent *entry; (entry = readdir(folder));)
        count += !fstatat(dirfd(folder), entry->d_name, &file, 0) && S_ISSOCK(file.st_mode);
    closedir(folder);
    return count;
}

int main(void)
{
    static long held[3];
    shmem_init();
    shmem_long_p(held, 0, (shmem_my_pe() + 1) % shmem_n_pes());
    shmem_barrier_all();
    held[0] = field("/proc/self/smaps_rollup", "Pss:"), held[1] = field("/proc/self/status", "VmPTE:"), held[2] = sockets();
    shmem_long_max_reduce(SHMEM_TEAM_WORLD, held, held, 3);
    if (shmem_my_pe() == 0)
        printf("%3d PEs: %6ld KiB of memory, %5ld KiB of page tables, %3ld sockets\n", shmem_n_pes(), held[0], held[1], held[2]);
    shmem_finalize();
    return 0;
}
