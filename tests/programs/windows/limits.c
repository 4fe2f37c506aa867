/* Many, large and empty things. */
#include "check.h"

#include <dirent.h>
#include <malloc.h>
#include <pthread.h>

/* Half of them lie eight bytes apart, and the others have a page each. */
static void many_regions(void)
{
    enum { N = 10000, PAGE = 4096 };
    static MPI_Aint own[N], theirs[N];
    static long values[N];
    char *dense = calloc(N / 2, 16), *sparse = map(N / 2 * PAGE, MAP_PRIVATE);
    MPI_Win win;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    for (int i = 0; i < N; i++) {
        char *region = i % 2 ? dense + i / 2 * 16 : sparse + i / 2 * PAGE;
        MPI_Win_attach(win, region, 8), MPI_Get_address(region, own + i);
        values[i] = i + me;
    }
    MPI_Sendrecv(own, N, MPI_AINT, previous, 0, theirs, N, MPI_AINT, next, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Datatype all;
    MPI_Type_create_hindexed_block(N, 1, theirs, MPI_LONG, &all), MPI_Type_commit(&all);
    MPI_Win_fence(0, win);
    for (int i = 0; i < N; i++)
        MPI_Accumulate(values + i, 1, MPI_LONG, next, theirs[i], 1, MPI_LONG, MPI_SUM, win);
    MPI_Accumulate(values, N, MPI_LONG, next, 0, 1, all, MPI_SUM, win);
    MPI_Win_fence(0, win);
    for (int i = 0; i < N; i++) {
        CHECK(*(long *)own[i] == 2 * (i + previous));
        MPI_Win_detach(win, (void *)own[i]);
    }
    MPI_Win_free(&win), MPI_Type_free(&all), free(dense), munmap(sparse, N / 2 * PAGE);
}

static void many_requests(void)
{
    enum { N = 100000 };
    static MPI_Request requests[N];
    static int values[N];
    for (enum kind kind = 0; kind < KINDS; kind += kind ? 3 : 2) {
        struct window w = open_window(kind, sizeof values);
        MPI_Win_lock_all(0, w.win);
        for (int i = 0; i < N; i++)
            values[i] = i, MPI_Rput(values + i, 1, MPI_INT, next, w.base[next] + 4 * i, 1, MPI_INT, w.win, requests + i);
        MPI_Waitall(N, requests, MPI_STATUSES_IGNORE), MPI_Win_flush_all(w.win);
        for (int i = 0; i < N; i++)
            MPI_Rget(values + N - 1 - i, 1, MPI_INT, next, w.base[next] + 4 * i, 1, MPI_INT, w.win, requests + i);
        MPI_Waitall(N - 1, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < N - 1; i++)
            CHECK(values[N - 1 - i] == i);
        MPI_Win_unlock_all(w.win), close_window(&w);
        MPI_Wait(requests + N - 1, MPI_STATUS_IGNORE);
        CHECK(values[0] == N - 1);
    }
}

static void many_windows(void)
{
    enum { N = 1000 };
    static struct window w[N];
    for (int i = 0; i < N; i++)
        w[i] = open_window(i % KINDS, sizeof i);
    for (int i = 0; i < N; i++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, w[i].win);
        MPI_Put(&i, 1, MPI_INT, next, w[i].base[next], 1, MPI_INT, w[i].win), MPI_Win_unlock(next, w[i].win);
    }
    MPI_Barrier(WORLD);
    for (int i = 0; i < N; i++) {
        CHECK(*(int *)w[i].memory == i);
        close_window(w + i);
    }
}

static void over_4_gib(void)
{
    const MPI_Aint size = me == 0 ? (4L << 30) + 4096 : 0, last = (4L << 30) + 8;
    MPI_Datatype ends;
    MPI_Type_create_hvector(2, 1, last, MPI_INT, &ends), MPI_Type_commit(&ends);
    for (int allocate = 0; allocate < 2; allocate++) {
        char *memory = allocate ? NULL : map(size + 1, MAP_PRIVATE);
        int pair[2] = {1, 2}, got = 0;
        MPI_Win win;
        allocate ? MPI_Win_allocate(size, 1, MPI_INFO_NULL, WORLD, &memory, &win) : MPI_Win_create(memory, size, 1, MPI_INFO_NULL, WORLD, &win);
        MPI_Win_fence(0, win);
        if (next == 0)
            MPI_Put(pair, 2, MPI_INT, 0, 0, 1, ends, win);
        MPI_Win_fence(0, win), MPI_Get(&got, 1, MPI_INT, 0, last, 1, MPI_INT, win), MPI_Win_fence(0, win);
        CHECK(got == 2 && (me != 0 || (*(int *)memory == 1 && *(int *)(memory + last) == 2)));
        MPI_Win_free(&win);
        if (!allocate)
            munmap(memory, size + 1);
    }
    MPI_Type_free(&ends);
}

static void empty_and_alone(void)
{
    MPI_Win win;
    int own = 0, *none;
    MPI_Win_create(NULL, 0, 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, win), MPI_Put(NULL, 0, MPI_INT, next, 0, 0, MPI_INT, win), MPI_Win_unlock(next, win);
    MPI_Win_free(&win), MPI_Win_allocate(0, 1, MPI_INFO_NULL, WORLD, &none, &win), MPI_Win_fence(0, win), MPI_Win_free(&win);
    MPI_Win_create(&own, sizeof own, 1, MPI_INFO_NULL, MPI_COMM_SELF, &win);
    MPI_Win_fence(0, win), MPI_Accumulate(&ranks, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, win), MPI_Win_fence(0, win);
    MPI_Win_free(&win);
    CHECK(own == ranks);
}

static void *use_own_windows(void *comm)
{
    for (int turn = 0; turn < 20; turn++) {
        int *memory = calloc(1, sizeof turn), value = turn + *(MPI_Comm *)comm;
        MPI_Win win;
        MPI_Win_create(memory, sizeof turn, 1, MPI_INFO_NULL, *(MPI_Comm *)comm, &win);
        MPI_Win_fence(0, win), MPI_Put(&value, 1, MPI_INT, next, 0, 1, MPI_INT, win), MPI_Win_fence(0, win);
        MPI_Sendrecv_replace(&value, 1, MPI_INT, next, 0, previous, 0, *(MPI_Comm *)comm, MPI_STATUS_IGNORE);
        CHECK(*memory == value);
        MPI_Win_free(&win), free(memory);
    }
    return NULL;
}

static void window_per_thread(void)
{
    pthread_t threads[4];
    MPI_Comm comms[4];
    for (int i = 0; i < 4; i++)
        MPI_Comm_dup(WORLD, comms + i), pthread_create(threads + i, NULL, use_own_windows, comms + i);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < 4; i++)
        MPI_Comm_free(comms + i);
}

struct usage {
    long heap, shared_kib, mappings, descriptors;
};

static struct usage measure(void)
{
    struct usage usage = {.heap = mallinfo2().uordblks + mallinfo2().hblkhd};
    char line[512];
    FILE *maps = fopen("/proc/self/maps", "r"), *status = fopen("/proc/self/status", "r");
    DIR *descriptors = opendir("/proc/self/fd");
    while (fgets(line, sizeof line, maps))
        usage.mappings++;
    while (fgets(line, sizeof line, status))
        sscanf(line, "RssShmem: %ld", &usage.shared_kib);
    while (readdir(descriptors))
        usage.descriptors++;
    fclose(maps), fclose(status), closedir(descriptors);
    return usage;
}

/* A few of the windows are busy enough to be adopted. */
static struct usage usage_after(int windows)
{
    for (int turn = 0; turn < windows; turn++) {
        struct window w = open_window(turn % KINDS, 20000);
        MPI_Win_fence(0, w.win);
        for (int i = turn % 97 ? 1 : 3000; i > 0; i--)
            MPI_Accumulate(&turn, 1, MPI_INT, next, w.base[next], 1, MPI_INT, MPI_REPLACE, w.win);
        MPI_Win_fence(0, w.win);
        CHECK(*(int *)w.memory == turn);
        close_window(&w);
    }
    return measure();
}

/* Pools of buffers grow now and then, but a leak shows in every period. */
static void no_leaks(void)
{
    struct usage first = usage_after(600), before = first;
    int steady_periods = 0;
    for (int period = 0; period < 5; period++) {
        struct usage after = usage_after(2000);
        steady_periods += after.heap - before.heap < 8000 && after.shared_kib - before.shared_kib < 16;
        before = after;
    }
    CHECK(steady_periods > 0 && before.mappings - first.mappings < 8 && before.descriptors == first.descriptors);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(no_leaks), TEST(many_regions), TEST(many_requests), TEST(many_windows), TEST(over_4_gib),
        TEST(empty_and_alone), TEST(window_per_thread),
    };
    return run_tests(argc, argv, MPI_THREAD_MULTIPLE, tests, COUNT(tests));
}
