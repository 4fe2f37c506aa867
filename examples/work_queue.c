/* Counts primes in tasks of uneven cost. Each rank has a queue, and steals from the others when its
 * own is empty. Their owners go on computing meanwhile. */
#include <mpi.h>
#include <stdio.h>

enum { LIMIT = 1000000, PRIMES = 78498, TASKS = 500 };
/* The words of each rank's window. */
enum { NEXT_TASK, FOUND, WORDS };

static long count_primes(long task)
{
    long found = 0;
    for (long n = task * (LIMIT / TASKS); n < (task + 1) * (LIMIT / TASKS); n++) {
        long divisor = 2;
        while (divisor * divisor <= n && n % divisor)
            divisor++;
        found += n > 1 && divisor * divisor > n;
    }
    return found;
}

int main(int argc, char **argv)
{
    int me, ranks;
    long *words, one = 1, found = 0, task;
    MPI_Win win;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Win_allocate(WORDS * sizeof(long), sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &words, &win);

    MPI_Win_lock_all(0, win);
    words[NEXT_TASK] = me * TASKS / ranks;
    words[FOUND] = 0;
    MPI_Win_sync(win);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int turn = 0; turn < ranks; turn++) {
        int owner = (me + turn) % ranks;
        for (;;) {
            MPI_Fetch_and_op(&one, &task, MPI_LONG, owner, NEXT_TASK, MPI_SUM, win);
            MPI_Win_flush_local(owner, win);
            if (task >= (owner + 1) * TASKS / ranks)
                break;
            found += count_primes(task);
        }
    }
    MPI_Accumulate(&found, 1, MPI_LONG, 0, FOUND, 1, MPI_LONG, MPI_SUM, win);
    MPI_Win_flush(0, win);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_sync(win);

    int wrong = me == 0 && words[FOUND] != PRIMES;
    if (me == 0)
        printf("work queue: %ld primes below %d on %d ranks: %s\n", words[FOUND], LIMIT, ranks, wrong ? "WRONG" : "correct");
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    MPI_Finalize();
    return wrong;
}
