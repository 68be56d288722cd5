/* Arithmetic on long double, which Rust has no type for. The arrays need not be aligned. */
#include <complex.h>
#include <float.h>
#include <stddef.h>
#include <string.h>

#define HIDDEN __attribute__((visibility("hidden")))

/* Defines `left = left op right` on arrays of `size` bytes. */
#define ABSORB(name, type, result)                                                  \
    HIDDEN void rankwire_##name(char *left, const char *right, size_t size) {       \
        for (size_t at = 0; at < size; at += sizeof(type)) {                        \
            type a, b;                                                              \
            memcpy(&a, left + at, sizeof a);                                        \
            memcpy(&b, right + at, sizeof b);                                       \
            a = result;                                                             \
            memcpy(left + at, &a, sizeof a);                                        \
        }                                                                           \
    }

ABSORB(sum, long double, a + b)
ABSORB(product, long double, a * b)
ABSORB(min, long double, a < b || a != a ? a : b)
ABSORB(max, long double, a > b || a != a ? a : b)
ABSORB(complex_product, long double complex, a * b)

/* -1, 0 or 1, and 2 if either is not a number. */
HIDDEN int rankwire_compare(const char *left, const char *right) {
    long double a, b;
    memcpy(&a, left, sizeof a);
    memcpy(&b, right, sizeof b);
    return a < b ? -1 : a == b ? 0 : a > b ? 1 : 2;
}

/* The representation external32 has IEEE's quadruple precision. */
#if LDBL_MANT_DIG == 113
typedef long double quad;
#else
typedef __float128 quad;
#endif

#define CONVERT(name, from_type, to_type)       \
    HIDDEN void rankwire_##name(char *number) { \
        from_type from;                         \
        to_type to;                             \
        memset(&to, 0, sizeof to);              \
        memcpy(&from, number, sizeof from);     \
        to = (to_type)from;                     \
        memcpy(number, &to, sizeof to);         \
    }

CONVERT(to_quad, long double, quad)
CONVERT(from_quad, quad, long double)

_Static_assert(sizeof(long double) == 16, "long_double.rs assumes this size");
