/* Messages that never arrive. Without an argument: sends of every kind are cancelled. With one: a case
 * of main, or a way in which rank 0 waits for ranks that finalize instead, which ends the job. */
#include <pthread.h>
#include <unistd.h>

#include "check.h"

typedef int (*start_fn)(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

static int was_cancelled(MPI_Request *request)
{
    int flag;
    MPI_Status status;
    MPI_Cancel(request), MPI_Cancel(request), MPI_Wait(request, &status), MPI_Test_cancelled(&status, &flag);
    return flag;
}

/* Three messages look alike, and the second is cancelled. The first was sent by the same request. */
static void only_the_cancelled_message_goes(start_fn begin, int persistent, int count)
{
    int *first = filled(count, 1), *second = filled(count, 2), *third = filled(count, 3), *got = filled(count, 0);
    MPI_Request requests[2];
    MPI_Ibsend(first, count, MPI_INT, next, 5, WORLD, requests), MPI_Wait(requests, IGNORE);
    begin(second, count, MPI_INT, next, 5, WORLD, requests);
    if (persistent)
        MPI_Start(requests);
    MPI_Isend(third, count, MPI_INT, next, 5, WORLD, requests + 1);
    CHECK(was_cancelled(requests));
    MPI_Barrier(WORLD);
    MPI_Recv(got, count, MPI_INT, previous, 5, WORLD, IGNORE), CHECK(holds(got, count, 1));
    MPI_Recv(got, count, MPI_INT, previous, 5, WORLD, IGNORE), CHECK(holds(got, count, 3));
    MPI_Wait(requests + 1, IGNORE), MPI_Barrier(WORLD);

    /* A message that has been received cannot be cancelled. */
    persistent ? MPI_Start(requests) : begin(second, count, MPI_INT, next, 5, WORLD, requests);
    MPI_Recv(got, count, MPI_INT, previous, 5, WORLD, IGNORE), CHECK(holds(got, count, 2));
    MPI_Barrier(WORLD);
    CHECK(!was_cancelled(requests));
    if (persistent)
        MPI_Request_free(requests);
    MPI_Barrier(WORLD);
    free(first), free(second), free(third), free(got);
}

/* Far more than a ring holds, so most have not left when they are cancelled. */
static void a_backlog_is_cancelled(void)
{
    enum { MANY = 700 };
    static MPI_Request requests[MANY];
    static int values[MANY];
    for (int i = 0; i < MANY; i++)
        values[i] = i, MPI_Isend(values + i, 1, MPI_INT, next, 6, WORLD, requests + i);
    for (int i = MANY - 1; i >= 0; i -= 2)
        CHECK(was_cancelled(requests + i));
    MPI_Barrier(WORLD);
    for (int i = 0, got; i < MANY; i += 2)
        MPI_Recv(&got, 1, MPI_INT, previous, 6, WORLD, IGNORE), CHECK(got == i);
    for (int i = 0; i < MANY; i++)
        MPI_Wait(requests + i, IGNORE);
}

static void cancel_everything(void)
{
    const start_fn starts[] = { MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init };
    const int counts[] = { 0, 1, 100, 9000, 300000 };
    int flag;
    void *buffer;
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    for (int k = 0; k < COUNT_OF(starts); k++)
        for (int i = 0; i < COUNT_OF(counts); i++)
            only_the_cancelled_message_goes(starts[k], k >= 3, counts[i]);
    MPI_Buffer_detach(&buffer, &flag);
    a_backlog_is_cancelled();
    MPI_Barrier(WORLD);
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &flag, IGNORE), CHECK(!flag);
}

/* A long wait is no mistake, even after another rank has finalized. */
static void wait_for_a_slow_rank(void)
{
    int value = 7, flag;
    MPI_Request never;
    if (me == 2)
        usleep(1300000), MPI_Send(&value, 1, MPI_INT, 0, 0, WORLD);
    if (me != 0)
        return;
    MPI_Irecv(&flag, 1, MPI_INT, 1, 1, WORLD, &never);
    MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, IGNORE);
    MPI_Test(&never, &flag, IGNORE), CHECK(!flag && was_cancelled(&never));
    /* Now that all others have finalized, it can still hear from itself. */
    usleep(200000);
    for (int tag = 1; tag <= 20; tag++)
        MPI_Send(&value, 1, MPI_INT, 0, tag, WORLD);
    MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 20, WORLD, IGNORE);
}

static void *cancel_and_wake(void *request)
{
    usleep(20000);
    MPI_Cancel(request), MPI_Send(NULL, 0, MPI_INT, 0, 2, WORLD);
    return NULL;
}

/* Another thread cancels a send that a wait has already found done. Its status must tell the truth. */
static void cancel_during_a_wait(void)
{
    int cancelled, there;
    if (me == 0) {
        MPI_Request requests[2], copy;
        MPI_Status statuses[2];
        pthread_t other;
        MPI_Isend(&me, 1, MPI_INT, 1, 1, WORLD, requests), MPI_Irecv(NULL, 0, MPI_INT, 0, 2, WORLD, requests + 1);
        copy = requests[0], pthread_create(&other, NULL, cancel_and_wake, &copy);
        MPI_Waitall(2, requests, statuses), pthread_join(other, NULL), MPI_Test_cancelled(statuses, &cancelled);
        MPI_Send(&cancelled, 1, MPI_INT, 1, 3, WORLD);
    } else {
        usleep(100000);
        MPI_Recv(&cancelled, 1, MPI_INT, 0, 3, WORLD, IGNORE), MPI_Iprobe(0, 1, WORLD, &there, IGNORE);
        CHECK(there == !cancelled);
    }
}

/* A long message whose send and receive have both been freed is whole after finalize. */
static int finalize_with_freed_requests(void)
{
    enum { COUNT = 700000 };
    int *values = filled(COUNT, me);
    MPI_Request request;
    if (me == 0)
        MPI_Isend(values, COUNT, MPI_INT, 1, 0, WORLD, &request);
    else
        usleep(50000), MPI_Probe(0, 0, WORLD, IGNORE), MPI_Irecv(values, COUNT, MPI_INT, 0, 0, WORLD, &request);
    MPI_Request_free(&request), MPI_Finalize();
    return !holds(values, COUNT, 0);
}

static void wait_in_vain(const char *how)
{
    int x[2] = { 0 };
    MPI_Request request;
    if (!strcmp(how, "receive"))
        MPI_Recv(x, 1, MPI_INT, 2, 9, WORLD, IGNORE);
    if (!strcmp(how, "anybody"))
        MPI_Irecv(x, 1, MPI_INT, MPI_ANY_SOURCE, 9, WORLD, &request), MPI_Wait(&request, IGNORE);
    if (!strcmp(how, "probe"))
        MPI_Probe(2, 9, WORLD, IGNORE);
    if (!strcmp(how, "send"))
        MPI_Ssend(x, 1, MPI_INT, 2, 9, WORLD);
    if (!strcmp(how, "barrier"))
        MPI_Barrier(WORLD);
}

int main(int argc, char **argv)
{
    int x[3] = { 0 };
    MPI_Comm copy;
    MPI_Request request;
    int threads = argc > 1 && !strcmp(argv[1], "threads");
    start(threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    MPI_Comm_dup(WORLD, &copy);
    if (argc == 1)
        cancel_everything();
    else if (threads)
        cancel_during_a_wait();
    else if (!strcmp(argv[1], "freed"))
        return finalize_with_freed_requests();
    else if (!strcmp(argv[1], "slow"))
        wait_for_a_slow_rank();
    else if (me == 0 && !strcmp(argv[1], "gather"))
        MPI_Gather(MPI_IN_PLACE, 1, MPI_INT, x, 1, MPI_INT, 0, copy);
    else if (!strcmp(argv[1], "short"))
        MPI_Ibcast(x, me != 0, MPI_INT, 0, copy, &request), MPI_Wait(&request, IGNORE);
    else if (me == 0)
        wait_in_vain(argv[1]);
    MPI_Finalize();
    return 0;
}
