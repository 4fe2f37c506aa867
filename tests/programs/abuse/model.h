/* One thread's random numbers, and its sequential model of the memory that only it writes. */
#ifndef MODEL_H
#define MODEL_H

#include "../shmem/check.h"

enum { MAX_PES = 8, THREADS = 3, WORDS = 20000, COUNTERS = 8 };

/* A nonblocking read, and what it must have delivered by the next quiet. */
struct promise {
    uint64_t *got, *expected;
    size_t words;
};

struct thread {
    long id;
    uint64_t random;
    /* The model of this thread's stripe on each PE. */
    uint64_t model[MAX_PES][WORDS];
    /* A word was last written or read in these epochs. Epochs are counted by fences. */
    long written[MAX_PES][WORDS], read[MAX_PES][WORDS], epoch, quiet_epoch;
    /* Buffers that nonblocking operations are using. */
    struct promise promises[64];
    int promised;
    /* What this thread has added to each PE's counters. */
    uint64_t added[MAX_PES][COUNTERS];
    /* The letters that it has sent to each PE in this round, and the sum of their signals. */
    uint64_t letters[MAX_PES], signalled[MAX_PES];
    /* How often it has held its lock. */
    uint64_t locked;
};

static inline uint64_t draw(uint64_t *state)
{
    uint64_t x = *state += 0x9e3779b97f4a7c15u;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9u;
    x = (x ^ x >> 27) * 0x94d049bb133111ebu;
    return x ^ x >> 31;
}

static inline size_t below(uint64_t *state, size_t bound) { return draw(state) % bound; }

/* From 1 to `most`, with every magnitude as likely as any other, and short ones more so. */
static inline size_t length(uint64_t *state, size_t most)
{
    size_t bound = (size_t)1 << below(state, below(state, 4) ? 5 : 16);
    return 1 + below(state, bound < most ? bound : most);
}

static inline uint64_t *random_words(uint64_t *state, size_t words)
{
    uint64_t *buffer = malloc(words * sizeof *buffer);
    for (size_t i = 0; i < words; i++)
        buffer[i] = draw(state);
    return buffer;
}

static inline uint64_t digest(const uint64_t *words, size_t count)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++)
        sum = (sum ^ words[i]) * 0x100000001b3u + i;
    return sum;
}

#endif
