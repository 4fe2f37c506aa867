/* What the MPI test programs share. A failed check ends the job. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                              \
    ((condition) ? (void)0                                                                            \
                 : (fprintf(stderr, "%s:%d: rank %d: %s\n", __FILE__, __LINE__, me, #condition), exit(1)))
#define COUNT_OF(array) (int)(sizeof(array) / sizeof *(array))
#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

static int me, size, next, previous;

static inline void start(int level)
{
    int provided;
    MPI_Init_thread(NULL, NULL, level, &provided);
    MPI_Comm_rank(WORLD, &me), MPI_Comm_size(WORLD, &size);
    next = (me + 1) % size, previous = (me + size - 1) % size;
    CHECK(provided == level);
}

static inline int class_of(int code)
{
    MPI_Error_class(code, &code);
    return code;
}

/* `count` integers that depend on `seed`, and one more that is -1. */
static inline int *filled(int count, int seed)
{
    int *values = malloc((count + 1) * sizeof *values);
    for (int i = 0; i < count; i++)
        values[i] = seed * 1000003 + i;
    values[count] = -1;
    return values;
}

static inline int holds(const int *values, int count, int seed)
{
    for (int i = 0; i < count; i++)
        if (values[i] != seed * 1000003 + i)
            return 0;
    return 1;
}
