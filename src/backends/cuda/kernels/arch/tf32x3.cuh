// 3xTF32: float32 products on the tensor cores, at float32's accuracy.
//
// Each factor is split into a high part, which TF32 holds exactly, and the low part that remains. Then
// a b = a_high b_high + (a_low b_high + a_high b_low), but for a term of about one rounding error. TF32 has
// float32's exponents, so nothing needs a scale that depends on the data.
//
// A tensor core truncates its sums, and that bias would grow with their length. So it adds at most one
// stage of the high products, and ordinary additions collect the stages. The two corrections are so small
// that they can stay in the tensor core. They have accumulators of their own, because they are NaN wherever
// a factor is infinite, and the high products then have the right answer by themselves.
#pragma once

#include "backends/cuda/kernels/arch/mma.cuh"

struct tf32x3 {};

// The type in which a kind of arithmetic has its operands in memory.
template <class Math> struct Stored { using Type = Math; };
template <> struct Stored<tf32> { using Type = float; };
template <> struct Stored<tf32x3> { using Type = float; };

// Low parts are scaled up, so that those of tiny numbers do not underflow.
constexpr float LOW_PART_SCALE = 1024;
constexpr uint32_t TF32_BITS = 0xffffe000, TF32_HALF_UNIT = 0x1000;

AB_DEVICE uint32_t low_part(uint32_t whole, uint32_t high) {
    return __float_as_uint((__uint_as_float(whole) - __uint_as_float(high)) * LOW_PART_SCALE);
}

// A's high parts replace its elements. They are rounded to nearest, so that the dropped product of the low
// parts has no bias. The largest numbers are truncated instead, because they could round to infinity.
template <int N> AB_DEVICE void split_a(uint32_t (&high)[N], uint32_t (&low)[N]) {
#pragma unroll
    for (int i = 0; i < N; i++) {
        uint32_t whole = high[i];
        high[i] = (fabsf(__uint_as_float(whole)) < 0x1.ffcp127F ? whole + TF32_HALF_UNIT : whole) & TF32_BITS;
        low[i] = low_part(whole, high[i]);
    }
}

// B's elements serve as their own high parts, since a tensor core ignores the bits that TF32 lacks. Half a
// unit is added to the low part, so that it is rounded rather than truncated.
AB_DEVICE uint32_t low_part_of_b(uint32_t whole) {
    return low_part(whole, whole & TF32_BITS) + TF32_HALF_UNIT;
}

// Adds the three products over two vectors of K, as `mma_sync` does one. It is a template because sm_75 has
// no TF32.
template <class T = tf32>
AB_DEVICE void mma_sync_x3(float (&totals)[4], float (&corrections)[4], const uint32_t (&a_high)[4],
                           const uint32_t (&a_low)[4], const uint32_t *b) {
    const uint32_t b_low[] = {low_part_of_b(b[0]), low_part_of_b(b[1])};
    float products[4] = {};
    mma_sync<T>(corrections, a_low, b);
    mma_sync<T>(products, a_high, b);
    mma_sync<T>(corrections, a_high, b_low);
#pragma unroll
    for (int i = 0; i < 4; i++)
        totals[i] += products[i];
}

AB_DEVICE float corrected(float product, float correction) {
    return fabsf(correction) < INFINITY ? fmaf(correction, 1 / LOW_PART_SCALE, product) : product;
}
