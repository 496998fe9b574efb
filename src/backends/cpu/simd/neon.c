// NEON on 64-bit Arm: 32 registers of 4 lanes. Its own minimum and maximum pass on any NaN, so are not used.
#include <arm_neon.h>

#include "backends/cpu/simd/four_lanes.h"

#define SIMD_TABLE ab_simd_neon
#define TILE_VECTORS 4

AB_INLINE vec vec_fma(vec a, vec b, vec c) {
    return vfmaq_f32(c, a, b);
}

AB_INLINE vec vec_sqrt(vec x) {
    return vsqrtq_f32(x);
}

#include "backends/cpu/simd/routines.h"
