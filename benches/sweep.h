/* What the two sweeps share: odd lengths, misaligned buffers and freshly written sources. */
#include "timing.h"

enum { KiB = 1024, MiB = 1024 * KiB, LONGEST = 256 * MiB, LONGEST_COLLECTIVE = 16 * MiB, SLACK = 4 * KiB };

static int me, npes, target;
static size_t bytes;

static int is_reporter(void) { return me == 0; }

#define ORIGIN_LOOP for (long i = 0; me == 0 && i < n; i++)
#define EVERY_PE_LOOP for (long i = 0; i < n; i++)

/* Writes every cache line, as a program does before it sends. */
static void *fresh(void *buffer, size_t length)
{
    for (size_t at = 0; at < length; at += 64)
        ((volatile char *)buffer)[at] = 0;
    return buffer;
}

/* A row for each length up to `longest`, rounded up to whole elements. Only two processes can
 * measure the distance of their cores. */
static void sweep(const char *stem, kernel_fn kernel, size_t element, size_t longest)
{
    static const size_t lengths[] = { 1, 27, 300, 5003, 70001, 1000003, 15000007, LONGEST };
    if (npes != 2)
        unsetenv("DISTANCE_FILE");
    for (size_t k = 0; k < sizeof lengths / sizeof *lengths && lengths[k] <= longest; k++) {
        char name[64];
        bytes = (lengths[k] + element - 1) / element * element;
        snprintf(name, sizeof name, "%s.%zu", stem, bytes);
        row(name, kernel);
    }
}
