// Elementwise programs, interpreted a block at a time so that the interpreter costs little and the values
// stay in the first-level cache.
#include "backends/cpu/kernels/shortcuts.h"
#include "backends/cpu/kernels/strided.h"
#include "backends/cpu/kernels/values.h"

enum { TASK_BLOCKS = AB_TASK_ELEMENTS / AB_BLOCK };

// A value's dependences are a bit mask. Each input has a bit, and so has the element's position. Every value
// has ON_TASK, since a task starts with none computed.
enum { ON_POSITION = 1 << AB_MAX_INPUTS, ON_TASK = ON_POSITION << 1 };

typedef struct elementwise_plan {
    const ab_simd *simd;
    ab_expression expression;
    ab_layout inputs[AB_MAX_INPUTS]; // each with as few axes as it can have by itself
    // An input is the same in all the blocks within each run of this many elements. It is 0 if they differ.
    int64_t repeats_for[AB_MAX_INPUTS];
    ab_layout output;
    int64_t element_count, block;
    uint32_t dependences[AB_MAX_INSTRUCTIONS];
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

// Like `ab_read_span`, but with whole vectors where a float is broadcast along the last axis.
static const void *read_input(const ab_call *call, int64_t input, ab_span span, void *buffer) {
    const elementwise_plan *plan = call->plan;
    const ab_layout *layout = &plan->inputs[input];
    if (layout->dtype != AB_FLOAT32 || ab_last_stride(layout) != 0)
        return ab_read_span(layout, call->inputs[input], span, buffer);
    ab_cursor cursor;
    ab_cursor_seek(&cursor, layout, span.first);
    for (int64_t done = 0; done < span.count;) {
        const ab_rectangle part = ab_cursor_take(&cursor, span.count - done);
        plan->simd->repeat((const float *)call->inputs[input] + part.offset, part.strides.row, part.rows,
                           part.columns, (float *)buffer + done);
        done += part.rows * part.columns;
    }
    return buffer;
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
        const void *elements = read_input(call, bytes->input, span, state->elements);
        plan->simd->bytes_to_floats(bytes->dtype, elements, span.count, bytes->zero, bytes->scale, result);
        return result;
    }
    if (plan->shortcuts.integer_sums[index].is_present) {
        const uint8_t *terms = plan->shortcuts.integer_sums[index].inputs;
        const void *a = read_input(call, terms[0], span, &state->elements[0]),
                   *b = read_input(call, terms[1], span, &state->elements[1]);
        plan->simd->sums_to_floats(a, b, span.count, result);
        return result;
    }
    switch ((ab_opcode)instruction->opcode) {
    case AB_OP_INPUT: {
        void *buffer = ab_values_are_plain(dtype) ? result : state->elements;
        return plan->simd->load(dtype, read_input(call, immediate, span, buffer), span.count, result);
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

// A value is kept from the block before, unless it depends on one of the changes.
static void run_block(const ab_call *call, machine *state, ab_span span, uint32_t changes) {
    const elementwise_plan *plan = call->plan;
    int last = plan->expression.count - 1;
    for (int i = 0; i < last; i++)
        if (!plan->shortcuts.is_skipped[i] && (plan->dependences[i] & changes))
            state->values[i] = execute(call, state, i, span, &state->blocks[i]);
    ab_dtype dtype = plan->output.dtype;
    void *output = (char *)call->output + span.first * ab_dtype_size(dtype);
    const ab_quantization *bytes = &plan->shortcuts.quantization;
    if (bytes->is_present) {
        const ab_unquantized floats = {state->values[bytes->source],
                                       bytes->scale < 0 ? NULL : state->values[bytes->scale],
                                       bytes->zero < 0 ? NULL : state->values[bytes->zero], bytes->rounds};
        plan->simd->floats_to_bytes(dtype, &floats, span.count, output);
        return;
    }
    const void *result =
        execute(call, state, last, span, ab_values_are_plain(dtype) ? output : &state->blocks[last]);
    if (result != output)
        plan->simd->store(dtype, result, span.count, output);
}

// What differs between a block and the one before it.
static uint32_t changes_at(const elementwise_plan *plan, ab_span span) {
    uint32_t changes = ON_TASK - 1;
    for (int i = 0; i < AB_MAX_INPUTS; i++) {
        const int64_t run = plan->repeats_for[i];
        if (run > 0 && (span.first - plan->block) % run + plan->block + span.count <= run)
            changes &= ~(1U << i);
    }
    return changes;
}

static void elementwise_task(const ab_call *call, int64_t task, void *workspace) {
    const elementwise_plan *plan = call->plan;
    ab_span all = ab_piece(plan->element_count, TASK_BLOCKS * plan->block, task);
    for (int64_t done = 0; done < all.count; done += plan->block) {
        const ab_span span = {all.first + done, ab_min(plan->block, all.count - done)};
        run_block(call, workspace, span, done == 0 ? ON_TASK : changes_at(plan, span));
    }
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

static void find_dependences(elementwise_plan *plan) {
    for (int i = 0; i < plan->expression.count; i++) {
        const ab_instruction *step = &plan->expression.instructions[i];
        plan->dependences[i] = ON_TASK | (step->opcode == AB_OP_INPUT   ? 1U << step->immediate.integer
                                          : step->opcode == AB_OP_INDEX ? ON_POSITION
                                                                        : 0);
        for (int k = 0; k < ab_opcode_arity(step->opcode); k++)
            plan->dependences[i] |= plan->dependences[step->arguments[k]];
    }
}

// A broadcast input, such as a scale for each channel, has the same `period` elements over and over, and
// moves on to others after `length`.
typedef struct repetition {
    int64_t period, length; // both are 0 if nothing repeats
} repetition;

static repetition repetition_of(const ab_layout *input) {
    int64_t period = 1;
    for (int axis = input->rank - 1; axis >= 0; period *= input->dims[axis--])
        if (input->strides[axis] == 0)
            return (repetition){period, period * input->dims[axis]};
    return (repetition){0};
}

// A block of whole periods finds the same elements as the block before it.
static void choose_block(elementwise_plan *plan) {
    int64_t unit = plan->simd->lanes;
    for (int i = 0; i < AB_MAX_INPUTS; i++) {
        const repetition found = repetition_of(&plan->inputs[i]);
        if (found.length < 2 * (int64_t)AB_BLOCK || found.period > AB_BLOCK)
            continue;
        const int64_t common_multiple = unit / ab_gcd(unit, found.period) * found.period;
        if (common_multiple <= AB_BLOCK) {
            unit = common_multiple;
            plan->repeats_for[i] = found.length;
        }
    }
    plan->block = AB_BLOCK / unit * unit;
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
    find_dependences(&plan);
    choose_block(&plan);
    plan.shortcuts = ab_find_shortcuts(&plan.expression);
    return ab_planner_add(planner, &step, elementwise_task,
                          ab_ceil_div(plan.element_count, TASK_BLOCKS * plan.block), &plan, sizeof plan);
}
