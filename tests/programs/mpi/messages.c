/* Point-to-point messages and requests, around a ring of any size. */
#include "check.h"

#include <pthread.h>

static const int LENGTHS[] = { 0, 1, 8, 9, 1024, 1025, 5000, 16384, 16385, 300000 };
enum { KINDS = COUNT_OF(LENGTHS), LONGEST = 300000 };

typedef int send_fn(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

/* One tag for all lengths, so that only their order tells the messages apart. */
static void order_holds_across_protocols(send_fn *send, int persistent, int receive_first)
{
    MPI_Request requests[2 * KINDS];
    MPI_Status statuses[2 * KINDS];
    int *out[KINDS], *in[KINDS], count;
    for (int turn = 0; turn < 2; turn++) {
        for (int k = 0; k < KINDS; k++)
            if (turn == receive_first) {
                send(out[k] = filled(LENGTHS[k], me + k), LENGTHS[k], MPI_INT, next, 3, WORLD, requests + KINDS + k);
                if (persistent)
                    MPI_Start(requests + KINDS + k);
            } else {
                MPI_Irecv(in[k] = filled(LENGTHS[k], -1), LONGEST, MPI_INT, k % 2 ? previous : MPI_ANY_SOURCE,
                          k % 3 ? 3 : MPI_ANY_TAG, WORLD, requests + k);
            }
        MPI_Barrier(WORLD);
    }
    MPI_Waitall(2 * KINDS, requests, statuses);
    for (int k = 0; k < KINDS; k++) {
        MPI_Get_count(statuses + k, MPI_INT, &count);
        CHECK(count == LENGTHS[k] && statuses[k].MPI_SOURCE == previous && statuses[k].MPI_TAG == 3);
        CHECK(holds(in[k], count, previous + k) && in[k][count] == -1);
        CHECK((requests[KINDS + k] != MPI_REQUEST_NULL) == persistent);
        if (persistent)
            MPI_Request_free(requests + KINDS + k);
        free(in[k]), free(out[k]);
    }
    MPI_Barrier(WORLD);
}

static void strided_and_shared_buffers(void)
{
    for (int k = 0; k < KINDS; k++) {
        int count = LENGTHS[k], *wide = filled(2 * count, 0), *dense = filled(count, me), *shared;
        MPI_Datatype odd;
        MPI_Type_vector(count, 1, 2, MPI_INT, &odd), MPI_Type_commit(&odd);
        MPI_Alloc_mem(count * sizeof(int), MPI_INFO_NULL, &shared);
        memcpy(shared, dense, count * sizeof(int));
        MPI_Sendrecv(shared, count, MPI_INT, next, 0, wide + 1, 1, odd, previous, 0, WORLD, IGNORE);
        MPI_Sendrecv_replace(wide + 1, 1, odd, previous, 0, next, 0, WORLD, IGNORE);
        for (int i = 0; i < count; i++)
            CHECK(wide[2 * i] == 2 * i && wide[2 * i + 1] == dense[i]);
        MPI_Type_free(&odd), MPI_Free_mem(shared), free(wide), free(dense);
    }
}

static void truncation_writes_only_what_fits(void)
{
    for (int k = 1; k < KINDS; k++) {
        int count = LENGTHS[k], *out = filled(count, me), *in = filled(count / 2, -1);
        int code = MPI_Sendrecv(out, count, MPI_INT, next, 0, in, count / 2, MPI_INT, previous, 0, WORLD, IGNORE);
        CHECK(class_of(code) == MPI_ERR_TRUNCATE && holds(in, count / 2, previous) && in[count / 2] == -1);
        free(out), free(in);
    }
}

static void probes_and_cancels(void)
{
    int value = me, got = -1, flag, count;
    MPI_Request requests[3];
    MPI_Status status;
    MPI_Message message;
    MPI_Irecv(&got, 1, MPI_INT, previous, 7, WORLD, requests);
    MPI_Issend(&value, 1, MPI_INT, next, 8, WORLD, requests + 1);
    for (int k = 0; k < 2; k++) {
        MPI_Test(requests + k, &flag, IGNORE), CHECK(!flag);
        MPI_Cancel(requests + k), MPI_Wait(requests + k, &status);
        MPI_Test_cancelled(&status, &flag), CHECK(flag);
    }
    MPI_Barrier(WORLD);
    MPI_Iprobe(MPI_ANY_SOURCE, 8, WORLD, &flag, IGNORE), CHECK(!flag);
    MPI_Issend(&value, 1, MPI_INT, next, 9, WORLD, requests);
    MPI_Probe(previous, 9, WORLD, &status), MPI_Get_count(&status, MPI_SHORT, &count), CHECK(count == 2);
    MPI_Mprobe(MPI_ANY_SOURCE, 9, WORLD, &message, &status), CHECK(status.MPI_SOURCE == previous);
    MPI_Iprobe(previous, 9, WORLD, &flag, IGNORE), CHECK(!flag);
    MPI_Imrecv(&got, 1, MPI_INT, &message, requests + 1);
    MPI_Irecv(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, requests + 2);
    for (int k = 0; k < 4; k++)
        MPI_Waitany(3, requests, &count, IGNORE), CHECK((count == MPI_UNDEFINED) == (k == 3));
    CHECK(got == previous && message == MPI_MESSAGE_NULL);
}

/* An unexpected message is received while a later one from the same rank is half way through. */
static void receives_interleave(void)
{
    enum { LENGTH = 16000 };
    int *values = filled(2 * LENGTH, 0), *in = filled(LENGTH, 1), flag;
    MPI_Datatype slow;
    MPI_Type_vector(LENGTH, 1, 2, MPI_INT, &slow), MPI_Type_commit(&slow);
    for (int round = 0; round < 50 && me < 2; round++) {
        MPI_Request request;
        if (me == 0) {
            MPI_Sendrecv(&round, 1, MPI_INT, 1, 1, NULL, 0, MPI_INT, 1, 0, WORLD, IGNORE);
            MPI_Send(values, 1, slow, 1, 2, WORLD);
            continue;
        }
        in[0] = in[LENGTH - 1] = -1;
        MPI_Irecv(in, LENGTH, MPI_INT, 0, 2, WORLD, &request);
        MPI_Probe(0, 1, WORLD, IGNORE), MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
        while (*(volatile int *)in == -1)
            MPI_Request_get_status(request, &flag, IGNORE);
        MPI_Recv(&flag, 1, MPI_INT, 0, 1, WORLD, IGNORE), MPI_Wait(&request, IGNORE);
        CHECK(flag == round && in[LENGTH - 1] == 2 * LENGTH - 2);
    }
    MPI_Type_free(&slow), free(values), free(in);
}

static int query(void *calls, MPI_Status *status) { return ++*(int *)calls, MPI_Status_set_elements(status, MPI_INT, 5); }
static int release(void *calls) { return *(int *)calls += 10, MPI_SUCCESS; }

static void generalized_requests(void)
{
    int calls = 0, flag, count;
    MPI_Request request;
    MPI_Status status;
    MPI_Grequest_start(query, release, NULL, &calls, &request);
    MPI_Test(&request, &flag, &status), CHECK(!flag && calls == 0);
    MPI_Grequest_complete(request), MPI_Wait(&request, &status), MPI_Get_count(&status, MPI_INT, &count);
    CHECK(calls == 11 && count == 5);
}

/* A search through plain lists would take 5,000,000,000 steps here. */
static void long_queues_match_in_reverse(int receive_first)
{
    enum { MANY = 100000 };
    static int values[MANY];
    static MPI_Request requests[2 * MANY];
    int *tags = filled(MANY, 0), posted = 0;
    for (int turn = 0; turn < 2; turn++) {
        for (int k = 0; k < MANY && me == (turn == receive_first ? 0 : size - 1); k++)
            if (turn == receive_first)
                MPI_Isend(tags + k, 1, MPI_INT, size - 1, k, WORLD, requests + posted++);
            else
                MPI_Irecv(values + k, 1, MPI_INT, k % 2 ? 0 : MPI_ANY_SOURCE, MANY - 1 - k, WORLD, requests + posted++);
        MPI_Barrier(WORLD);
    }
    MPI_Waitall(posted, requests, MPI_STATUSES_IGNORE);
    for (int k = 0; k < MANY && me == size - 1; k++)
        CHECK(values[k] == MANY - 1 - k);
    free(tags);
}

/* The receiver keeps polling for another tag, and still holds only a bounded amount. */
static void a_flood_holds_the_sender_back(void)
{
    enum { MESSAGES = 4000, LENGTH = 4096 };
    static MPI_Request requests[MESSAGES];
    static int indices[MESSAGES];
    int *values = filled(LENGTH, 0), done;
    for (int k = 0; k < MESSAGES && me == 0; k++)
        MPI_Isend(values, LENGTH, MPI_INT, size - 1, 1, WORLD, requests + k);
    if (me == 0)
        MPI_Send(NULL, 0, MPI_INT, size - 1, 2, WORLD);
    if (me == size - 1)
        MPI_Recv(NULL, 0, MPI_INT, 0, 2, WORLD, IGNORE);
    if (me == 0)
        MPI_Testsome(MESSAGES, requests, &done, indices, MPI_STATUSES_IGNORE), CHECK(done > 0 && done <= 2048);
    MPI_Barrier(WORLD);
    int *in = filled(LENGTH, 1);
    for (int k = 0; k < MESSAGES && me == size - 1; k++)
        MPI_Recv(in, LENGTH, MPI_INT, 0, 1, WORLD, IGNORE), CHECK(holds(in, LENGTH, 0));
    MPI_Waitall(me == 0 ? MESSAGES : 0, requests, MPI_STATUSES_IGNORE);
    free(values), free(in);
}

static void a_rank_in_a_barrier_keeps_sending(void)
{
    int *values = filled(LONGEST, me);
    MPI_Request request = MPI_REQUEST_NULL;
    if (me == 0)
        MPI_Isend(values, LONGEST, MPI_INT, 1, 0, WORLD, &request);
    if (me == 1)
        MPI_Recv(values, LONGEST, MPI_INT, 0, 0, WORLD, IGNORE), CHECK(holds(values, LONGEST, 0));
    MPI_Barrier(WORLD), MPI_Wait(&request, IGNORE), free(values);
}

static void *converse(void *comm)
{
    for (int round = 0; round < 2 * KINDS; round++) {
        int count = LENGTHS[round % KINDS], *values = filled(count, me), sum;
        MPI_Sendrecv_replace(values, count, MPI_INT, next, 0, previous, 0, *(MPI_Comm *)comm, IGNORE);
        MPI_Allreduce(&round, &sum, 1, MPI_INT, MPI_SUM, *(MPI_Comm *)comm);
        CHECK(holds(values, count, previous) && sum == round * size), free(values);
    }
    return NULL;
}

static void threads_share_the_engine(void)
{
    pthread_t threads[3];
    MPI_Comm comms[3];
    for (int k = 0; k < 3; k++)
        MPI_Comm_dup(WORLD, comms + k), pthread_create(threads + k, NULL, converse, comms + k);
    for (int k = 0; k < 3; k++)
        pthread_join(threads[k], NULL), MPI_Comm_free(comms + k);
}

int main(int argc, char **argv)
{
    int threads = argc > 1 && !strcmp(argv[1], "threads"), room;
    start(threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    send_fn *sends[] = { MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init };
    for (int k = 0; k < 2 * COUNT_OF(sends); k++)
        order_holds_across_protocols(sends[k / 2], k / 2 >= 3, k % 2);
    void *buffer;
    MPI_Buffer_detach(&buffer, &room), CHECK(buffer == MPI_BUFFER_AUTOMATIC);
    strided_and_shared_buffers(), probes_and_cancels(), generalized_requests();
    if (threads)
        threads_share_the_engine();
    else
        long_queues_match_in_reverse(0), long_queues_match_in_reverse(1), a_flood_holds_the_sender_back();
    if (size > 1)
        receives_interleave(), a_rank_in_a_barrier_keeps_sending();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    truncation_writes_only_what_fits();
    return MPI_Finalize();
}
