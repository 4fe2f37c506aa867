/* The random program's MPI part: epochs of every kind on a window of every kind, for each thread. */
#include <mpi.h>

#include "model.h"

/* The accesses of one epoch must not overlap, so each takes its own lane of the stripe. */
enum { LANES = 3, LANE_WORDS = 10000, WINDOW_WORDS = LANES * LANE_WORDS };
enum access { PUT, GET, ACCUMULATE, GET_ACCUMULATE, FETCH_AND_OP, COMPARE_AND_SWAP, ACCESSES };
enum epoch { LOCK_ALL, LOCK, FENCE, POST_START, EPOCHS };

/* Each origin has a stripe of the window, and after the stripes come counters that all share. */
struct window {
    MPI_Comm comm;
    MPI_Win win;
    MPI_Group group;
    uint64_t *memory, model[MAX_PES][WINDOW_WORDS], added[MAX_PES][COUNTERS];
    MPI_Aint bases[MAX_PES];
    int flavor;
};

static void open_window(struct window *w, int flavor)
{
    MPI_Aint bytes = 8 * (npes * WINDOW_WORDS + COUNTERS), base = 0;
    memset(w->model, 0, sizeof w->model), memset(w->added, 0, sizeof w->added);
    w->flavor = flavor, w->memory = flavor ? malloc(bytes) : NULL;
    if (flavor == 0) {
        MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, w->comm, &w->memory, &w->win);
    } else if (flavor == 1) {
        MPI_Win_create(w->memory, bytes, 1, MPI_INFO_NULL, w->comm, &w->win);
    } else {
        MPI_Win_create_dynamic(MPI_INFO_NULL, w->comm, &w->win);
        MPI_Win_attach(w->win, w->memory, bytes);
        MPI_Get_address(w->memory, &base);
    }
    memset(w->memory, 0, bytes);
    MPI_Allgather(&base, 1, MPI_AINT, w->bases, 1, MPI_AINT, w->comm);
    MPI_Win_get_group(w->win, &w->group);
}

/* Every rank holds its own memory against the origins' models. */
static void close_window(struct window *w)
{
    uint64_t digests[MAX_PES], theirs[MAX_PES], totals[COUNTERS];
    for (int pe = 0; pe < npes; pe++)
        digests[pe] = digest(w->model[pe], WINDOW_WORDS);
    MPI_Alltoall(digests, 1, MPI_UINT64_T, theirs, 1, MPI_UINT64_T, w->comm);
    MPI_Reduce_scatter_block(w->added, totals, COUNTERS, MPI_UINT64_T, MPI_SUM, w->comm);
    MPI_Win_lock(MPI_LOCK_SHARED, me, 0, w->win);
    for (int pe = 0; pe < npes; pe++)
        CHECK(digest(w->memory + pe * WINDOW_WORDS, WINDOW_WORDS) == theirs[pe]);
    CHECK(!memcmp(w->memory + npes * WINDOW_WORDS, totals, sizeof totals));
    MPI_Win_unlock(me, w->win);
    if (w->flavor == 2)
        MPI_Win_detach(w->win, w->memory);
    MPI_Group_free(&w->group), MPI_Win_free(&w->win);
    if (w->flavor)
        free(w->memory);
}

/* Starts one access to a lane, through a request if `by_request`. The promise holds the origin's buffer
 * in `got`, and in `expected` what that must hold at the end of the epoch. */
static struct promise start_access(struct window *w, uint64_t *random, int pe, int lane, int by_request)
{
    enum access kind = below(random, ACCESSES);
    size_t stride = 1 + below(random, 2) * below(random, 4), words = kind >= FETCH_AND_OP ? 1 : length(random, LANE_WORDS / stride);
    size_t at = lane * LANE_WORDS + below(random, LANE_WORDS - (words - 1) * stride);
    uint64_t *model = w->model[pe] + at, *buffer = random_words(random, 2 * words + 1), *expected = malloc(8 * words);
    uint64_t *operand = buffer + words, *comparand = operand + words;
    *comparand = *model + below(random, 2);
    for (size_t i = 0; i < words; i++) {
        uint64_t *word = model + i * stride;
        expected[i] = kind == PUT || kind == ACCUMULATE ? buffer[i] : *word;
        switch (kind) {
        case PUT: *word = buffer[i]; break;
        case ACCUMULATE: *word += buffer[i]; break;
        case GET_ACCUMULATE: *word ^= operand[i]; break;
        case FETCH_AND_OP: *word += *operand; break;
        case COMPARE_AND_SWAP: *word = *word == *comparand ? *operand : *word; break;
        default: break;
        }
    }

    MPI_Aint place = w->bases[pe] + 8 * (me * WINDOW_WORDS + at);
    MPI_Datatype word = MPI_UINT64_T, shape;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Type_vector(words, 1, stride, word, &shape), MPI_Type_commit(&shape);
#define EITHER(plain, requesting, ...) (by_request ? requesting(__VA_ARGS__, w->win, &request) : plain(__VA_ARGS__, w->win))
    switch (kind) {
    case PUT: EITHER(MPI_Put, MPI_Rput, buffer, words, word, pe, place, 1, shape); break;
    case GET: EITHER(MPI_Get, MPI_Rget, buffer, words, word, pe, place, 1, shape); break;
    case ACCUMULATE: EITHER(MPI_Accumulate, MPI_Raccumulate, buffer, words, word, pe, place, 1, shape, MPI_SUM); break;
    case GET_ACCUMULATE:
        EITHER(MPI_Get_accumulate, MPI_Rget_accumulate, operand, words, word, buffer, words, word, pe, place, 1, shape, MPI_BXOR);
        break;
    case FETCH_AND_OP: MPI_Fetch_and_op(operand, buffer, word, pe, place, MPI_SUM, w->win); break;
    default: MPI_Compare_and_swap(operand, comparand, buffer, word, pe, place, w->win); break;
    }
    MPI_Type_free(&shape);
    if (request != MPI_REQUEST_NULL) {
        /* The buffer is ours again, long before the epoch ends. */
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(!memcmp(buffer, expected, 8 * words));
        memset(buffer, 0xee, 8 * 2 * words), memset(expected, 0xee, 8 * words);
    }
    return (struct promise){ buffer, expected, words };
}

static void add_to_counters(struct window *w, uint64_t *random, int pe, const uint64_t addends[COUNTERS])
{
    int first = below(random, COUNTERS), count = 1 + below(random, COUNTERS - first);
    MPI_Aint place = w->bases[pe] + 8 * (npes * WINDOW_WORDS + first);
    MPI_Accumulate(addends, count, MPI_UINT64_T, pe, place, count, MPI_UINT64_T, MPI_SUM, w->win);
    for (int i = 0; i < count; i++)
        w->added[pe][first + i] += addends[i];
}

/* A run of epochs of one kind. `common` gives the same numbers on every rank. */
static void window_epochs(struct window *w, uint64_t *random, uint64_t *common)
{
    enum epoch kind = below(common, EPOCHS);
    int epochs = length(common, 200), passive = kind == LOCK_ALL || kind == LOCK;
    if (kind == LOCK_ALL)
        MPI_Win_lock_all(0, w->win);
    if (kind == FENCE)
        MPI_Win_fence(MPI_MODE_NOPRECEDE, w->win);
    for (int epoch = 1; epoch <= epochs; epoch++) {
        int pe = below(random, npes), lanes = 1 + below(random, LANES), spread = kind != LOCK && below(random, 2);
        uint64_t *addends = random_words(random, COUNTERS);
        struct promise promises[LANES];
        if (kind == LOCK)
            MPI_Win_lock(below(random, 2) ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, pe, 0, w->win);
        if (kind == POST_START)
            MPI_Win_post(w->group, 0, w->win), MPI_Win_start(w->group, 0, w->win);
        for (int lane = 0; lane < lanes; lane++)
            promises[lane] = start_access(w, random, (pe + spread * lane) % npes, lane, passive && !below(random, 3));
        add_to_counters(w, random, pe, addends);
        switch (kind) {
        case LOCK_ALL: spread ? MPI_Win_flush_all(w->win) : MPI_Win_flush(pe, w->win); break;
        case LOCK: MPI_Win_unlock(pe, w->win); break;
        case FENCE: MPI_Win_fence(epoch == epochs ? MPI_MODE_NOSUCCEED : 0, w->win); break;
        default: MPI_Win_complete(w->win), MPI_Win_wait(w->win); break;
        }
        for (struct promise *promise = promises; promise < promises + lanes; promise++) {
            CHECK(!memcmp(promise->got, promise->expected, 8 * promise->words));
            free(promise->got), free(promise->expected);
        }
        free(addends);
    }
    if (kind == LOCK_ALL)
        MPI_Win_unlock_all(w->win);
    MPI_Barrier(w->comm);
}
