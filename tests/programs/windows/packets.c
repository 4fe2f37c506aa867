/* Counts the network packets that rank 0 sends for an epoch on rank 1, which is on another node. */
#include "check.h"

enum { EPOCHS = 200, ROWS = 1000 };

static double packets_per_epoch(int puts, int count, MPI_Datatype target)
{
    static long values[ROWS];
    struct window w = open_window(DYNAMIC, 4 * sizeof values);
    unsigned long long before, after;
    int provided, index, length;
    MPI_T_pvar_session session;
    MPI_T_pvar_handle batches;
    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided), MPI_T_pvar_session_create(&session);
    CHECK(MPI_T_pvar_get_index("batches", MPI_T_PVAR_CLASS_COUNTER, &index) == MPI_SUCCESS);
    MPI_T_pvar_handle_alloc(session, index, NULL, &batches, &length), MPI_T_pvar_start(session, batches);
    MPI_T_pvar_read(session, batches, &before);
    for (int epoch = 0; me == 0 && epoch < EPOCHS; epoch++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, w.win);
        for (int i = 0; i < puts; i++)
            MPI_Put(values, count, MPI_LONG, 1, w.base[1] + 8 * i, 1, target, w.win);
        MPI_Get(values + 1, 1, MPI_LONG, 1, w.base[1] + 24, 1, MPI_LONG, w.win);
        MPI_Win_unlock(1, w.win);
    }
    MPI_T_pvar_read(session, batches, &after), MPI_T_pvar_session_free(&session), MPI_T_finalize();
    close_window(&w);
    return (double)(after - before) / EPOCHS;
}

static void one_round_trip(void)
{
    MPI_Datatype column;
    MPI_Type_vector(ROWS, 1, 4, MPI_LONG, &column), MPI_Type_commit(&column);
    double few = packets_per_epoch(3, 1, MPI_LONG), strided = packets_per_epoch(1, ROWS, column);
    CHECK(me != 0 || (few >= 1 && few < 1.1 && strided >= 1 && strided < 1.1));
    MPI_Type_free(&column);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {TEST(one_round_trip)};
    return run_tests(argc, argv, MPI_THREAD_SINGLE, tests, COUNT(tests));
}
