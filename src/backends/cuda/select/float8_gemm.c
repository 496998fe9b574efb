#include "backends/cuda/select/float8_gemm.h"

#include <string.h>

#include "backends/cuda/kernels/e4m3.h"
#include "backends/cuda/select/gemm.h"

enum {
    BAND = 8, // columns that are packed together, so that a source in either order reuses its cache lines
    LARGEST_BLOCK = 1024,
};

typedef struct packed_form {
    int64_t pitch;
    size_t norm, scales, size; // offsets, and the end
} packed_form;

static packed_form form_of(const ab_layout *weights) {
    const int64_t pitch = ab_round_up(weights->dims[0], AB_VECTOR_BYTES);
    const size_t columns = (size_t)weights->dims[1], rows_end = columns * (size_t)pitch;
    return (packed_form){pitch, rows_end, rows_end + AB_VECTOR_BYTES,
                         rows_end + AB_VECTOR_BYTES + columns * sizeof(uint16_t)};
}

size_t ab_cuda_float8_weights_size(const ab_layout *weights) {
    return form_of(weights).size;
}

static float weight_at(const ab_layout *weights, const void *data, int64_t k, int64_t column) {
    uint16_t bits;
    memcpy(&bits,
           (const char *)data +
               (k * weights->strides[0] + column * weights->strides[1]) * (int64_t)sizeof bits,
           sizeof bits);
    return ab_float16_to_float(bits);
}

// Returns the greater of two numbers, or NaN if either is.
static float greater(float a, float b) {
    return a > b || isnan(a) ? a : b;
}

// Returns the greatest norm of these columns.
static float pack_band(const ab_layout *weights, const void *data, int64_t first, uint8_t *packed) {
    const packed_form form = form_of(weights);
    const int64_t count = ab_min(BAND, weights->dims[1] - first);
    float greatest[BAND] = {0}, squares[BAND] = {0}, inverses[BAND], norm = 0;
    for (int64_t k = 0; k < weights->dims[0]; k++) {
        for (int64_t i = 0; i < count; i++) {
            float weight = weight_at(weights, data, k, first + i);
            greatest[i] = greater(greatest[i], fabsf(weight));
            squares[i] += weight * weight;
        }
    }
    for (int64_t i = 0; i < count; i++) {
        const float scale = ab_e4m3_scale(greatest[i]);
        ab_element_store(AB_BFLOAT16, scale, packed + form.scales + (size_t)(first + i) * sizeof(uint16_t));
        inverses[i] = 1 / scale;
        norm = isnan(scale) ? norm : fmaxf(norm, sqrtf(squares[i]));
    }
    for (int64_t k = 0; k < weights->dims[0]; k++)
        for (int64_t i = 0; i < count; i++)
            packed[(first + i) * form.pitch + k] =
                ab_e4m3_of(weight_at(weights, data, k, first + i) * inverses[i]);
    return norm;
}

void ab_cuda_pack_float8(const ab_layout *weights, const void *data, void *packed) {
    const packed_form form = form_of(weights);
    memset(packed, 0, form.size);
    float norm = 0;
    for (int64_t first = 0; first < weights->dims[1]; first += BAND)
        norm = fmaxf(norm, pack_band(weights, data, first, packed));
    memcpy((char *)packed + form.norm, &norm, sizeof norm);
}

// Adds the call that rounds A, and makes the step read its results.
static ab_status add_rounding(ab_cuda_selector *selector, const ab_step *given, ab_step *step) {
    ab_step rounding = {.inputs = {step->inputs[AB_MATMUL_A]}};
    AB_TRY(ab_gpu_vectorize(&selector->base, &rounding.inputs[0]));
    const ab_layout *a = &rounding.inputs[0].layout;
    const int64_t rows = a->dims[0], depth = a->dims[1];
    AB_TRY(ab_cuda_check_count(depth, "terms in a sum"));
    rounding.output = step->inputs[AB_MATMUL_A] =
        ab_gpu_scratch(&selector->base, AB_UINT8, 2, (int64_t[]){rows, ab_round_up(depth, AB_VECTOR_BYTES)});
    rounding.inputs[AB_FLOAT8_ROWS] = step->inputs[AB_FLOAT8_ROWS] =
        ab_gpu_scratch(&selector->base, AB_UINT8, 2, (int64_t[]){rows, sizeof(ab_float8_row)});

    const int threads = (int)ab_min(
        ab_round_up(ab_ceil_div(depth, (int64_t)AB_SHORT_VEC8S * AB_VEC8), AB_WARP), LARGEST_BLOCK);
    ab_cuda_call call =
        ab_cuda_call_of(&rounding, AB_KERNEL_round_to_float8, rows, (int)ab_ceil_div(AB_ROW_BLOCK, threads));
    call.block[1] = call.block[0];
    call.block[0] = threads;
    call.args.rows = (ab_rows_args){rows, depth, .x = ab_cuda_strides(a)};
    call.step = given;
    return ab_cuda_add_call(selector, &call);
}

ab_status ab_cuda_select_float8_matmul(ab_cuda_selector *selector, const ab_step *step) {
    const ab_operand *weights = &step->inputs[AB_MATMUL_B];
    if (!selector->chip.float8 || !weights->packed || weights->layout.dims[0] == 0)
        return AB_FAIL(AB_UNSUPPORTED, "FP8 needs some constant weights, and a GPU of sm_89 or later");
    ab_step of_bytes = *step;
    of_bytes.inputs[AB_MATMUL_B].layout.dtype = AB_UINT8;
    AB_TRY(add_rounding(selector, step, &of_bytes));
    ab_cuda_gemm_draft made;
    ab_cuda_call call;
    AB_TRY(ab_cuda_draft_matmul(selector, &of_bytes, &made));
    // A single row would have a stride of 0, which TMA refuses, and Hopper has no other kernel for FP8.
    made.args.a_stride = made.args.b_stride = (uint32_t)made.vectors;
    AB_TRY(ab_cuda_gemm_call(selector, &made, &call));
    const packed_form form = form_of(&weights->layout);
    call.inputs[AB_FLOAT8_COLUMN_NORM] = (ab_cuda_location){true, weights->slot, weights->offset + form.norm};
    call.inputs[AB_FLOAT8_COLUMN_SCALES] =
        (ab_cuda_location){true, weights->slot, weights->offset + form.scales};
    call.step = step;
    return ab_cuda_add_call(selector, &call);
}
