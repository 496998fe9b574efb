#include "backends/cuda/select/selector.h"
#include "backends/cuda/select/small_channel_conv.h"
#include "backends/gpu/scan.h"
#include "backends/gpu/weights.h"
#include "base/alloc.h"

// Whether `primitive` is of a kind that the kernels have, but with an option that they lack.
static bool is_missing_form(const ab_primitive *primitive) {
    switch (primitive->kind) {
    case AB_MATMUL: return primitive->matmul.epilogue.activation == AB_ACTIVATION_RELU6;
    case AB_CONV: return primitive->conv.epilogue.activation == AB_ACTIVATION_RELU6;
    case AB_SOFTMAX: return primitive->softmax.exact_near_one;
    default: return false;
    }
}

bool ab_cuda_supports(const ab_primitive *primitive, ab_dtype dtype, const int64_t *widths) {
    (void)widths;
    if (is_missing_form(primitive))
        return false;
    switch (primitive->kind) {
    case AB_COPY:
    case AB_ELEMENTWISE:
    case AB_REDUCE:
    case AB_GATHER: return true;
    case AB_SCAN: return ab_gpu_scans(dtype);
    case AB_MATMUL:
    case AB_CONV:
    case AB_POOL:
    case AB_ATTENTION:
    case AB_NORM:
    case AB_SOFTMAX: return ab_dtype_is_single_or_half(dtype);
    default: return false;
    }
}

size_t ab_cuda_packed_size(ab_driver *driver, const ab_primitive *primitive, int input,
                           const ab_layout *layout) {
    (void)driver;
    if (!ab_cuda_supports(primitive, layout->dtype, NULL))
        return 0;
    bool small_channel = input == AB_CONV_WEIGHTS && ab_cuda_is_small_channel_conv(primitive, layout);
    ab_layout form = small_channel ? ab_cuda_im2row_weights(layout) : *layout;
    return ab_weight_rows_size(primitive, input, &form);
}

void ab_cuda_pack(ab_driver *driver, const ab_primitive *primitive, int input, const ab_layout *layout,
                  const void *data, void *packed) {
    (void)driver, (void)input;
    if (ab_cuda_is_small_channel_conv(primitive, layout))
        ab_cuda_pack_im2row(layout, data, packed);
    else
        ab_weight_rows_write(primitive->kind, layout, data, packed);
}

static ab_status select_step(ab_gpu_selector *base, const ab_step *step) {
    static ab_cuda_select *const selectors[AB_PRIMITIVE_KIND_COUNT] = {
        [AB_COPY] = ab_cuda_select_copy,     [AB_ELEMENTWISE] = ab_cuda_select_elementwise,
        [AB_MATMUL] = ab_cuda_select_matmul, [AB_CONV] = ab_cuda_select_conv,
        [AB_POOL] = ab_cuda_select_pool,     [AB_ATTENTION] = ab_cuda_select_attention,
        [AB_NORM] = ab_cuda_select_rowwise,  [AB_SOFTMAX] = ab_cuda_select_rowwise,
        [AB_REDUCE] = ab_cuda_select_reduce, [AB_GATHER] = ab_cuda_select_gather,
        [AB_SCAN] = ab_cuda_select_scan,
    };
    ab_dtype dtype = step->output.layout.dtype;
    if (!ab_cuda_supports(&step->primitive, dtype, NULL))
        return AB_FAIL(AB_UNSUPPORTED, "the GPU has no %s in %s", ab_primitive_name(step->primitive.kind),
                       ab_dtype_name(dtype));
    return selectors[step->primitive.kind](ab_cuda_selector_of(base), step);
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
