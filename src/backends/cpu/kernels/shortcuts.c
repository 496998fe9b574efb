#include "backends/cpu/kernels/shortcuts.h"

static bool is_byte(ab_dtype dtype) {
    return dtype == AB_UINT8 || dtype == AB_INT8;
}

// Matches a float32 `value opcode constant`.
static bool applies_constant(const ab_instruction *program, int index, ab_opcode opcode, float *constant) {
    const ab_instruction *step = &program[index];
    if (step->opcode != opcode || step->dtype != AB_FLOAT32 ||
        program[step->arguments[1]].opcode != AB_OP_CONSTANT)
        return false;
    *constant = (float)program[step->arguments[1]].immediate.real;
    return true;
}

static ab_dequantization match_dequantization(const ab_instruction *program, int index) {
    ab_dequantization found = {.scale = 1};
    if (applies_constant(program, index, AB_OP_MUL, &found.scale))
        index = program[index].arguments[0];
    if (applies_constant(program, index, AB_OP_SUB, &found.zero))
        index = program[index].arguments[0];
    if (program[index].opcode != AB_OP_CAST || program[index].dtype != AB_FLOAT32)
        return found;
    const ab_instruction *source = &program[program[index].arguments[0]];
    if (source->opcode == AB_OP_INPUT && is_byte(source->dtype)) {
        found.dtype = source->dtype;
        found.input = (int)source->immediate.integer;
    }
    return found;
}

static ab_integer_sum match_integer_sum(const ab_instruction *program, int index) {
    if (program[index].opcode != AB_OP_CAST || program[index].dtype != AB_FLOAT32)
        return (ab_integer_sum){0};
    const ab_instruction *sum = &program[program[index].arguments[0]];
    if (sum->opcode != AB_OP_ADD || sum->dtype != AB_INT32)
        return (ab_integer_sum){0};
    const ab_instruction *a = &program[sum->arguments[0]], *b = &program[sum->arguments[1]];
    return (ab_integer_sum){a->opcode == AB_OP_INPUT && b->opcode == AB_OP_INPUT,
                            {(uint8_t)a->immediate.integer, (uint8_t)b->immediate.integer}};
}

// If `*value` is a float32 result of this opcode, it becomes the first argument, and the last is returned.
static int take_off(const ab_instruction *program, ab_opcode opcode, int *value) {
    const ab_instruction *step = &program[*value];
    if (step->opcode != opcode || step->dtype != AB_FLOAT32)
        return -1;
    *value = step->arguments[0];
    return step->arguments[ab_opcode_arity(opcode) - 1];
}

static ab_quantization match_quantization(const ab_instruction *program, int last) {
    ab_quantization found = {true, .source = program[last].arguments[0]};
    if (program[last].opcode != AB_OP_CAST || !is_byte(program[last].dtype) ||
        program[found.source].dtype != AB_FLOAT32)
        return (ab_quantization){0};
    found.zero = take_off(program, AB_OP_ADD, &found.source);
    found.rounds = take_off(program, AB_OP_ROUND, &found.source) >= 0;
    found.scale = take_off(program, AB_OP_DIV, &found.source);
    return found;
}

static void need_arguments(const ab_instruction *step, int first, ab_shortcuts *self) {
    for (int i = first; i < ab_opcode_arity(step->opcode); i++)
        self->is_skipped[step->arguments[i]] = false;
}

// This goes back from the result, and skips whatever nothing turns out to need.
ab_shortcuts ab_find_shortcuts(const ab_expression *expression) {
    const ab_instruction *program = expression->instructions;
    const int last = expression->count - 1;
    ab_shortcuts self = {.quantization = match_quantization(program, last)};
    const ab_quantization *bytes = &self.quantization;
    for (int i = 0; i <= last; i++)
        self.is_skipped[i] =
            bytes->is_present ? i != bytes->source && i != bytes->scale && i != bytes->zero : i != last;
    for (int i = last; i >= 0; i--) {
        const ab_instruction *step = &program[i];
        if (self.is_skipped[i])
            continue;
        self.dequantizations[i] = match_dequantization(program, i);
        self.integer_sums[i] = match_integer_sum(program, i);
        if (self.dequantizations[i].dtype != AB_DTYPE_NONE || self.integer_sums[i].is_present)
            continue;
        const ab_instruction *condition =
            step->opcode == AB_OP_SELECT && step->dtype == AB_FLOAT32 ? &program[step->arguments[0]] : NULL;
        bool compares = condition && condition->opcode == AB_OP_LESS &&
                        program[condition->arguments[0]].dtype == AB_FLOAT32;
        if (compares)
            need_arguments(condition, 0, &self);
        need_arguments(step, compares, &self);
    }
    return self;
}
