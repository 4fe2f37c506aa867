#include <stdint.h>

/* Scrambles a number, one to one, so that any PE can make any PE's random data again. */
static inline uint64_t mix(uint64_t x)
{
    x = (x + 1) * 0x9e3779b97f4a7c15u;
    x = (x ^ x >> 32) * 0x9e3779b97f4a7c15u;
    return x ^ x >> 29;
}
