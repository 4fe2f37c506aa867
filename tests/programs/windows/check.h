/* What the window test programs share. */
#ifndef CHECK_H
#define CHECK_H

#define _GNU_SOURCE
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static int me, ranks, next, previous;
/* What is being tested, for the message of a failed check. */
static const char *context = "";

#define CHECK(condition)                                                                                \
    do {                                                                                                \
        if (!(condition)) {                                                                             \
            fprintf(stderr, "rank %d: %s:%d: %s (%s)\n", me, __FILE__, __LINE__, #condition, context); \
            exit(1);                                                                                    \
        }                                                                                               \
    } while (0)

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define WORLD MPI_COMM_WORLD

struct test {
    const char *name;
    void (*run)(void);
};
#define TEST(name) {#name, name}

/* Runs the tests that the arguments name, or all. */
static inline int run_tests(int argc, char **argv, int level, const struct test *tests, int count)
{
    int provided, ran = 0;
    MPI_Init_thread(NULL, NULL, level, &provided);
    MPI_Comm_rank(WORLD, &me), MPI_Comm_size(WORLD, &ranks);
    next = (me + 1) % ranks, previous = (me + ranks - 1) % ranks;
    for (int i = 0; i < count; i++)
        for (int arg = argc > 1; arg < argc; arg++)
            if (argc == 1 || !strcmp(argv[arg], tests[i].name))
                tests[i].run(), MPI_Barrier(WORLD), ran++;
    CHECK(ran == (argc > 1 ? argc - 1 : count));
    return MPI_Finalize();
}

/* UNMOVABLE memory is never adopted, so it is always reached by messages. */
enum kind { ALLOCATED, MALLOC, UNMOVABLE, ALLOC_MEM, DYNAMIC, DYNAMIC_UNMOVABLE, KINDS };

/* A window of zeros on every rank, with a displacement unit of 1. */
struct window {
    MPI_Win win;
    enum kind kind;
    size_t size;
    void *memory;
    MPI_Aint base[16];
};

static inline void *map(size_t size, int sharing)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

static inline struct window open_window(enum kind kind, size_t size)
{
    static const char *const names[] = {"allocated", "malloc", "unmovable", "alloc_mem", "dynamic", "dynamic unmovable"};
    struct window w = {.kind = kind, .size = size};
    context = names[kind];
    if (kind == ALLOCATED)
        MPI_Win_allocate(size, 1, MPI_INFO_NULL, WORLD, &w.memory, &w.win);
    else if (kind == ALLOC_MEM)
        MPI_Alloc_mem(size, MPI_INFO_NULL, &w.memory);
    else
        w.memory = kind == MALLOC || kind == DYNAMIC ? malloc(size) : map(size, MAP_SHARED);
    memset(w.memory, 0, size);
    if (kind >= DYNAMIC) {
        MPI_Aint own;
        MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &w.win);
        MPI_Win_attach(w.win, w.memory, size);
        MPI_Get_address(w.memory, &own);
        MPI_Allgather(&own, 1, MPI_AINT, w.base, 1, MPI_AINT, WORLD);
    } else if (kind != ALLOCATED) {
        MPI_Win_create(w.memory, size, 1, MPI_INFO_NULL, WORLD, &w.win);
    }
    MPI_Barrier(WORLD);
    return w;
}

static inline void close_window(struct window *w)
{
    MPI_Win_free(&w->win);
    CHECK(w->win == MPI_WIN_NULL);
    if (w->kind == ALLOC_MEM)
        MPI_Free_mem(w->memory);
    else if (w->kind == MALLOC || w->kind == DYNAMIC)
        free(w->memory);
    else if (w->kind != ALLOCATED)
        munmap(w->memory, w->size);
}

static inline MPI_Group group_of(int rank)
{
    MPI_Group all, one;
    MPI_Comm_group(WORLD, &all), MPI_Group_incl(all, 1, &rank, &one), MPI_Group_free(&all);
    return one;
}

static inline int class_of(int code)
{
    int class;
    MPI_Error_class(code, &class);
    return class;
}

#endif
