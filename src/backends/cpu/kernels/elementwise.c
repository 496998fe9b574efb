// Elementwise programs, interpreted a block at a time so that the interpreter costs little and the values
// stay in the first-level cache.
#include "backends/cpu/kernels/shortcuts.h"
#include "backends/cpu/kernels/strided.h"
#include "backends/cpu/kernels/values.h"

typedef struct elementwise_plan {
    const ab_simd *simd;
    ab_expression expression;
    ab_layout inputs[AB_MAX_INPUTS]; // each with as few axes as it can have by itself
    ab_layout output;
    int64_t element_count;
    bool is_uniform[AB_MAX_INSTRUCTIONS]; // the same for every element, so that one block serves a task
    ab_shortcuts shortcuts;
} elementwise_plan;

typedef struct machine {
    const void *values[AB_MAX_INSTRUCTIONS]; // each in its block, or in place in an input
    _Alignas(64) ab_value_block elements[2]; // on their way to becoming values
    ab_value_block blocks[AB_MAX_INSTRUCTIONS];
} machine;
_Static_assert(sizeof(machine) <= AB_WORKSPACE_BYTES, "the machine lives in the workspace");

static void write_positions(const ab_layout *output, int axis, ab_span span, int64_t *positions) {
    int64_t period = output->dims[axis], dwell = 1;
    for (int later = axis + 1; later < output->rank; later++)
        dwell *= output->dims[later];
    int64_t position = span.first / dwell % period, left = dwell - span.first % dwell;
    for (int64_t i = 0; i < span.count; i++) {
        positions[i] = position;
        if (--left == 0) {
            left = dwell;
            position = position + 1 == period ? 0 : position + 1;
        }
    }
}

// Computes value number `index`, normally into `result`, and returns where it is.
static const void *execute(const ab_call *call, machine *state, int index, ab_span span, void *result) {
    const elementwise_plan *plan = call->plan;
    const ab_instruction *instructions = plan->expression.instructions, *instruction = &instructions[index];
    const uint8_t *arguments = instruction->arguments;
    const void **values = state->values;
    ab_dtype dtype = instruction->dtype;
    int64_t immediate = instruction->immediate.integer;
    const ab_dequantization *bytes = &plan->shortcuts.dequantizations[index];
    if (bytes->dtype != AB_DTYPE_NONE) {
        const void *elements =
            ab_read_span(&plan->inputs[bytes->input], call->inputs[bytes->input], span, state->elements);
        plan->simd->bytes_to_floats(bytes->dtype, elements, span.count, bytes->zero, bytes->scale, result);
        return result;
    }
    if (plan->shortcuts.integer_sums[index].is_present) {
        const uint8_t *terms = plan->shortcuts.integer_sums[index].inputs;
        const void *a = ab_read_span(&plan->inputs[terms[0]], call->inputs[terms[0]], span,
                                     &state->elements[0]),
                   *b = ab_read_span(&plan->inputs[terms[1]], call->inputs[terms[1]], span,
                                     &state->elements[1]);
        plan->simd->sums_to_floats(a, b, span.count, result);
        return result;
    }
    switch ((ab_opcode)instruction->opcode) {
    case AB_OP_INPUT: {
        void *buffer = ab_values_are_plain(dtype) ? result : state->elements;
        const void *elements = ab_read_span(&plan->inputs[immediate], call->inputs[immediate], span, buffer);
        return plan->simd->load(dtype, elements, span.count, result);
    }
    case AB_OP_CONSTANT:
        ab_values_fill(dtype, instruction->immediate.real, immediate, span.count, result);
        break;
    case AB_OP_INDEX: write_positions(&plan->output, (int)immediate, span, result); break;
    case AB_OP_CAST:
        plan->simd->cast(instructions[arguments[0]].dtype, values[arguments[0]], dtype, span.count, result);
        break;
    case AB_OP_SELECT: {
        const void *x = values[arguments[1]], *y = values[arguments[2]];
        const uint8_t *compared = instructions[arguments[0]].arguments;
        if (plan->shortcuts.is_skipped[arguments[0]])
            plan->simd->select_if_less(values[compared[0]], values[compared[1]], x, y, span.count, result);
        else
            plan->simd->select(dtype, values[arguments[0]], x, y, span.count, result);
        break;
    }
    default:
        plan->simd->apply(instruction->opcode, instructions[arguments[0]].dtype, values[arguments[0]],
                          values[arguments[ab_opcode_arity(instruction->opcode) - 1]], span.count, result);
    }
    return result;
}

static void run_block(const ab_call *call, machine *state, ab_span span, bool has_uniforms) {
    const elementwise_plan *plan = call->plan;
    int last = plan->expression.count - 1;
    for (int i = 0; i < last; i++)
        if (!plan->shortcuts.is_skipped[i] && (!has_uniforms || !plan->is_uniform[i]))
            state->values[i] = execute(call, state, i, span, &state->blocks[i]);
    ab_dtype dtype = plan->output.dtype;
    void *output = (char *)call->output + span.first * ab_dtype_size(dtype);
    const ab_quantization *bytes = &plan->shortcuts.quantization;
    if (bytes->is_present) {
        plan->simd->floats_to_bytes(dtype, state->values[bytes->source], span.count, bytes->rounds,
                                    bytes->zero, output);
        return;
    }
    const void *result =
        execute(call, state, last, span, ab_values_are_plain(dtype) ? output : &state->blocks[last]);
    if (result != output)
        plan->simd->store(dtype, result, span.count, output);
}

static void elementwise_task(const ab_call *call, int64_t task, void *workspace) {
    const elementwise_plan *plan = call->plan;
    ab_span all = ab_piece(plan->element_count, AB_TASK_ELEMENTS, task);
    for (int64_t done = 0; done < all.count; done += AB_BLOCK)
        run_block(call, workspace, (ab_span){all.first + done, ab_min(AB_BLOCK, all.count - done)}, done > 0);
}

// Exporters write a square as a power, which has no vector form.
static void multiply_for_squares(ab_expression *program) {
    for (ab_instruction *step = program->instructions; step < program->instructions + program->count;
         step++) {
        if (step->opcode != AB_OP_POW)
            continue;
        const ab_instruction *exponent = &program->instructions[step->arguments[1]];
        if (exponent->opcode == AB_OP_CONSTANT && exponent->immediate.real == 2) {
            step->opcode = AB_OP_MUL;
            step->arguments[1] = step->arguments[0];
        }
    }
}

// Whether a block would take one element from each of many cache lines, and leave the rest for much later.
static bool is_read_crosswise(const ab_layout *input) {
    enum { LINE_FLOATS = 16 };
    ab_layout axes = ab_axes_of(input, 0, input->rank);
    if (axes.dtype != AB_FLOAT32 || ab_last_stride(&axes) < LINE_FLOATS)
        return false;
    int64_t later = 1;
    for (int axis = axes.rank - 1; axis >= 0; later *= axes.dims[axis--])
        if (axes.strides[axis] == 1)
            return later > AB_BLOCK / 4;
    return false;
}

static void find_uniforms(elementwise_plan *plan) {
    for (int i = 0; i < plan->expression.count; i++) {
        const ab_instruction *instruction = &plan->expression.instructions[i];
        const ab_layout *input =
            instruction->opcode == AB_OP_INPUT ? &plan->inputs[instruction->immediate.integer] : NULL;
        plan->is_uniform[i] =
            instruction->opcode == AB_OP_CONSTANT || (input && input->rank == 1 && input->strides[0] == 0);
    }
}

ab_status ab_plan_elementwise(ab_planner *planner, const ab_step *given) {
    ab_step step = *given;
    elementwise_plan plan = {.simd = planner->target.simd,
                             .expression = step.primitive.expression,
                             .output = step.output.layout,
                             .element_count = ab_layout_elements(&step.output.layout)};
    for (int i = 0; i < plan.expression.count; i++)
        if (plan.expression.instructions[i].opcode == AB_OP_SIZE)
            return AB_FAIL(AB_INTERNAL, "an elementwise program still has a symbolic size");
    multiply_for_squares(&plan.expression);
    for (int i = 0; i < AB_MAX_INPUTS; i++) {
        ab_operand *input = &step.inputs[i];
        if (!ab_operand_present(input))
            continue;
        if (is_read_crosswise(&input->layout))
            AB_TRY(ab_plan_dense_copy(planner, input, input->layout.rank));
        plan.inputs[i] = ab_axes_of(&input->layout, 0, input->layout.rank);
    }
    find_uniforms(&plan);
    plan.shortcuts = ab_find_shortcuts(&plan.expression);
    return ab_planner_add(planner, &step, elementwise_task, ab_ceil_div(plan.element_count, AB_TASK_ELEMENTS),
                          &plan, sizeof plan);
}
