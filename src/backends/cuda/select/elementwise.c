// Kernel selection for elementwise programs.
#include "backends/cuda/select/affine.h"
#include "backends/cuda/select/selector.h"
#include "backends/cuda/select/vector_code.h"
#include "backends/gpu/moves.h"

// With so many elements for each SM, there are threads enough even if each takes two chunks.
enum { PLENTY_OF_ELEMENTS = 8192 };

// The general interpreter reads all three arguments of every instruction, so the unused ones must name a
// value too.
static ab_expression with_harmless_arguments(ab_expression expression) {
    for (int i = 0; i < expression.count; i++) {
        ab_instruction *instruction = &expression.instructions[i];
        for (size_t unused = (size_t)ab_opcode_arity((ab_opcode)instruction->opcode);
             unused < sizeof instruction->arguments; unused++)
            instruction->arguments[unused] = 0;
    }
    return expression;
}

// These two return false if their kernel cannot run the step. The affine one may differ from the interpreters
// in the sign of a zero, and whether it serves may depend on the batch.
static bool affine_call(const ab_cuda_selector *selector, const ab_step *step, const ab_layout *layouts,
                        ab_cuda_call *call) {
    *call = ab_cuda_call_of(step, ab_cuda_typed_kernel(AB_KERNEL_affine_f32, step->output.layout.dtype),
                            ab_ceil_div(ab_layout_elements(layouts), (int64_t)AB_AFFINE_CHUNKS * AB_VEC8),
                            AB_ELEMENTWISE_THREADS);
    return !selector->base.options.reproducible && ab_cuda_match_affine(step, layouts, &call->args.affine);
}

static bool vector_call(const ab_cuda_chip *chip, const ab_step *step, const ab_layout *layouts,
                        ab_cuda_call *call) {
    ab_vector_code_args code;
    const int chunk_bytes =
        ab_cuda_compile_vector_code(step, layouts, &code) * AB_ELEMENTWISE_THREADS * AB_VECTOR_BYTES;
    const int room = ab_cuda_dynamic_shared_limit(chip, AB_KERNEL_elementwise_16);
    bool is_large = code.space.count >= (int64_t)chip->multiprocessors * PLENTY_OF_ELEMENTS;
    int chunks = is_large && 2 * chunk_bytes <= room / 4 ? 2 : 1;
    *call = ab_cuda_call_of(step, chunks == 2 ? AB_KERNEL_elementwise_16 : AB_KERNEL_elementwise_8,
                            ab_ceil_div(code.space.count, (int64_t)chunks * AB_VEC8), AB_ELEMENTWISE_THREADS);
    call->shared_bytes = (size_t)chunks * (size_t)chunk_bytes;
    call->args.vector_code = code;
    return chunk_bytes <= room;
}

static ab_cuda_call general_call(const ab_step *step, const ab_layout *layouts) {
    const ab_expression *expression = &step->primitive.expression;
    ab_elementwise_args args = {.count = ab_layout_elements(layouts),
                                .axes = ab_cuda_axes(layouts, layouts->rank),
                                .expression = with_harmless_arguments(*expression)};
    for (int i = 0; i < AB_MAX_INPUTS; i++)
        args.strides[i] = ab_cuda_strides(&layouts[i]);
    ab_cuda_call call = ab_cuda_call_of(step, AB_KERNEL_elementwise_any, args.count, AB_ELEMENTWISE_THREADS);
    call.shared_bytes = (size_t)expression->count * AB_ELEMENTWISE_THREADS * sizeof(int64_t);
    call.args.elementwise = args;
    return call;
}

ab_status ab_cuda_select_elementwise(ab_cuda_selector *selector, const ab_step *step) {
    ab_layout layouts[AB_MAX_INPUTS];
    ab_walk_of_elementwise(step, layouts);
    ab_cuda_call call;
    if (!ab_cuda_suits_vector_code(&step->primitive.expression, layouts) ||
        !(affine_call(selector, step, layouts, &call) || vector_call(&selector->chip, step, layouts, &call)))
        call = general_call(step, layouts);
    return ab_cuda_add_call(selector, &call);
}
