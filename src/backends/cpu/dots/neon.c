// NEON's dot product of signed bytes, from Armv8.2 on.
#include <arm_neon.h>

#include "backends/cpu/dots/dots.h"

#define DOT_LANES 4
#define DOT_VECTORS 4
typedef uint32_t lanes __attribute__((vector_size(DOT_LANES * sizeof(uint32_t))));

AB_INLINE lanes dot_add(lanes sums, int32_t a, lanes b) {
    return (lanes)vdotq_s32((int32x4_t)sums, (int8x16_t)vdupq_n_s32(a), (int8x16_t)b);
}

#include "backends/cpu/dots/tiles.h"

const ab_dots ab_dots_neon = {AB_DOT_SIGNED, AB_MOST_DOT_ROWS, 1, 1, .multiply = multiply};
