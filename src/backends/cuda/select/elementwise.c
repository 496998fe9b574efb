// Kernel selection for elementwise programs.
#include "backends/cuda/select/affine.h"
#include "backends/cuda/select/selector.h"
#include "backends/cuda/select/vector_code.h"
#include "backends/gpu/moves.h"

enum {
    PLENTY_OF_ELEMENTS = 8192, // for each SM: there are then threads enough even if each takes two chunks
    // The general interpreter gives a thread several elements once each SM has this many threads.
    BUSY_THREADS = 512,
    MOST_VALUES = 48, // that a thread keeps in shared memory, unless one element needs more
};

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

static ab_cuda_call general_call(const ab_cuda_chip *chip, const ab_step *step, const ab_layout *layouts) {
    const ab_expression *expression = &step->primitive.expression;
    const int64_t length = layouts->rank > 0 ? ab_layout_last_dim(layouts) : 1;
    const int64_t for_each_thread = ab_layout_elements(layouts) / chip->multiprocessors / BUSY_THREADS;
    const int64_t longest =
        ab_max(ab_min(ab_min(for_each_thread, AB_LONGEST_RUN), MOST_VALUES / expression->count), 1);
    ab_layout threads = ab_layout_dense(layouts->dtype, layouts->rank, layouts->dims);
    ab_elementwise_args args = {.row_threads = ab_max(ab_ceil_div(length, longest), 1),
                                .row_length = length,
                                .last_axis = (int32_t)ab_max(layouts->rank - 1, 0),
                                .output = ab_cuda_strides(&threads),
                                .expression = with_harmless_arguments(*expression)};
    args.run = (int32_t)ab_ceil_div(length, args.row_threads);
    threads.dims[args.last_axis] = ab_min(args.row_threads, length);
    args.threads = ab_layout_elements(&threads);
    args.axes = ab_cuda_axes(&threads, threads.rank);
    for (int i = 0; i < AB_MAX_INPUTS; i++)
        args.strides[i] = ab_cuda_strides(&layouts[i]);
    ab_cuda_call call =
        ab_cuda_call_of(step, AB_KERNEL_elementwise_any, args.threads, AB_ELEMENTWISE_THREADS);
    call.shared_bytes =
        sizeof(int64_t) * AB_ELEMENTWISE_THREADS * (size_t)expression->count * (size_t)args.run;
    call.args.elementwise = args;
    return call;
}

ab_status ab_cuda_select_elementwise(ab_cuda_selector *selector, const ab_step *step) {
    ab_layout layouts[AB_MAX_INPUTS];
    ab_walk_of_elementwise(step, layouts);
    ab_cuda_call call;
    if (!ab_cuda_suits_vector_code(&step->primitive.expression, layouts) ||
        !(affine_call(selector, step, layouts, &call) || vector_call(&selector->chip, step, layouts, &call)))
        call = general_call(&selector->chip, step, layouts);
    return ab_cuda_add_call(selector, &call);
}
