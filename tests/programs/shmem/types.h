/* The standard's tables of types, as X(name, type). */
#define BITWISE_AMO_TYPES(X) \
    X(uint, unsigned) X(ulong, unsigned long) X(ulonglong, unsigned long long) \
    X(int32, int32_t) X(int64, int64_t) X(uint32, uint32_t) X(uint64, uint64_t)
#define SIGNED_TYPES(X) X(int, int) X(long, long) X(longlong, long long)
#define AMO_TYPES(X) SIGNED_TYPES(X) BITWISE_AMO_TYPES(X) X(size, size_t) X(ptrdiff, ptrdiff_t)
#define EXTENDED_AMO_TYPES(X) AMO_TYPES(X) X(float, float) X(double, double)
#define WATCHABLE_TYPES(X) AMO_TYPES(X) X(short, short) X(ushort, unsigned short)
#define SMALL_BITWISE_TYPES(X) \
    X(uchar, unsigned char) X(ushort, unsigned short) X(int8, int8_t) X(int16, int16_t) X(uint8, uint8_t) X(uint16, uint16_t)
#define BITWISE_TYPES(X) SMALL_BITWISE_TYPES(X) BITWISE_AMO_TYPES(X) X(size, size_t)
#define RMA_TYPES(X) \
    EXTENDED_AMO_TYPES(X) SMALL_BITWISE_TYPES(X) X(longdouble, long double) X(char, char) X(schar, signed char) X(short, short)
#define COMPLEX_TYPES(X) X(complexf, float _Complex) X(complexd, double _Complex)
#define OLD_INTEGER_TYPES(X) SIGNED_TYPES(X) X(short, short)
#define OLD_ORDERED_TYPES(X) OLD_INTEGER_TYPES(X) X(float, float) X(double, double) X(longdouble, long double)
#define SIZES(X) X(8, uint8_t) X(16, uint16_t) X(32, uint32_t) X(64, uint64_t) X(128, __uint128_t)
