// E4M3, the 8-bit float of FP8 GEMMs. This file is compiled both as C, for weights, and as CUDA.
#ifndef AB_CUDA_KERNELS_E4M3_H
#define AB_CUDA_KERNELS_E4M3_H

#include <math.h>
#include <stdint.h>

#ifdef __CUDACC__
#define AB_E4M3_FUNCTION __device__ __forceinline__
#else
#define AB_E4M3_FUNCTION static inline
#endif

typedef union ab_float_bits {
    float real;
    uint32_t bits;
} ab_float_bits;

// Returns the least power of two that brings `greatest` within E4M3's range, which ends at 1.75 * 2^8. A row
// that is not finite gets NaN, which then fills its results.
AB_E4M3_FUNCTION float ab_e4m3_scale(float greatest) {
    ab_float_bits power = {fmaxf(greatest, 0x1p-60F)};
    power.bits = (power.bits + 0x1FFFFF) & 0x7F800000; // a mantissa over 1.75 carries into the exponent
    return greatest < INFINITY ? power.real * 0x1p-8F : NAN;
}

// Rounds a number within the range to nearest, with ties to even. Subnormal numbers are multiples of 2^-9,
// which is the last bit of 2^14.
AB_E4M3_FUNCTION uint8_t ab_e4m3_of(float x) {
    enum { DROPPED = 20, EXCESS_BIAS = (127 - 7) << 3 };
    const ab_float_bits whole = {x}, size = {fabsf(x)}, subnormal = {size.real + 0x1p14F};
    uint32_t normal = (size.bits + (1U << (DROPPED - 1)) - 1 + (size.bits >> DROPPED & 1)) >> DROPPED;
    return (uint8_t)((whole.bits >> 24 & 0x80) |
                     (size.real < 0x1p-6F ? subnormal.bits : normal - EXCESS_BIAS));
}

#endif
