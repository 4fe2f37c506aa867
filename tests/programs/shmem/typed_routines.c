/* Calls every routine that comes in types or sizes, and checks its result.
 * With GENERIC defined it goes through the C11 macros or the C++ overloads instead. */
#include "check.h"
#include "types.h"

#ifdef GENERIC
#define TYPED(name, routine) shmem_##routine
#define CTX_TYPED(name, routine) shmem_##routine
#else
#define TYPED(name, routine) shmem_##name##_##routine
#define CTX_TYPED(name, routine) shmem_ctx_##name##_##routine
#endif

/* Each test of a routine with a context form runs twice. The second time it uses a context whose
 * team numbers the PEs backwards. */
static int with_ctx;
static shmem_ctx_t ctx;
#define EITHER(plain, ctx_form, ...) (with_ctx ? ctx_form(ctx, __VA_ARGS__, npes - 1 - next) : plain(__VA_ARGS__, next))
#define ON_NEXT(name, routine, ...) EITHER(TYPED(name, routine), CTX_TYPED(name, routine), __VA_ARGS__)
#define SIZED(routine, ...) EITHER(shmem_##routine, shmem_ctx_##routine, __VA_ARGS__)

enum { LENGTH = 64 };
static void *memory, *more_memory;
static uint64_t flag;
static long psync[SHMEM_SYNC_SIZE];
#define ALL 0, 0, npes

static void settle(void)
{
    shmem_ctx_quiet(ctx);
    shmem_barrier_all();
}

#define VALUE(type, pe, i) ((type)((pe) * 16 + (i) % 16 + 1))
/* Starts a step: `dest` and `local` are zeros, and `source` holds this PE's values. */
#define RESET(type)                                                   \
    settle();                                                         \
    for (int i = 0; i < LENGTH; i++)                                  \
        dest[i] = local[i] = 0, source[i] = VALUE(type, me, i);       \
    flag = 5;                                                         \
    settle()
#define BUFFERS(type) type *dest = (type *)memory, *source = (type *)more_memory, local[LENGTH]; (void)local
/* Element i of `buffer` is the value `from` of `pe` where `filled` holds, and 0 elsewhere. */
#define EXPECT(type, buffer, filled, pe, from) \
    for (int i = 0; i < LENGTH; i++)           \
        CHECK(buffer[i] == ((filled) ? VALUE(type, pe, from) : 0))

#define CONTIGUOUS(type, CALL, put, get, put_nbi, get_nbi, put_signal, put_signal_nbi)          \
    RESET(type); CALL(put, dest, source, 3); settle(); EXPECT(type, dest, i < 3, previous, i);  \
    RESET(type); CALL(put_nbi, dest, source, 9); settle(); EXPECT(type, dest, i < 9, previous, i); \
    RESET(type); CALL(get, local, source, 5); EXPECT(type, local, i < 5, next, i);              \
    RESET(type); CALL(get_nbi, local, source, 33); settle(); EXPECT(type, local, i < 33, next, i); \
    RESET(type); CALL(put_signal, dest, source, 7, &flag, 2, SHMEM_SIGNAL_SET);                 \
    CHECK(shmem_signal_wait_until(&flag, SHMEM_CMP_NE, 5) == 2); EXPECT(type, dest, i < 7, previous, i); \
    RESET(type); CALL(put_signal_nbi, dest, source, 1, &flag, 2, SHMEM_SIGNAL_ADD);             \
    CHECK(shmem_signal_wait_until(&flag, SHMEM_CMP_NE, 5) == 7); EXPECT(type, dest, i < 1, previous, i);

#define STRIDED(type, CALL, iput, iget, ibput, ibget)                                           \
    RESET(type); CALL(iput, dest, source, 3, 2, 6); settle(); EXPECT(type, dest, i % 3 == 0 && i < 18, previous, i / 3 * 2); \
    RESET(type); CALL(iget, local, source, 2, 3, 5); EXPECT(type, local, i % 2 == 0 && i < 10, next, i / 2 * 3); \
    RESET(type); CALL(ibput, dest, source, 5, 4, 3, 2); settle(); EXPECT(type, dest, i % 5 < 3 && i < 10, previous, i / 5 * 4 + i % 5); \
    RESET(type); CALL(ibget, local, source, 2, 5, 2, 3); EXPECT(type, local, i < 6, next, i / 2 * 5 + i % 2);

#define APPLY(arguments, ...) APPLY_(UNPACK arguments, __VA_ARGS__)
#define APPLY_(...) ON_NEXT(__VA_ARGS__)
#define UNPACK(...) __VA_ARGS__

#define RMA(name, type)                                                                         \
    static void rma_##name(void)                                                                \
    {                                                                                           \
        BUFFERS(type);                                                                          \
        CONTIGUOUS(type, APPLY, (name, put), (name, get), (name, put_nbi), (name, get_nbi), (name, put_signal), (name, put_signal_nbi)) \
        STRIDED(type, APPLY, (name, iput), (name, iget), (name, ibput), (name, ibget))          \
        RESET(type); ON_NEXT(name, p, dest + 1, source[4]); settle(); EXPECT(type, dest, i == 1, previous, 4); \
        CHECK(ON_NEXT(name, g, source + 2) == VALUE(type, next, 2));                            \
    }
RMA_TYPES(RMA)

#define SIZED_RMA(bits, type)                                                                   \
    static void rma_##bits(void)                                                                \
    {                                                                                           \
        BUFFERS(type);                                                                          \
        CONTIGUOUS(type, SIZED, put##bits, get##bits, put##bits##_nbi, get##bits##_nbi, put##bits##_signal, put##bits##_signal_nbi) \
        STRIDED(type, SIZED, iput##bits, iget##bits, ibput##bits, ibget##bits)                  \
    }
SIZES(SIZED_RMA)

static void rma_mem(void)
{
    BUFFERS(char);
    CONTIGUOUS(char, SIZED, putmem, getmem, putmem_nbi, getmem_nbi, putmem_signal, putmem_signal_nbi)
    RESET(char); SIZED(signal_add, &flag, 3); settle(); CHECK(shmem_signal_fetch(&flag) == 8);
    RESET(char); SIZED(signal_set, &flag, 3); settle(); CHECK(shmem_signal_fetch(&flag) == 3);
}

/* The word starts as 12 between two others, which must stay as they are. */
#define ATOMIC(type, action, after)                                      \
    settle(), word[-1] = word[1] = 99, *word = 12, old[0] = old[1] = 0;  \
    settle(); action; settle();                                          \
    CHECK(*word == (type)(after) && word[-1] == 99 && word[1] == 99)
#define FETCHING(type, call, after) ATOMIC(type, CHECK(call == 12), after)
#define NONBLOCKING(type, call, after) ATOMIC(type, call, after); CHECK(old[0] == 12 && old[1] == 0)
#define WORD(type) type *word = (type *)memory + 1, old[2]; (void)old

#define EXTENDED_AMO(name, type)                                                   \
    static void extended_amo_##name(void)                                          \
    {                                                                              \
        WORD(type);                                                                \
        FETCHING(type, ON_NEXT(name, atomic_fetch, word), 12);                     \
        FETCHING(type, TYPED(name, fetch)(word, next), 12);                        \
        NONBLOCKING(type, ON_NEXT(name, atomic_fetch_nbi, old, word), 12);         \
        ATOMIC(type, ON_NEXT(name, atomic_set, word, (type)-3), -3);               \
        ATOMIC(type, TYPED(name, set)(word, 4, next), 4);                          \
        FETCHING(type, ON_NEXT(name, atomic_swap, word, (type)-5), -5);            \
        FETCHING(type, TYPED(name, swap)(word, 6, next), 6);                       \
        NONBLOCKING(type, ON_NEXT(name, atomic_swap_nbi, old, word, 7), 7);        \
    }
EXTENDED_AMO_TYPES(EXTENDED_AMO)

#define AMO(name, type)                                                            \
    static void amo_##name(void)                                                   \
    {                                                                              \
        WORD(type);                                                                \
        ATOMIC(type, ON_NEXT(name, atomic_add, word, (type)-13), -1);              \
        FETCHING(type, ON_NEXT(name, atomic_fetch_add, word, 5), 17);              \
        NONBLOCKING(type, ON_NEXT(name, atomic_fetch_add_nbi, old, word, 6), 18);  \
        ATOMIC(type, TYPED(name, add)(word, 2, next), 14);                         \
        FETCHING(type, TYPED(name, fadd)(word, 3, next), 15);                      \
        ATOMIC(type, ON_NEXT(name, atomic_inc, word), 13);                         \
        ATOMIC(type, TYPED(name, inc)(word, next), 13);                            \
        FETCHING(type, ON_NEXT(name, atomic_fetch_inc, word), 13);                 \
        FETCHING(type, TYPED(name, finc)(word, next), 13);                         \
        NONBLOCKING(type, ON_NEXT(name, atomic_fetch_inc_nbi, old, word), 13);     \
        FETCHING(type, ON_NEXT(name, atomic_compare_swap, word, 12, (type)-1), -1); \
        FETCHING(type, ON_NEXT(name, atomic_compare_swap, word, 11, 1), 12);       \
        FETCHING(type, TYPED(name, cswap)(word, 12, 2, next), 2);                  \
        NONBLOCKING(type, ON_NEXT(name, atomic_compare_swap_nbi, old, word, 12, 3), 3); \
    }
AMO_TYPES(AMO)

#define BITWISE_AMO(name, type)                                                    \
    static void bitwise_amo_##name(void)                                           \
    {                                                                              \
        WORD(type);                                                                \
        ATOMIC(type, ON_NEXT(name, atomic_and, word, 10), 8);                      \
        ATOMIC(type, ON_NEXT(name, atomic_or, word, 10), 14);                      \
        FETCHING(type, ON_NEXT(name, atomic_fetch_and, word, 10), 8);              \
        FETCHING(type, ON_NEXT(name, atomic_fetch_or, word, 10), 14);              \
        NONBLOCKING(type, ON_NEXT(name, atomic_fetch_and_nbi, old, word, 10), 8);  \
        NONBLOCKING(type, ON_NEXT(name, atomic_fetch_or_nbi, old, word, 10), 14);  \
        ATOMIC(type, ON_NEXT(name, atomic_xor, word, 10), 6);                      \
        FETCHING(type, ON_NEXT(name, atomic_fetch_xor, word, 10), 6);              \
        NONBLOCKING(type, ON_NEXT(name, atomic_fetch_xor_nbi, old, word, 10), 6);  \
    }
BITWISE_AMO_TYPES(BITWISE_AMO)

/* The words become 1, -1 and 3 while this PE waits. */
#define WAITS(name, type)                                                                         \
    static void waits_##name(void)                                                                \
    {                                                                                             \
        type *words = (type *)memory, values[] = { 1, (type)-1, 3 }, others[] = { 0, (type)-1, 0 }; \
        int all_but_last[] = { 0, 0, 7 }, none[] = { 1, 1, 1 };                                   \
        size_t found[3];                                                                          \
        settle(), memset(words, 0, sizeof values), settle();                                      \
        for (int i = 2; i >= 0; i--)                                                              \
            TYPED(name, p)(words + i, values[i], next), shmem_fence();                            \
        TYPED(name, wait_until)(words + 2, SHMEM_CMP_GT, 2);                                      \
        CHECK(words[2] == 3);                                                                     \
        TYPED(name, wait_until_all)(words + 1, 2, NULL, SHMEM_CMP_NE, 0);                         \
        CHECK(words[1] == (type)-1);                                                              \
        TYPED(name, wait_until_all_vector)(words, 3, NULL, SHMEM_CMP_EQ, values);                 \
        CHECK(words[0] == 1);                                                                     \
        for (type value = 0; value < 3; value++) {                                                \
            int truth[] = { 1 == value, 1 != value, 1 > value, 1 >= value, 1 < value, 1 <= value }; \
            for (size_t k = 0; k < COUNT(comparisons); k++)                                       \
                CHECK(TYPED(name, test)(words, comparisons[k], value) == truth[k]);               \
        }                                                                                         \
        CHECK(TYPED(name, test)(words + 1, SHMEM_CMP_LT, 1) == ((type)-1 < 1));                   \
        CHECK(!TYPED(name, test_all)(words, 3, NULL, SHMEM_CMP_NE, 3));                           \
        CHECK(TYPED(name, test_all)(words, 3, all_but_last, SHMEM_CMP_NE, 3));                    \
        CHECK(TYPED(name, test_all_vector)(words, 3, NULL, SHMEM_CMP_EQ, values));                \
        CHECK(!TYPED(name, test_all_vector)(words, 3, NULL, SHMEM_CMP_EQ, others));               \
        CHECK(TYPED(name, test_any)(words, 3, all_but_last, SHMEM_CMP_EQ, 3) == SIZE_MAX);        \
        CHECK(TYPED(name, test_any)(words, 3, NULL, SHMEM_CMP_EQ, 3) == 2);                       \
        CHECK(TYPED(name, test_any_vector)(words, 3, NULL, SHMEM_CMP_EQ, others) == 1);           \
        CHECK(TYPED(name, wait_until_any)(words, 3, NULL, SHMEM_CMP_EQ, 1) == 0);                 \
        CHECK(TYPED(name, wait_until_any)(words, 3, none, SHMEM_CMP_EQ, 9) == SIZE_MAX);          \
        CHECK(TYPED(name, wait_until_any_vector)(words, 3, NULL, SHMEM_CMP_EQ, others) == 1);     \
        CHECK(TYPED(name, test_some)(words, 3, found, NULL, SHMEM_CMP_NE, 1) == 2 && found[0] + found[1] == 3); \
        CHECK(TYPED(name, test_some_vector)(words, 3, found, NULL, SHMEM_CMP_NE, values) == 0);   \
        CHECK(TYPED(name, wait_until_some)(words, 3, found, all_but_last, SHMEM_CMP_NE, 1) == 1 && found[0] == 1); \
        CHECK(TYPED(name, wait_until_some)(words, 0, found, NULL, SHMEM_CMP_NE, 1) == 0);         \
        CHECK(TYPED(name, wait_until_some_vector)(words, 3, found, NULL, SHMEM_CMP_NE, others) == 2 && found[0] + found[1] == 2); \
    }
static const int comparisons[] = { SHMEM_CMP_EQ, SHMEM_CMP_NE, SHMEM_CMP_GT, SHMEM_CMP_GE, SHMEM_CMP_LT, SHMEM_CMP_LE };
WATCHABLE_TYPES(WAITS)

#define OLD_WAIT(wait, type)                                             \
    settle(), *(type *)memory = 0, settle();                             \
    shmem_putmem(memory, "\1", 1, next), wait;                           \
    CHECK(*(type *)memory == 1);
#define OLD_TYPED_WAIT(name, type) OLD_WAIT(shmem_##name##_wait((type *)memory, 0), type)

static void old_waits(void)
{
    OLD_INTEGER_TYPES(OLD_TYPED_WAIT)
    OLD_WAIT(shmem_wait((long *)memory, 0), long)
    OLD_WAIT((shmem_wait_until)((long *)memory, SHMEM_CMP_EQ, 1), long)
}

/* In `collect`, PE p gives p % 2 elements. */
#define EXCHANGES(type, CALL, to_root, broadcast, collect, fcollect, alltoall, alltoalls)                  \
    BUFFERS(type);                                                                                         \
    RESET(type); CALL(broadcast, dest, source, 3, npes - 1); EXPECT(type, dest, i < 3 && (to_root || me < npes - 1), npes - 1, i); \
    RESET(type); CALL(collect, dest, source, me % 2); EXPECT(type, dest, i < npes / 2, 2 * i + 1, 0);      \
    RESET(type); CALL(fcollect, dest, source, 2); EXPECT(type, dest, i < 2 * npes, i / 2, i % 2);          \
    RESET(type); CALL(alltoall, dest, source, 2); EXPECT(type, dest, i < 2 * npes, i / 2, 2 * me + i % 2); \
    RESET(type); CALL(alltoalls, dest, source, 2, 3, 2); EXPECT(type, dest, i < 4 * npes && i % 2 == 0, i / 4, 6 * me + i % 4 / 2 * 3);
#define ON_WORLD(routine, ...) CHECK(routine(SHMEM_TEAM_WORLD, __VA_ARGS__) == 0)
#define ON_SET(routine, ...) routine(__VA_ARGS__, ALL, psync)

#define TYPED_EXCHANGES(name, type)                                                                        \
    static void exchanges_##name(void)                                                                     \
    {                                                                                                      \
        EXCHANGES(type, ON_WORLD, 1, TYPED(name, broadcast), TYPED(name, collect), TYPED(name, fcollect), TYPED(name, alltoall), TYPED(name, alltoalls)) \
    }
RMA_TYPES(TYPED_EXCHANGES)

#define SIZED_EXCHANGES(size, type, CALL, to_root)                                                         \
    static void exchanges_##size(void)                                                                     \
    {                                                                                                      \
        EXCHANGES(type, CALL, to_root, shmem_broadcast##size, shmem_collect##size, shmem_fcollect##size, shmem_alltoall##size, shmem_alltoalls##size) \
    }
SIZED_EXCHANGES(mem, char, ON_WORLD, 1)
SIZED_EXCHANGES(32, int32_t, ON_SET, 0)
SIZED_EXCHANGES(64, int64_t, ON_SET, 0)

/* Small enough that no product of 7 overflows. `unit` is -1, or for complex types 1 + i. */
#define OPERAND(type, pe, i) ((type)(((pe) + (i)) % 3 ? 1 : 2) * ((pe) == (i) ? unit : 1))
#define REDUCTION(type, call, operands, combined)                 \
    settle();                                                     \
    for (int i = 0; i < 4; i++)                                   \
        source[i] = OPERAND(type, me, i), dest[i] = 77;           \
    call;                                                         \
    for (int i = 0; i < 3; i++) {                                 \
        type a = (operands) ? OPERAND(type, 0, i) : 0;            \
        for (int pe = 1; pe < (operands); pe++) {                 \
            type b = OPERAND(type, pe, i);                        \
            a = (type)(combined);                                 \
        }                                                         \
        CHECK(dest[i] == a && dest[3] == (type)77);               \
    }
#define TEAM_REDUCTION(name, type, routine, operands, combined) \
    REDUCTION(type, ON_WORLD(TYPED(name, routine), dest, source, 3), operands, combined)
#define NEW(name, type, reduce, to_all, combined) TEAM_REDUCTION(name, type, reduce, npes, combined)
#define OLD(name, type, reduce, to_all, combined) REDUCTION(type, shmem_##name##_##to_all(dest, source, 3, ALL, dest + 8, psync), npes, combined)
#define FUNCTION(group, name, type, unit_value, body) \
    static void group##_##name(void) { BUFFERS(type); type unit = (type)(unit_value); body }

#define BITS(FORM, name, type) \
    FORM(name, type, and_reduce, and_to_all, a & b) \
    FORM(name, type, or_reduce, or_to_all, a | b) \
    FORM(name, type, xor_reduce, xor_to_all, a ^ b)
#define ORDER(FORM, name, type) \
    FORM(name, type, max_reduce, max_to_all, a > b ? a : b) \
    FORM(name, type, min_reduce, min_to_all, a < b ? a : b)
#define SUMS(FORM, name, type) \
    FORM(name, type, sum_reduce, sum_to_all, a + b) \
    FORM(name, type, prod_reduce, prod_to_all, a * b)
#define SCANS(name, type) TEAM_REDUCTION(name, type, sum_inscan, me + 1, a + b) TEAM_REDUCTION(name, type, sum_exscan, me, a + b)

#define BITWISE(name, type) FUNCTION(bitwise, name, type, -1, BITS(NEW, name, type))
#define REAL(name, type) FUNCTION(real, name, type, -1, ORDER(NEW, name, type) SUMS(NEW, name, type) SCANS(name, type))
#define COMPLEX(name, type) FUNCTION(imaginary, name, type, 1 + 1.0fj, SUMS(NEW, name, type) SUMS(OLD, name, type) SCANS(name, type))
#define OLD_BITWISE(name, type) FUNCTION(old_bitwise, name, type, -1, BITS(OLD, name, type))
#define OLD_REAL(name, type) FUNCTION(old_real, name, type, -1, ORDER(OLD, name, type) SUMS(OLD, name, type))
BITWISE_TYPES(BITWISE)
RMA_TYPES(REAL)
COMPLEX_TYPES(COMPLEX)
OLD_INTEGER_TYPES(OLD_BITWISE)
OLD_ORDERED_TYPES(OLD_REAL)

#define RUN_RMA(name, type) rma_##name();
#define RUN_EXTENDED_AMO(name, type) extended_amo_##name();
#define RUN_AMO(name, type) amo_##name();
#define RUN_BITWISE_AMO(name, type) bitwise_amo_##name();
#define RUN_WAITS(name, type) waits_##name();
#define RUN_COLLECTIVES(name, type) exchanges_##name(), real_##name();
#define RUN_BITWISE(name, type) bitwise_##name();
#define RUN_COMPLEX(name, type) imaginary_##name();
#define RUN_OLD_BITWISE(name, type) old_bitwise_##name();
#define RUN_OLD_REAL(name, type) old_real_##name();

int main(void)
{
    shmem_team_t backwards;
    start(SHMEM_THREAD_SINGLE);
    CHECK(npes <= 7);
    memory = shmem_calloc(LENGTH, 16), more_memory = shmem_calloc(LENGTH, 16);
    CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, npes - 1, -1, npes, NULL, 0, &backwards) == 0);
    CHECK(shmem_team_create_ctx(backwards, 0, &ctx) == 0);
    for (with_ctx = 0; with_ctx < 2; with_ctx++) {
        RMA_TYPES(RUN_RMA) SIZES(RUN_RMA) rma_mem();
        EXTENDED_AMO_TYPES(RUN_EXTENDED_AMO) AMO_TYPES(RUN_AMO) BITWISE_AMO_TYPES(RUN_BITWISE_AMO)
    }
    WATCHABLE_TYPES(RUN_WAITS) old_waits();
    RMA_TYPES(RUN_COLLECTIVES) BITWISE_TYPES(RUN_BITWISE) COMPLEX_TYPES(RUN_COMPLEX)
    OLD_INTEGER_TYPES(RUN_OLD_BITWISE) OLD_ORDERED_TYPES(RUN_OLD_REAL)
    exchanges_mem(), exchanges_32(), exchanges_64();
    CHECK(shmem_sync(backwards) == 0);
    shmem_sync(0, 0, npes, psync);
    shmem_finalize();
    return 0;
}
