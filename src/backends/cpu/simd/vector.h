// The vector operations that are the same for every instruction set. C's operators work on `vec` too.
//
// The including file has defined LANES, TILE_VECTORS, SIMD_TABLE, `vec` and:
//   vec_splat(x)
//   vec_load_part(p, n)      the first n lanes, 0 < n < LANES; the others are 0
//   vec_store_part(p, n, v)
//   vec_fma(a, b, c)         a * b + c, rounded once if the processor can
//   vec_min(a, b), vec_max   b if either is NaN
//   vec_if_less(a, b, x, y)  a < b ? x : y
//   vec_sqrt(a)
//   vec_load_bytes(p)        LANES unsigned bytes, as floats
//   vec_store_bytes(p, v)    the low byte of each lane's bits
//   vec_sum(a), vec_peak(a)  across the lanes
// and, if it has a faster way than those below, the macro vec_round, vec_ldexp with HAS_LDEXP and
// vec_store_bytes_of_four with HAS_BYTES_OF_FOUR.
#ifndef AB_CPU_VECTOR_H
#define AB_CPU_VECTOR_H

#include <math.h>

#include "backends/cpu/simd/simd.h"
#include "base/checked.h"
#include "base/status.h"

typedef uint32_t vec_bits __attribute__((vector_size(sizeof(vec))));
typedef float unaligned_vec __attribute__((vector_size(sizeof(vec)), aligned(sizeof(float)), may_alias));

static const uint32_t sign_bit = 0x80000000;
// Adding this to a small number rounds it to an integer, which then stands in the low bits.
static const float rounder = 0x1.8p23F;

// `count` lanes, or all if it is more than there are.
AB_INLINE vec vec_load(const float *from, int64_t count) {
    return count >= LANES ? (vec)(*(const unaligned_vec *)from) : vec_load_part(from, (int)count);
}

AB_INLINE void vec_store(float *to, int64_t count, vec value) {
    if (count >= LANES)
        *(unaligned_vec *)to = value;
    else
        vec_store_part(to, (int)count, value);
}

// `value` in the first `count` lanes, and `other` in the rest.
AB_INLINE vec vec_keep(vec value, int64_t count, float other) {
    static const float positions[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    if (count >= LANES)
        return value;
    return vec_if_less(vec_load(positions, LANES), vec_splat((float)count), value, vec_splat(other));
}

// Runs the statements for `at` = 0, LANES, ... with `n` elements from there. They are expanded twice, so that
// `n` is a constant in all but the tail.
#define FOR_VECTORS(count, ...)                                                                              \
    do {                                                                                                     \
        int64_t at = 0;                                                                                      \
        for (const int64_t n = LANES; at + n <= (count); at += n) {                                          \
            __VA_ARGS__;                                                                                     \
        }                                                                                                    \
        const int64_t n = (count)-at;                                                                        \
        if (n > 0) {                                                                                         \
            __VA_ARGS__;                                                                                     \
        }                                                                                                    \
    } while (0)

AB_INLINE vec vec_abs(vec x) {
    return (vec)((vec_bits)x & ~sign_bit);
}

// For a magnitude whose own sign is clear.
AB_INLINE vec vec_with_sign(vec magnitude, vec x) {
    return (vec)((vec_bits)magnitude | ((vec_bits)x & sign_bit));
}

#ifndef HAS_BYTES_OF_FOUR
AB_INLINE void vec_store_bytes_of_four(uint8_t *to, const vec *values) {
    AB_UNROLL
    for (int64_t i = 0; i < 4; i++)
        vec_store_bytes(to + i * LANES, values[i]);
}
#endif

#ifndef vec_round
// A sum with 2^23 has no room for a fraction.
AB_INLINE vec vec_round(vec x) {
    vec size = vec_abs(x), shift = vec_if_less(size, vec_splat(0x1p23F), vec_splat(0x1p23F), vec_splat(0));
    return vec_with_sign(size + shift - shift, x);
}
#endif

#ifndef HAS_LDEXP
// x * 2^n for whole n within 250 of 0, in two steps so that it overflows and underflows as it should.
AB_INLINE vec vec_ldexp(vec x, vec n) {
    vec_bits twice_biased = (vec_bits)(n + (rounder + 254)), half = twice_biased >> 1;
    return x * (vec)(half << 23) * (vec)((twice_biased - half) << 23);
}
#endif

#endif
