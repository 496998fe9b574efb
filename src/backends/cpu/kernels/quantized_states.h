// The product of a quantised LSTM's hidden states and its int8 weights.
#ifndef AB_CPU_QUANTIZED_STATES_H
#define AB_CPU_QUANTIZED_STATES_H

#include "backends/cpu/kernels/dot_gemm.h"

typedef struct ab_quantized_layer {
    const ab_simd *simd;
    const ab_dots *dots;
    ab_dot_matrices weights;
    int64_t zero_stride, scale_stride;
} ab_quantized_layer;

// The hidden states of a few rows at one time step, and room to multiply them.
typedef struct ab_quantized_states {
    _Alignas(AB_DOT_LINE) uint32_t sums[AB_TILE_ROWS][AB_SUMS_WIDTH];
    uint8_t prepared[AB_PREPARED_BYTES(AB_TILE_ROWS, AB_MAX_RECURRENT_UNITS / AB_STEP_BYTES)];
    uint8_t steps[AB_TILE_ROWS][AB_MAX_RECURRENT_UNITS + AB_DOT_LINE];
    ab_integer_columns columns;
    ab_integer_row rows[AB_TILE_ROWS];
    int count;
} ab_quantized_states;

// It adds a stage that packs the step's weights, if they need that.
ab_status ab_plan_quantized_layer(ab_planner *planner, ab_step *step, ab_quantized_layer *layer);
void ab_quantize_states(const ab_quantized_layer *layer, const float *const *states, int count,
                        ab_quantized_states *quantized);
// Writes these columns of each row of `sums`, and may write the rest of the panels that they touch.
void ab_multiply_states(const ab_quantized_layer *layer, const ab_call *call, ab_quantized_states *states,
                        ab_span columns, float *sums, int64_t stride);

#endif
