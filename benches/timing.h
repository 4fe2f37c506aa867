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
#include <time.h>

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

/* A hypervisor moves the two cores between near and far dies, which changes every row that crosses
 * them fourfold. This times a cache line's round trip through the file DISTANCE_FILE, outside the
 * library under test, so that `compare` can set like beside like. Two processes only; 0 when unset. */
static double core_distance(void)
{
    enum { TRIPS = 500 };
    static _Atomic long *line;
    const char *path = getenv("DISTANCE_FILE");
    if (!path)
        return 0;
    if (!line)
        line = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, open(path, O_RDWR), 0);
    if (is_reporter())
        *line = 0;
    align_processes();
    double start = 0;
    for (long turn = !is_reporter(); turn < 2 * TRIPS; turn += 2) {
        while (atomic_load_explicit(line, memory_order_acquire) != turn) {}
        if (turn == TRIPS)
            start = now_ns();
        atomic_store_explicit(line, turn + 1, memory_order_release);
    }
    double distance = (now_ns() - start) / (TRIPS / 2);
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
