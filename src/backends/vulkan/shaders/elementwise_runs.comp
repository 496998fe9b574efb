// The interpreter of the usual elementwise programs, on floats and bools. A thread takes a run of the output, so
// decoding costs little for each element. The latest result stays in registers, and any that is needed later is saved
// in the thread's own part of shared memory.
#version 450
#extension GL_GOOGLE_include_directive : require
#define PARAMS ab_vulkan_run_program
#include "prelude.glsl"

#include "vectors.glsl"
#include "functions.glsl"
#include "runs.glsl"

#include "exact.glsl"
#include "arithmetic.glsl"

#define FOR_ELEMENTS(i) [[unroll]] for (int i = 0; i < AB_RUN; i++)

shared vec4 slots[2 * AB_RUN_SLOTS * AB_GROUP];
float latest[AB_RUN];

float real_or_bool(int dtype, uint bits) {
    return dtype == AB_BOOL ? float((bits & 0xff) != 0) : real_of_bits(dtype, bits);
}

float load_element(int binding, int index) {
    int dtype = frame.operands[binding].dtype;
    return real_or_bool(dtype, load_bytes(binding, address_of(binding, offset_of(binding, index), size_of(dtype))));
}

void load_input(int binding, int access, int first) {
    int dtype = frame.operands[binding].dtype;
    if (access == AB_ACCESS_VECTORS) {
        int at = address_of(binding, offset_of(binding, first), size_of(dtype)) >> 4;
        uvec4 low = vector_at(binding, at);
        if (dtype == AB_FLOAT32)
            latest = run_of(uintBitsToFloat(low), uintBitsToFloat(vector_at(binding, at + 1)));
        else if (dtype == AB_FLOAT16)
            FOR_ELEMENTS(i) latest[i] = real_of_bits(AB_FLOAT16, low[i / 2] >> i % 2 * 16);
        else
            FOR_ELEMENTS(i) latest[i] = real_of_bits(AB_BFLOAT16, low[i / 2] >> i % 2 * 16);
    } else if (access == AB_ACCESS_REPEATED) {
        vec4 quad = vec4(load_element(binding, first));
        latest = run_of(quad, quad);
    } else { // each element shifts in at the end, so the loop can stay rolled
        [[dont_unroll]] for (int next = 0; next < AB_RUN; next++) {
            [[unroll]] for (int i = 1; i < AB_RUN; i++)
                latest[i - 1] = latest[i];
            latest[AB_RUN - 1] = load_element(binding, min(first + next, params.elements - 1));
        }
    }
}

float[AB_RUN] argument(int source, float constant) {
    if (source == AB_SOURCE_LATEST)
        return latest;
    if (source == AB_SOURCE_CONSTANT)
        return run_of(vec4(constant), vec4(constant));
    int at = 2 * source * AB_GROUP + thread_in_group();
    return run_of(slots[at], slots[at + AB_GROUP]);
}

void execute(int number) {
#define INSTRUCTION params.instructions[number]
#define ARGUMENT(position) argument(INSTRUCTION.sources[position], INSTRUCTION.constants[position])
#define CASE(opcode, result) case opcode: FOR_ELEMENTS(i) latest[i] = result; break;
#define COMPUTED(opcode) CASE(opcode, compute(opcode, a[i], b[i]))
    float a[AB_RUN] = ARGUMENT(0), b[AB_RUN] = ARGUMENT(1);
    switch (INSTRUCTION.opcode) {
        AB_RUN_ARITHMETIC(COMPUTED)
        CASE(AB_OP_EQUAL, float(a[i] == b[i]))
        CASE(AB_OP_LESS, float(a[i] < b[i]))
        CASE(AB_OP_LESS_EQUAL, float(a[i] <= b[i]))
    case AB_OP_SELECT: {
        float c[AB_RUN] = ARGUMENT(2);
        FOR_ELEMENTS(i) latest[i] = a[i] != 0 ? b[i] : c[i];
        break;
    }
    default: // a cast
        if (INSTRUCTION.dtype == AB_FLOAT32)
            latest = a;
        else
            FOR_ELEMENTS(i) latest[i] = real_of_bits(INSTRUCTION.dtype, bits_of_real(INSTRUCTION.dtype, a[i]));
    }
}

void main() {
    int first = thread_number() * AB_RUN;
    if (thread_number() >= frame.count)
        return;
    FOR_ELEMENTS(i) latest[i] = 0;
    for (int number = 0; number < params.count; number++) {
        if (INSTRUCTION.opcode == AB_OP_INPUT)
            load_input(INSTRUCTION.sources[0], INSTRUCTION.sources[1], first);
        else
            execute(number);
        int at = 2 * INSTRUCTION.slot * AB_GROUP + thread_in_group();
        if (INSTRUCTION.slot >= 0) {
            slots[at] = vec4(latest[0], latest[1], latest[2], latest[3]);
            slots[at + AB_GROUP] = vec4(latest[4], latest[5], latest[6], latest[7]);
        }
    }
    store_run(first, params.elements - first, pack_run(latest));
}
