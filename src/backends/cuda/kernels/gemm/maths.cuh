// What differs between the kinds of arithmetic for which the tiled GEMMs are compiled, as AB_MATH.
#pragma once

#include "backends/cuda/kernels/arch/tf32x3.cuh"
#include "backends/cuda/kernels/gemm/integer_epilogue.cuh"

constexpr bool IS_X3 = is_same<AB_MATH, tf32x3>, IS_INTEGER = is_same<AB_MATH, u8>,
               IS_FLOAT8 = is_same<AB_MATH, e4m3>;

using Factor = Stored<AB_MATH>::Type;
using Accumulator = Either<IS_INTEGER, uint32_t, float>;
using Result = Either<IS_FLOAT8, f16, Factor>; // of floats

template <class Tile>
using Epilogue = Either<IS_INTEGER, IntegerEpilogue<Tile>, FloatEpilogue<Result, Tile, IS_FLOAT8>>;

// Calls `use` with the arithmetic of the main loop. One integer kernel serves an A of either sign.
template <class Math, class Use> AB_DEVICE void with_math(const ab_gemm_args &args, Use use) {
    if constexpr (is_same<Math, u8>)
        if (args.integer.signed_a)
            return use(s8());
    use(Math());
}
