/* Reduction kernels for long double, which Rust does not have. */
#include <stddef.h>
#include <string.h>

#define KERNEL(name, expression)                                                                      \
    __attribute__((visibility("hidden"))) void farside_long_double_##name(                            \
        char *out, const char *left, const char *right, size_t count)                                 \
    {                                                                                                 \
        for (size_t at = 0; at < count * sizeof(long double); at += sizeof(long double)) {            \
            long double a, b, result;                                                                 \
            memcpy(&a, left + at, sizeof a);                                                          \
            memcpy(&b, right + at, sizeof b);                                                         \
            result = (expression);                                                                    \
            /* The padding is the same on every PE too. */                                            \
            memset(out + at, 0, sizeof result);                                                       \
            memcpy(out + at, &result, __LDBL_MANT_DIG__ == 64 ? 10 : sizeof result);                  \
        }                                                                                             \
    }

KERNEL(sum, a + b)
KERNEL(product, a * b)
KERNEL(min, b < a ? b : a)
KERNEL(max, b > a ? b : a)
