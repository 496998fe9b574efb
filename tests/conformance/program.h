// Writing elementwise programs. Each function appends an instruction, and returns its value's number.
#ifndef AB_CONFORMANCE_PROGRAM_H
#define AB_CONFORMANCE_PROGRAM_H

#include "primitives/expression.h"

static inline int emit(ab_expression *program, ab_opcode opcode, ab_dtype dtype, int a, int b, int c) {
    program->instructions[program->count] =
        (ab_instruction){.opcode = opcode, .dtype = dtype, .arguments = {a, b, c}};
    return program->count++;
}

// An instruction with no arguments.
static inline int emit_leaf(ab_expression *program, ab_opcode opcode, ab_dtype dtype, int64_t immediate) {
    program->instructions[program->count] =
        (ab_instruction){.opcode = opcode, .dtype = dtype, .immediate.integer = immediate};
    return program->count++;
}

static inline int emit_constant(ab_expression *program, ab_dtype dtype, double value) {
    int number = emit_leaf(program, AB_OP_CONSTANT, dtype, 0);
    if (ab_dtype_is_float(dtype))
        program->instructions[number].immediate.real = value;
    else
        program->instructions[number].immediate.integer = (int64_t)value;
    return number;
}

#endif
