// Runs of bytes, which hold 8-bit integers or E4M3 floats.
#pragma once

#include "backends/cuda/kernels/common.cuh"
#include "backends/cuda/kernels/e4m3.h"

template <int N> struct Bytes {
    alignas(N) uint32_t words[N / 4];

    // Returns byte `i`, without a sign, plus 2^23. Such a sum is the byte put into that float's mantissa.
    AB_DEVICE float plus_2_to_23(int i) const {
        return __uint_as_float(__byte_perm(words[i / 4], __float_as_uint(0x1p23F), 0x7540 + i % 4));
    }
};

// Loads a run of which only the first `count` bytes exist. The rest read as 0.
template <int N> AB_DEVICE Bytes<N> load_bytes(const uint8_t *from, int64_t count) {
    if (count >= N && is_aligned(from, N))
        return *reinterpret_cast<const Bytes<N> *>(from);
    Bytes<N> run = {};
#pragma unroll
    for (int i = 0; i < N; i++)
        if (i < count)
            run.words[i / 4] |= uint32_t(from[i]) << i % 4 * 8;
    return run;
}

// Stores the first `count` bytes, or all if it is larger.
template <int N> AB_DEVICE void store_bytes(uint8_t *to, int64_t count, const Bytes<N> &run) {
    if (count >= N && is_aligned(to, N)) {
        *reinterpret_cast<Bytes<N> *>(to) = run;
        return;
    }
#pragma unroll
    for (int i = 0; i < N; i++)
        if (i < count)
            to[i] = uint8_t(run.words[i / 4] >> i % 4 * 8);
}

// Packs the low bytes of `number(0)`, `number(1)` and so on.
template <int N, class Number> AB_DEVICE Bytes<N> low_bytes(Number number) {
    Bytes<N> run;
#pragma unroll
    for (int i = 0; i < N; i += 4)
        run.words[i / 4] = __byte_perm(__byte_perm(number(i), number(i + 1), 0x40),
                                       __byte_perm(number(i + 2), number(i + 3), 0x40), 0x5410);
    return run;
}

// Rounds two numbers within E4M3's range.
AB_DEVICE uint16_t e4m3_pair(float low, float high) {
#if __CUDA_ARCH__ >= 890
    uint16_t pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    return pair;
#else
    return ab_e4m3_of(low) | ab_e4m3_of(high) << 8;
#endif
}

AB_DEVICE Bytes<AB_VEC8> e4m3_vec8(const Vec8<f16> &values, float inverse_scale) {
    auto pair = [&](int i) { return e4m3_pair(values[i] * inverse_scale, values[i + 1] * inverse_scale); };
    return {{__byte_perm(pair(0), pair(2), 0x5410), __byte_perm(pair(4), pair(6), 0x5410)}};
}
