/* Without an argument: each mistake returns its class. With one: it ends the job. */
#include "check.h"

#define FAILS(class, call) CHECK(class_of(call) == MPI_ERR_##class)

static int handled;
static void count_error(MPI_Comm *comm, int *code, ...) { handled += *comm == WORLD && class_of(*code) == MPI_ERR_RANK; }

static void classes(void)
{
    int x[4] = { 0 }, len;
    MPI_Datatype type = MPI_INT, huge;
    MPI_Comm comm, stale;
    MPI_Request request = 12345;
    MPI_File file;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    FAILS(RANK, MPI_Send(x, 1, MPI_INT, size, 0, WORLD));
    FAILS(TAG, MPI_Send(x, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD));
    FAILS(COUNT, MPI_Recv(x, -1, MPI_INT, 0, 0, WORLD, IGNORE));
    FAILS(COUNT, MPI_Send_c(x, 1L << 62, MPI_INT, 0, 0, WORLD));
    FAILS(BUFFER, MPI_Send(NULL, 1, MPI_INT, 0, 0, WORLD));
    FAILS(BUFFER, MPI_Bsend(x, 1, MPI_INT, 0, 0, WORLD));
    FAILS(BUFFER, MPI_Allreduce(x, x, 1, MPI_INT, MPI_SUM, WORLD));
    FAILS(TYPE, MPI_Send(x, 1, MPI_DATATYPE_NULL, 0, 0, WORLD));
    FAILS(TYPE, MPI_Send(x, 1, WORLD, 0, 0, WORLD));
    FAILS(TYPE, MPI_Type_free(&type));
    FAILS(ROOT, MPI_Bcast(x, 1, MPI_INT, -5, WORLD));
    FAILS(OP, MPI_Allreduce(x, x + 2, 1, MPI_DOUBLE, MPI_BAND, WORLD));
    FAILS(OP, MPI_Allreduce(x, x + 2, 1, MPI_INT, MPI_REPLACE, WORLD));
    FAILS(REQUEST, MPI_Wait(&request, IGNORE));
    FAILS(ARG, MPI_Comm_rank(WORLD, NULL));
    FAILS(TOPOLOGY, MPI_Cartdim_get(WORLD, x));
    FAILS(KEYVAL, MPI_Comm_set_attr(WORLD, MPI_TAG_UB, x));
    FAILS(BASE, MPI_Free_mem(x));
    FAILS(NO_MEM, MPI_Alloc_mem(1L << 60, MPI_INFO_NULL, &file));
    FAILS(UNSUPPORTED_OPERATION, MPI_File_open(WORLD, "x", MPI_MODE_RDONLY, MPI_INFO_NULL, &file));
    MPI_Type_contiguous_c(1L << 40, MPI_INT, &type);
    FAILS(TYPE, MPI_Send(x, 1, type, 0, 0, WORLD));
    FAILS(ARG, MPI_Type_contiguous_c(1L << 40, type, &huge));
    MPI_Type_size(type, &len), CHECK(len == MPI_UNDEFINED), MPI_Type_free(&type);
    MPI_Comm_dup(WORLD, &comm), stale = comm, MPI_Comm_free(&comm);
    FAILS(COMM, MPI_Barrier(stale));

    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Isend(x, 2, MPI_INT, me, 0, WORLD, requests), MPI_Irecv(x + 2, 1, MPI_INT, me, 0, WORLD, requests + 1);
    CHECK(MPI_Waitall(2, requests, statuses) == MPI_ERR_IN_STATUS && statuses[0].MPI_ERROR == MPI_SUCCESS);
    char text[MPI_MAX_ERROR_STRING];
    MPI_Error_string(statuses[1].MPI_ERROR, text, &len), CHECK(strstr(text, "has 8 bytes, but the buffer holds 4"));

    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(count_error, &handler), MPI_Comm_set_errhandler(WORLD, handler), MPI_Errhandler_free(&handler);
    FAILS(RANK, MPI_Probe(-7, 0, WORLD, IGNORE));
    CHECK(handled == 1);
}

int main(int argc, char **argv)
{
    const char *mistake = argc > 1 ? argv[1] : "";
    int x[2] = { 0 };
    if (!strcmp(mistake, "early"))
        MPI_Barrier(WORLD);
    start(MPI_THREAD_SINGLE);
    if (argc == 1)
        classes();
    if (!strcmp(mistake, "rank") && me == 1)
        MPI_Send(x, 1, MPI_INT, 42, 0, WORLD);
    if (!strcmp(mistake, "truncate"))
        me == 0 ? MPI_Send(x, 2, MPI_INT, 1, 9, WORLD) : MPI_Recv(x, 1, MPI_INT, 0, 9, WORLD, IGNORE);
    if (!strcmp(mistake, "spawn") && me == 1)
        MPI_Comm_spawn("x", MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, WORLD, x, MPI_ERRCODES_IGNORE);
    if (!strcmp(mistake, "abort") && me == 1)
        MPI_Abort(WORLD, 17);
    MPI_Finalize();
    if (!strcmp(mistake, "late"))
        MPI_Barrier(WORLD);
    return 0;
}
