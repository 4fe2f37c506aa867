/* A random program, checked against a sequential model. usage: random SEED SECONDS
 *
 * Each thread of each PE owns a stripe of every PE's memory, on the heap or among the globals. It
 * applies random operations there, with just the fences and quiets that the standard asks for, and
 * the same operations to its model. Every value that it reads must agree with the model, and so
 * must a digest that it sends to the stripe's PE. All threads also add to the same counters.
 * With WINDOWS defined, MPI window epochs are mixed in. */
#include <pthread.h>
#include <time.h>

#include "model.h"
#ifdef WINDOWS
#include "windows.h"
static struct window windows[THREADS];
#endif

static uint64_t global_stripes[MAX_PES][WORDS], *heap_stripes;
static uint64_t counters[COUNTERS], digests[THREADS][MAX_PES], signals[THREADS], *scratch;
static shmem_team_t teams[THREADS];
static struct thread threads[THREADS];
static uint64_t seed;
static time_t deadline;

static uint64_t *stripe(long thread, int origin) { return thread ? global_stripes[origin] : heap_stripes + origin * WORDS; }

static void quiet(struct thread *t, shmem_ctx_t ctx)
{
    shmem_ctx_quiet(ctx);
    t->quiet_epoch = ++t->epoch;
    while (t->promised) {
        struct promise promise = t->promises[--t->promised];
        CHECK(!promise.expected || !memcmp(promise.got, promise.expected, 8 * promise.words));
        free(promise.got), free(promise.expected);
    }
}

/* Orders an access to some words after the earlier ones, as weakly as the standard allows. */
static void order(struct thread *t, shmem_ctx_t ctx, int pe, size_t at, size_t words, int reads, int writes)
{
    int needs_quiet = t->promised == COUNT(t->promises), needs_fence = 0;
    for (size_t i = at; i < at + words; i++) {
        needs_quiet |= (reads && t->written[pe][i] >= t->quiet_epoch) || (writes && t->read[pe][i] >= t->quiet_epoch);
        needs_fence |= t->written[pe][i] == t->epoch;
    }
    if (needs_quiet)
        quiet(t, ctx);
    else if (needs_fence)
        shmem_ctx_fence(ctx), t->epoch++;
    for (size_t i = at; i < at + words && writes; i++)
        t->written[pe][i] = t->epoch;
}

static void promise_read(struct thread *t, int pe, size_t at, uint64_t *got, size_t words)
{
    t->promises[t->promised++] = (struct promise){ got, memcpy(malloc(8 * words), t->model[pe] + at, 8 * words), words };
    for (size_t i = at; i < at + words; i++)
        t->read[pe][i] = t->epoch;
}

static void transfer(struct thread *t, shmem_ctx_t ctx, int pe)
{
    uint64_t *r = &t->random;
    /* Half of all accesses fall on the first few words, so that they meet. */
    size_t words = length(r, WORDS), room = WORDS - words + 1, at = below(r, below(r, 2) && room > 32 ? 32 : room);
    uint64_t *remote = stripe(t->id, me) + at, *model = t->model[pe] + at, *buffer = random_words(r, words);
    size_t block = 1 + below(r, 3), stride = block + below(r, 4), blocks = words / stride;
    size_t skip = below(r, 8), bytes = 8 * words - skip - below(r, 8 - skip);
    int kind = below(r, 6), reads = kind % 2;
    order(t, ctx, pe, at, words, reads, !reads);
    switch (kind) {
    case 0:
        shmem_ctx_putmem(ctx, (char *)remote + skip, buffer, bytes, pe);
        memcpy((char *)model + skip, buffer, bytes);
        break;
    case 1:
        shmem_ctx_getmem(ctx, buffer, (char *)remote + skip, bytes, pe);
        CHECK(!memcmp(buffer, (char *)model + skip, bytes));
        break;
    case 2:
        shmem_put_nbi(ctx, remote, buffer, words, pe);
        memcpy(model, buffer, 8 * words);
        t->promises[t->promised++] = (struct promise){ buffer, NULL, 0 };
        return;
    case 3:
        shmem_get_nbi(ctx, buffer, remote, words, pe);
        promise_read(t, pe, at, buffer, words);
        return;
    case 4:
        shmem_ibput(ctx, remote, buffer, stride, block, block, blocks, pe);
        for (size_t i = 0; i < blocks * block; i++)
            model[i / block * stride + i % block] = buffer[i];
        break;
    case 5:
        shmem_ibget(ctx, buffer, remote, block, stride, block, blocks, pe);
        for (size_t i = 0; i < blocks * block; i++)
            CHECK(buffer[i] == model[i / block * stride + i % block]);
        break;
    }
    /* A blocking call is done with its buffer. */
    memset(buffer, 0xee, 8 * words);
    free(buffer);
}

static void atomic(struct thread *t, shmem_ctx_t ctx, int pe)
{
    size_t at = below(&t->random, 32);
    uint64_t *remote = stripe(t->id, me) + at, *model = t->model[pe] + at, old = *model, value = draw(&t->random), *got;
    int kind = below(&t->random, 10);
    order(t, ctx, pe, at, 1, kind >= 4, 1);
    switch (kind) {
    case 0: shmem_atomic_set(ctx, remote, value, pe), *model = value; break;
    case 1: shmem_atomic_add(ctx, remote, value, pe), *model += value; break;
    case 2: shmem_atomic_xor(ctx, remote, value, pe), *model ^= value; break;
    case 3: shmem_p(ctx, remote, value, pe), *model = value; break;
    case 4: CHECK(shmem_atomic_swap(ctx, remote, value, pe) == old); *model = value; break;
    case 5: CHECK(shmem_atomic_fetch_or(ctx, remote, value, pe) == old); *model |= value; break;
    case 6: CHECK(shmem_atomic_compare_swap(ctx, remote, old + value % 2, value, pe) == old); *model = value % 2 ? old : value; break;
    case 7: CHECK(shmem_atomic_fetch_and(ctx, (uint32_t *)remote, value, pe) == (uint32_t)old); *model &= value | ~0ul << 32; break;
    case 8: CHECK(shmem_g(ctx, remote, pe) == old); break;
    case 9:
        shmem_atomic_fetch_add_nbi(ctx, got = malloc(8), remote, value, pe);
        promise_read(t, pe, at, got, 1), *model += value;
        break;
    }
    size_t counter = below(&t->random, COUNTERS);
    if (value % 8)
        shmem_atomic_add(ctx, &counters[counter], value, pe);
    else
        shmem_atomic_fetch_add(ctx, &counters[counter], value, pe);
    t->added[pe][counter] += value;
}

/* A signal that follows a fence says that the whole stripe has arrived. */
static void verify_stripes(struct thread *t, shmem_ctx_t ctx, uint64_t round)
{
    shmem_ctx_fence(ctx);
    for (int pe = 0; pe < npes; pe++) {
        uint64_t sum = digest(t->model[pe], WORDS);
        shmem_put_signal(ctx, &digests[t->id][me], &sum, 1, &signals[t->id], 1, SHMEM_SIGNAL_ADD, pe);
    }
    CHECK(shmem_signal_wait_until(&signals[t->id], SHMEM_CMP_GE, round * npes) == round * npes);
    for (int origin = 0; origin < npes; origin++)
        CHECK(digest(stripe(t->id, origin), WORDS) == digests[t->id][origin]);
    quiet(t, ctx);
}

/* `common` gives the same numbers on every PE, so each can work out every PE's input. */
static void collective(struct thread *t, uint64_t *common)
{
    shmem_team_t team = teams[t->id];
    size_t n = length(common, WORDS / MAX_PES), root = below(common, npes);
    uint64_t *source = scratch + 2 * t->id * WORDS, *dest = source + below(common, 2) * WORDS, base = draw(common);
    int kind = below(common, 5);
#define INPUT(pe, i) (base * ((pe) + 1) + (i))
    for (size_t i = 0; i < n * npes; i++)
        source[i] = INPUT(me, i);
    switch (kind) {
    case 0: shmem_broadcast(team, dest, source, n, root); break;
    case 1: shmem_fcollect(team, dest, source, n); break;
    case 2: shmem_alltoall(team, dest, source, n); break;
    case 3: shmem_sum_reduce(team, dest, source, n); break;
    case 4: shmem_sum_inscan(team, dest, source, n); break;
    }
    uint64_t terms = kind == 3 ? npes : me + 1;
    for (size_t i = 0; i < (kind == 1 || kind == 2 ? n * npes : n); i++)
        CHECK(dest[i] == (kind == 0 ? INPUT(root, i) : kind == 1 ? INPUT(i / n, i % n) : kind == 2 ? INPUT(i / n, me * n + i % n)
                                    : base * (terms * (terms + 1) / 2) + terms * i));
}

static void *work(void *argument)
{
    struct thread *t = argument;
    uint64_t common = seed * THREADS + t->id, *stop = scratch + 2 * THREADS * WORDS + t->id, round = 0;
    t->random = draw(&common) + me, t->epoch = t->quiet_epoch = 1;
    while (!*stop) {
        shmem_ctx_t ctx = SHMEM_CTX_DEFAULT;
        if (below(&t->random, 2))
            CHECK(shmem_ctx_create(SHMEM_CTX_PRIVATE, &ctx) == 0);
        for (size_t steps = below(&t->random, 300); steps; steps--)
            (below(&t->random, 2) ? transfer : atomic)(t, ctx, below(&t->random, npes));
        verify_stripes(t, ctx, ++round);
        if (ctx != SHMEM_CTX_DEFAULT)
            shmem_ctx_destroy(ctx);
        for (size_t calls = below(&common, 5); calls; calls--)
            collective(t, &common);
#ifdef WINDOWS
        open_window(&windows[t->id], below(&common, 3));
        for (size_t runs = below(&common, 6); runs; runs--)
            window_epochs(&windows[t->id], &t->random, &common);
        close_window(&windows[t->id]);
#endif
        *stop = time(NULL) >= deadline;
        shmem_max_reduce(teams[t->id], stop, stop, 1);
    }
    if (me == 0)
        printf("thread %ld: %lu rounds\n", t->id, round);
    return NULL;
}

int main(int argc, char **argv)
{
    pthread_t ids[THREADS];
    start(SHMEM_THREAD_MULTIPLE);
    CHECK(argc == 3 && npes <= MAX_PES);
    seed = atol(argv[1]), deadline = time(NULL) + atol(argv[2]);
    heap_stripes = shmem_calloc(npes * WORDS, 8), scratch = shmem_calloc(2 * THREADS * WORDS + THREADS, 8);
#ifdef WINDOWS
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    for (long id = 0; id < THREADS; id++)
        MPI_Comm_dup(MPI_COMM_WORLD, &windows[id].comm);
#endif
    for (long id = 0; id < THREADS; id++) {
        CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, npes, NULL, 0, &teams[id]) == 0);
        threads[id].id = id;
        pthread_create(&ids[id], NULL, work, &threads[id]);
    }
    static uint64_t totals[MAX_PES][COUNTERS];
    for (int id = 0; id < THREADS; id++) {
        pthread_join(ids[id], NULL);
        for (int i = 0; i < MAX_PES * COUNTERS; i++)
            totals[i / COUNTERS][i % COUNTERS] += threads[id].added[i / COUNTERS][i % COUNTERS];
    }
    shmem_sum_reduce(SHMEM_TEAM_WORLD, totals[0], totals[0], MAX_PES * COUNTERS);
    CHECK(!memcmp(totals[me], counters, sizeof counters));
#ifdef WINDOWS
    for (int id = 0; id < THREADS; id++)
        MPI_Comm_free(&windows[id].comm);
    MPI_Finalize();
#endif
    for (int id = 0; id < THREADS; id++)
        shmem_team_destroy(teams[id]);
    shmem_free(heap_stripes), shmem_free(scratch);
    shmem_finalize();
    return 0;
}
