/* Collectives of every length class, in place and not, back to back on overlapping teams. */
#include "check.h"

#ifndef MOST
#define MOST 40000
#endif
static const size_t lengths[] = { 0, 1, 7, 62, 63, 1025, MOST / 4 - 1, MOST };
static long *source, *dest, psync[SHMEM_SYNC_SIZE];
static long turn;

static long value(int pe, size_t i) { return turn * 1000003 + pe * 10007L + (long)i; }

/* Fills this PE's input, with no barrier before or after: none is needed. */
static long *input(int rank, size_t length, int in_place)
{
    long *buffer = in_place ? dest : source;
    turn++;
    for (size_t i = 0; i < length; i++)
        buffer[i] = value(rank, i);
    return buffer;
}

static long sum(int ranks, size_t i) { return ranks * value(0, i) + 10007L * ranks * (ranks - 1) / 2; }

static void on_team(shmem_team_t team, size_t n, int in_place)
{
    if (team == SHMEM_TEAM_INVALID) {
        turn += 8;
        return;
    }
    int rank = shmem_team_my_pe(team), size = shmem_team_n_pes(team), root = turn % size;
    shmem_long_broadcast(team, dest, input(rank, n, in_place), n, root);
    for (size_t i = 0; i < n; i++)
        CHECK(dest[i] == value(root, i));
    shmem_long_sum_reduce(team, dest, input(rank, n, in_place), n);
    for (size_t i = 0; i < n; i++)
        CHECK(dest[i] == sum(size, i));
    shmem_long_sum_inscan(team, dest, input(rank, n, in_place), n);
    for (size_t i = 0; i < n; i++)
        CHECK(dest[i] == sum(rank + 1, i));
    shmem_long_sum_exscan(team, dest, input(rank, n, in_place), n);
    for (size_t i = 0; i < n; i++)
        CHECK(dest[i] == sum(rank, i));
    shmem_long_fcollect(team, dest, input(rank, n, in_place), n);
    for (size_t i = 0; i < n * size; i++)
        CHECK(dest[i] == value(i / n, i % n));
    shmem_long_collect(team, dest, input(rank, n, in_place), n * rank / size);
    for (size_t pe = 0, at = 0; pe < (size_t)size; pe++)
        for (size_t i = 0; i < n * pe / size; i++)
            CHECK(dest[at++] == value(pe, i));
    shmem_long_alltoall(team, dest, input(rank, n * size, in_place), n);
    for (size_t i = 0; i < n * size; i++)
        CHECK(dest[i] == value(i / n, rank * n + i % n));
    n /= 3;
    shmem_long_alltoalls(team, dest, input(rank, 3 * n * size, in_place), 2, 3, n);
    for (size_t i = 0; i < n * size; i++)
        CHECK(dest[2 * i] == value(i / n, 3 * (rank * n + i % n)));
}

/* The even and the odd PEs work at once, each with one pSync that is reused too early. */
static void on_active_sets(size_t n)
{
    int first = me % 2, size = (npes + 1 - first) / 2, rank = me / 2, root = size - 1;
    dest[0] = -1;
    shmem_broadcast64(dest, input(rank, n, 0), n, root, first, 1, size, psync);
    for (size_t i = 0; i < n && rank != root; i++)
        CHECK(dest[i] == value(root, i));
    CHECK(rank != root || dest[0] == -1);
    shmem_long_sum_to_all(dest, input(rank, n, 0), n, first, 1, size, NULL, psync);
    for (size_t i = 0; i < n; i++)
        CHECK(dest[i] == sum(size, i));
    shmem_barrier(first, 1, size, psync);
    for (int i = 0; i < SHMEM_SYNC_SIZE; i++)
        CHECK(psync[i] == SHMEM_SYNC_VALUE);
}

/* Sums that depend on their order must still be the same on every PE and in every run. */
static void same_bits(size_t n)
{
    double *terms = (double *)source, *sums = (double *)dest, *first = malloc(n * sizeof *first + 1);
    for (size_t i = 0; i < n; i++)
        terms[i] = (me % 2 ? 1e15 : -1e15) / (i + 3) + 0.1 * me;
    shmem_double_sum_reduce(SHMEM_TEAM_WORLD, sums, terms, n);
    shmem_barrier_all();
    shmem_double_get(first, sums, n, 0);
    shmem_barrier_all();
    shmem_double_sum_reduce(SHMEM_TEAM_WORLD, sums, terms, n);
    CHECK(!memcmp(first, sums, n * sizeof *first));
    free(first);
}

static shmem_team_t split(shmem_team_t parent, int first, int stride, int size)
{
    shmem_team_t team;
    CHECK((shmem_team_split_strided(parent, first, stride, size, NULL, 0, &team) == 0) == (parent != SHMEM_TEAM_INVALID && size > 0));
    return team;
}

int main(void)
{
    start(SHMEM_THREAD_SINGLE);
    source = shmem_malloc(MOST * npes * sizeof(long)), dest = shmem_malloc(MOST * npes * sizeof(long));
    shmem_team_t backwards = split(SHMEM_TEAM_WORLD, npes - 1, -1, npes), all_but_first = split(SHMEM_TEAM_WORLD, 1, 1, npes - 1);
    shmem_team_t teams[] = {
        SHMEM_TEAM_WORLD, all_but_first, split(backwards, 0, 2, (npes + 1) / 2), SHMEM_TEAM_SHARED, split(all_but_first, 0, 0, 1), backwards,
    };
    for (int pe = 0; pe < npes; pe++) {
        CHECK(shmem_team_translate_pe(backwards, pe, SHMEM_TEAM_WORLD) == npes - 1 - pe);
        CHECK(shmem_team_translate_pe(backwards, pe, teams[2]) == (pe % 2 || teams[2] == SHMEM_TEAM_INVALID ? -1 : pe / 2));
    }
    for (size_t k = 0; k < COUNT(lengths); k++) {
        for (size_t t = 0; t < 2 * COUNT(teams); t++)
            on_team(teams[t % COUNT(teams)], lengths[k], t >= COUNT(teams));
        on_active_sets(lengths[k]);
        same_bits(lengths[k]);
    }

    /* A root may run ahead of the others, but not over them. */
    for (long i = 0; i < 2000; i++) {
        *source = i;
        shmem_long_broadcast(backwards, dest, source, 1, i / 500 % npes);
        CHECK(*dest == i);
    }

    shmem_team_t none = SHMEM_TEAM_WORLD;
    CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 1, 1, npes, NULL, 0, &none) != 0 && none == SHMEM_TEAM_INVALID);
    CHECK(shmem_team_split_2d(SHMEM_TEAM_WORLD, 0, NULL, 0, &none, NULL, 0, &none) != 0);
    shmem_finalize();
    return 0;
}
