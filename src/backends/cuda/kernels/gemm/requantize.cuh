// Requantisation of an integer GEMM's results to bytes, with the roundings that primitive.h specifies.
#pragma once

#include "backends/cuda/kernels/bytes.cuh"
#include "backends/cuda/kernels/elementwise/activation.cuh"

// Adding this rounds a float of up to 2^22 to the nearest even integer. Larger ones saturate anyway.
constexpr float ROUNDER = 0x1.8p23F;

// Packs two whole numbers into bytes, with saturation. NaN gives 0. From sm_86 on this is one instruction.
template <bool IS_SIGNED> AB_DEVICE uint16_t saturated_pair(float low, float high) {
    uint32_t pair;
    if constexpr (IS_SIGNED)
        asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, 0;"
            : "=r"(pair)
            : "r"(__float2int_rn(high)), "r"(__float2int_rn(low)));
    else
        asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, 0;"
            : "=r"(pair)
            : "r"(__float2int_rn(high)), "r"(__float2int_rn(low)));
    return uint16_t(pair);
}

// ADDS says that the residual is of bytes too, as ab_quantized_add describes.
template <bool IS_SIGNED, bool ADDS> struct Requantizer {
    static constexpr bool ADDS_BYTES = ADDS;
    const ab_integer_args &args;

    // Flipping a signed byte's top bit adds 128 to it.
    AB_DEVICE float centered(uint32_t residuals, int i) const {
        return Bytes<4>{residuals ^ (IS_SIGNED ? 0x8080 : 0)}.plus_2_to_23(i) -
               (0x1p23F + float(args.add.residual_zero + (IS_SIGNED ? 128 : 0)));
    }

    AB_DEVICE float round(float x, uint32_t residuals, int i) const {
        x = clip(x, args.steps.low, args.steps.high);
        if constexpr (ADDS)
            x = __fadd_rn(__fmul_rn(x + ROUNDER - ROUNDER, args.add.scale),
                          __fmul_rn(centered(residuals, i), args.add.residual_scale));
        return x + ROUNDER - (ROUNDER - float(args.zero));
    }

    // Takes two neighbouring results, and their bytes of the residual.
    AB_DEVICE uint16_t operator()(float low, float high, uint32_t residuals) const {
        return saturated_pair<IS_SIGNED>(round(low, residuals, 0), round(high, residuals, 1));
    }
};

// Calls `use` with the step's Requantizer.
template <class Use> AB_DEVICE void with_requantizer(const ab_integer_args &args, Use use) {
    if (args.output == AB_INT8)
        args.adds_bytes ? use(Requantizer<true, true>{args}) : use(Requantizer<true, false>{args});
    else
        args.adds_bytes ? use(Requantizer<false, true>{args}) : use(Requantizer<false, false>{args});
}
