// Kernel selection for integer matmuls and convolutions. They are the tiled GEMMs with another epilogue.
#include "backends/cuda/select/integer_gemm.h"

#include <math.h>
#include <string.h>

#include "backends/cuda/select/gemm.h"
#include "backends/gpu/small_channel_conv.h"
#include "backends/gpu/weights.h"

// The matmul or convolution that multiplies the same factors.
static ab_primitive plain_primitive(const ab_primitive *primitive) {
    const ab_integer_conv_params *conv = &primitive->integer_conv;
    return primitive->kind == AB_INTEGER_CONV
               ? (ab_primitive){AB_CONV,
                                .conv = {conv->window, conv->groups, .epilogue = conv->integer.epilogue}}
               : (ab_primitive){AB_MATMUL, .matmul = {1, .epilogue = primitive->integer_matmul.epilogue}};
}

// A dense matrix with a row for each column of the output.
static ab_layout packed_rows(const ab_primitive *plain, const ab_layout *weights) {
    const ab_operand given = {ab_gpu_is_small_channel_conv(plain, weights) ? ab_gpu_im2row_weights(weights)
                                                                           : *weights,
                              .packed = true};
    const ab_layout rows = ab_weight_rows(plain->kind, &given).layout;
    return ab_layout_dense(AB_INT8, 2, (int64_t[]){rows.dims[0], ab_layout_elements(&rows) / rows.dims[0]});
}

size_t ab_cuda_integer_weights_size(const ab_primitive *primitive, const ab_layout *weights) {
    const ab_primitive plain = plain_primitive(primitive);
    const ab_layout rows = packed_rows(&plain, weights);
    return (size_t)rows.dims[0] * ((size_t)rows.dims[1] + sizeof(int32_t));
}

void ab_cuda_pack_integers(const ab_primitive *primitive, const ab_layout *weights, const void *data,
                           void *packed) {
    const ab_primitive plain = plain_primitive(primitive);
    if (ab_gpu_is_small_channel_conv(&plain, weights))
        ab_gpu_pack_im2row(weights, data, packed);
    else
        ab_weight_rows_write(plain.kind, weights, data, packed);
    const ab_layout rows = packed_rows(&plain, weights);
    int8_t *row = packed, *totals = row + ab_layout_elements(&rows);
    for (int64_t n = 0; n < rows.dims[0]; n++, row += rows.dims[1], totals += sizeof(uint32_t)) {
        uint32_t total = 0;
        for (int64_t k = 0; k < rows.dims[1]; k++)
            total += (uint32_t)row[k];
        memcpy(totals, &total, sizeof total);
    }
}

static bool has(const ab_step *step, int input) {
    return ab_operand_present(&step->inputs[input]);
}

// The GEMMs pad with 0, and the kernel that finds A's totals does not pad at all.
static bool needs_padded_image(const ab_step *step) {
    const ab_window *window = &step->primitive.conv.window;
    bool pads = window->pad_before[0] | window->pad_before[1] | window->pad_after[0] | window->pad_after[1];
    return (pads && (has(step, AB_INTEGER_ROW_ZERO) || has(step, AB_INTEGER_COLUMN_ZERO))) ||
           (step->primitive.conv.groups > 1 &&
            ab_layout_last_dim(&step->inputs[AB_CONV_WEIGHTS].layout) % AB_VECTOR_BYTES != 0);
}

// The pixels along an axis that the windows reach, padding included.
static int64_t padded_side(const ab_step *step, int axis) {
    const ab_window *window = &step->primitive.conv.window;
    return (step->output.layout.dims[1 + axis] - 1) * window->stride[axis] +
           (int64_t)(window->size[axis] - 1) * window->dilation[axis] + 1;
}

// Adds the call that pads the image, and rewrites `step` as the convolution that remains. If `joins_taps`,
// that is the one of small_channel_conv.h.
static ab_status add_padded_image(ab_cuda_selector *selector, ab_step *step, bool joins_taps) {
    ab_operand *x = &step->inputs[AB_CONV_X];
    ab_layout *weights = &step->inputs[AB_CONV_WEIGHTS].layout;
    ab_window *window = &step->primitive.conv.window;
    const int64_t groups = step->primitive.conv.groups, channels = ab_layout_last_dim(weights);
    const int32_t taps = joins_taps ? window->size[1] : 1;
    const int64_t group_vectors = ab_ceil_div(taps * channels, AB_VECTOR_BYTES);
    const int64_t dims[] = {x->layout.dims[0], padded_side(step, 0),
                            joins_taps ? step->output.layout.dims[2] : padded_side(step, 1),
                            groups * group_vectors * AB_VECTOR_BYTES};
    size_t bytes = SIZE_MAX / 2;
    (void)ab_dense_bytes(AB_UINT8, 4, dims, &bytes);
    AB_TRY(ab_cuda_check_count((int64_t)bytes / AB_VECTOR_BYTES, "16-byte units in a padded image"));

    const ab_pad_image_args args = {
        .vectors = (int64_t)bytes / AB_VECTOR_BYTES,
        .height = x->layout.dims[1],
        .width = x->layout.dims[2],
        .x = {x->layout.strides[0], x->layout.strides[1], x->layout.strides[2]},
        .zero_stride = step->inputs[AB_INTEGER_ROW_ZERO].layout.strides[0],
        .top = window->pad_before[0],
        .left = window->pad_before[1],
        .step = joins_taps ? window->stride[1] : 1,
        .taps = taps,
        .dilation = window->dilation[1],
        .adjacent_taps = taps == 1 || (window->dilation[1] == 1 && x->layout.strides[2] == channels),
        .out_height = ab_cuda_divisor(dims[1]),
        .out_width = ab_cuda_divisor(dims[2]),
        .groups = ab_cuda_divisor(groups),
        .group_vectors = ab_cuda_divisor(group_vectors),
        .channels = ab_cuda_divisor(channels)};
    ab_cuda_call call = ab_cuda_call_of(step, AB_KERNEL_pad_image, args.vectors, AB_CUDA_BLOCK);
    *x = ab_gpu_scratch(&selector->base, x->layout.dtype, 4, dims);
    call.output = ab_cuda_locate(x);
    call.args.pad_image = args;
    memset(window->pad_before, 0, sizeof window->pad_before);
    memset(window->pad_after, 0, sizeof window->pad_after);
    if (joins_taps) {
        *weights = ab_gpu_im2row_weights(weights);
        window->size[1] = window->stride[1] = window->dilation[1] = 1;
    }
    return ab_cuda_add_call(selector, &call);
}

// The rows of a vectorized factor, and the vectors within one. Strides count bytes.
typedef struct summed_rows {
    ab_layout rows, terms;
} summed_rows;

// A row has the last `axes` axes.
static summed_rows rows_of(const ab_layout *factor, int axes) {
    summed_rows made = {ab_layout_some_axes(factor, 0, factor->rank - axes),
                        ab_layout_some_axes(factor, factor->rank - axes, axes)};
    made.terms.dims[axes - 1] = ab_ceil_div(ab_layout_last_dim(factor), AB_VECTOR_BYTES);
    made.terms.strides[axes - 1] = AB_VECTOR_BYTES;
    return made;
}

static summed_rows windows_of(const ab_cuda_gemm_draft *made) {
    const ab_window *window = &made->step.primitive.conv.window;
    const int64_t *output = made->step.output.layout.dims, *x = made->step.inputs[AB_CONV_X].layout.strides;
    const int64_t vectors = made->vectors / window->size[0] / window->size[1];
    return (summed_rows){
        {.rank = 4,
         .dims = {made->batch, output[0], output[1], output[2]},
         .strides = {vectors * AB_VECTOR_BYTES, x[0], x[1] * window->stride[0], x[2] * window->stride[1]}},
        {.rank = 3,
         .dims = {window->size[0], window->size[1], vectors},
         .strides = {x[1] * window->dilation[0], x[2] * window->dilation[1], AB_VECTOR_BYTES}}};
}

static ab_strides in_vectors(const ab_layout *layout) {
    ab_strides strides = {{0}};
    for (int axis = 0; axis < layout->rank; axis++)
        strides.along[axis] = layout->strides[axis] / AB_VECTOR_BYTES;
    return strides;
}

static ab_status add_totals(ab_cuda_selector *selector, const ab_operand *factor, summed_rows summed,
                            ab_cuda_location *totals) {
    const int64_t count = ab_layout_elements(&summed.rows), vectors = ab_layout_elements(&summed.terms);
    const int lanes = (int)ab_cuda_power_of_two(ab_min(vectors, AB_WARP));
    const ab_step step = {.inputs = {*factor},
                          .output = ab_gpu_scratch(&selector->base, AB_INT32, 1, &count)};
    ab_cuda_call call = ab_cuda_call_of(&step, AB_KERNEL_row_totals, count, AB_CUDA_BLOCK / lanes);
    call.block[1] = call.block[0];
    call.block[0] = lanes;
    call.args.row_totals = (ab_row_totals_args){count,
                                                vectors,
                                                factor->layout.dtype == AB_INT8,
                                                ab_cuda_axes(&summed.rows, summed.rows.rank),
                                                ab_cuda_axes(&summed.terms, summed.terms.rank),
                                                in_vectors(&summed.rows),
                                                in_vectors(&summed.terms)};
    *totals = call.output;
    return ab_cuda_add_call(selector, &call);
}

static ab_status find_totals(ab_cuda_selector *selector, const ab_cuda_gemm_draft *made, ab_cuda_call *call) {
    const ab_operand *a = &made->step.inputs[AB_MATMUL_A], *b = &made->step.inputs[AB_MATMUL_B];
    const bool convolves = made->step.primitive.kind == AB_CONV;
    ab_cuda_location *of_columns = &call->inputs[AB_INTEGER_COLUMN_TOTALS];
    if (has(&made->step, AB_INTEGER_COLUMN_ZERO))
        AB_TRY(add_totals(selector, a, convolves ? windows_of(made) : rows_of(&a->layout, 1),
                          &call->inputs[AB_INTEGER_ROW_TOTALS]));
    if (!has(&made->step, AB_INTEGER_ROW_ZERO))
        return AB_OK;
    if (!b->packed)
        return add_totals(selector, b, rows_of(&b->layout, convolves ? 3 : 1), of_columns);
    *of_columns = ab_cuda_locate(b);
    of_columns->offset += (size_t)ab_layout_elements(&b->layout);
    return AB_OK;
}

// Those of the floats from `low` to `high` that stay within the type once they have this zero point.
static ab_step_range steps_of(ab_dtype dtype, int32_t zero, float low, float high) {
    const float least = (float)((dtype == AB_INT8 ? INT8_MIN : 0) - zero), greatest = least + UINT8_MAX;
    return (ab_step_range){fminf(fmaxf(low, least), greatest), fminf(fmaxf(high, least), greatest)};
}

static void describe_rows(const ab_step *step, ab_integer_args *args) {
    const ab_layout *output = &step->output.layout;
    ab_layout rows[2];
    for (int i = 0; i < 2; i++) {
        rows[i] = ab_layout_some_axes(output, 0, output->rank - 1);
        memcpy(rows[i].strides, step->inputs[AB_INTEGER_ROW_ZERO + i].layout.strides, sizeof rows[i].strides);
    }
    ab_layouts_coalesce(rows, 2);
    args->rows = ab_cuda_axes(rows, rows->rank);
    args->row_zero = ab_cuda_strides(&rows[0]);
    args->row_scale = ab_cuda_strides(&rows[1]);
}

static bool only_clips(const ab_activation_form *activation) {
    return activation->family == AB_FAMILY_CLIP && !activation->gated;
}

static ab_integer_args describe(const ab_step *step) {
    const ab_integer_params *params = ab_integer_params_of(&step->primitive);
    const ab_layout *weights = &step->inputs[AB_MATMUL_B].layout;
    const bool convolves = step->primitive.kind == AB_INTEGER_CONV;
    const ab_activation_form activation = ab_cuda_activation_form(&params->epilogue);
    const bool clips = only_clips(&activation);
    ab_integer_args args = {
        .bias = step->inputs[AB_MATMUL_BIAS].layout.dtype,
        .output = params->output,
        .signed_a = step->inputs[AB_MATMUL_A].layout.dtype == AB_INT8,
        .adds_bytes = ab_dtype_size(step->inputs[AB_MATMUL_RESIDUAL].layout.dtype) == 1,
        .depth = (uint32_t)(convolves ? ab_layout_elements(weights) / weights->dims[0]
                                      : weights->dims[weights->rank - 2]),
        .steps = steps_of(params->output, params->output_zero, clips ? activation.a : -INFINITY,
                          clips ? activation.b : INFINITY),
        .add = params->add,
        .column_zero_stride = step->inputs[AB_INTEGER_COLUMN_ZERO].layout.strides[0],
        .column_scale_stride = step->inputs[AB_INTEGER_COLUMN_SCALE].layout.strides[0],
        .row_batch = convolves ? 0 : step->output.layout.dims[step->output.layout.rank - 2]};
    args.zero = args.adds_bytes ? params->add.zero : params->output_zero;
    describe_rows(step, &args);
    return args;
}

static bool has_aligned_rows(const ab_operand *bytes) {
    const ab_layout *layout = &bytes->layout;
    for (int axis = 0; axis < layout->rank - 1; axis++)
        if (layout->dims[axis] > 1 && layout->strides[axis] % AB_VEC8 != 0)
            return false;
    return bytes->offset % AB_VEC8 == 0;
}

// The static epilogue gives whole runs of bytes, and treats all rows alike. Its range of steps does the work
// of the activation.
static bool suits_static_epilogue(const ab_cuda_gemm_draft *made) {
    const ab_step *step = &made->step;
    const ab_integer_args *args = &made->args.integer;
    return ab_dtype_size(args->output) == 1 && only_clips(&made->args.activation) &&
           !has(step, AB_INTEGER_ROW_SCALE) && !has(step, AB_INTEGER_COLUMN_ZERO) && args->rows.rank <= 1 &&
           args->row_zero.along[0] == 0 && made->vectors > 0 && made->columns % AB_VEC8 == 0 &&
           has_aligned_rows(&step->output) &&
           (!has(step, AB_MATMUL_RESIDUAL) ||
            (args->adds_bytes && has_aligned_rows(&step->inputs[AB_MATMUL_RESIDUAL])));
}

ab_status ab_cuda_select_integer_gemm(ab_cuda_selector *selector, const ab_step *step) {
    ab_step plain = *step;
    plain.primitive = plain_primitive(&step->primitive);
    const ab_operand *weights = &step->inputs[AB_MATMUL_B];
    const bool convolves = plain.primitive.kind == AB_CONV,
               joins_taps =
                   weights->packed && ab_gpu_is_small_channel_conv(&plain.primitive, &weights->layout);
    if (joins_taps || (convolves && needs_padded_image(&plain)))
        AB_TRY(add_padded_image(selector, &plain, joins_taps));
    ab_cuda_gemm_draft made;
    AB_TRY((convolves ? ab_cuda_draft_conv : ab_cuda_draft_matmul)(selector, &plain, &made));
    made.args.integer = describe(step);
    made.args.static_epilogue = suits_static_epilogue(&made);
    ab_cuda_call call;
    AB_TRY(ab_cuda_gemm_call(selector, &made, &call));
    AB_TRY(find_totals(selector, &made, &call));
    return ab_cuda_add_call(selector, &call);
}
