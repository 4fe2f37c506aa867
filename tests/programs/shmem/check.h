/* What the OpenSHMEM test programs share. */
#ifndef CHECK_H
#define CHECK_H

#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                            \
    do {                                                                                            \
        if (!(condition)) {                                                                         \
            fprintf(stderr, "PE %d: %s:%d: %s: %s\n", me, __FILE__, __LINE__, __func__, #condition); \
            exit(1);                                                                                \
        }                                                                                           \
    } while (0)

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* Most tests write to the next PE and check what the previous one wrote. */
static int me, npes, next, previous;

static inline void start(int level)
{
    int provided = -1;
    CHECK(shmem_init_thread(level, &provided) == 0 && provided >= level);
    me = shmem_my_pe(), npes = shmem_n_pes();
    next = (me + 1) % npes, previous = (me + npes - 1) % npes;
}

/* A figure of /proc/self/status, in KiB. */
static inline long status_kib(const char *key)
{
    char line[256];
    long value = -1;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status))
        if (!strncmp(line, key, strlen(key)))
            value = atol(line + strlen(key) + 1);
    fclose(status);
    return value;
}

#endif
