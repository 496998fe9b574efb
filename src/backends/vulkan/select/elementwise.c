// Shader selection for elementwise programs.
#include "backends/gpu/moves.h"
#include "backends/vulkan/select/run_program.h"
#include "backends/vulkan/select/selector.h"

// The kernel reads two arguments of every operation, so the unused ones name value 0.
static ab_vulkan_instruction encode(const ab_instruction *instruction) {
    ab_dtype dtype = instruction->opcode == AB_OP_CONSTANT ? instruction->dtype : AB_INT64;
    ab_vulkan_value immediate = ab_dtype_is_float(dtype)
                                    ? ab_vulkan_real(instruction->immediate.real)
                                    : ab_vulkan_integer(dtype, instruction->immediate.integer);
    ab_vulkan_instruction encoded = {
        instruction->opcode, instruction->dtype, {0}, immediate.low, immediate.high};
    for (int i = 0; i < ab_opcode_arity(instruction->opcode); i++)
        encoded.arguments[i] = instruction->arguments[i];
    return encoded;
}

ab_status ab_vulkan_select_elementwise(ab_vulkan_selector *selector, const ab_step *step) {
    ab_layout layouts[AB_MAX_INPUTS];
    ab_walk_of_elementwise(step, layouts);
    ab_vulkan_draft draft =
        ab_vulkan_draft_of(step, (ab_vulkan_variant){.kernel = AB_SHADER_ELEMENTWISE}, layouts);
    for (int i = 0; i < AB_MAX_INPUTS; i++)
        ab_vulkan_follow(&draft, i, layouts[i].strides);
    ab_vulkan_run_program program;
    if (ab_vulkan_compile_run_program(step, layouts, &program)) {
        draft.variant = (ab_vulkan_variant){AB_SHADER_ELEMENTWISE_RUNS, .dtype = step->output.layout.dtype};
        draft.count = ab_ceil_div(draft.count, AB_RUN);
        draft.groups = ab_ceil_div(draft.count, AB_GROUP);
        draft.iterations = (int64_t)program.count * AB_RUN * AB_MAX_RANK;
        return AB_VULKAN_ADD(selector, &draft, &program);
    }
    ab_vulkan_elementwise params = {.count = step->primitive.expression.count};
    for (int i = 0; i < params.count; i++)
        params.instructions[i] = encode(&step->primitive.expression.instructions[i]);
    draft.iterations = (int64_t)params.count * 2 * AB_MAX_RANK;
    return AB_VULKAN_ADD(selector, &draft, &params);
}
