/* Makes the mistake that the first argument names. Tests look up a case's line by its name. */
#include <mpi.h>
#include <string.h>

#define CASE(name) if (argc > 1 && !strcmp(argv[1], name))

int main(int argc, char **argv)
{
    int rank, numbers[4] = { 0 };
    MPI_Comm comm;
    MPI_Datatype type;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    CASE("roots differ") MPI_Bcast(numbers, 1, MPI_INT, rank, MPI_COMM_WORLD);
    CASE("counts differ") MPI_Allreduce(MPI_IN_PLACE, numbers, 1 + rank, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CASE("kinds differ") rank ? MPI_Barrier(MPI_COMM_WORLD) : MPI_Allreduce(MPI_IN_PLACE, numbers, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CASE("both receive") MPI_Recv(numbers, 1, MPI_INT, 1 - rank, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm); /* "the communicator" */
    MPI_Type_contiguous(2, MPI_INT, &type); /* "the datatype" */
    CASE("leaks") return MPI_Finalize();
    MPI_Comm_free(&comm);
    MPI_Type_free(&type);
    return MPI_Finalize();
}
