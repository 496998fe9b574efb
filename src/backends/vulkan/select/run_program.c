#include "backends/vulkan/select/run_program.h"

enum { NO_SLOT = -1 };

typedef struct compiler {
    const ab_expression *expression;
    ab_vulkan_run_program *program;
    int last_reader[AB_MAX_INSTRUCTIONS]; // by value
    int slot_of[AB_MAX_INSTRUCTIONS];     // by value
    int taken_until[AB_RUN_SLOTS];        // the last reader of each slot's value
    int latest;                           // the value that the interpreter has in registers
} compiler;

static bool has_instruction(const ab_instruction *instruction) {
    const bool is_float = ab_dtype_is_single_or_half((ab_dtype)instruction->dtype);
    switch (instruction->opcode) {
#define CASE(opcode) case opcode:
        AB_RUN_ARITHMETIC(CASE)
    case AB_OP_CAST: return is_float;
    case AB_OP_INPUT:
    case AB_OP_CONSTANT:
    case AB_OP_EQUAL:
    case AB_OP_LESS:
    case AB_OP_LESS_EQUAL:
    case AB_OP_SELECT: return is_float || instruction->dtype == AB_BOOL;
    default: return false;
    }
}

static int access_of(const ab_operand *input, const ab_layout *walked) {
    const int last = walked->rank - 1;
    if (walked->dims[last] % AB_RUN != 0)
        return AB_ACCESS_ELEMENTS;
    if (walked->strides[last] == 0)
        return AB_ACCESS_REPEATED;
    bool in_vectors =
        walked->dtype != AB_BOOL && walked->strides[last] == 1 && input->offset % AB_VECTOR_BYTES == 0;
    for (int axis = 0; axis < last; axis++)
        in_vectors &= walked->strides[axis] % ab_vector_width(walked->dtype) == 0;
    return in_vectors ? AB_ACCESS_VECTORS : AB_ACCESS_ELEMENTS;
}

static void set_source(const compiler *self, int value, int position, ab_vulkan_run_instruction *made) {
    const ab_instruction *source = &self->expression->instructions[value];
    if (source->opcode == AB_OP_CONSTANT) {
        made->sources[position] = AB_SOURCE_CONSTANT;
        made->constants[position] = source->dtype == AB_BOOL ? (float)(source->immediate.integer != 0)
                                                             : (float)source->immediate.real;
    } else if (value != self->latest) {
        made->sources[position] = self->slot_of[value];
    }
}

// A value needs a slot unless only the next instruction that runs reads it. Returns false if none is free.
static bool choose_slot(compiler *self, int value, int *slot) {
    int next = value + 1;
    while (next < self->expression->count && self->expression->instructions[next].opcode == AB_OP_CONSTANT)
        next++;
    *slot = NO_SLOT;
    if (self->last_reader[value] <= next)
        return true;
    for (int i = AB_RUN_SLOTS - 1; i >= 0; i--)
        if (self->taken_until[i] <= value)
            *slot = i;
    if (*slot != NO_SLOT)
        self->taken_until[*slot] = self->last_reader[value];
    self->slot_of[value] = *slot;
    return *slot != NO_SLOT;
}

bool ab_vulkan_compile_run_program(const ab_step *step, const ab_layout *layouts,
                                   ab_vulkan_run_program *program) {
    const ab_expression *expression = &step->primitive.expression;
    compiler self = {expression, program, .latest = -1};
    for (int i = 0; i < expression->count; i++) {
        if (!has_instruction(&expression->instructions[i]))
            return false;
        for (int position = 0; position < ab_opcode_arity(expression->instructions[i].opcode); position++)
            self.last_reader[expression->instructions[i].arguments[position]] = i;
    }
    const int64_t elements = ab_layout_elements(layouts);
    *program = (ab_vulkan_run_program){.elements = (int)elements,
                                       .in_vectors = elements % AB_RUN == 0 &&
                                                     step->output.offset % AB_VECTOR_BYTES == 0};
    for (int i = 0; i < expression->count; i++) {
        const ab_instruction *given = &expression->instructions[i];
        if (given->opcode == AB_OP_CONSTANT)
            continue;
        ab_vulkan_run_instruction *made = &program->instructions[program->count++];
        *made = (ab_vulkan_run_instruction){
            given->opcode, given->dtype, .sources = {AB_SOURCE_LATEST, AB_SOURCE_LATEST, AB_SOURCE_LATEST}};
        for (int position = 0; position < ab_opcode_arity(given->opcode); position++)
            set_source(&self, given->arguments[position], position, made);
        if (given->opcode == AB_OP_INPUT) {
            const int input = made->sources[0] = (int)given->immediate.integer;
            made->sources[1] = access_of(&step->inputs[input], &layouts[input]);
        }
        if (!choose_slot(&self, i, &made->slot))
            return false;
        self.latest = i;
    }
    return self.latest == expression->count - 1 && ab_dtype_is_float(step->output.layout.dtype);
}
