// The operations that the compiler's generic vectors do as well as any processor's own instructions would.
#ifndef AB_CPU_FOUR_LANES_H
#define AB_CPU_FOUR_LANES_H

#include "backends/cpu/simd/simd.h"

enum { LANES = 4 };
typedef float vec __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t vec_mask __attribute__((vector_size(sizeof(vec))));

AB_INLINE vec vec_splat(float x) {
    return (vec){x, x, x, x};
}

static vec vec_load_part(const float *from, int count) {
    vec value = {0};
    for (int i = 0; i < count; i++)
        value[i] = from[i];
    return value;
}

static void vec_store_part(float *to, int count, vec value) {
    for (int i = 0; i < count; i++)
        to[i] = value[i];
}

AB_INLINE vec vec_load_bytes(const uint8_t *from) {
    return __builtin_convertvector((vec_mask){from[0], from[1], from[2], from[3]}, vec);
}

AB_INLINE void vec_store_bytes(uint8_t *to, vec value) {
    for (int i = 0; i < LANES; i++)
        to[i] = (uint8_t)((vec_mask)value)[i];
}

AB_INLINE vec vec_if_less(vec a, vec b, vec x, vec y) {
    vec_mask less = a < b;
    return (vec)((less & (vec_mask)x) | (~less & (vec_mask)y));
}

AB_INLINE vec vec_min(vec a, vec b) {
    return vec_if_less(a, b, a, b);
}

AB_INLINE vec vec_max(vec a, vec b) {
    return vec_if_less(b, a, a, b);
}

AB_INLINE float vec_sum(vec x) {
    return (x[0] + x[2]) + (x[1] + x[3]);
}

AB_INLINE float vec_peak(vec x) {
    x = vec_max(x, (vec){x[2], x[3], x[0], x[1]});
    return x[0] > x[1] ? x[0] : x[1];
}

#endif
