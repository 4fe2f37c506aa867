/* Starts and ends in the way that its first argument names. The second is a number or a path. */
#define _GNU_SOURCE
#include <pthread.h>
#include <shmem.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static long never;

static void wait_forever(void) { shmem_long_wait_until(&never, SHMEM_CMP_NE, 0); }

static void *read_input(void *unused) {
    getchar();
    return unused;
}

static void run_alone(const char *program) {
    pid_t child = fork();
    if (child == 0) {
        execl(program, program, "hello", (char *)NULL);
        _exit(127);
    }
    waitpid(child, NULL, 0);
}

#define IS(name) (strcmp(argv[1], name) == 0)

int main(int argc, char **argv) {
    const char *argument = argc > 2 ? argv[2] : "0";
    int status = atoi(argument);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    if (IS("children")) run_alone(argv[0]);

    shmem_init();
    int me = shmem_my_pe(), pes = shmem_n_pes(), last = me == pes - 1;
    printf("PE %d of %d\n", me, pes);
    shmem_barrier_all();

    if (IS("children")) {
        run_alone(argv[0]);
        fflush(stdout);
        if (fork() == 0) exit(0);
        wait(NULL);
    } else if (IS("crash")) {
        /* The survivors hold output that only a flush can save. */
        if (!last) {
            fprintf(fopen(argument, "a"), "file of PE %d\n", me);
            printf("unfinished line of PE %d", me);
        }
        shmem_barrier_all();
        if (last) raise(SIGSEGV);
        wait_forever();
    } else if (IS("crash-while-counting")) {
        if (last) raise(SIGSEGV);
        for (long count = 0;; count++) printf("%d %ld\n", me, count);
    } else if (IS("exit") || IS("_exit") || IS("global-exit")) {
        if (!last) wait_forever();
        if (IS("_exit")) _exit(status);
        printf("last words");
        if (IS("exit")) exit(status);
        shmem_global_exit(status);
    } else if (IS("global-exit-while-reading")) {
        pthread_t reader;
        pthread_create(&reader, NULL, read_input, NULL);
        usleep(50000);
        printf("last words");
        shmem_global_exit(status);
    } else if (IS("usage")) {
        if (me == 0) {
            usleep(2000);
            puts("usage: ...");
        }
        exit(2);
    } else if (IS("mistake")) {
        shmem_long_p(&never, 1, 99);
    } else if (IS("hang")) {
        wait_forever();
    }

    shmem_finalize();
    if (IS("fail-late")) {
        if (last) return status;
        usleep(600000);
        printf("PE %d finished\n", me);
    }
    return 0;
}
