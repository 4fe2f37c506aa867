/* Calls every routine that has no type in its name, and checks its result. */
#include <mpp/shmem.h>
#include <mpp/shmemx.h>

#include "check.h"

static long word, lock, psync[_SHMEM_BARRIER_SYNC_SIZE];
static const long constants[] = { 3, 1, 4 };

static void queries(void)
{
    int major, minor, level, on_stack;
    char name[SHMEM_MAX_NAME_LEN];
    shmem_info_get_version(&major, &minor), shmem_info_get_name(name), shmem_query_thread(&level);
    CHECK(major == 1 && minor == 6 && minor == SHMEM_MINOR_VERSION && !strcmp(name, SHMEM_VENDOR_STRING));
    CHECK(level == SHMEM_THREAD_FUNNELED && _my_pe() == me && _num_pes() == npes);
    CHECK(shmem_pe_accessible(next) && !shmem_pe_accessible(npes) && !shmem_pe_accessible(-1));
    CHECK(shmem_addr_accessible(&word, next) && !shmem_addr_accessible(&on_stack, next) && !shmem_addr_accessible(&word, npes));
    CHECK(shmem_long_g(&constants[2], next) == 4);
    shmem_pcontrol(1, "ignored");

    word = me;
    shmem_sync_all();
    CHECK(shmem_ptr(&word, me) == &word && !shmem_ptr(&on_stack, next) && !shmem_team_ptr(SHMEM_TEAM_INVALID, &word, 0));
    for (int pe = 0; pe < npes; pe++) {
        int near = shmem_team_translate_pe(SHMEM_TEAM_WORLD, pe, SHMEM_TEAM_SHARED);
        long *there = shmem_ptr(&word, pe);
        CHECK(near < 0 ? !there : *there == pe && there == shmem_team_ptr(SHMEM_TEAM_SHARED, &word, near));
    }
    CHECK(shmem_team_sync(SHMEM_TEAM_SHARED) == 0);
    shmem_barrier(0, 0, npes, psync);
}

static void allocations(void)
{
    long *blocks[] = {
        shmem_malloc(8), shmalloc(8), shmem_calloc(1, 8), shmem_align(256, 8), shmemalign(512, 8),
        shmem_realloc(NULL, 8), shrealloc(NULL, 8), shmem_malloc_with_hints(8, SHMEM_MALLOC_ATOMICS_REMOTE | SHMEM_MALLOC_SIGNAL_REMOTE),
    };
    CHECK((uintptr_t)blocks[3] % 256 == 0 && (uintptr_t)blocks[4] % 512 == 0);
    for (size_t i = 0; i < COUNT(blocks); i++)
        shmem_long_p(blocks[i], me + i, next);
    shmem_barrier_all();
    for (size_t i = 0; i < COUNT(blocks); i++) {
        CHECK(*blocks[i] == previous + (long)i);
        (i % 2 ? shfree : shmem_free)(blocks[i]);
    }
    CHECK(!shmem_malloc(0) && !shmem_calloc(0, 1) && !shmem_align(8, 0));
    shmem_free(NULL);
}

/* After each way to order or complete, a flag may not overtake the data. */
static void ordering(void)
{
    enum { LENGTH = 5000 };
    static long data[LENGTH], flag;
    long source[LENGTH];
    shmem_ctx_t own;
    shmem_team_t team;
    shmem_ctx_session_config_t config = { .total_ops = 8 };
    CHECK(shmem_ctx_create(SHMEM_CTX_PRIVATE | SHMEM_CTX_NOSTORE, &own) == 0);
    CHECK(shmem_ctx_get_team(own, &team) == 0 && team == SHMEM_TEAM_WORLD);
    CHECK(shmem_ctx_get_team(SHMEM_CTX_INVALID, &team) != 0 && team == SHMEM_TEAM_INVALID);
    shmem_ctx_session_start(own, SHMEM_CTX_SESSION_BATCH, &config, SHMEM_CTX_SESSION_TOTAL_OPS);
    for (long turn = 1; turn <= 60; turn++) {
        shmem_ctx_t ctx = turn % 2 ? own : SHMEM_CTX_DEFAULT;
        int length = turn % 5 ? 3 : LENGTH;
        for (int i = 0; i < length; i++)
            source[i] = turn;
        shmem_ctx_long_put(ctx, data, source, length, next);
        switch (turn % 6) {
        case 0: shmem_fence(); break;
        case 1: shmem_ctx_fence(ctx); break;
        case 2: shmem_quiet(); break;
        case 3: shmem_ctx_quiet(ctx); break;
        case 4: shmem_pe_quiet(&next, 1); break;
        case 5: shmem_ctx_pe_quiet(ctx, &next, 1); break;
        }
        shmem_ctx_long_atomic_set(ctx, &flag, turn, next);
        shmem_long_wait_until(&flag, SHMEM_CMP_EQ, turn);
        CHECK(data[0] == turn && data[length - 1] == turn);
        shmem_barrier_all();
    }
    shmem_ctx_session_stop(own);
    shmem_ctx_destroy(own);
    shmem_ctx_fence(SHMEM_CTX_INVALID), shmem_ctx_quiet(SHMEM_CTX_INVALID), shmem_ctx_destroy(SHMEM_CTX_INVALID);
    shmem_putmem(NULL, NULL, 0, next), shmem_getmem(NULL, NULL, 0, next), shmem_pe_quiet(NULL, 0);
}

static void locks(void)
{
    word = 0;
    shmem_barrier_all();
    for (int turn = 0; turn < 100; turn++) {
        if (turn % 2)
            shmem_set_lock(&lock);
        else
            while (shmem_test_lock(&lock)) {}
        shmem_long_p(&word, shmem_long_g(&word, 0) + 1, 0);
        shmem_clear_lock(&lock);
    }
    shmem_barrier_all();
    CHECK(shmem_long_g(&word, 0) == 100 * npes);
}

static void any_is_fair(void)
{
    static int ready[2][5];
    int seen[2] = { 0, 0 };
    for (int call = 0; call < 10; call++)
        seen[call % 2] |= 1 << (call % 2 ? shmem_int_test_any : shmem_int_wait_until_any)(ready[call % 2], 5, NULL, SHMEM_CMP_EQ, 0);
    CHECK(seen[0] == 31 && seen[1] == 31);
}

static void team_queries(void)
{
    shmem_team_t row, column;
    shmem_team_config_t config = { .num_contexts = 3 };
    CHECK(shmem_team_split_2d(SHMEM_TEAM_WORLD, 2, &config, SHMEM_TEAM_NUM_CONTEXTS, &row, &config, 0, &column) == 0);
    CHECK(shmem_team_my_pe(row) == me % 2 && shmem_team_my_pe(column) == me / 2);
    CHECK(shmem_team_n_pes(column) == (npes + 1 - me % 2) / 2);
    CHECK(shmem_team_get_config(column, SHMEM_TEAM_NUM_CONTEXTS, &config) == 0 && config.num_contexts == 0);
    CHECK(shmem_team_get_config(row, SHMEM_TEAM_NUM_CONTEXTS, &config) == 0 && config.num_contexts == 3);
    CHECK(shmem_team_my_pe(SHMEM_TEAM_INVALID) == -1 && shmem_team_n_pes(SHMEM_TEAM_INVALID) == -1);
    CHECK(shmem_team_get_config(SHMEM_TEAM_INVALID, 0, NULL) != 0);
    shmem_team_destroy(row), shmem_team_destroy(column), shmem_team_destroy(SHMEM_TEAM_INVALID);
}

static int initialized(void)
{
    int state;
    shmem_query_initialized(&state);
    return state;
}

int main(void)
{
    CHECK(!initialized());
    start(SHMEM_THREAD_FUNNELED);
    queries(), allocations(), ordering(), locks(), any_is_fair(), team_queries();

    /* Nested: the heap outlives the inner finalize. */
    shmem_init();
    long *kept = shmem_malloc(8);
    shmem_long_p(kept, me, next);
    shmem_finalize();
    CHECK(initialized() && *kept == previous);
    shmem_finalize();
    CHECK(!initialized());

    /* Repeated, and ended by another PE's call. */
    start_pes(0), start_pes(0);
    CHECK(shmem_my_pe() == me);
    allocations();
    if (me == npes - 1) {
        printf("all routines work");
        shmem_global_exit(0);
    }
    shmem_long_wait_until(&word, SHMEM_CMP_EQ, -1);
    return 1;
}
