/* Groups, communicators, attributes, info, topologies, and operations on the rarer datatypes. */
#include "check.h"
#include <stdint.h>

static int rank_in(MPI_Comm comm)
{
    int rank;
    MPI_Comm_rank(comm, &rank);
    return rank;
}

static int sum_over(MPI_Comm comm, int value)
{
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comm);
    return value;
}

static void groups(void)
{
    MPI_Group all, even, odd, both;
    MPI_Comm own;
    int result, evens = (size + 1) / 2;
    MPI_Comm_group(WORLD, &all);
    MPI_Group_range_incl(all, 1, (int[][3]){ { 0, size - 1, 2 } }, &even);
    MPI_Group_difference(all, even, &odd);
    MPI_Group_union(odd, even, &both);
    MPI_Group_compare(all, both, &result);
    CHECK(result == (size > 1 ? MPI_SIMILAR : MPI_IDENT));
    MPI_Group_translate_ranks(all, 1, &me, even, &result);
    CHECK(result == (me % 2 ? MPI_UNDEFINED : me / 2));

    MPI_Comm_create(WORLD, me % 2 ? odd : even, &own);
    CHECK(rank_in(own) == me / 2 && sum_over(own, 1) == (me % 2 ? size - evens : evens));
    MPI_Comm_free(&own);
    MPI_Comm_create_from_group(both, "both", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &own);
    CHECK(rank_in(own) == me / 2 + (me % 2 ? 0 : size - evens) && sum_over(own, 1) == size);
    MPI_Comm_free(&own);
    if (size > 1) {
        MPI_Intercomm_create_from_groups(me % 2 ? odd : even, 0, me % 2 ? even : odd, 0, "across",
                                         MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &own);
        MPI_Allreduce(&(int){ 1 }, &result, 1, MPI_INT, MPI_SUM, own);
        CHECK(result == (me % 2 ? evens : size - evens));
        MPI_Comm_free(&own);
    }
    MPI_Group_free(&all), MPI_Group_free(&even), MPI_Group_free(&odd), MPI_Group_free(&both);
}

/* The leaders' messages are not for the program's receives, and their failure is everybody's. */
static void leaders(void)
{
    MPI_Comm half, between;
    MPI_Request request;
    int got = -1, remote;
    MPI_Comm_split(WORLD, me % 2, me, &half);
    MPI_Irecv(&got, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &request);
    MPI_Intercomm_create(half, 0, WORLD, 1 - me % 2, 5, &between);
    MPI_Comm_remote_size(between, &remote);
    CHECK(remote == (size + me % 2) / 2);
    MPI_Send(&me, 1, MPI_INT, next, 5, WORLD);
    MPI_Wait(&request, IGNORE);
    CHECK(got == previous);

    MPI_Comm_free(&between);
    MPI_Comm_set_errhandler(half, MPI_ERRORS_RETURN);
    int code = MPI_Intercomm_create(half, 0, WORLD, size, 5, &between);
    CHECK(class_of(code) == (me < 2 ? MPI_ERR_RANK : MPI_ERR_OTHER));
    MPI_Comm_free(&half);
}

static int deletions;

static int delete_and_free_key(MPI_Comm comm, int key, void *value, void *extra)
{
    (void)comm;
    deletions += value == extra;
    return MPI_Comm_free_keyval(&key);
}

static void attributes(void)
{
    MPI_Comm first, second;
    int key, found, *value;
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, delete_and_free_key, &key, &me);
    MPI_Comm_dup(WORLD, &first);
    MPI_Comm_set_attr(first, key, &me);
    MPI_Comm_dup(first, &second);
    MPI_Comm_get_attr(second, key, &value, &found);
    CHECK(found && value == &me);
    MPI_Comm_free(&first), MPI_Comm_free(&second);
    CHECK(deletions == 2);
}

static void environment(void)
{
    char text[4] = "xyz";
    int room = 0, found;
    MPI_Info_get_string(MPI_INFO_ENV, "maxprocs", &room, NULL, &found);
    CHECK(found && room == 2);
    MPI_Info_get_string(MPI_INFO_ENV, "maxprocs", &room, text, &found);
    CHECK(atoi(text) == size && text[2] == 'z');
    MPI_Info_get(MPI_INFO_ENV, "mpi_memory_alloc_kinds", 3, text, &found);
    CHECK(found && !strcmp(text, "mpi"));
}

static void topologies(void)
{
    MPI_Comm grid, row, ring;
    int lengths[2] = { 0, 0 }, place[2], from, to, weights[2];
    MPI_Dims_create(size, 2, lengths);
    MPI_Cart_create(WORLD, 2, lengths, (int[]){ 0, 1 }, 1, &grid);
    MPI_Cart_coords(grid, me, 2, place);
    CHECK(place[0] * lengths[1] + place[1] == me);
    MPI_Cart_shift(grid, 0, 1, &from, &to);
    CHECK(from == (place[0] ? me - lengths[1] : MPI_PROC_NULL));
    MPI_Cart_sub(grid, (int[]){ 1, 0 }, &row);
    CHECK(rank_in(row) == place[0] && sum_over(row, 1) == lengths[0]);

    /* Each rank names the edge that its successor starts. */
    MPI_Dist_graph_create(WORLD, 1, &next, (int[]){ 1 }, (int[]){ (next + 1) % size }, (int[]){ 10 + next },
                          MPI_INFO_NULL, 0, &ring);
    MPI_Dist_graph_neighbors(ring, 1, &from, &weights[0], 1, &to, &weights[1]);
    CHECK(from == previous && to == next && weights[0] == 10 + previous && weights[1] == 10 + me);
    MPI_Comm_free(&grid), MPI_Comm_free(&row), MPI_Comm_free(&ring);
}

/* The bits of a small whole number in a 16-bit format with so many bits of `fraction`. */
static uint16_t narrow(int number, int fraction)
{
    int magnitude = abs(number), bias = (1 << (14 - fraction)) - 1;
    if (number == 0)
        return 0;
    int exponent = 31 - __builtin_clz(magnitude);
    return (number < 0) << 15 | (((exponent + bias - 1) << fraction) + (magnitude << fraction >> exponent));
}

static void narrow_floats(MPI_Datatype type, int fraction)
{
    enum { LONG = 37 };
    uint16_t own[LONG], all[LONG];
    MPI_Op ops[] = { MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX };
    /* Rank 0 has -3, and the others 2. */
    int wanted[] = { 2 * size - 5, -3 * (1 << (size - 1)), -3, size > 1 ? 2 : -3 };
    for (int i = 0; i < LONG; i++)
        own[i] = narrow(me ? 2 : -3, fraction);
    for (int k = 0; k < COUNT_OF(ops); k++) {
        MPI_Allreduce(own, all, LONG, type, ops[k], WORLD);
        for (int i = 0; i < LONG; i++)
            CHECK(all[i] == narrow(wanted[k], fraction));
    }
    /* The sum lies halfway between two numbers, and the upper one is even. */
    uint16_t one = narrow(1, fraction), odd = narrow((2 << fraction) + 2, fraction);
    MPI_Reduce_local(&one, &odd, 1, type, MPI_SUM);
    CHECK(odd == narrow((2 << fraction) + 4, fraction));

    MPI_Win window;
    uint16_t *total;
    MPI_Win_allocate(2, 2, MPI_INFO_NULL, WORLD, &total, &window);
    *total = 0;
    MPI_Win_fence(0, window);
    MPI_Accumulate(own, 1, type, 0, 0, 1, type, MPI_SUM, window);
    MPI_Win_fence(0, window);
    CHECK(*total == (me ? 0 : narrow(wanted[0], fraction)));
    MPI_Win_free(&window);
}

static void rare_datatypes(void)
{
    narrow_floats(MPI_REAL2, 10), narrow_floats(MPIX_C_FLOAT16, 10), narrow_floats(MPIX_BFLOAT16, 7);
    uint16_t a[] = { narrow(1, 10), narrow(2, 10) }, b[] = { narrow(3, 10), narrow(4, 10) };
    MPI_Reduce_local(a, b, 1, MPI_COMPLEX4, MPI_PROD);
    CHECK(b[0] == narrow(-5, 10) && b[1] == narrow(10, 10));

    __int128 high = (__int128)1 << 100, own = me ? high : -high, all;
    MPI_Allreduce(&own, &all, 1, MPI_INTEGER16, MPI_SUM, WORLD);
    CHECK(all == (size - 2) * high);
    MPI_Allreduce(&own, &all, 1, MPI_INTEGER16, MPI_MIN, WORLD);
    CHECK(all == -high);
    all = 1;
    MPI_Reduce_local(&high, &all, 1, MPI_LOGICAL16, MPI_LXOR);
    CHECK(all == 0);
}

int main(void)
{
    start(MPI_THREAD_SINGLE);
    groups();
    if (size > 1)
        leaders();
    attributes();
    environment();
    topologies();
    rare_datatypes();
    return MPI_Finalize();
}
