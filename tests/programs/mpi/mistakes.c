/* Without an argument: each mistake returns its class. With one: it ends the job. */
#include "check.h"

#define FAILS(class, call) CHECK(class_of(call) == MPI_ERR_##class)
#define SAYS(class, words, call) CHECK(says(call, MPI_ERR_##class, words))

static int says(int code, int class, const char *words)
{
    char text[MPI_MAX_ERROR_STRING];
    int len;
    MPI_Error_string(code, text, &len);
    if (class_of(code) == class && strstr(text, words))
        return 1;
    fprintf(stderr, "%s\n", text);
    return 0;
}

/* A message names the parameter and its value. */
static void messages(void)
{
    int x[4] = { 0 };
    MPI_Comm comm = WORLD;
    MPI_Group group;
    MPI_Datatype type;
    MPI_Op op = MPI_SUM;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Comm_group(WORLD, &group);
    SAYS(ARG, "MPI_Group_incl: n -2 is negative", MPI_Group_incl(group, -2, x, x));
    SAYS(ARG, "ranks is null", MPI_Group_excl(group, 1, NULL, x));
    SAYS(ARG, "displacements is null", MPI_Type_indexed(1, x, NULL, MPI_INT, &type));
    SAYS(ARG, "requests is null", MPI_Startall(1, NULL));
    SAYS(ARG, "name is null", MPI_Comm_get_name(WORLD, NULL, x));
    SAYS(ARG, "falls from 2 to 1", MPI_Graph_map(WORLD, 2, (int[]){ 2, 1 }, x, x));
    SAYS(ARG, "-128 is not an error code", MPI_Error_class(-128, x));
    SAYS(DIMS, "ndims -1 is negative", MPI_Dims_create(4, -1, x));
    SAYS(INFO_KEY, "key is null", MPI_Info_delete(MPI_INFO_ENV, NULL));
    SAYS(COMM, "MPI_COMM_WORLD is predefined", MPI_Comm_free(&comm));
    SAYS(OP, "MPI_SUM is predefined", MPI_Op_free(&op));
    SAYS(TYPE, "MPI_SUM is not a valid datatype", MPI_Type_size(MPI_SUM, x));
    SAYS(KEYVAL, "MPI_TAG_UB is not a valid attribute key", MPI_Comm_delete_attr(WORLD, MPI_TAG_UB));
    SAYS(GROUP, "has PE", MPI_Comm_create(MPI_COMM_SELF, group, &comm));
    MPI_Type_vector(2, 1, 2, MPI_INT, &type);
    SAYS(ARG, "integers has room for 2 entries, and needs 3", MPI_Type_get_contents(type, 2, 0, 1, x, NULL, x));
    MPI_Type_free(&type), MPI_Group_free(&group);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_ARE_FATAL);
}

/* These go to the handler that is an argument, while the others are still fatal. */
static void given_handlers(void)
{
    MPI_Comm comm;
    MPI_Session session;
    FAILS(UNSUPPORTED_OPERATION, MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session));
    FAILS(GROUP, MPI_Comm_create_from_group(MPI_GROUP_NULL, "", MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm));
}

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
    /* A message too long to leave unasked takes its room until it is received. */
    static char message[100000], attached[sizeof message + MPI_BSEND_OVERHEAD];
    MPI_Buffer_attach(attached, sizeof attached);
    CHECK(MPI_Bsend(message, sizeof message, MPI_BYTE, me, 77, WORLD) == MPI_SUCCESS);
    FAILS(BUFFER, MPI_Bsend(message, sizeof message, MPI_BYTE, me, 77, WORLD));
    MPI_Recv(message, sizeof message, MPI_BYTE, me, 77, WORLD, IGNORE);
    MPI_Buffer_detach(&(void *){ NULL }, &(int){ 0 });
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
    FAILS(TYPE, MPI_Type_get_envelope(type, x, x + 1, x + 2, x + 3));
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
    given_handlers();
    start(MPI_THREAD_SINGLE);
    if (argc == 1)
        given_handlers(), messages(), classes();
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
