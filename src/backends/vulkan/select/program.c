#include "backends/gpu/depthwise.h"
#include "backends/gpu/packing.h"
#include "backends/gpu/scan.h"
#include "backends/vulkan/select/schedule.h"
#include "backends/vulkan/select/selector.h"

static bool uses_float64(const ab_expression *expression) {
    for (int i = 0; i < expression->count; i++)
        if (expression->instructions[i].dtype == AB_FLOAT64)
            return true;
    return false;
}

static bool is_known_and_narrow(int64_t head) {
    return head > 0 && head <= AB_WIDEST_HEAD;
}

// No shader computes in float64, because Metal lacks it.
bool ab_vulkan_supports(const ab_primitive *primitive, ab_dtype dtype, const int64_t *widths) {
    if (ab_math_mode_of(primitive) == AB_MATH_MODE_FLOAT8)
        return false;
    switch (primitive->kind) {
    case AB_COPY:
    case AB_GATHER: return true;
    case AB_ELEMENTWISE: return !uses_float64(&primitive->expression);
    case AB_REDUCE: return dtype != AB_FLOAT64;
    case AB_SCAN: return dtype != AB_FLOAT64 && ab_gpu_scans(dtype);
    case AB_RECURRENT:
        return dtype == AB_FLOAT32 && !primitive->recurrent.quantized && widths[AB_RECURRENT_WEIGHTS] > 0 &&
               widths[AB_RECURRENT_WEIGHTS] / ab_cell_gates(primitive->recurrent.cell) <= AB_MOST_UNITS;
    case AB_WEIGHT_ONLY_MATMUL:
    case AB_MATMUL:
    case AB_CONV:
    case AB_POOL:
    case AB_NORM: return ab_dtype_is_single_or_half(dtype);
    case AB_SOFTMAX: return ab_dtype_is_single_or_half(dtype) && !primitive->softmax.exact_near_one;
    case AB_ATTENTION:
        return ab_dtype_is_single_or_half(dtype) && is_known_and_narrow(widths[AB_ATTENTION_Q]) &&
               is_known_and_narrow(widths[AB_ATTENTION_V]);
    default: return false;
    }
}

size_t ab_vulkan_packed_size(ab_driver *driver, const ab_primitive *primitive, int input,
                             const ab_layout *layout) {
    (void)driver;
    return ab_gpu_packed_size(primitive, input, layout, ab_gpu_is_depthwise(primitive, layout));
}

void ab_vulkan_pack(ab_driver *driver, const ab_primitive *primitive, int input, const ab_layout *layout,
                    const void *data, void *packed) {
    (void)driver, (void)input;
    ab_gpu_pack(primitive, layout, ab_gpu_is_depthwise(primitive, layout), data, packed);
}

static bool is_supported(const ab_step *step) {
    int64_t widths[AB_MAX_INPUTS] = {0};
    for (int i = 0; i < AB_MAX_INPUTS; i++)
        if (step->inputs[i].layout.rank > 0)
            widths[i] = ab_layout_last_dim(&step->inputs[i].layout);
    return ab_vulkan_supports(&step->primitive, step->output.layout.dtype, widths);
}

static ab_status select_step(ab_gpu_selector *base, const ab_step *step) {
    static ab_vulkan_select *const selectors[AB_PRIMITIVE_KIND_COUNT] = {
        [AB_COPY] = ab_vulkan_select_copy,           [AB_ELEMENTWISE] = ab_vulkan_select_elementwise,
        [AB_MATMUL] = ab_vulkan_select_matmul,       [AB_CONV] = ab_vulkan_select_conv,
        [AB_POOL] = ab_vulkan_select_pool,           [AB_ATTENTION] = ab_vulkan_select_attention,
        [AB_NORM] = ab_vulkan_select_rowwise,        [AB_SOFTMAX] = ab_vulkan_select_rowwise,
        [AB_REDUCE] = ab_vulkan_select_reduce,       [AB_GATHER] = ab_vulkan_select_gather,
        [AB_SCAN] = ab_vulkan_select_scan,           [AB_WEIGHT_ONLY_MATMUL] = ab_vulkan_select_matmul,
        [AB_RECURRENT] = ab_vulkan_select_recurrent,
    };
    ab_vulkan_selector *selector = ab_vulkan_selector_of(base);
    if (!is_supported(step))
        return AB_FAIL(AB_UNSUPPORTED, "Vulkan has none in %s", ab_dtype_name(step->output.layout.dtype));
    AB_TRY(ab_vulkan_check_sizes(&selector->vk->chip, step));
    return selectors[step->primitive.kind](selector, step);
}

static ab_status select_steps(ab_vulkan_selector *selector, const ab_step *steps, size_t count,
                              const ab_program_options *options) {
    ab_vulkan_program *program = selector->program;
    // The parameters go into scratch memory too, after all that the steps use.
    AB_TRY(ab_gpu_select_steps(&selector->base, steps, count, options, &program->params_offset));
    for (size_t i = 0; i < program->dispatches.count; i++)
        program->dispatches.items[i].ranges[AB_BINDING_PARAMS].offset += program->params_offset;
    ab_vulkan_schedule(program->dispatches.items, program->dispatches.count);
    return AB_OK;
}

ab_status ab_vulkan_program_create(ab_vulkan *vk, const ab_step *steps, size_t step_count,
                                   const ab_program_options *options, size_t *scratch_bytes,
                                   ab_program **program) {
    ab_vulkan_selector selector = {
        {.select = select_step, .pad_rows = ab_vulkan_add_pad_rows}, vk, AB_NEW(ab_vulkan_program)};
    if (!selector.program)
        return AB_FAIL_NO_MEMORY();
    ab_status status = select_steps(&selector, steps, step_count, options);
    if (status != AB_OK) {
        ab_vulkan_program_destroy((ab_driver *)vk, (ab_program *)selector.program);
        return status;
    }
    *scratch_bytes = selector.program->params_offset + selector.program->params.count;
    *program = (ab_program *)selector.program;
    return AB_OK;
}

void ab_vulkan_program_destroy(ab_driver *driver, ab_program *program) {
    (void)driver;
    ab_vulkan_program *own = (ab_vulkan_program *)program;
    ab_free(own->dispatches.items);
    ab_free(own->params.items);
    ab_free(own);
}
