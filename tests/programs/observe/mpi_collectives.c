/* Rank r sends rank s 10 r + s + 1 bytes in an all-to-all, and rank 0 broadcasts 1,000. */
#include <mpi.h>

int main(int argc, char **argv)
{
    static char out[1000], in[1000];
    int me, sent[3], received[3], places[3] = { 0, 100, 200 };
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    for (int peer = 0; peer < 3; peer++)
        sent[peer] = 10 * me + peer + 1, received[peer] = 10 * peer + me + 1;
    MPI_Alltoallv(out, sent, places, MPI_CHAR, in, received, places, MPI_CHAR, MPI_COMM_WORLD);
    MPI_Bcast(out, 1000, MPI_CHAR, 0, MPI_COMM_WORLD);
    MPI_Finalize();
    return 0;
}
