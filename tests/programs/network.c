/* What must hold across nodes. The argument names the case. */
#include "shmem/check.h"

#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

enum { MiB = 1 << 20 };

static long word, turn, copy_of_turn;

static void poll_memory(long *place, long value)
{
    while (__atomic_load_n(place, __ATOMIC_ACQUIRE) != value)
        usleep(50);
}

/* The last PE never calls the library while the first works on its memory. */
static void busy_target(void)
{
    static long finished;
    int last = npes - 1;
    unsigned char *heap = shmem_calloc(4, MiB), *local = malloc(4 * MiB);
    for (int round = 1; me == 0 && round < 4; round++) {
        memset(local, round, 4 * MiB);
        shmem_putmem(heap, local, 4 * MiB, last);
        shmem_long_atomic_add(&word, 10, last);
        shmem_quiet();
        memset(local, 0, 4 * MiB);
        shmem_getmem(local, heap, 4 * MiB, last);
        CHECK(local[0] == round && !memcmp(local, local + 1, 4 * MiB - 1));
        CHECK(shmem_long_atomic_fetch_inc(&word, last) == 11 * round - 1);
        CHECK(shmem_long_g(&word, last) == 11 * round);
    }
    if (me == 0)
        shmem_long_p(&finished, 1, last);
    while (me == last && !__atomic_load_n(&finished, __ATOMIC_ACQUIRE)) {}
    shmem_free(heap);
    free(local);
}

/* A token goes round. Its second put joins a batch, and then its origin only polls memory. */
static void busy_origin(shmem_ctx_t context)
{
    turn = 0;
    shmem_barrier_all();
    for (long round = 1; round <= 10; round++) {
        if (me != 0)
            poll_memory(&turn, round);
        shmem_ctx_long_p(context, &copy_of_turn, round, next);
        shmem_ctx_fence(context);
        shmem_ctx_long_p(context, &turn, round, next);
        if (me == 0)
            poll_memory(&turn, round);
        CHECK(__atomic_load_n(&copy_of_turn, __ATOMIC_RELAXED) >= round);
    }
    shmem_barrier_all();
}

/* With nothing to do, no thread runs. One that looked every millisecond would switch 500 times. */
static void idle(void)
{
    struct rusage before, after;
    shmem_barrier_all();
    usleep(300 * 1000);
    getrusage(RUSAGE_SELF, &before);
    usleep(500 * 1000);
    getrusage(RUSAGE_SELF, &after);
    long seconds = after.ru_utime.tv_sec - before.ru_utime.tv_sec + after.ru_stime.tv_sec - before.ru_stime.tv_sec;
    long micros = after.ru_utime.tv_usec - before.ru_utime.tv_usec + after.ru_stime.tv_usec - before.ru_stime.tv_usec;
    CHECK(after.ru_nvcsw - before.ru_nvcsw < 100 && seconds * 1000000 + micros < 20000);
}

/* Each PE sends 100 MiB in short puts to PE 0, which at first is stopped. */
static void flood(void)
{
    static char source[512], dest[512];
    static long pid;
    pid = getpid();
    shmem_barrier_all();
    pid_t target = shmem_long_g(&pid, 0);
    shmem_barrier_all();
    long before = status_kib("VmHWM");
    if (me == 1 && fork() == 0) {
        kill(target, SIGSTOP);
        usleep(300 * 1000);
        _exit(kill(target, SIGCONT));
    }
    for (int i = 0; me != 0 && i < 100 * MiB / 512; i++) {
        shmem_putmem_nbi(dest, source, 512, 0);
        shmem_long_atomic_inc(&word, 0);
    }
    shmem_barrier_all();
    CHECK(me != 0 || word == (npes - 1L) * 100 * MiB / 512);
    CHECK(status_kib("VmHWM") - before < 40 << 10);
}

/* PE 1 goes out of reach in a way that the launcher does not see, and PE 0 goes on asking it. */
static void lose_peer(const char *how)
{
    shmem_barrier_all();
    if (me == 0) {
        shmem_long_p(&word, 1, 1);
        shmem_quiet();
        puts("connected");
        fflush(stdout);
        for (;;)
            (void)shmem_long_g(&word, 1);
    }
    poll_memory(&word, 1);
    usleep(50 * 1000);
    if (!strcmp(how, "stopped"))
        raise(SIGSTOP);
    for (;;)
        pause();
}

static void on_signal(int signal) { (void)signal; }

int main(int argc, char **argv)
{
    const char *name = argv[argc - 1];
    const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGHUP, SIGINT, SIGTERM, SIGABRT};
    int own_handlers = !strcmp(name, "progress");
    for (size_t i = 0; own_handlers && i < COUNT(signals); i += 2)
        signal(signals[i], on_signal);
    void (*handlers[COUNT(signals)])(int);
    struct sigaction action;
    for (size_t i = 0; i < COUNT(signals); i++)
        sigaction(signals[i], NULL, &action), handlers[i] = action.sa_handler;

    start(SHMEM_THREAD_SINGLE);
    for (size_t i = 0; i < COUNT(signals); i++) {
        CHECK(sigaction(signals[i], NULL, &action) == 0 && action.sa_handler == handlers[i]);
        signal(signals[i], SIG_DFL);
    }
    if (!strcmp(name, "progress")) {
        shmem_ctx_t context;
        CHECK(shmem_ctx_create(0, &context) == 0);
        busy_target();
        busy_origin(SHMEM_CTX_DEFAULT);
        busy_origin(context);
        idle();
        shmem_ctx_destroy(context);
    } else if (!strcmp(name, "flood")) {
        flood();
    } else if (!strcmp(name, "one-thread")) {
        shmem_long_atomic_inc(&word, next);
        shmem_barrier_all();
        CHECK(word == 1 && status_kib("Threads") == 1);
    } else if (!strcmp(name, "all-to-all")) {
        for (int pe = 0; pe < npes; pe++)
            shmem_long_atomic_inc(&word, pe);
        shmem_barrier_all();
        CHECK(word == npes);
    } else if (!strcmp(name, "early-finalize")) {
        if (me == 0)
            shmem_barrier_all(), shmem_barrier_all();
    } else if (!strcmp(name, "stopped") || !strcmp(name, "cut")) {
        lose_peer(name);
    } else {
        CHECK(!strcmp(name, "start"));
    }
    shmem_finalize();
    return 0;
}
