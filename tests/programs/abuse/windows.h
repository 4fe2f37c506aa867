/* The random program's MPI part: epochs of every kind on a window of every kind, for each thread. */
#include <mpi.h>

#include "model.h"

enum { WINDOW_WORDS = 12000 };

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

/* Starts one operation on this rank's stripe and one on the counters. The promise holds the origin's
 * buffer in `got`, and in `expected` what it must hold at the end of the epoch. */
static struct promise start_access(struct window *w, uint64_t *random, int pe, const uint64_t addends[COUNTERS])
{
    size_t stride = 1 + below(random, 2) * below(random, 4), words = length(random, WINDOW_WORDS / stride);
    size_t at = below(random, WINDOW_WORDS - (words - 1) * stride);
    uint64_t *model = w->model[pe] + at, *buffer = random_words(random, 2 * words), *expected = malloc(8 * words);
    MPI_Aint place = w->bases[pe] + 8 * (me * WINDOW_WORDS + at);
    MPI_Datatype shape;
    MPI_Type_vector(words, 1, stride, MPI_UINT64_T, &shape), MPI_Type_commit(&shape);
    int kind = below(random, 4);
    for (size_t i = 0; i < words; i++) {
        uint64_t *word = model + i * stride;
        expected[i] = kind % 2 ? *word : buffer[i];
        *word = kind == 0 ? buffer[i] : kind == 1 ? *word : kind == 2 ? *word + buffer[i] : *word ^ buffer[words + i];
    }
    switch (kind) {
    case 0: MPI_Put(buffer, words, MPI_UINT64_T, pe, place, 1, shape, w->win); break;
    case 1: MPI_Get(buffer, words, MPI_UINT64_T, pe, place, 1, shape, w->win); break;
    case 2: MPI_Accumulate(buffer, words, MPI_UINT64_T, pe, place, 1, shape, MPI_SUM, w->win); break;
    case 3: MPI_Get_accumulate(buffer + words, words, MPI_UINT64_T, buffer, words, MPI_UINT64_T, pe, place, 1, shape, MPI_BXOR, w->win); break;
    }
    MPI_Type_free(&shape);

    int first = below(random, COUNTERS), count = 1 + below(random, COUNTERS - first);
    place = w->bases[pe] + 8 * (npes * WINDOW_WORDS + first);
    MPI_Accumulate(addends, count, MPI_UINT64_T, pe, place, count, MPI_UINT64_T, MPI_SUM, w->win);
    for (int i = 0; i < count; i++)
        w->added[pe][first + i] += addends[i];
    return (struct promise){ buffer, expected, words };
}

/* A run of epochs of one kind. `common` gives the same numbers on every rank. */
static void window_epochs(struct window *w, uint64_t *random, uint64_t *common)
{
    int kind = below(common, 4), epochs = length(common, 200);
    if (kind == 0)
        MPI_Win_lock_all(0, w->win);
    if (kind == 2)
        MPI_Win_fence(MPI_MODE_NOPRECEDE, w->win);
    for (int epoch = 1; epoch <= epochs; epoch++) {
        int pe = below(random, npes);
        uint64_t *addends = random_words(random, COUNTERS);
        if (kind == 1)
            MPI_Win_lock(below(random, 2) ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, pe, 0, w->win);
        if (kind == 3)
            MPI_Win_post(w->group, 0, w->win), MPI_Win_start(w->group, 0, w->win);
        struct promise promise = start_access(w, random, pe, addends);
        switch (kind) {
        case 0: MPI_Win_flush(pe, w->win); break;
        case 1: MPI_Win_unlock(pe, w->win); break;
        case 2: MPI_Win_fence(epoch == epochs ? MPI_MODE_NOSUCCEED : 0, w->win); break;
        case 3: MPI_Win_complete(w->win), MPI_Win_wait(w->win); break;
        }
        CHECK(!memcmp(promise.got, promise.expected, 8 * promise.words));
        free(promise.got), free(promise.expected), free(addends);
    }
    if (kind == 0)
        MPI_Win_unlock_all(w->win);
    MPI_Barrier(w->comm);
}
