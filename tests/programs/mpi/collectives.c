/* Every collective in every form, on dense and on spaced data, and between two groups.
 * An argument gives a number of elements to use in place of the usual ones. */
#include "check.h"

enum form { BLOCKING, NONBLOCKING, PERSISTENT };
static enum form form;

#define RUN(Name, name, ...)                                                                          \
    do {                                                                                              \
        MPI_Request request = MPI_REQUEST_NULL;                                                       \
        if (form == BLOCKING)                                                                         \
            MPI_##Name(__VA_ARGS__);                                                                  \
        else if (form == NONBLOCKING)                                                                 \
            MPI_I##name(__VA_ARGS__, &request);                                                       \
        else                                                                                          \
            MPI_##Name##_init(__VA_ARGS__, MPI_INFO_NULL, &request), MPI_Start(&request);             \
        MPI_Wait(&request, IGNORE);                                                                   \
        if (form == PERSISTENT)                                                                       \
            MPI_Request_free(&request);                                                               \
    } while (0)

enum { MOST = 8 };
/* An element is one long, and `step` longs from the next. */
static MPI_Datatype type;
static MPI_Op join;
static int step, n;
static long *out, *in;

/* A run of ranks, tagged with a place. Only neighbouring runs join, and only in order. */
static long run(long first, long end, long place) { return place << 16 | first << 8 | end; }

static void join_runs(void *left, void *right, int *count, MPI_Datatype *given)
{
    CHECK(*given == type);
    for (long *a = left, *b = right, i = 0; i < *count; i++, a += step, b += step)
        *b = (*a & 255) == (*b >> 8 & 255) && *a >> 16 == *b >> 16 ? (*a & ~255) | (*b & 255) : -1;
}

static void reset(int rank)
{
    for (long i = 0; i < (size + 1L) * n * step; i++)
        out[i] = i % step ? -2 : run(rank, rank + 1, i / step), in[i] = -3;
}

/* Piece `piece` of `in` came from piece `from` of the ranks `first` to `end`. */
static int got(int piece, int first, int end, int from)
{
    for (long i = 0; i < (long)n * step; i++)
        if (in[(long)piece * n * step + i] != (i % step ? -3 : run(first, end, (long)from * n + i / step)))
            return 0;
    return 1;
}

static void own_piece(int piece, int from)
{
    for (long i = 0; i < n; i++)
        in[(piece * n + i) * step] = out[(from * n + i) * step];
}

#define EACH(condition) for (int r = 0; r < peers; r++) CHECK(condition)

/* What holds within a group and between two. `root` is the argument, and `at` the root's rank. */
static void common(MPI_Comm comm, int rank, int peers, int root, int at, int is_root, int is_leaf)
{
    int counts[MOST], places[MOST], bytes[MOST];
    MPI_Datatype types[MOST];
    for (int r = 0; r < peers; r++)
        counts[r] = n, places[r] = (peers - 1 - r) * n, bytes[r] = places[r] * step * 8, types[r] = type;
    RUN(Barrier, barrier, comm);
    reset(rank);
    RUN(Bcast, bcast, is_root ? out : in, n, type, root, comm);
    CHECK(is_root || !is_leaf || got(0, at, at + 1, 0));
    RUN(Gather, gather, out, n, type, in, n, type, root, comm);
    EACH(!is_root || got(r, r, r + 1, 0));
    RUN(Gatherv, gatherv, out, n, type, in, counts, places, type, root, comm);
    EACH(!is_root || got(peers - 1 - r, r, r + 1, 0));
    RUN(Scatter, scatter, out, n, type, in, n, type, root, comm);
    CHECK(!is_leaf || got(0, at, at + 1, rank));
    RUN(Scatterv, scatterv, out, counts, places, type, in, n, type, root, comm);
    MPI_Comm_size(comm, counts + MOST - 1);
    int last = counts[MOST - 1] - 1;
    CHECK(!is_leaf || got(0, at, at + 1, last - rank));
    RUN(Allgather, allgather, out, n, type, in, n, type, comm);
    EACH(got(r, r, r + 1, 0));
    RUN(Allgatherv, allgatherv, out, n, type, in, counts, places, type, comm);
    EACH(got(peers - 1 - r, r, r + 1, 0));
    RUN(Alltoall, alltoall, out, n, type, in, n, type, comm);
    EACH(got(r, r, r + 1, rank));
    RUN(Alltoallv, alltoallv, out, counts, places, type, in, counts, places, type, comm);
    EACH(got(peers - 1 - r, r, r + 1, last - rank));
    reset(rank);
    RUN(Alltoallw, alltoallw, out, counts, bytes, types, in, counts, bytes, types, comm);
    EACH(got(peers - 1 - r, r, r + 1, last - rank));
    RUN(Reduce, reduce, out, in, n, type, join, root, comm);
    CHECK(!is_root || got(0, 0, peers, 0));
    reset(rank);
    RUN(Allreduce, allreduce, out, in, n, type, join, comm);
    CHECK(got(0, 0, peers, 0));
    if (last + 1 != peers)
        return;
    RUN(Reduce_scatter, reduce_scatter, out, in, counts, type, join, comm);
    CHECK(got(0, 0, peers, rank));
    reset(rank);
    RUN(Reduce_scatter_block, reduce_scatter_block, out, in, n, type, join, comm);
    CHECK(got(0, 0, peers, rank));
}

static void in_place_and_scans(void)
{
    int peers = size;
    reset(me), own_piece(me, 0);
    RUN(Allgather, allgather, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, in, n, type, WORLD);
    EACH(got(r, r, r + 1, 0));
    for (int r = 0; r < size; r++)
        own_piece(r, r);
    RUN(Alltoall, alltoall, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, in, n, type, WORLD);
    EACH(got(r, r, r + 1, me));
    own_piece(0, 0);
    RUN(Allreduce, allreduce, MPI_IN_PLACE, in, n, type, join, WORLD);
    CHECK(got(0, 0, size, 0));
    RUN(Scan, scan, out, in, n, type, join, WORLD);
    CHECK(got(0, 0, me + 1, 0));
    own_piece(0, 0);
    RUN(Exscan, exscan, MPI_IN_PLACE, in, n, type, join, WORLD);
    CHECK(got(0, 0, me ? me : 1, 0));
}

static void neighbours(MPI_Comm ring)
{
    reset(me);
    RUN(Neighbor_alltoall, neighbor_alltoall, out, n, type, in, n, type, ring);
    CHECK(got(0, previous, previous + 1, 1) && got(1, next, next + 1, 0));
    RUN(Neighbor_allgather, neighbor_allgather, out, n, type, in, n, type, ring);
    CHECK(got(0, previous, previous + 1, 0) && got(1, next, next + 1, 0));
}

static void predefined_operations(void)
{
    struct { long double value; int index; } own = { me % 2, me }, best;
    MPI_Allreduce(&own, &best, 1, MPI_LONG_DOUBLE_INT, MPI_MAXLOC, WORLD);
    CHECK(best.value == (size > 1) && best.index == (size > 1));
    struct { short value; int index; } small = { -(me / 2), me }, least;
    MPI_Allreduce(&small, &least, 1, MPI_SHORT_INT, MPI_MINLOC, WORLD);
    CHECK(least.index == (size - 1) / 2 * 2);
    long double _Complex turn = __builtin_complex(0.0L, 1.0L), product, expected = 1;
    MPI_Allreduce(&turn, &product, 1, MPI_C_LONG_DOUBLE_COMPLEX, MPI_PROD, WORLD);
    for (int r = 0; r < size; r++)
        expected *= turn;
    CHECK(product == expected);
    MPI_Op ops[] = { MPI_SUM, MPI_MIN, MPI_MAX, MPI_LAND, MPI_LOR, MPI_LXOR, MPI_BOR, MPI_BXOR, MPI_BAND };
    int all = (1 << size) - 1, wanted[] = { all, 1, 1 << (size - 1), 1, 1, size % 2, all, all, size == 1 };
    for (int k = 0, bit = 1 << me, result; k < COUNT_OF(ops); k++)
        MPI_Allreduce(&bit, &result, 1, MPI_INT, ops[k], WORLD), CHECK(result == wanted[k]);
}

int main(int argc, char **argv)
{
    start(MPI_THREAD_FUNNELED);
    CHECK(size < MOST);
    MPI_Comm ring, half, between = MPI_COMM_NULL, merged;
    MPI_Cart_create(WORLD, 1, &size, (int[]){ 1 }, 0, &ring);
    MPI_Comm_split(WORLD, me % 2, me, &half);
    if (size > 1)
        MPI_Intercomm_create(half, 0, WORLD, 1 - me % 2, 5, &between);
    MPI_Op_create(join_runs, 0, &join);
    const int lengths[] = { 0, 3, 200, 700, size < 4 ? 50000 : 9000 };
    for (int k = 0; k < (argc > 1 ? 1 : 2 * COUNT_OF(lengths)); k++) {
        n = argc > 1 ? atoi(argv[1]) : lengths[k / 2], step = 1 + k % 2;
        MPI_Type_create_resized(MPI_LONG, 0, 8 * step, &type), MPI_Type_commit(&type);
        out = malloc(8 * MOST * n * step + 1), in = malloc(8 * MOST * n * step + 1);
        for (form = BLOCKING; form <= PERSISTENT; form++) {
            int root = (k + form) % size;
            common(WORLD, me, size, root, root, me == root, 1);
            in_place_and_scans(), neighbours(ring);
            if (size > 1)
                common(between, me / 2, (size + me % 2) / 2, me % 2 ? 0 : me ? MPI_PROC_NULL : MPI_ROOT, 0, me == 0, me % 2);
        }
        MPI_Type_free(&type), free(out), free(in);
    }
    predefined_operations();
    if (size > 1) {
        int rank;
        MPI_Intercomm_merge(between, me % 2 == 0, &merged), MPI_Comm_rank(merged, &rank);
        CHECK(rank == me / 2 + (me % 2 ? 0 : size / 2));
        MPI_Comm_free(&merged), MPI_Comm_free(&between);
    }
    /* Ranks may free communicators in any order, and there can be many. */
    static MPI_Comm copies[300];
    for (int k = 0; k < COUNT_OF(copies); k++)
        MPI_Comm_dup(half, copies + k), MPI_Barrier(copies[k]);
    for (int k = 0; k < COUNT_OF(copies); k++)
        MPI_Comm_free(copies + (me % 4 < 2 ? k : COUNT_OF(copies) - 1 - k));
    MPI_Op_free(&join), MPI_Comm_free(&ring), MPI_Comm_free(&half);
    return MPI_Finalize();
}
