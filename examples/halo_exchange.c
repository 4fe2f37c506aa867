/* Heat spreads over a ring of square tiles. Each step, every rank puts its edge columns straight into
 * its neighbours' halos, and synchronizes with those two alone. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { N = 64, WIDTH = N + 2, STEPS = 200 };

int main(int argc, char **argv)
{
    int me, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int sides[2] = {(me + ranks - 1) % ranks, (me + 1) % ranks};

    /* Columns 0 and N + 1 are the halos. Any memory will do for a window. */
    double (*tile)[WIDTH] = calloc(N, sizeof *tile), next[WIDTH];
    MPI_Win win;
    MPI_Win_create(tile, N * sizeof *tile, sizeof(double), MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Datatype column;
    MPI_Type_vector(N, 1, WIDTH, MPI_DOUBLE, &column);
    MPI_Type_commit(&column);
    MPI_Group all, neighbours;
    MPI_Comm_group(MPI_COMM_WORLD, &all);
    MPI_Group_incl(all, sides[0] == sides[1] ? 1 : 2, sides, &neighbours);

    for (int row = 0; row < N; row++)
        tile[row][1] = 1;
    for (int step = 0; step < STEPS; step++) {
        MPI_Win_post(neighbours, 0, win);
        MPI_Win_start(neighbours, 0, win);
        MPI_Put(&tile[0][1], 1, column, sides[0], N + 1, 1, column, win);
        MPI_Put(&tile[0][N], 1, column, sides[1], 0, 1, column, win);
        MPI_Win_complete(win);
        MPI_Win_wait(win);
        for (int row = 0; row < N; row++) {
            for (int i = 1; i <= N; i++)
                next[i] = (tile[row][i - 1] + 2 * tile[row][i] + tile[row][i + 1]) / 4;
            for (int i = 1; i <= N; i++)
                tile[row][i] = next[i];
        }
    }

    /* All tiles are alike, so each must keep its heat, and have as much left of column 1 as right. */
    int wrong = 0;
    for (int row = 0; row < N; row++) {
        double heat = 0;
        for (int i = 1; i <= N; i++)
            heat += tile[row][i];
        wrong |= heat < 1 - 1e-9 || heat > 1 + 1e-9 || tile[row][N] < 0.999 * tile[row][2];
    }
    MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
    if (me == 0)
        printf("halo exchange: %d steps on %d ranks: %s\n", STEPS, ranks, wrong ? "WRONG" : "correct");
    MPI_Group_free(&neighbours);
    MPI_Group_free(&all);
    MPI_Type_free(&column);
    MPI_Win_free(&win);
    free(tile);
    MPI_Finalize();
    return wrong;
}
