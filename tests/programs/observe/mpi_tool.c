/* Reads known traffic through MPI_T, on two ranks. It sets FARSIDE_STATS to its argument. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))
#define OK(call) CHECK((call) == MPI_SUCCESS)

static MPI_T_pvar_session session;
static int rank;
static char buffer[1 << 20];

static MPI_T_pvar_handle open_variable(const char *name, int class)
{
    int index, count;
    MPI_T_pvar_handle handle;
    OK(MPI_T_pvar_get_index(name, class, &index));
    OK(MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count));
    CHECK(count == 1);
    return handle;
}

static unsigned long long value(MPI_T_pvar_handle handle)
{
    unsigned long long result;
    OK(MPI_T_pvar_read(session, handle, &result));
    return result;
}

/* Five short messages that come before their receives, and a long one that comes after. */
static void exchange(void)
{
    MPI_Request request;
    if (rank == 0) {
        for (int tag = 0; tag < 5; tag++)
            MPI_Send(buffer, 25, MPI_INT, 1, tag, MPI_COMM_WORLD);
        MPI_Send(buffer, 9, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD);
        MPI_Recv(NULL, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Send(buffer, 500000, MPI_BYTE, 1, 9, MPI_COMM_WORLD);
    } else {
        MPI_Probe(0, 4, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int tag = 4; tag >= 0; tag--)
            MPI_Recv(buffer, 1000, MPI_INT, 0, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Irecv(buffer, sizeof buffer, MPI_BYTE, MPI_ANY_SOURCE, 9, MPI_COMM_WORLD, &request);
        MPI_Send(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

static void counters(void)
{
    OK(MPI_T_pvar_session_create(&session));
    MPI_T_pvar_handle sent = open_variable("bytes_sent", MPI_T_PVAR_CLASS_AGGREGATE),
                      received = open_variable("bytes_received", MPI_T_PVAR_CLASS_AGGREGATE),
                      sends = open_variable("calls_MPI_Send", MPI_T_PVAR_CLASS_COUNTER),
                      matching = open_variable("match_ns", MPI_T_PVAR_CLASS_TIMER),
                      queue = open_variable("unexpected_queue_peak", MPI_T_PVAR_CLASS_HIGHWATERMARK),
                      posted = open_variable("posted_queue_peak", MPI_T_PVAR_CLASS_HIGHWATERMARK);
    MPI_Barrier(MPI_COMM_WORLD);
    exchange();
    CHECK(value(sent) == 0 && value(posted) <= 1 && (rank == 0 || (value(queue) == 5 && value(posted) == 1)));
    OK(MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES));
    exchange();
    MPI_Allreduce(MPI_IN_PLACE, buffer, 100, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    MPI_Gather(buffer, 10, MPI_INT, buffer + 1000, 10, MPI_INT, 0, MPI_COMM_WORLD);
    CHECK(value(sent) == (rank ? 0 : 500500) && value(received) == (rank ? 500500 : 0));
    OK(MPI_T_pvar_stop(session, sends));
    exchange();
    CHECK(value(sends) == (rank ? 1 : 7) && value(sent) + value(received) == 1001000);
    CHECK(rank == 0 || value(matching) > 0);

    unsigned long long number = 42;
    OK(MPI_T_pvar_write(session, sent, &number));
    OK(MPI_T_pvar_readreset(session, sent, &number));
    OK(MPI_T_pvar_reset(session, MPI_T_PVAR_ALL_HANDLES));
    CHECK(number == 42 && value(sent) + value(received) + value(sends) == 0);
    CHECK(MPI_T_pvar_stop(session, queue) == MPI_T_ERR_PVAR_NO_STARTSTOP);
    CHECK(MPI_T_pvar_reset(session, queue) == MPI_T_ERR_PVAR_NO_WRITE);
    CHECK(MPI_T_pvar_read(session, MPI_T_PVAR_ALL_HANDLES, &number) == MPI_T_ERR_INVALID_HANDLE);
    MPI_T_pvar_handle stale = sent;
    OK(MPI_T_pvar_handle_free(session, &sent));
    CHECK(sent == MPI_T_PVAR_HANDLE_NULL && MPI_T_pvar_read(session, stale, &number) == MPI_T_ERR_INVALID_HANDLE);
    OK(MPI_T_pvar_session_free(&session));
    CHECK(MPI_T_pvar_read(session, queue, &number) == MPI_T_ERR_INVALID_SESSION);
}

/* Every variable is in one category, and is found again by its name. */
static void catalogue(void)
{
    int categories, controls, variables, index, count, len, class, indices[2000];
    char name[100];
    OK(MPI_T_category_get_num(&categories));
    OK(MPI_T_cvar_get_num(&controls));
    OK(MPI_T_pvar_get_num(&variables));
    for (int category = 0; category < categories; category++) {
        int held[3];
        OK(MPI_T_category_get_info(category, name, (len = 100, &len), NULL, NULL, held, held + 1, held + 2));
        CHECK(MPI_T_category_get_index(name, &index) == MPI_SUCCESS && index == category && held[2] == 0);
        controls -= held[0], variables -= held[1];
        OK(MPI_T_category_get_cvars(category, 2000, indices));
        for (int at = 0; at < held[0]; at++) {
            OK(MPI_T_cvar_get_info(indices[at], name, (len = 100, &len), NULL, NULL, NULL, NULL, NULL, NULL, NULL));
            CHECK(MPI_T_cvar_get_index(name, &index) == MPI_SUCCESS && index == indices[at]);
        }
        OK(MPI_T_category_get_pvars(category, 2000, indices));
        for (int at = 0; at < held[1]; at++) {
            OK(MPI_T_pvar_get_info(indices[at], name, (len = 100, &len), NULL, &class, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL));
            CHECK(MPI_T_pvar_get_index(name, class, &index) == MPI_SUCCESS && index == indices[at]);
        }
    }
    CHECK(controls == 0 && variables == 0);
    OK(MPI_T_category_get_info(0, name, (len = 4, &len), NULL, &count, NULL, NULL, NULL));
    CHECK(!strcmp(name, "set") && len == 4 && count > 4);
    CHECK(MPI_T_category_get_info(categories, NULL, NULL, NULL, NULL, NULL, NULL, NULL) == MPI_T_ERR_INVALID_INDEX);
    CHECK(MPI_T_pvar_get_index("puts", MPI_T_PVAR_CLASS_TIMER, &index) == MPI_T_ERR_INVALID_NAME);
    CHECK(MPI_T_cvar_get_num(NULL) == MPI_T_ERR_INVALID);
    CHECK(MPI_T_event_get_num(&count) == MPI_SUCCESS && count == 0);
}

int main(int argc, char **argv)
{
    int provided, index, count;
    MPI_T_cvar_handle stats;
    CHECK(MPI_T_cvar_get_num(&count) == MPI_T_ERR_NOT_INITIALIZED);
    OK(MPI_T_init_thread(MPI_THREAD_MULTIPLE, &provided));
    CHECK(provided == MPI_THREAD_MULTIPLE);
    OK(MPI_T_cvar_get_index("FARSIDE_STATS", &index));
    OK(MPI_T_cvar_handle_alloc(index, NULL, &stats, &count));
    CHECK(MPI_T_cvar_write(stats, "perhaps") == MPI_T_ERR_INVALID);
    OK(MPI_T_cvar_write(stats, argv[argc - 1]));

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    CHECK(MPI_T_cvar_write(stats, "0") == MPI_T_ERR_CVAR_SET_NOT_NOW);
    CHECK(MPI_T_cvar_read(stats, buffer) == MPI_SUCCESS && !strcmp(buffer, argv[argc - 1]));
    counters();
    MPI_Finalize();

    catalogue();
    OK(MPI_T_cvar_handle_free(&stats));
    OK(MPI_T_finalize());
    CHECK(MPI_T_finalize() == MPI_T_ERR_NOT_INITIALIZED);
    return 0;
}
