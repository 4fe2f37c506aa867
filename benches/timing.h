/* Timing shared by the benchmark programs.
 * Every row is printed as "name<TAB>nanoseconds per operation<TAB>core distance before<TAB>and after". */
#ifndef TIMING_H
#define TIMING_H

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { SAMPLES = 7 };
#ifndef SAMPLE_NS
#define SAMPLE_NS 4e6
#endif

/* Runs one operation `count` times. Every process calls it with the same count. */
typedef void (*kernel_fn)(long count);

/* Each program supplies these three. */
static int is_reporter(void);
static void align_processes(void);
static long reporters_value(long value);

static double now_ns(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1e9 + t.tv_nsec;
}

static double time_once(kernel_fn kernel, long count)
{
    align_processes();
    double start = now_ns();
    kernel(count);
    double elapsed = now_ns() - start;
    align_processes();
    return elapsed;
}

/* Takes turns with another thread on `line`, and returns the shortest round trip. */
static double rally_on(_Atomic long *line, int side)
{
    enum { TRIPS = 50, WINDOWS = 10 };
    double shortest = 1e9;
    for (long window = 0, turn = side; window < WINDOWS; window++) {
        double start = now_ns();
        for (int trip = 0; trip < TRIPS; trip++, turn += 2) {
            while (atomic_load_explicit(line, memory_order_acquire) != turn) {}
            atomic_store_explicit(line, turn + 1, memory_order_release);
        }
        double each = (now_ns() - start) / TRIPS;
        shortest = each < shortest ? each : shortest;
    }
    return shortest;
}

/* Runs on the first core or on the second, for the length of a rally. */
static double rally_from_core(_Atomic long *line, int side)
{
    unsigned long before[64] = { 0 }, core = 1UL << side;
    syscall(SYS_sched_getaffinity, 0, sizeof before, before);
    syscall(SYS_sched_setaffinity, 0, sizeof core, &core);
    double distance = rally_on(line, side);
    syscall(SYS_sched_setaffinity, 0, sizeof before, before);
    return distance;
}

/* A hypervisor moves the two cores between near and far dies, which changes every row that crosses
 * them fourfold. This times a cache line's round trip through the file DISTANCE_FILE, outside the
 * library under test, so that `compare` can set like beside like. It is 0 when that is unset. */
static double core_distance(void)
{
    static _Atomic long *line;
    const char *path = getenv("DISTANCE_FILE");
    if (!path)
        return 0;
    if (!line)
        line = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, open(path, O_RDWR), 0);
    _Atomic long *volunteers = line + 64;
    if (is_reporter())
        *line = *volunteers = 0;
    align_processes();
    double distance = is_reporter() || atomic_fetch_add(volunteers, 1) == 0 ? rally_from_core(line, !is_reporter()) : 0;
    align_processes();
    return distance;
}

static int by_value(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

/* ROWS=text,text in the environment keeps only the rows whose name contains one of those texts.
 * A name counts as standing between ^ and $. */
static int wanted(const char *name)
{
    const char *filter = getenv("ROWS");
    if (!filter || !*filter)
        return 1;
    char marked[80], *texts = strdup(filter), *rest = texts, *text;
    snprintf(marked, sizeof marked, "^%s$", name);
    while ((text = strsep(&rest, ",")) && !strstr(marked, text)) {}
    free(texts);
    return text != NULL;
}

/* Asks twice, so that one stall does not end the calibration. */
static int too_short(kernel_fn kernel, long count)
{
    return reporters_value(time_once(kernel, count) < SAMPLE_NS) || reporters_value(time_once(kernel, count) < SAMPLE_NS);
}

/* Prints and returns the median of SAMPLES runs, each long enough to dwarf the clock's own cost. */
static double row(const char *name, kernel_fn kernel)
{
    if (!wanted(name))
        return 0;
    long count = 1;
    time_once(kernel, count);
    while (too_short(kernel, count))
        count *= 2;
    double ns[SAMPLES], before = core_distance();
    for (int i = 0; i < SAMPLES; i++)
        ns[i] = time_once(kernel, count) / count;
    double after = core_distance();
    qsort(ns, SAMPLES, sizeof *ns, by_value);
    if (is_reporter()) {
        printf("%s\t%.2f\t%.0f\t%.0f\n", name, ns[SAMPLES / 2], before, after);
        fflush(stdout);
    }
    return ns[SAMPLES / 2];
}

/* A fast wrong answer is no answer: the run ends with status 1. */
static void expect(int holds, const char *name)
{
    if (!holds) {
        fprintf(stderr, "WRONG RESULT in %s\n", name);
        exit(1);
    }
}

static inline unsigned long next_random(unsigned long x)
{
    return x * 6364136223846793005UL + 1442695040888963407UL;
}

#endif
