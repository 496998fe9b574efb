// The interpreter of any elementwise program, with a thread for each element. All threads take the same way through it.
#version 450
#extension GL_GOOGLE_include_directive : require
#define PARAMS ab_vulkan_elementwise
#include "prelude.glsl"

#include "functions.glsl"

#include "exact.glsl"
#include "arithmetic.glsl"
#include "integers.glsl"

uint64_t operate_on_reals(int opcode, float a, float b) {
    switch (opcode) {
    case AB_OP_IS_NAN: return uint64_t(is_nan(a));
    case AB_OP_IS_INF: return uint64_t(is_infinite(a));
    case AB_OP_EQUAL: return uint64_t(a == b);
    case AB_OP_LESS: return uint64_t(a < b);
    case AB_OP_LESS_EQUAL: return uint64_t(a <= b);
    default: return carried(compute(opcode, a, b));
    }
}

uint64_t saturated(int dtype, float x) {
    int bits = 8 * size_of(dtype) - int(is_signed_integer(dtype));
    uint64_t most = -1ul >> 64 - bits;
    if (is_nan(x) || (x < 0 && !is_signed_integer(dtype)))
        return 0;
    if (abs(x) >= scaled(1, bits))
        return x < 0 ? ~most : most;
    return x < 0 ? -uint64_t(-x) : uint64_t(x);
}

uint64_t converted(int from, int to, uint64_t value) {
    if (to == AB_BOOL)
        return uint64_t(is_float(from) ? (uint(value) & ~SIGN_BIT) != 0 : value != 0);
    if (!is_float(to))
        return is_float(from) ? saturated(to, real_in(value)) : wrapped(to, value);
    float x = is_float(from) ? real_in(value) : from == AB_UINT64 ? float(value) : float(int64_t(value));
    return carried(real_of_bits(to, bits_of_real(to, x)));
}

uint64_t values[AB_MAX_INSTRUCTIONS];

uint64_t evaluate(int number, int index) {
#define INSTRUCTION params.instructions[number]
    int opcode = INSTRUCTION.opcode, dtype = INSTRUCTION.dtype;
    switch (opcode) {
    case AB_OP_INPUT: return load_value(INSTRUCTION.low, offset_of(INSTRUCTION.low, index));
    case AB_OP_CONSTANT: return joined(INSTRUCTION.low, INSTRUCTION.high);
    case AB_OP_INDEX: return uint64_t(coordinate(index, INSTRUCTION.low));
    }
    int from = params.instructions[INSTRUCTION.arguments[0]].dtype;
    uint64_t a = values[INSTRUCTION.arguments[0]], b = values[INSTRUCTION.arguments[1]];
    if (opcode == AB_OP_CAST)
        return converted(from, dtype, a);
    if (opcode == AB_OP_SELECT)
        return a != 0 ? b : values[INSTRUCTION.arguments[2]];
    if (is_float(from))
        return operate_on_reals(opcode, real_in(a), real_in(b));
    return wrapped(dtype, operate_on_integers(opcode, from, a, b));
}

void main() {
    int index = thread_number();
    if (index >= frame.count)
        return;
    for (int number = 0; number < params.count; number++)
        values[number] = evaluate(number, index);
    store_value(index, values[params.count - 1]);
}
