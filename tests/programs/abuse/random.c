/* A random program, checked against a sequential model. usage: random SEED SECONDS
 *
 * Each thread of each PE owns a stripe of every PE's memory, on the heap or among the globals. It
 * applies random operations there, with just the fences and quiets that the standard asks for, and
 * the same operations to its model. Every value that it reads must agree with the model, and so
 * must a digest that it sends to the stripe's PE. All threads also add to the same counters,
 * count under a lock, and send letters whose readers look for their signals at random moments.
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
static long locks[THREADS];
static uint64_t guarded[THREADS];
static shmem_team_t teams[THREADS];
static struct thread threads[THREADS];
static uint64_t seed;
static time_t deadline;

/* The signal is also the seed of the text. A PE has LETTERS of these for each thread of each origin. */
enum { LETTERS = 6, LETTER_WORDS = 5000 };
static struct letter {
    uint64_t signal, text[LETTER_WORDS];
} (*letters)[THREADS][LETTERS];

static uint64_t *stripe(long thread, int origin)
{
    return thread ? heap_stripes + ((thread - 1) * npes + origin) * WORDS : global_stripes[origin];
}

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

static void send_letter(struct thread *t, shmem_ctx_t ctx, int pe)
{
    if (t->letters[pe] == LETTERS)
        return;
    if (t->promised == COUNT(t->promises))
        quiet(t, ctx);
    struct letter *letter = &letters[me][t->id][t->letters[pe]++];
    uint64_t signal = draw(&t->random) | 1, state = signal;
    size_t words = length(&state, LETTER_WORDS);
    uint64_t *text = random_words(&state, words);
    int op = below(&t->random, 2) ? SHMEM_SIGNAL_SET : SHMEM_SIGNAL_ADD;
    switch (below(&t->random, 3)) {
    case 0: shmem_put_signal(ctx, letter->text, text, words, &letter->signal, signal, op, pe); break;
    case 1: shmem_put_signal_nbi(ctx, letter->text, text, words, &letter->signal, signal, op, pe); break;
    case 2:
        shmem_put_nbi(ctx, letter->text, text, words, pe);
        shmem_ctx_fence(ctx), t->epoch++;
        (op == SHMEM_SIGNAL_SET ? shmem_ctx_signal_set : shmem_ctx_signal_add)(ctx, &letter->signal, signal, pe);
        break;
    }
    t->promises[t->promised++] = (struct promise){ text, NULL, 0 };
    t->signalled[pe] += signal;
}

/* Returns the letter's signal. Once that is there, all of the text must be. */
static uint64_t read_letter(struct letter *letter)
{
    uint64_t signal = shmem_signal_fetch(&letter->signal), state = signal;
    for (size_t i = 0, words = signal ? length(&state, LETTER_WORDS) : 0; i < words; i++)
        CHECK(letter->text[i] == draw(&state));
    return signal;
}

/* A get and a put lose no count only if the lock excludes, and its release completes the put. */
static void count_under_lock(struct thread *t)
{
    int home = t->id % npes;
    if (below(&t->random, 2))
        shmem_set_lock(&locks[t->id]);
    else if (shmem_test_lock(&locks[t->id]))
        return;
    shmem_p(&guarded[t->id], shmem_g(&guarded[t->id], home) + 1, home);
    shmem_clear_lock(&locks[t->id]);
    t->locked++;
}

static void step(struct thread *t, shmem_ctx_t ctx)
{
    int pe = below(&t->random, npes), percent = below(&t->random, 100);
    if (percent < 40)
        transfer(t, ctx, pe);
    else if (percent < 80)
        atomic(t, ctx, pe);
    else if (percent < 87)
        send_letter(t, ctx, pe);
    else if (percent < 99)
        read_letter(&letters[pe][t->id][below(&t->random, LETTERS)]);
    else
        count_under_lock(t);
}

/* A signal that follows a fence says that the whole stripe and all letters have arrived. */
static void verify_stripes(struct thread *t, shmem_ctx_t ctx, uint64_t round)
{
    shmem_ctx_fence(ctx);
    for (int pe = 0; pe < npes; pe++) {
        uint64_t sum = digest(t->model[pe], WORDS) + t->signalled[pe];
        t->letters[pe] = t->signalled[pe] = 0;
        shmem_put_signal(ctx, &digests[t->id][me], &sum, 1, &signals[t->id], 1, SHMEM_SIGNAL_ADD, pe);
    }
    CHECK(shmem_signal_wait_until(&signals[t->id], SHMEM_CMP_GE, round * npes) == round * npes);
    for (int origin = 0; origin < npes; origin++) {
        uint64_t sum = digest(stripe(t->id, origin), WORDS);
        for (int i = 0; i < LETTERS; i++) {
            sum += read_letter(&letters[origin][t->id][i]);
            letters[origin][t->id][i].signal = 0;
        }
        CHECK(sum == digests[t->id][origin]);
    }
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
            step(t, ctx);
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
    /* The last reduction came after every release of the lock. */
    *stop = t->locked;
    shmem_sum_reduce(teams[t->id], stop, stop, 1);
    CHECK(me != t->id % npes || guarded[t->id] == *stop);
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
    heap_stripes = shmem_calloc((THREADS - 1) * npes * WORDS, 8), letters = shmem_calloc(npes, sizeof *letters);
    scratch = shmem_calloc(2 * THREADS * WORDS + THREADS, 8);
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
    shmem_free(heap_stripes), shmem_free(letters), shmem_free(scratch);
    shmem_finalize();
    return 0;
}
