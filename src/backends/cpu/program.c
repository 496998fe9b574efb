#include "backends/cpu/program.h"

#include "backends/cpu/kernels/dot_gemm.h"
#include "base/alloc.h"
#include "primitives/descriptor.h"

static ab_kernel *const kernels[AB_PRIMITIVE_KIND_COUNT] = {
    [AB_COPY] = ab_plan_copy,
    [AB_ELEMENTWISE] = ab_plan_elementwise,
    [AB_MATMUL] = ab_plan_matmul,
    [AB_CONV] = ab_plan_conv,
    [AB_POOL] = ab_plan_pool,
    [AB_ATTENTION] = ab_plan_attention,
    [AB_NORM] = ab_plan_norm,
    [AB_SOFTMAX] = ab_plan_softmax,
    [AB_REDUCE] = ab_plan_reduce,
    [AB_GATHER] = ab_plan_gather,
    [AB_SCATTER] = ab_plan_scatter,
    [AB_SORT] = ab_plan_sort,
    [AB_SCAN] = ab_plan_scan,
    [AB_INTEGER_MATMUL] = ab_plan_dot_gemm,
    [AB_INTEGER_CONV] = ab_plan_dot_gemm,
    [AB_WEIGHT_ONLY_MATMUL] = ab_plan_weight_only_matmul,
    [AB_RECURRENT] = ab_plan_recurrent,
    [AB_SUPPRESS] = ab_plan_suppress,
    [AB_DETERMINANT] = ab_plan_determinant,
    [AB_TREES] = ab_plan_trees,
    [AB_PAGED_ATTENTION] = ab_plan_paged_attention,
};

bool ab_cpu_supports(const ab_primitive *primitive, ab_dtype dtype, const int64_t *widths) {
    (void)widths;
    ab_isa isa;
    if (ab_primitive_rounds_to_bfloat16(primitive))
        return dtype == ab_rounded_product_dtype(primitive) && ab_processor_isa(&isa) == AB_OK &&
               ab_isa_bfloat16_dots(isa);
    if (ab_math_mode_of(primitive) == AB_MATH_MODE_FLOAT8)
        return false;
    switch (primitive->kind) {
    case AB_POOL: return dtype == AB_FLOAT32 || (dtype == AB_UINT8 && primitive->pool.pooling == AB_POOL_MAX);
    case AB_COPY:
    case AB_ELEMENTWISE:
    case AB_GATHER:
    case AB_SCATTER:
    case AB_SORT:
    case AB_INTEGER_MATMUL:
    case AB_INTEGER_CONV:
    case AB_SUPPRESS: return true;
    case AB_REDUCE:
    case AB_SCAN:
    case AB_TREES:
    case AB_DETERMINANT: return !ab_dtype_is_half(dtype);
    case AB_MATMUL:
        return dtype == AB_FLOAT32 || (!ab_dtype_is_half(dtype) && dtype != AB_BOOL &&
                                       primitive->matmul.epilogue.activation == AB_ACTIVATION_NONE &&
                                       !primitive->matmul.epilogue.gated);
    default: return dtype == AB_FLOAT32;
    }
}

static ab_status plan_step(ab_planner *planner, const ab_step *step) {
    const ab_layout *output = &step->output.layout;
    if (!ab_cpu_supports(&step->primitive, output->dtype, NULL))
        return AB_FAIL(AB_UNSUPPORTED, "the CPU has no %s in %s", ab_primitive_name(step->primitive.kind),
                       ab_dtype_name(output->dtype));
    planner->scratch_used = 0;
    if (ab_layout_elements(output) == 0)
        return AB_OK;
    return ab_dots_for(&planner->target, &step->primitive, &step->inputs[AB_PACKED_INPUT].layout) &&
                   ab_epilogue_of(&step->primitive)
               ? ab_plan_dot_gemm(planner, step)
               : kernels[step->primitive.kind](planner, step);
}

ab_status ab_cpu_program_init(const ab_cpu_target *target, const ab_step *steps, size_t step_count,
                              ab_program *program) {
    ab_planner planner = {.target = *target};
    ab_status status = AB_OK;
    size_t scratch_bytes = 0;
    for (size_t i = 0; i < step_count && status == AB_OK; i++) {
        status = plan_step(&planner, &steps[i]);
        if (planner.scratch_used > scratch_bytes)
            scratch_bytes = planner.scratch_used;
    }
    *program = (ab_program){planner.plans, planner.stages.items, planner.stages.count, scratch_bytes};
    if (status != AB_OK)
        ab_cpu_program_deinit(program);
    return status;
}

void ab_cpu_program_deinit(ab_program *program) {
    ab_arena_deinit(&program->plans);
    ab_free(program->stages);
}

static void *address_of(ab_location location, const ab_place *slots) {
    return location.slot < 0 ? NULL : ab_place_advance(slots[location.slot], location.offset).host;
}

ab_bound_stage ab_stage_bind(const ab_stage *stage, const ab_place *slots, size_t slot_count) {
    ab_bound_stage bound = {stage,
                            {.plan = stage->plan,
                             .output = address_of(stage->output, slots),
                             .faults = slot_count > AB_SLOT_FAULTS ? slots[AB_SLOT_FAULTS].host : NULL}};
    for (int i = 0; i < AB_MAX_INPUTS; i++)
        bound.call.inputs[i] = address_of(stage->inputs[i], slots);
    return bound;
}

void ab_stage_run_task(const void *bound_stage, int64_t task, void *workspace) {
    const ab_bound_stage *bound = bound_stage;
    ab_float_mode previous = ab_float_mode_enter(bound->stage->flushes_denormals);
    bound->stage->run(&bound->call, task, workspace);
    ab_float_mode_leave(&previous);
}
