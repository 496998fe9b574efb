#include "backends/gpu/operands.h"

#include <assert.h>

#include "backends/gpu/weights.h"
#include "base/checked.h"

_Static_assert((int)AB_CONV_X == AB_MATMUL_A && (int)AB_CONV_WEIGHTS == AB_MATMUL_B &&
                   (int)AB_CONV_BIAS == AB_MATMUL_BIAS && (int)AB_CONV_RESIDUAL == AB_MATMUL_RESIDUAL,
               "the GEMM kernels also serve convolutions");

static bool is_vectorized(const ab_operand *operand) {
    const ab_layout *layout = &operand->layout;
    int64_t vector = ab_vector_width(layout->dtype);
    bool vectorized = operand->offset % AB_VECTOR_BYTES == 0 && ab_layout_has_dense_rows(layout) &&
                      ab_layout_last_dim(layout) % vector == 0;
    for (int axis = 0; axis < layout->rank - 1; axis++)
        vectorized = vectorized && layout->strides[axis] >= 0 && layout->strides[axis] % vector == 0;
    return vectorized;
}

// The rows of `source`, each once however often a stride of 0 repeats it.
static ab_layout distinct_rows(const ab_layout *source) {
    ab_layout rows = ab_layout_some_axes(source, 0, source->rank - 1);
    for (int axis = 0; axis < rows.rank; axis++)
        if (rows.strides[axis] == 0)
            rows.dims[axis] = ab_min(rows.dims[axis], 1);
    return rows;
}

ab_status ab_gpu_vectorize(ab_gpu_selector *selector, ab_operand *operand) {
    ab_layout *layout = &operand->layout;
    int last = layout->rank - 1;
    assert(last >= 0 && ab_dtype_size(layout->dtype) <= sizeof(float));
    for (int axis = 0; axis < last; axis++)
        if (layout->dims[axis] == 1)
            layout->strides[axis] = 0;
    if (is_vectorized(operand))
        return AB_OK;

    int64_t vector_width = ab_vector_width(layout->dtype);
    ab_row_copy copy = {.source = *operand,
                        .rows = distinct_rows(layout),
                        .width = layout->dims[last],
                        .step = layout->strides[last],
                        .vectors = ab_ceil_div(layout->dims[last], vector_width)};
    int64_t stride = copy.vectors * vector_width;
    ab_operand room =
        ab_gpu_scratch(selector, layout->dtype, 2, (int64_t[]){ab_layout_elements(&copy.rows), stride});
    operand->slot = room.slot;
    operand->offset = room.offset;
    layout->strides[last] = 1;
    for (int axis = last - 1; axis >= 0; stride *= copy.rows.dims[axis--])
        layout->strides[axis] = copy.rows.dims[axis] == 1 ? 0 : stride;
    copy.destination = *operand;
    ab_layouts_coalesce(&copy.rows, 1);
    return selector->pad_rows(selector, &copy);
}

ab_status ab_gpu_vectorize_gemm(ab_gpu_selector *selector, ab_step *step) {
    step->inputs[AB_MATMUL_B] = ab_weight_rows(step->primitive.kind, &step->inputs[AB_MATMUL_B]);
    AB_TRY(ab_gpu_vectorize(selector, &step->inputs[AB_MATMUL_A]));
    return ab_gpu_vectorize(selector, &step->inputs[AB_MATMUL_B]);
}

ab_status ab_gpu_vectorize_attention(ab_gpu_selector *selector, ab_step *step) {
    for (int input = AB_ATTENTION_Q; input <= AB_ATTENTION_V; input++)
        AB_TRY(ab_gpu_vectorize(selector, &step->inputs[input]));
    return AB_OK;
}

bool ab_gpu_is_pointwise(const ab_step *step, ab_layout *pixels) {
    const ab_window *window = &step->primitive.conv.window;
    const ab_layout *x = &step->inputs[AB_CONV_X].layout, *output = &step->output.layout;
    for (int axis = 0; axis < 2; axis++) {
        int64_t last_pixel = (output->dims[1 + axis] - 1) * window->stride[axis];
        if (window->size[axis] != 1 || window->pad_before[axis] != 0 || last_pixel >= x->dims[1 + axis])
            return false;
    }
    *pixels = ab_layout_some_axes(x, 0, 3);
    for (int axis = 0; axis < 2; axis++) {
        pixels->dims[1 + axis] = output->dims[1 + axis];
        pixels->strides[1 + axis] *= window->stride[axis];
    }
    return true;
}
