/* What the sweeps share: odd lengths, misaligned buffers and freshly written sources.
 * With THREADS=2 in the environment, two threads of each process run the families that allow it. */
#include <pthread.h>

#include "timing.h"

enum { KiB = 1024, MiB = 1024 * KiB, LONG = 16 * MiB, LONGEST = 256 * MiB, PAGE = 4 * KiB };
/* A family stops short of the length at which one operation would take about this long. */
#define PATIENCE_NS 5e8

enum { TWO_ONLY = 1, THREADED = 2 };

struct family {
    const char *name;
    kernel_fn kernel;
    /* Lengths are whole elements, up to `longest` on two processes and to 1 MiB on more. */
    size_t element, longest;
    int flags;
};

static int me, npes, target;
static size_t bytes;
/* Which of a process's threads this is. Each has its own part of every buffer. */
static _Thread_local int lane;
#define OWN(buffer) ((buffer) + lane * (size_t)(LONGEST / 2))

static int is_reporter(void) { return me == 0; }

static int threads(void)
{
    const char *count = getenv("THREADS");
    return count && atoi(count) > 1 ? 2 : 1;
}

/* The size of a buffer that holds any row's data. */
static size_t room(void) { return (npes == 2 ? (size_t)LONGEST : (size_t)npes * MiB) + PAGE; }

#define ORIGIN_LOOP for (long i = 0; me == 0 && i < n; i++)
#define EVERY_PE_LOOP for (long i = 0; i < n; i++)

/* Some processors move zeros faster. Doubles made of this byte are ordinary numbers. */
enum { FILLING = 0x3f };

static void *filled(void *buffer, size_t length) { return memset(buffer, FILLING, length); }

/* Writes every cache line, as a program does before it sends. */
static void *fresh(void *buffer, size_t length)
{
    for (size_t at = 0; at < length; at += 64)
        ((volatile char *)buffer)[at] = FILLING;
    return buffer;
}

/* How far apart two buffers are within a page changes the speed of a copy by up to a half, so all
 * buffers start on a page, in every library. */
static char *on_page(void *memory) { return (char *)memory + -(size_t)memory % PAGE; }

static char *private_buffer(void) { return filled(on_page(malloc(room() + PAGE)), room()); }

static kernel_fn shared_kernel;

static void *second_lane(void *count)
{
    lane = 1;
    shared_kernel(*(long *)count);
    return NULL;
}

static void both_lanes(long count)
{
    pthread_t second;
    expect(pthread_create(&second, NULL, second_lane, &count) == 0, "set-up (a thread)");
    shared_kernel(count);
    pthread_join(second, NULL);
}

/* Prints a row for each length of each family. */
static void sweep(const struct family *families, size_t count)
{
    static const size_t lengths[] = { 1, 27, 300, 5003, 70001, 1000003, 15000007, LONGEST };
    int threaded = threads() > 1;
    for (const struct family *family = families; family < families + count; family++) {
        if ((family->flags & TWO_ONLY && npes != 2) || (threaded && !(family->flags & THREADED && npes == 2)))
            continue;
        size_t most = npes != 2 ? MiB : threaded ? LONG : LONGEST;
        shared_kernel = family->kernel;
        for (size_t k = 0; k < sizeof lengths / sizeof *lengths && lengths[k] <= family->longest && lengths[k] <= most; k++) {
            char name[64];
            bytes = (lengths[k] + family->element - 1) / family->element * family->element;
            snprintf(name, sizeof name, "%s.%zu", family->name, bytes);
            double ns = row(name, threaded ? both_lanes : family->kernel);
            if (reporters_value(bytes > KiB && ns * 16 > PATIENCE_NS))
                break;
        }
    }
}
