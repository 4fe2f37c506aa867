/* Every operation, layout and epoch on every kind of window, against plain models. */
#include "check.h"

#include <pthread.h>

enum epoch { FENCE, GROUPS, LOCK, LOCK_ALL, EPOCHS };

/* Opens an epoch on the next rank, once every rank has finished with its own memory. */
static void begin(MPI_Win win, enum epoch epoch)
{
    MPI_Group origin = group_of(previous), target = group_of(next);
    if (epoch == FENCE)
        MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    else if (epoch == GROUPS)
        MPI_Win_post(origin, 0, win), MPI_Win_start(target, 0, win);
    else if (epoch == LOCK)
        MPI_Barrier(WORLD), MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, win);
    else
        MPI_Barrier(WORLD), MPI_Win_lock_all(0, win);
    MPI_Group_free(&origin), MPI_Group_free(&target);
}

static void end(MPI_Win win, enum epoch epoch)
{
    if (epoch == FENCE)
        MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    else if (epoch == GROUPS)
        MPI_Win_complete(win), MPI_Win_wait(win);
    else if (epoch == LOCK)
        MPI_Win_unlock(next, win), MPI_Barrier(WORLD);
    else
        MPI_Win_unlock_all(win), MPI_Barrier(WORLD);
}

enum { MOST = 36000, SPAN = 4 * MOST + 8, SHAPES = 6 };

/* `n` ints in some shape, and the index of each. */
struct layout {
    MPI_Datatype type;
    int count, first, index[MOST];
};

static void lay_out(struct layout *layout, int shape, int n)
{
    MPI_Datatype *type = &layout->type;
    layout->count = 1, layout->first = shape == 3 ? 2 * n : 1;
    for (int i = 0, at = 0; i < n; i++, at += 1 + (i * i % 7 < 3)) {
        int places[SHAPES] = {i, i / 3 * 5 + i % 3, at, -2 * i, i / (n / 3) * (n / 3 + 2) + i % (n / 3), 3 * i};
        layout->index[i] = places[shape];
    }
    if (shape == 0)
        *type = MPI_INT, layout->count = n;
    else if (shape == 1)
        MPI_Type_vector(n / 3, 3, 5, MPI_INT, type);
    else if (shape == 2)
        MPI_Type_create_indexed_block(n, 1, layout->index, MPI_INT, type);
    else if (shape == 3)
        MPI_Type_vector(n, 1, -2, MPI_INT, type);
    else if (shape == 4)
        MPI_Type_vector(3, n / 3, n / 3 + 2, MPI_INT, type);
    else
        MPI_Type_create_resized(MPI_INT, 0, 3 * sizeof(int), type), layout->count = n;
    MPI_Type_commit(type);
}

static void forget(struct layout *layout)
{
    if (layout->type != MPI_INT)
        MPI_Type_free(&layout->type);
}

/* One put, get, accumulate or get_accumulate. Every int that it should not touch is checked too. */
static void transfer(struct window *w, enum epoch epoch, int verb, int n, int own_shape, int target_shape)
{
    static struct layout own, target;
    static int source[SPAN], result[SPAN], expected_result[SPAN], expected[SPAN];
    int *memory = w->memory, span = 4 * n + 8;
    lay_out(&own, own_shape, n), lay_out(&target, target_shape, n);
    for (int i = 0; i < span; i++)
        source[i] = 7 * i + me, expected[i] = memory[i] = -i - 100 * me, expected_result[i] = result[i] = 5;
    for (int i = 0; i < n; i++) {
        int from = own.first + own.index[i], to = target.first + target.index[i];
        if (verb != 1)
            expected[to] = (verb ? expected[to] : 0) + 7 * from + previous;
        if (verb % 2)
            expected_result[from] = -to - 100 * next;
    }
    MPI_Request request = MPI_REQUEST_NULL;
    int requests = epoch >= LOCK && n % 2 == 0;
#define SIDE(buffer) buffer + own.first, own.count, own.type
#define TARGET next, w->base[next] + target.first * sizeof(int), target.count, target.type
#define CALL(plain, with_request, ...) (requests ? with_request(__VA_ARGS__, w->win, &request) : plain(__VA_ARGS__, w->win))
    begin(w->win, epoch);
    if (verb == 0)
        CALL(MPI_Put, MPI_Rput, SIDE(source), TARGET);
    else if (verb == 1)
        CALL(MPI_Get, MPI_Rget, SIDE(result), TARGET);
    else if (verb == 2)
        CALL(MPI_Accumulate, MPI_Raccumulate, SIDE(source), TARGET, MPI_SUM);
    else
        CALL(MPI_Get_accumulate, MPI_Rget_accumulate, SIDE(source), SIDE(result), TARGET, MPI_SUM);
    forget(&own), forget(&target);
    if (requests) {
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(!memcmp(result, expected_result, span * sizeof(int)));
        memset(source, 0, span * sizeof(int));
    }
    end(w->win, epoch);
    CHECK(!memcmp(result, expected_result, span * sizeof(int)));
    CHECK(!memcmp(memory, expected, span * sizeof(int)));
}

static void layouts(void)
{
    static const int lengths[] = {3, 6, 129, 1026, 4095, MOST};
    unsigned seed = 1;
    for (enum kind kind = 0; kind < KINDS; kind++) {
        struct window w = open_window(kind, SPAN * sizeof(int));
        for (int round = 0; round < 4 * SHAPES * COUNT(lengths); round++) {
            int own_shape = rand_r(&seed) % 2 ? 0 : rand_r(&seed) % SHAPES;
            transfer(&w, rand_r(&seed) % EPOCHS, round % 4, lengths[round / 4 / SHAPES], own_shape, round / 4 % SHAPES);
        }
        close_window(&w);
    }
}

/* Every operation on every type for which MPI_Reduce_local has it, padding included. */
static void reductions(void)
{
    enum { N = 300, WIDEST = 32 };
    static const MPI_Op ops[] = {MPI_MAX, MPI_MIN, MPI_SUM, MPI_PROD, MPI_LAND, MPI_BAND, MPI_LOR,
                                 MPI_BOR, MPI_LXOR, MPI_BXOR, MPI_MINLOC, MPI_MAXLOC, MPI_REPLACE, MPI_NO_OP};
    static const MPI_Datatype types[] = {MPI_SIGNED_CHAR, MPI_UNSIGNED_SHORT, MPI_INT, MPI_UNSIGNED_LONG, MPI_FLOAT,
                                         MPI_DOUBLE, MPI_C_DOUBLE_COMPLEX, MPI_BYTE, MPI_C_BOOL, MPI_2INT,
                                         MPI_SHORT_INT, MPI_DOUBLE_INT, MPI_FLOAT_INT};
    static _Alignas(16) char operand[N * WIDEST], before[N * WIDEST], expected[N * WIDEST], old[N * WIDEST], packed[N * WIDEST];
    for (int i = 0; i < N * WIDEST; i++)
        operand[i] = i * 11 % 61, before[i] = i * 7 % 59;
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    for (enum kind kind = ALLOCATED; kind <= UNMOVABLE; kind += UNMOVABLE) {
        struct window w = open_window(kind, sizeof before);
        MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
        for (int i = 0; i < COUNT(ops) * COUNT(types); i++) {
            MPI_Op op = ops[i % COUNT(ops)];
            MPI_Datatype type = types[i / COUNT(ops)];
            MPI_Aint low, extent;
            int defined = 1, written = 0, read = 0;
            MPI_Type_get_extent(type, &low, &extent);
            memcpy(w.memory, before, sizeof before), memcpy(expected, before, sizeof before), memcpy(old, before, sizeof old);
            MPI_Pack(operand, N, type, packed, sizeof packed, &written, WORLD);
            MPI_Unpack(packed, written, &read, op == MPI_REPLACE ? expected : old, N, type, WORLD);
            if (op != MPI_REPLACE && op != MPI_NO_OP)
                defined = MPI_Reduce_local(operand, expected, N, type, op) == MPI_SUCCESS;
            MPI_Win_fence(0, w.win);
            int one = MPI_Fetch_and_op(operand, old, type, next, 0, op, w.win);
            int rest = MPI_Get_accumulate(operand + extent, N - 1, type, old + extent, N - 1, type, next, extent, N - 1, type, op, w.win);
            MPI_Win_fence(0, w.win);
            CHECK(class_of(one) == (defined ? MPI_SUCCESS : MPI_ERR_OP) && class_of(rest) == class_of(one));
            CHECK(!memcmp(w.memory, expected, sizeof expected) && (!defined || !memcmp(old, before, sizeof old)));
        }
        close_window(&w);
    }
}

enum { WORDS = 3000, ROUNDS = 60 };

/* Adds 4 to the first word and every third after it, and 1 to the rest, each time by other calls. */
static void *add_in_all_ways(void *window)
{
    struct window *w = window;
    long ones[WORDS], old[WORDS];
    MPI_Datatype thirds;
    MPI_Type_vector(WORDS / 3, 1, 3, MPI_LONG, &thirds), MPI_Type_commit(&thirds);
    for (int i = 0; i < WORDS; i++)
        ones[i] = 1;
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Accumulate(ones, WORDS, MPI_LONG, 0, w->base[0], WORDS, MPI_LONG, MPI_SUM, w->win);
        MPI_Accumulate(ones, WORDS / 3, MPI_LONG, 0, w->base[0], 1, thirds, MPI_SUM, w->win);
        MPI_Get_accumulate(ones, WORDS / 3, MPI_LONG, old, WORDS / 3, MPI_LONG, 0, w->base[0], 1, thirds, MPI_SUM, w->win);
        for (int i = 3; i < WORDS; i += 3)
            MPI_Fetch_and_op(ones, old + WORDS / 3 + i / 3, MPI_LONG, 0, w->base[0] + 8 * i, MPI_SUM, w->win);
        for (long guess = -1, seen = 0, more; guess != seen;) {
            guess = seen, more = guess + 1;
            MPI_Compare_and_swap(&more, &guess, &seen, MPI_LONG, 0, w->base[0], w->win);
            MPI_Win_flush_local(0, w->win);
        }
    }
    MPI_Type_free(&thirds);
    return NULL;
}

static void atomicity(void)
{
    for (enum kind kind = 0; kind < KINDS; kind++) {
        struct window w = open_window(kind, WORDS * sizeof(long));
        pthread_t other;
        MPI_Win_lock_all(0, w.win);
        pthread_create(&other, NULL, add_in_all_ways, &w), add_in_all_ways(&w), pthread_join(other, NULL);
        MPI_Win_unlock_all(w.win), MPI_Barrier(WORLD);
        for (int i = 0; me == 0 && i < WORDS; i++)
            CHECK(((long *)w.memory)[i] == 2 * ranks * ROUNDS * (i % 3 ? 1 : 4));
        close_window(&w);
    }
}

/* Single elements take a path of their own. */
static void words(void)
{
    static const MPI_Datatype types[] = {MPI_UINT8_T, MPI_UINT16_T, MPI_UINT32_T, MPI_UINT64_T};
    for (enum kind kind = 0; kind < KINDS; kind++) {
        struct window w = open_window(kind, 16);
        MPI_Win_lock_all(0, w.win);
        for (int i = 0; i < 8; i++) {
            MPI_Datatype type = types[i % 4];
            MPI_Aint at = w.base[next] + i;
            uint64_t mask = ~0UL >> (64 - (8 << i % 4)), first = 0x1122334455667788, second = ~first, seen[4] = {0};
            MPI_Put(&first, 1, type, next, at, 1, type, w.win), MPI_Win_flush(next, w.win);
            MPI_Compare_and_swap(&second, &second, seen, type, next, at, w.win);
            MPI_Compare_and_swap(&second, &first, seen + 1, type, next, at, w.win);
            MPI_Fetch_and_op(&second, seen + 2, type, next, at, MPI_BXOR, w.win), MPI_Win_flush(next, w.win);
            MPI_Get(seen + 3, 1, type, next, at, 1, type, w.win), MPI_Win_flush_local(next, w.win);
            CHECK(seen[0] == (first & mask) && seen[1] == seen[0] && seen[2] == (second & mask) && seen[3] == 0);
        }
        MPI_Win_unlock_all(w.win), MPI_Barrier(WORLD);
        CHECK(((uint64_t *)w.memory)[0] == 0 && ((uint64_t *)w.memory)[1] == 0);
        close_window(&w);
    }
}

/* Accumulates from one origin take effect in order, long or short, with no flush between them. */
static void ordering(void)
{
    enum { TURNS = 1500 };
    static long values[TURNS + WORDS], seen[TURNS];
    for (int i = 0; i < COUNT(values); i++)
        values[i] = i;
    for (enum kind kind = 0; kind < KINDS; kind++) {
        struct window w = open_window(kind, WORDS * sizeof(long));
        MPI_Aint last = w.base[next] + 8 * (WORDS - 1);
        begin(w.win, LOCK_ALL);
        for (int turn = 0; turn < TURNS; turn++) {
            int n = turn % 16 ? 1 : WORDS;
            MPI_Accumulate(values + turn + WORDS - n, n, MPI_LONG, next, last - 8 * (n - 1), n, MPI_LONG, MPI_REPLACE, w.win);
            MPI_Fetch_and_op(NULL, seen + turn, MPI_LONG, next, last, MPI_NO_OP, w.win);
        }
        end(w.win, LOCK_ALL);
        CHECK(!memcmp(seen, values + WORDS - 1, sizeof seen));
        close_window(&w);
    }
}

/* Writers add to two words without atomics, and readers must never see those differ. */
static void mixed_locks(void)
{
    enum { TURNS = 90 };
    for (enum kind kind = 0; kind < KINDS; kind++) {
        struct window w = open_window(kind, 3 * sizeof(long));
        long pair[2], total, one = 1;
        for (int turn = 0; turn < TURNS; turn++) {
            int role = (turn + me) % 3, target = turn / 3 % 2 % ranks;
            if (role == 2)
                MPI_Win_lock_all(0, w.win);
            else
                MPI_Win_lock(role ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, target, 0, w.win);
            if (role == 2)
                MPI_Get(pair, 2, MPI_LONG, me, w.base[me], 2, MPI_LONG, w.win), MPI_Win_flush_all(w.win);
            MPI_Get(pair, 2, MPI_LONG, target, w.base[target], 2, MPI_LONG, w.win), MPI_Win_flush(target, w.win);
            CHECK(pair[0]++ == pair[1]++);
            for (int i = 0; role == 0 && i < 2; i++)
                MPI_Put(pair, 1, MPI_LONG, target, w.base[target] + 8 * i, 1, MPI_LONG, w.win), MPI_Win_flush(target, w.win);
            role == 2 ? MPI_Win_unlock_all(w.win) : MPI_Win_unlock(target, w.win);
            /* An epoch that travels as one message, and is often turned away. */
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win);
            MPI_Accumulate(&one, 1, MPI_LONG, 0, w.base[0] + 16, 1, MPI_LONG, MPI_SUM, w.win);
            MPI_Get(pair, 2, MPI_LONG, 0, w.base[0], 2, MPI_LONG, w.win);
            MPI_Win_unlock(0, w.win);
            CHECK(pair[0] == pair[1]);
        }
        MPI_Barrier(WORLD);
        MPI_Allreduce(w.memory, &total, 1, MPI_LONG, MPI_SUM, WORLD);
        CHECK(total == ranks * TURNS / 3 && (me != 0 || ((long *)w.memory)[2] == ranks * TURNS));
        close_window(&w);
    }
}

/* Rank 0 holds its shared lock until the last rank has had one, and a writer waits in between. */
static void reader_behind_a_stalled_writer(void)
{
    struct window w = open_window(ALLOCATED, 8);
    for (int turn = 0; ranks >= 3 && turn < 3; turn++) {
        if (turn == me)
            MPI_Win_lock(me == 1 ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, 0, 0, w.win), MPI_Win_flush(0, w.win);
        if (turn == me && turn > 0)
            MPI_Win_unlock(0, w.win);
        if (turn == 0)
            MPI_Barrier(WORLD);
        else if (turn == 1 && me == 2)
            usleep(20000);
        else if (turn == 2 && me == 2)
            MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
        else if (turn == 2 && me == 0)
            MPI_Recv(NULL, 0, MPI_INT, 2, 0, WORLD, MPI_STATUS_IGNORE), MPI_Win_unlock(0, w.win);
    }
    close_window(&w);
}

/* Rank 0 makes no MPI call until every other rank has locked it, written, read and accumulated. */
static void target_never_calls(void)
{
    for (enum kind kind = 0; kind < KINDS; kind++) {
        struct window w = open_window(kind, 1 << 20);
        static char out[1 << 19], in[1 << 19];
        int one = 1;
        while (me == 0 && *(volatile int *)w.memory != ranks - 1) {}
        if (me != 0) {
            memset(out, me + kind, sizeof out);
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win);
            MPI_Put(out, sizeof out, MPI_BYTE, 0, w.base[0] + 8, sizeof out, MPI_BYTE, w.win), MPI_Win_flush(0, w.win);
            MPI_Get(in, sizeof in, MPI_BYTE, 0, w.base[0] + 8, sizeof in, MPI_BYTE, w.win), MPI_Win_unlock(0, w.win);
            CHECK(!memcmp(in, out, sizeof in));
            MPI_Win_lock_all(0, w.win);
            MPI_Accumulate(&one, 1, MPI_INT, 0, w.base[0], 1, MPI_INT, MPI_SUM, w.win), MPI_Win_unlock_all(w.win);
        }
        close_window(&w);
    }
}

/* Many epochs in a row with everyone, by test and with assertions, and with empty groups. */
static void group_epochs(void)
{
    MPI_Group all;
    MPI_Comm_group(WORLD, &all);
    for (enum kind kind = ALLOCATED; kind <= UNMOVABLE; kind += UNMOVABLE) {
        struct window w = open_window(kind, ranks * sizeof(int));
        for (int turn = 0, done; turn < 300; turn++) {
            int assertion = turn % 50 ? 0 : MPI_MODE_NOCHECK;
            MPI_Win_post(all, assertion, w.win);
            if (assertion)
                MPI_Barrier(WORLD);
            MPI_Win_start(all, assertion, w.win);
            for (int rank = 0; rank < ranks; rank++)
                MPI_Put(&turn, 1, MPI_INT, rank, me * sizeof(int), 1, MPI_INT, w.win);
            MPI_Win_complete(w.win);
            do MPI_Win_test(w.win, &done); while (!done);
            for (int rank = 0; rank < ranks; rank++)
                CHECK(((int *)w.memory)[rank] == turn);
        }
        MPI_Win_post(MPI_GROUP_EMPTY, 0, w.win), MPI_Win_start(MPI_GROUP_EMPTY, 0, w.win);
        MPI_Win_complete(w.win), MPI_Win_wait(w.win);
        close_window(&w);
    }
    MPI_Group_free(&all);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(layouts), TEST(reductions), TEST(words), TEST(atomicity), TEST(ordering), TEST(mixed_locks),
        TEST(reader_behind_a_stalled_writer), TEST(target_never_calls), TEST(group_epochs),
    };
    return run_tests(argc, argv, MPI_THREAD_MULTIPLE, tests, COUNT(tests));
}
