#include "backends/cpu/kernels/shortcuts.h"

#include <math.h>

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

static ab_quantization match_quantization(const ab_instruction *program, int last) {
    int source = program[last].arguments[0], rounded = source;
    if (program[last].opcode != AB_OP_CAST || !is_byte(program[last].dtype) ||
        program[source].dtype != AB_FLOAT32)
        return (ab_quantization){0};
    float zero = 0;
    if (applies_constant(program, source, AB_OP_ADD, &zero))
        rounded = program[source].arguments[0];
    if (program[rounded].opcode == AB_OP_ROUND && zero == truncf(zero) && fabsf(zero) <= UINT8_MAX)
        return (ab_quantization){true, true, program[rounded].arguments[0], (int32_t)zero};
    return (ab_quantization){true, .source = source};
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
    const int root = self.quantization.is_present ? self.quantization.source : last;
    for (int i = 0; i <= last; i++)
        self.is_skipped[i] = i != root;
    for (int i = root; i >= 0; i--) {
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
