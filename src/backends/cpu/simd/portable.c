// Any processor: the compiler's generic vectors, which become whatever its baseline instructions allow.
#include <math.h>

#include "backends/cpu/simd/four_lanes.h"

#define SIMD_TABLE ab_simd_portable
#define TILE_VECTORS 2

AB_INLINE vec vec_fma(vec a, vec b, vec c) {
    return a * b + c;
}

AB_INLINE vec vec_sqrt(vec x) {
    return (vec){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])};
}

#include "backends/cpu/simd/routines.h"
