#include "backends/cpu/kernels/quantized_states.h"

#include <math.h>

enum { PIECE = 256 };

ab_status ab_plan_quantized_layer(ab_planner *planner, ab_step *step, ab_quantized_layer *layer) {
    const ab_operand *inputs = step->inputs;
    const ab_dots *dots =
        ab_dots_for(&planner->target, &step->primitive, &inputs[AB_RECURRENT_WEIGHTS].layout);
    *layer =
        (ab_quantized_layer){planner->target.simd, dots->for_few_rows ? dots->for_few_rows : dots,
                             ab_dot_matrices_of(dots, &step->primitive, &inputs[AB_RECURRENT_WEIGHTS].layout),
                             inputs[AB_RECURRENT_COLUMN_ZERO].layout.strides[0],
                             inputs[AB_RECURRENT_COLUMN_SCALE].layout.strides[0]};
    return ab_plan_dot_packing(planner, dots, step);
}

// DynamicQuantizeLinear's scale and zero point. A NaN makes the scale NaN, and so reaches every gate.
static ab_integer_row range_of(const ab_simd *simd, const float *x, int64_t count) {
    double low, high;
    const ab_fold_terms terms = {x, 1, count, count};
    simd->fold_along(AB_OP_MIN, &terms, &low);
    simd->fold_along(AB_OP_MAX, &terms, &high);
    float least = low > 0 ? 0 : (float)low, greatest = high < 0 ? 0 : (float)high;
    float scale = least == greatest ? 1 : (greatest - least) / UINT8_MAX;
    return (ab_integer_row){(int32_t)rintf(fminf(fmaxf(-least / scale, 0), UINT8_MAX)), .scale = scale};
}

void ab_quantize_states(const ab_quantized_layer *layer, const float *const *states, int count,
                        ab_quantized_states *quantized) {
    const ab_simd *simd = layer->simd;
    const int64_t units = layer->weights.depth;
    quantized->count = count;
    for (int i = 0; i < count; i++) {
        ab_integer_row row = range_of(simd, states[i], units);
        float scales[PIECE], zeros[PIECE];
        simd->repeat(&row.scale, 0, 1, PIECE, scales);
        simd->repeat(&(float){(float)row.zero}, 0, 1, PIECE, zeros);
        for (int64_t first = 0; first < units; first += PIECE)
            simd->floats_to_bytes(AB_UINT8,
                                  &(ab_unquantized){states[i] + first, scales, zeros, .rounds = true},
                                  ab_min(PIECE, units - first), quantized->steps[i] + first);
        uint32_t total = 0;
        ab_dot_convert_row(layer->dots, AB_UINT8, quantized->steps[i], units, layer->weights.steps, &total);
        row.zero += ab_dot_shift(layer->dots, AB_UINT8);
        row.centered_total = (int32_t)(total - (uint32_t)(units * row.zero));
        quantized->rows[i] = row;
    }
    if (layer->dots->prepare)
        layer->dots->prepare(&(ab_dot_rows){quantized->steps[0], sizeof *quantized->steps, count, units,
                                            quantized->rows,
                                            ab_ceil_div(layer->weights.columns, AB_DOT_COLUMNS)},
                             quantized->prepared);
}

void ab_multiply_states(const ab_quantized_layer *layer, const ab_call *call, ab_quantized_states *states,
                        ab_span columns, float *sums, int64_t stride) {
    const int64_t panel_bytes = layer->weights.panel_bytes, end = columns.first + columns.count;
    const uint8_t *a = layer->dots->prepare ? states->prepared : states->steps[0];
    const ab_column_operands operands = {
        {call->inputs[AB_RECURRENT_COLUMN_ZERO], layer->zero_stride},
        .scales = {call->inputs[AB_RECURRENT_COLUMN_SCALE], layer->scale_stride}};
    for (int64_t first = columns.first / AB_DOT_COLUMNS * AB_DOT_COLUMNS; first < end;
         first += AB_SUMS_WIDTH) {
        const uint8_t *panels =
            (const uint8_t *)call->inputs[AB_RECURRENT_WEIGHTS] + first / AB_DOT_COLUMNS * panel_bytes;
        const int64_t count = ab_min(AB_SUMS_WIDTH, end - first);
        layer->dots->multiply(&(ab_dot_block){
            a, sizeof *states->steps, states->count, layer->weights.steps, panels + AB_DOT_LINE, panel_bytes,
            ab_ceil_div(count, AB_DOT_COLUMNS), states->sums, .upcoming = (uintptr_t)panels});
        ab_dot_read_columns(panels, panel_bytes, &operands, (ab_span){first, count}, &states->columns);
        layer->simd->dequantize_sums(
            &states->columns, states->rows, states->sums,
            &(ab_integer_results){sums + first, states->count, count, stride, .dtype = AB_FLOAT32});
    }
}
