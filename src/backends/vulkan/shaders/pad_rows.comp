// Copies rows of any stride into vectors that are padded with zeros, with a thread for each vector.
#version 450
#extension GL_GOOGLE_include_directive : require
#define PARAMS ab_vulkan_pad_rows
#include "prelude.glsl"

void main() {
    int index = thread_number();
    if (index >= frame.count)
        return;
    int size = size_of(DTYPE), per_word = 4 / size;
    int first = index % frame.dims[frame.rank - 1] * 4 * per_word, offset = offset_of(0, index);
    uvec4 vector = uvec4(0);
    [[unroll]] for (int i = 0; i < AB_VECTOR_BYTES; i++) {
        if (i < 4 * per_word && first + i < params.width) {
            uint bits = load_bytes(0, address_of(0, offset + i * params.step, size));
            vector[i / per_word % 4] |= bitfieldExtract(bits, 0, 8 * size) << i % per_word * 8 * size;
        }
    }
    output_vectors[(frame.operands[AB_BINDING_OUTPUT].first >> 4) + index] = vector;
}
