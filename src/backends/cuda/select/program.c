#include "backends/cuda/select/depthwise.h"
#include "backends/cuda/select/float8_gemm.h"
#include "backends/cuda/select/fusion.h"
#include "backends/cuda/select/integer_gemm.h"
#include "backends/cuda/select/selector.h"
#include "backends/gpu/packing.h"
#include "backends/gpu/scan.h"
#include "backends/gpu/weights.h"
#include "base/alloc.h"

// One block's threads must cover its units even on the smallest chip. Wider layers are rare, and the CPU runs
// them.
enum { MOST_RECURRENT_UNITS = 1024 };

bool ab_cuda_supports(const ab_primitive *primitive, ab_dtype dtype, const int64_t *widths) {
    if (ab_math_mode_of(primitive) == AB_MATH_MODE_FLOAT8)
        return primitive->kind == AB_MATMUL && dtype == AB_FLOAT16;
    switch (primitive->kind) {
    case AB_INTEGER_MATMUL:
    case AB_INTEGER_CONV: return !ab_dtype_is_half(dtype);
    case AB_COPY:
    case AB_ELEMENTWISE:
    case AB_REDUCE:
    case AB_GATHER:
    case AB_SCATTER:
    case AB_SORT: return true;
    case AB_SCAN: return ab_gpu_scans(dtype);
    case AB_POOL:
        return ab_dtype_is_single_or_half(dtype) ||
               (dtype == AB_UINT8 && primitive->pool.pooling == AB_POOL_MAX);
    case AB_MATMUL:
    case AB_WEIGHT_ONLY_MATMUL:
    case AB_CONV:
    case AB_ATTENTION:
    case AB_PAGED_ATTENTION:
    case AB_NORM: return ab_dtype_is_single_or_half(dtype);
    case AB_SOFTMAX: return ab_dtype_is_single_or_half(dtype) && !primitive->softmax.exact_near_one;
    case AB_RECURRENT:
        return dtype == AB_FLOAT32 && !primitive->recurrent.quantized && widths[AB_RECURRENT_WEIGHTS] > 0 &&
               widths[AB_RECURRENT_WEIGHTS] / ab_cell_gates(primitive->recurrent.cell) <=
                   MOST_RECURRENT_UNITS;
    default: return false;
    }
}

size_t ab_cuda_packed_size(ab_driver *driver, const ab_primitive *primitive, int input,
                           const ab_layout *layout) {
    (void)driver;
    if (ab_integer_params_of(primitive))
        return ab_cuda_integer_weights_size(primitive, layout);
    if (primitive->kind == AB_WEIGHT_ONLY_MATMUL)
        return ab_weight_rows_size(primitive, input, layout);
    if (ab_math_mode_of(primitive) == AB_MATH_MODE_FLOAT8)
        return ab_cuda_float8_weights_size(layout);
    if (!ab_dtype_is_single_or_half(layout->dtype))
        return 0;
    return ab_gpu_packed_size(primitive, input, layout,
                              input == AB_CONV_WEIGHTS && ab_cuda_is_depthwise(primitive, layout));
}

void ab_cuda_pack(ab_driver *driver, const ab_primitive *primitive, int input, const ab_layout *layout,
                  const void *data, void *packed) {
    (void)driver, (void)input;
    if (ab_integer_params_of(primitive))
        ab_cuda_pack_integers(primitive, layout, data, packed);
    else if (ab_math_mode_of(primitive) == AB_MATH_MODE_FLOAT8)
        ab_cuda_pack_float8(layout, data, packed);
    else
        ab_gpu_pack(primitive, layout, ab_cuda_is_depthwise(primitive, layout), data, packed);
}

static ab_status select_step(ab_gpu_selector *base, const ab_step *step) {
    static ab_cuda_select *const selectors[AB_PRIMITIVE_KIND_COUNT] = {
        [AB_COPY] = ab_cuda_select_copy,
        [AB_ELEMENTWISE] = ab_cuda_select_elementwise,
        [AB_MATMUL] = ab_cuda_select_matmul,
        [AB_CONV] = ab_cuda_select_conv,
        [AB_POOL] = ab_cuda_select_pool,
        [AB_ATTENTION] = ab_cuda_select_attention,
        [AB_NORM] = ab_cuda_select_rowwise,
        [AB_SOFTMAX] = ab_cuda_select_rowwise,
        [AB_REDUCE] = ab_cuda_select_reduce,
        [AB_GATHER] = ab_cuda_select_gather,
        [AB_SCAN] = ab_cuda_select_scan,
        [AB_SCATTER] = ab_cuda_select_scatter,
        [AB_SORT] = ab_cuda_select_sort,
        [AB_INTEGER_MATMUL] = ab_cuda_select_integer_gemm,
        [AB_INTEGER_CONV] = ab_cuda_select_integer_gemm,
        [AB_WEIGHT_ONLY_MATMUL] = ab_cuda_select_weight_only_matmul,
        [AB_RECURRENT] = ab_cuda_select_recurrent,
        [AB_PAGED_ATTENTION] = ab_cuda_select_paged_attention,
    };
    ab_dtype dtype = step->output.layout.dtype;
    int64_t widths[AB_MAX_INPUTS] = {0};
    for (int i = 0; i < AB_MAX_INPUTS; i++)
        if (step->inputs[i].layout.rank > 0)
            widths[i] = ab_layout_last_dim(&step->inputs[i].layout);
    if (!ab_cuda_supports(&step->primitive, dtype, widths))
        return AB_FAIL(AB_UNSUPPORTED, "the GPU has no %s in %s", ab_primitive_name(step->primitive.kind),
                       ab_dtype_name(dtype));
    ab_cuda_selector *selector = ab_cuda_selector_of(base);
    size_t before = selector->program->calls.count;
    AB_TRY(selectors[step->primitive.kind](selector, step));
    if (selector->program->calls.count == before + 1)
        selector->program->calls.items[before].step = step;
    return AB_OK;
}

ab_status ab_cuda_program_create(ab_driver *driver, const ab_step *steps, size_t step_count,
                                 const ab_program_options *options, size_t *scratch_bytes,
                                 ab_program **program) {
    ab_cuda_selector selector = {{.select = select_step, .pad_rows = ab_cuda_add_pad_rows},
                                 ab_cuda_driver_of(driver)->chip,
                                 AB_NEW(ab_cuda_program)};
    if (!selector.program)
        return AB_FAIL_NO_MEMORY();
    ab_status status = ab_gpu_select_steps(&selector.base, steps, step_count, options, scratch_bytes);
    selector.base.options = *options;
    if (status == AB_OK)
        ab_cuda_fuse_calls(&selector);
    if (status == AB_OK)
        *program = (ab_program *)selector.program;
    else
        ab_cuda_program_destroy(driver, (ab_program *)selector.program);
    return status;
}

void ab_cuda_program_destroy(ab_driver *driver, ab_program *program) {
    (void)driver;
    ab_free(((ab_cuda_program *)program)->calls.items);
    ab_free(program);
}
