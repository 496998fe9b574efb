// Defines an instruction set's table, from the vector operations that vector.h lists.
#ifndef AB_CPU_ROUTINES_H
#define AB_CPU_ROUTINES_H

#include "backends/cpu/simd/arithmetic.h"
#include "backends/cpu/simd/patches.h"
#include "backends/cpu/simd/quantized.h"
#include "backends/cpu/simd/rows.h"
#include "backends/cpu/simd/tiles.h"
#include "backends/cpu/simd/transforms.h"

const ab_simd SIMD_TABLE = {
    .lanes = LANES,
    .panel_width = PANEL_WIDTH,
    .paired_rows = PAIRED_ROWS,
    .load = load_values,
    .store = store_values,
    .cast = cast_values,
    .select = select_values,
    .bytes_to_floats = bytes_to_floats,
    .floats_to_bytes = floats_to_bytes,
    .sums_to_floats = sums_to_floats,
    .apply = apply_opcode,
    .repeat = repeat,
    .select_if_less = select_if_less,
    .fold_along = fold_along,
    .fold_across = fold_across,
    .extreme = extreme,
    .multiply = multiply,
    .finish = finish_sums,
    .dequantize_sums = dequantize_sums,
    .requantize = requantize,
    .unpack = unpack,
    .multiply_packed = multiply_packed,
    .patch_max = patch_max,
    .patch_mean = patch_mean,
    .patch_dot = patch_dot,
    .winograd_spread = winograd_spread,
    .winograd_collect = winograd_collect,
    .normalize = normalize,
    .fill_masked = fill_masked,
    .is_masked = is_masked,
    .magnitude = magnitude,
    .peak = peak,
    .exponentiate = exponentiate,
    .log_sum = log_sum,
    .rescale = rescale,
};

#endif
