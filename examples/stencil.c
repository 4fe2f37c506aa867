/* Heat flow on a ring of rows, split among the PEs. Each step puts a PE's edge rows into its
 * neighbours' halos with a signal, so no step needs a barrier. */
#include <math.h>
#include <shmem.h>
#include <stdio.h>

enum { ROWS = 32, COLUMNS = 256, STEPS = 200 };
#define PI 3.14159265358979323846

/* Two generations. Rows 0 and ROWS + 1 are the halos. */
static double grid[2][ROWS + 2][COLUMNS];
static uint64_t from_above, from_below;
static double error, worst_error;

int main(void)
{
    shmem_init();
    int me = shmem_my_pe(), npes = shmem_n_pes();
    int above = (me + npes - 1) % npes, below = (me + 1) % npes;

    /* A single wave keeps its shape and fades by a known factor each step. */
    double dy = 2 * PI / (ROWS * npes), dx = 2 * PI / COLUMNS;
    double fade = pow((1 + 2 * cos(dy) + 2 * cos(dx)) / 5, STEPS);
    for (int y = 1; y <= ROWS; y++)
        for (int x = 0; x < COLUMNS; x++)
            grid[0][y][x] = sin((me * ROWS + y) * dy) * sin(x * dx);

    for (int step = 0; step < STEPS; step++) {
        double(*now)[COLUMNS] = grid[step % 2], (*next)[COLUMNS] = grid[1 - step % 2];
        shmem_put_signal(now[ROWS + 1], now[1], COLUMNS, &from_below, 1, SHMEM_SIGNAL_ADD, above);
        shmem_put_signal(now[0], now[ROWS], COLUMNS, &from_above, 1, SHMEM_SIGNAL_ADD, below);
        shmem_fence();
        shmem_signal_wait_until(&from_above, SHMEM_CMP_GT, step);
        shmem_signal_wait_until(&from_below, SHMEM_CMP_GT, step);
        for (int y = 1; y <= ROWS; y++)
            for (int x = 0; x < COLUMNS; x++) {
                double sides = now[y][(x + COLUMNS - 1) % COLUMNS] + now[y][(x + 1) % COLUMNS];
                next[y][x] = (now[y][x] + now[y - 1][x] + now[y + 1][x] + sides) / 5;
            }
    }

    for (int y = 1; y <= ROWS; y++)
        for (int x = 0; x < COLUMNS; x++)
            error = fmax(error, fabs(grid[STEPS % 2][y][x] - fade * sin((me * ROWS + y) * dy) * sin(x * dx)));
    shmem_max_reduce(SHMEM_TEAM_WORLD, &worst_error, &error, 1);
    int right = worst_error < 1e-12;
    if (me == 0)
        printf("stencil: %d steps on %d PEs, error %.1e: %s\n", STEPS, npes, worst_error, right ? "correct" : "WRONG");
    shmem_finalize();
    return !right;
}
