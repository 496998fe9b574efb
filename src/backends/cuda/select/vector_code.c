#include "backends/cuda/select/vector_code.h"

#include <stdlib.h>

#include "backends/cuda/select/selector.h"

enum { MOST_ELEMENTS = INT32_MAX - (1 << 16), NO_VALUE = -1 };

typedef struct compiler {
    ab_vector_code_args *code;
    int slots;
    ab_vector_operand of_input[AB_MAX_INPUTS];
    // These are by value. A cast that changes nothing has the `source` of its argument.
    int source[AB_MAX_INSTRUCTIONS];
    ab_vector_instruction *maker[AB_MAX_INSTRUCTIONS]; // NULL for an input or a constant
    ab_vector_operand operand[AB_MAX_INSTRUCTIONS];
    int accumulated; // the value that the accumulator holds
} compiler;

static bool is_8_bit_integer(int dtype) {
    return dtype == AB_UINT8 || dtype == AB_INT8;
}

// Floats do not wrap, so 8-bit integers may only be inputs, or be cast from floats, as in quantisation.
static bool fits_float32(const ab_expression *expression) {
    for (int i = 0; i < expression->count; i++) {
        const ab_instruction *instruction = &expression->instructions[i];
        const ab_dtype dtype = (ab_dtype)instruction->dtype;
        bool never_wraps = instruction->opcode == AB_OP_INPUT ||
                           (instruction->opcode == AB_OP_CAST &&
                            !is_8_bit_integer(expression->instructions[instruction->arguments[0]].dtype));
        if (dtype != AB_BOOL && !ab_dtype_is_single_or_half(dtype) &&
            !(is_8_bit_integer(dtype) && never_wraps))
            return false;
    }
    return true;
}

static bool has_32_bit_offsets(const ab_layout *layouts) {
    bool fits = layouts->rank <= AB_VECTOR_AXES && ab_layout_elements(layouts) <= MOST_ELEMENTS;
    for (const ab_layout *layout = layouts; layout < layouts + AB_MAX_INPUTS; layout++) {
        int64_t reach = 0;
        for (int axis = 0; axis < layout->rank; axis++)
            reach += layout->dims[axis] * llabs(layout->strides[axis]);
        fits &= reach <= MOST_ELEMENTS;
    }
    return fits;
}

bool ab_cuda_suits_vector_code(const ab_expression *expression, const ab_layout *layouts) {
    return fits_float32(expression) && has_32_bit_offsets(layouts);
}

bool ab_cuda_has_whole_chunks(const ab_layout *layout, size_t offset) {
    const int64_t unit = ab_min(ab_vector_width(layout->dtype), AB_VEC8); // the elements in one load
    if (offset % ((size_t)unit * ab_dtype_size(layout->dtype)) != 0)
        return false;
    if (ab_layout_is_dense(layout))
        return ab_layout_elements(layout) % AB_VEC8 == 0;
    bool whole = ab_layout_has_dense_rows(layout) && ab_layout_last_dim(layout) % AB_VEC8 == 0;
    for (int axis = 0; axis < layout->rank - 1; axis++)
        whole &= layout->strides[axis] % unit == 0;
    return whole;
}

ab_vector_space ab_cuda_vector_space(const ab_layout *layouts) {
    ab_vector_space space = {(uint32_t)ab_layout_elements(layouts), .rank = layouts->rank};
    for (int axis = 0; axis < layouts->rank; axis++)
        space.dims[layouts->rank - 1 - axis] = ab_cuda_divisor(layouts->dims[axis]);
    return space;
}

ab_vector_input ab_cuda_vector_input(int input, const ab_layout *layout) {
    ab_vector_input made = {(uint8_t)input, .dtype = (uint8_t)layout->dtype};
    for (int axis = 0; axis < layout->rank; axis++)
        made.strides[layout->rank - 1 - axis] = (int32_t)layout->strides[axis];
    return made;
}

static ab_vector_operand take_slots(compiler *self, ab_dtype dtype) {
    ab_vector_operand operand = {.dtype = (uint8_t)dtype, .slot = (uint8_t)self->slots};
    self->slots += dtype == AB_FLOAT32 ? 2 : 1;
    return operand;
}

// An input that is not loaded in whole chunks is widened on its way to its slots.
static void add_inputs(compiler *self, const ab_step *step, const ab_layout *layouts, bool whole) {
    for (int i = 0; i < AB_MAX_INPUTS; i++) {
        const ab_layout *layout = &layouts[i];
        if (!ab_operand_present(&step->inputs[i]) ||
            ab_cuda_has_whole_chunks(layout, step->inputs[i].offset) != whole)
            continue;
        self->of_input[i] = take_slots(self, whole ? layout->dtype : AB_FLOAT32);
        ab_vector_input *input = &self->code->inputs[self->code->input_count++];
        *input = ab_cuda_vector_input(i, layout);
        input->slot = self->of_input[i].slot;
    }
}

// A result is saved only once something turns out to read it from outside the accumulator.
static ab_vector_operand operand_of(compiler *self, int value) {
    ab_vector_instruction *maker = self->maker[value];
    if (maker && !maker->saves) {
        self->operand[value] = take_slots(self, AB_FLOAT32);
        maker->saves = true;
        maker->result_slot = self->operand[value].slot;
    }
    return self->operand[value];
}

static ab_vector_instruction *add_instruction(compiler *self, int opcode, int first, int second) {
    ab_vector_instruction *made = &self->code->instructions[self->code->instruction_count++];
    made->opcode = (uint8_t)opcode;
    made->loads = first != self->accumulated;
    if (made->loads)
        made->first = operand_of(self, first);
    if (second != NO_VALUE)
        made->second = operand_of(self, second);
    return made;
}

static bool commutes(int opcode) {
    return opcode == AB_OP_ADD || opcode == AB_OP_MUL || opcode == AB_OP_EQUAL || opcode == AB_OP_AND ||
           opcode == AB_OP_OR || opcode == AB_OP_XOR;
}

static void add_operation(compiler *self, int number, const ab_instruction *instruction) {
    int arguments[] = {NO_VALUE, NO_VALUE, NO_VALUE};
    for (int i = 0; i < ab_opcode_arity((ab_opcode)instruction->opcode); i++)
        arguments[i] = self->source[instruction->arguments[i]];
    bool selects = instruction->opcode == AB_OP_SELECT;
    const int *pair = arguments + selects;
    bool swaps = (selects || commutes(instruction->opcode)) && pair[1] == self->accumulated;
    ab_vector_instruction *made = add_instruction(self, instruction->opcode, pair[swaps], pair[!swaps]);
    made->dtype = instruction->dtype;
    made->keeps_if = !swaps;
    if (selects)
        made->condition = operand_of(self, arguments[0]);
    self->maker[number] = made;
    self->accumulated = number;
}

bool ab_cuda_is_idle_cast(const ab_expression *expression, int number) {
    const ab_instruction *instruction = &expression->instructions[number];
    return instruction->opcode == AB_OP_CAST &&
           (instruction->dtype == AB_FLOAT32 || number == expression->count - 1 ||
            expression->instructions[instruction->arguments[0]].dtype == AB_BOOL);
}

static void add_instructions(compiler *self, const ab_expression *expression) {
    for (int i = 0; i < expression->count; i++) {
        const ab_instruction *instruction = &expression->instructions[i];
        self->source[i] = i;
        if (instruction->opcode == AB_OP_INPUT)
            self->operand[i] = self->of_input[instruction->immediate.integer];
        else if (instruction->opcode == AB_OP_CONSTANT)
            self->operand[i].constant = instruction->dtype == AB_BOOL
                                            ? (float)(instruction->immediate.integer != 0)
                                            : (float)instruction->immediate.real;
        else if (ab_cuda_is_idle_cast(expression, i))
            self->source[i] = self->source[instruction->arguments[0]];
        else
            add_operation(self, i, instruction);
    }
    int result = self->source[expression->count - 1];
    if (result != self->accumulated)
        add_instruction(self, AB_OP_INPUT, result, NO_VALUE);
}

int ab_cuda_compile_vector_code(const ab_step *step, const ab_layout *layouts, ab_vector_code_args *code) {
    *code = (ab_vector_code_args){ab_cuda_vector_space(layouts), .output_dtype = step->output.layout.dtype};
    compiler self = {.code = code, .accumulated = NO_VALUE};
    add_inputs(&self, step, layouts, true);
    code->whole_inputs = code->input_count;
    add_inputs(&self, step, layouts, false);
    add_instructions(&self, &step->primitive.expression);
    return self.slots;
}
