/* Reduction kernels for long double and for IEEE binary128, which Rust does not have. */
#include <stddef.h>
#include <string.h>

/* The result starts as zeros, so that its padding is the same on every PE too. */
#define KERNEL(name, type, statement)                                                                 \
    __attribute__((visibility("hidden"))) void farside_##name(char *out, const char *left,            \
                                                              const char *right, size_t count)        \
    {                                                                                                 \
        for (size_t at = 0; at < count * sizeof(type); at += sizeof(type)) {                          \
            type a, b;                                                                                \
            memcpy(&a, left + at, sizeof a);                                                          \
            memcpy(&b, right + at, sizeof b);                                                         \
            char *result = memset(out + at, 0, sizeof a);                                             \
            statement;                                                                                \
        }                                                                                             \
    }

/* Writes the bytes of `value` that count, `offset` bytes into the result. */
#define PUT(type, offset, value)                                                                      \
    memcpy(result + (offset), &(type){ value },                                                       \
           _Generic((type)0, long double: __LDBL_MANT_DIG__ == 64 ? 10 : sizeof(type), default: sizeof(type)))

#define FLOAT_KERNELS(name, type)                                                                     \
    typedef struct { type re, im; } name##_complex;                                                   \
    KERNEL(name##_sum, type, PUT(type, 0, a + b))                                                     \
    KERNEL(name##_product, type, PUT(type, 0, a * b))                                                 \
    KERNEL(name##_min, type, PUT(type, 0, b < a ? b : a))                                             \
    KERNEL(name##_max, type, PUT(type, 0, b > a ? b : a))                                             \
    KERNEL(name##_complex_sum, name##_complex,                                                        \
           (PUT(type, 0, a.re + b.re), PUT(type, sizeof(type), a.im + b.im)))                         \
    KERNEL(name##_complex_product, name##_complex,                                                    \
           (PUT(type, 0, a.re * b.re - a.im * b.im), PUT(type, sizeof(type), a.re * b.im + a.im * b.re)))

FLOAT_KERNELS(long_double, long double)
#ifdef __x86_64__
FLOAT_KERNELS(quad, __float128)
#else
FLOAT_KERNELS(quad, long double)
#endif

typedef struct __attribute__((packed)) {
    long double value;
    int index;
} located;

#define LOCATE(name, better)                                                                          \
    KERNEL(name, located,                                                                             \
           (a = better || (a.value == b.value && b.index < a.index) ? b : a,                          \
            PUT(long double, 0, a.value), PUT(int, sizeof(long double), a.index)))

LOCATE(long_double_minloc, b.value < a.value)
LOCATE(long_double_maxloc, b.value > a.value)
