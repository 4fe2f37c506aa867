/* What a window knows of itself, and what it refuses. */
#include "check.h"

#define FAILS(class, call) CHECK(class_of(call) == MPI_ERR_##class)

static int deleted, handled;

static int count_deletion(MPI_Win win, int key, void *value, void *extra)
{
    (void)win, (void)key, (void)extra;
    deleted += (int)(intptr_t)value;
    return MPI_SUCCESS;
}

static void note_error(MPI_Win *win, int *code, ...)
{
    (void)win;
    handled = class_of(*code);
}

static void *attribute(MPI_Win win, int key)
{
    void *value;
    int found;
    MPI_Win_get_attr(win, key, &value, &found);
    return found ? value : &deleted;
}

static int has_hint(MPI_Win win, const char *key, const char *expected)
{
    char value[64];
    int len = sizeof value, found;
    MPI_Info info;
    MPI_Win_get_info(win, &info), MPI_Info_get_string(info, key, &len, value, &found), MPI_Info_free(&info);
    return found && !strcmp(value, expected);
}

static void queries(void)
{
    static int global[5];
    char name[MPI_MAX_OBJECT_NAME];
    int key, len, same;
    MPI_Win win;
    MPI_Info info;
    MPI_Group own, all;
    MPI_Errhandler handler;
    MPI_Info_create(&info), MPI_Info_set(info, "accumulate_ordering", " WAW, rar"), MPI_Info_set(info, "no_locks", "maybe");
    MPI_Win_create(global, sizeof global, 4, info, WORLD, &win);
    CHECK(attribute(win, MPI_WIN_BASE) == global && *(MPI_Aint *)attribute(win, MPI_WIN_SIZE) == sizeof global);
    CHECK(*(int *)attribute(win, MPI_WIN_DISP_UNIT) == 4 && *(int *)attribute(win, MPI_WIN_MODEL) == MPI_WIN_UNIFIED);
    CHECK(*(int *)attribute(win, MPI_WIN_CREATE_FLAVOR) == MPI_WIN_FLAVOR_CREATE);
    CHECK(has_hint(win, "accumulate_ordering", "rar,waw") && has_hint(win, "no_locks", "false"));
    MPI_Info_set(info, "no_locks", "True"), MPI_Win_set_info(win, info), MPI_Info_free(&info);
    CHECK(has_hint(win, "no_locks", "true"));
    MPI_Win_set_name(win, "halo"), MPI_Win_get_name(win, name, &len);
    CHECK(len == 4 && !strcmp(name, "halo") && MPI_Win_f2c(MPI_Win_c2f(win)) == win);
    MPI_Win_get_name(MPI_WIN_NULL, name, &len);
    CHECK(!strcmp(name, "MPI_WIN_NULL"));
    MPI_Win_get_group(win, &own), MPI_Comm_group(WORLD, &all), MPI_Group_compare(own, all, &same);
    CHECK(same == MPI_IDENT);
    MPI_Group_free(&own), MPI_Group_free(&all);

    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, count_deletion, &key, NULL);
    MPI_Win_set_attr(win, key, (void *)1), MPI_Win_delete_attr(win, key);
    CHECK(deleted == 1 && attribute(win, key) == &deleted);
    MPI_Win_set_attr(win, key, (void *)10), MPI_Win_free_keyval(&key);
    MPI_Win_create_errhandler(note_error, &handler), MPI_Win_set_errhandler(win, handler), MPI_Errhandler_free(&handler);
    MPI_Win_call_errhandler(win, MPI_ERR_OTHER);
    CHECK(handled == MPI_ERR_OTHER && MPI_Win_unlock(0, win) != MPI_SUCCESS && handled == MPI_ERR_RMA_SYNC);

    MPI_Win_fence(0, win), MPI_Put(&me, 1, MPI_INT, next, 4, 1, MPI_INT, win), MPI_Win_fence(0, win);
    MPI_Win_free(&win);
    CHECK(global[4] == previous && deleted == 11);
}

/* Rank r of a node has r ints, side by side unless gaps are allowed. */
static void shared_memory(void)
{
    int rank, size, unit, *own, *theirs, *first;
    MPI_Aint bytes;
    MPI_Comm node;
    MPI_Info info;
    MPI_Win win;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &rank), MPI_Comm_size(node, &size), MPI_Info_create(&info);
    for (int gaps = 0; gaps < 2; gaps++) {
        MPI_Info_set(info, "alloc_shared_noncontig", gaps ? "true" : "false");
        MPI_Win_allocate_shared(rank * sizeof(int), sizeof(int), info, node, &own, &win);
        for (int i = 0; i < rank; i++)
            own[i] = rank;
        MPI_Win_fence(0, win);
        if (size > 1)
            MPI_Accumulate(&rank, 1, MPI_INT, size - 1, 0, 1, MPI_INT, MPI_SUM, win);
        MPI_Win_fence(0, win);
        MPI_Win_shared_query(win, MPI_PROC_NULL, &bytes, &unit, &first);
        CHECK(bytes == (size > 1 ? 4 : 0));
        for (int r = 1; r < size; r++) {
            MPI_Win_shared_query(win, r, &bytes, &unit, &theirs);
            CHECK(bytes == 4 * r && unit == 4 && (gaps || theirs == first + r * (r - 1) / 2));
            CHECK(theirs[0] == r + (r == size - 1 ? size * r / 2 : 0));
        }
        MPI_Win_free(&win);
    }
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    if (size < ranks)
        FAILS(RMA_SHARED, MPI_Win_allocate_shared(8, 1, info, WORLD, &own, &win));
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Info_free(&info), MPI_Comm_free(&node);
}

/* Each access starts or ends outside the window. It is refused, now or at the flush, and writes nothing. */
static void ranges(void)
{
    enum { SIZE = 200000 };
    static char ones[2 * SIZE], zeros[SIZE];
    static const int accesses[][3] = {{SIZE, 1, 0}, {SIZE - 4, 8, 0}, {-1, 8, 0}, {8, SIZE, 0}, {0, SIZE / 2 + 1, 1}, {SIZE - 6, 4, 1}};
    memset(ones, 1, sizeof ones);
    for (enum kind kind = 0; kind < KINDS; kind++) {
        struct window w = open_window(kind, SIZE);
        MPI_Datatype spaced;
        MPI_Type_create_resized(MPI_BYTE, 0, 2, &spaced), MPI_Type_commit(&spaced);
        MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
        for (int i = 0; i < 6 * COUNT(accesses); i++) {
            int *access = (int *)accesses[i / 6], n = access[1], target = i % 2 ? me : next, code;
            MPI_Aint at = w.base[target] + access[0];
            MPI_Datatype type = access[2] ? spaced : MPI_BYTE;
            MPI_Win_lock(MPI_LOCK_SHARED, target, 0, w.win);
            if (i % 3 == 0)
                code = MPI_Put(ones, n, MPI_BYTE, target, at, n, type, w.win);
            else if (i % 3 == 1)
                code = MPI_Accumulate(ones, n, MPI_BYTE, target, at, n, type, MPI_BOR, w.win);
            else
                code = MPI_Get(ones + SIZE, n, MPI_BYTE, target, at, n, type, w.win);
            int later = MPI_Win_unlock(target, w.win);
            FAILS(RMA_RANGE, code ? code : later);
        }
        MPI_Win_lock_all(0, w.win);
        FAILS(RMA_RANGE, MPI_Put(ones, 1, MPI_BYTE, next, INT64_MIN, 1, MPI_BYTE, w.win));
        MPI_Barrier(WORLD);
        CHECK(!memcmp(w.memory, zeros, SIZE));
        MPI_Barrier(WORLD);
        CHECK(!MPI_Put(ones, 1, MPI_BYTE, next, w.base[next] + SIZE - 1, 1, MPI_BYTE, w.win) && !MPI_Win_flush(next, w.win));
        MPI_Barrier(WORLD);
        CHECK(((char *)w.memory)[SIZE - 1] == 1);
        if (kind >= DYNAMIC) {
            MPI_Win_detach(w.win, w.memory), MPI_Barrier(WORLD);
            int code = MPI_Put(ones, 1, MPI_BYTE, next, w.base[next], 1, MPI_BYTE, w.win), later = MPI_Win_flush(next, w.win);
            FAILS(RMA_RANGE, code ? code : later);
            MPI_Barrier(WORLD);
            CHECK(*(char *)w.memory == 0);
        }
        MPI_Win_unlock_all(w.win), MPI_Type_free(&spaced);
        close_window(&w);
    }
}

static void epochs(void)
{
    struct window w = open_window(DYNAMIC, 8);
    MPI_Win win = w.win;
    MPI_Request request;
    int flag;
#define PUT(rank) MPI_Put(&me, 1, MPI_INT, rank, w.base[next], 1, MPI_INT, win)
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    FAILS(RMA_SYNC, PUT(next));
    FAILS(RMA_SYNC, MPI_Compare_and_swap(&me, &me, &flag, MPI_INT, next, w.base[next], win));
    FAILS(RMA_SYNC, MPI_Win_unlock(next, win));
    FAILS(RMA_SYNC, MPI_Win_unlock_all(win));
    FAILS(RMA_SYNC, MPI_Win_flush(next, win));
    FAILS(RMA_SYNC, MPI_Win_flush_local_all(win));
    FAILS(RMA_SYNC, MPI_Win_complete(win));
    FAILS(RMA_SYNC, MPI_Win_wait(win));
    FAILS(RMA_SYNC, MPI_Win_test(win, &flag));
    MPI_Win_fence(0, win);
    FAILS(RMA_SYNC, MPI_Rput(&me, 1, MPI_INT, next, w.base[next], 1, MPI_INT, win, &request));
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    FAILS(RMA_SYNC, PUT(next));

    MPI_Win_lock(MPI_LOCK_SHARED, me, 0, win);
    if (ranks > 1)
        FAILS(RMA_SYNC, PUT(next));
    FAILS(RMA_SYNC, MPI_Win_lock(MPI_LOCK_SHARED, me, 0, win));
    FAILS(RMA_SYNC, MPI_Win_lock_all(0, win));
    FAILS(RMA_SYNC, MPI_Win_fence(0, win));
    FAILS(RMA_SYNC, MPI_Win_start(MPI_GROUP_EMPTY, 0, win));
    FAILS(RMA_SYNC, MPI_Win_free(&win));
    MPI_Win_unlock(me, win), MPI_Win_start(MPI_GROUP_EMPTY, 0, win), MPI_Win_post(MPI_GROUP_EMPTY, 0, win);
    FAILS(RMA_SYNC, PUT(next));
    FAILS(RMA_SYNC, MPI_Win_lock(MPI_LOCK_SHARED, me, 0, win));
    FAILS(RMA_SYNC, MPI_Win_post(MPI_GROUP_EMPTY, 0, win));
    MPI_Win_complete(win), MPI_Win_wait(win), MPI_Win_lock_all(0, win);
    FAILS(RMA_SYNC, MPI_Win_unlock(me, win));
    FAILS(RANK, PUT(ranks));
    CHECK(PUT(MPI_PROC_NULL) == MPI_SUCCESS);
    FAILS(BUFFER, MPI_Put(NULL, 1, MPI_INT, next, w.base[next], 1, MPI_INT, win));
    FAILS(TRUNCATE, MPI_Put(w.base, 2, MPI_INT, next, w.base[next], 1, MPI_INT, win));
    FAILS(TYPE, MPI_Accumulate(&me, 1, MPI_INT, next, w.base[next], 1, MPI_FLOAT, MPI_SUM, win));
    FAILS(TYPE, MPI_Compare_and_swap(&me, &me, &flag, MPI_FLOAT, next, w.base[next], win));
    FAILS(OP, MPI_Accumulate(&me, 1, MPI_INT, next, w.base[next], 1, MPI_INT, MPI_OP_NULL, win));
    FAILS(OP, MPI_Accumulate(&me, 1, MPI_INT, next, w.base[next], 1, MPI_INT, MPI_NO_OP, win));
    MPI_Win_unlock_all(win);
    FAILS(LOCKTYPE, MPI_Win_lock(0, me, 0, win));
    FAILS(ASSERT, MPI_Win_lock_all(MPI_MODE_NOPUT, win));
    FAILS(RMA_ATTACH, MPI_Win_attach(win, (char *)w.memory + 4, 2));
    FAILS(BASE, MPI_Win_detach(win, &flag));
    MPI_Barrier(WORLD);
    CHECK(*(long *)w.memory == 0);
    close_window(&w);
}

/* If one rank cannot make its part, every rank gets the error. */
static void failed_creation(void)
{
    MPI_Win win;
    void *base;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    FAILS(SIZE, MPI_Win_create(&base, me ? 8 : -1, 1, MPI_INFO_NULL, WORLD, &win));
    FAILS(BASE, MPI_Win_create(next ? &base : NULL, 8, 1, MPI_INFO_NULL, WORLD, &win));
    FAILS(DISP, MPI_Win_allocate(8, next ? 1 : 0, MPI_INFO_NULL, WORLD, &base, &win));
    FAILS(NO_MEM, MPI_Win_allocate(next ? 8 : 1L << 50, 1, MPI_INFO_NULL, WORLD, &base, &win));
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    if (getenv("OVERRUN")) {
        struct window w = open_window(ALLOCATED, 8);
        MPI_Win_fence(0, w.win), MPI_Put(&me, 1, MPI_INT, me ? MPI_PROC_NULL : next, 6, 1, MPI_INT, w.win), MPI_Win_fence(0, w.win);
    }
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {TEST(queries), TEST(shared_memory), TEST(ranges), TEST(epochs), TEST(failed_creation)};
    return run_tests(argc, argv, MPI_THREAD_SINGLE, tests, COUNT(tests));
}
