// Joins the taps of each row of each window into one wide pixel, with zeros for what lies outside the image. A thread
// makes one vector, and the frame's last axis counts a wide pixel's.
#version 450
#extension GL_GOOGLE_include_directive : require
#define PARAMS ab_vulkan_im2row
#include "prelude.glsl"

void main() {
    int index = thread_number();
    if (index >= frame.count)
        return;
    int size = size_of(DTYPE), per_word = 4 / size, line = offset_of(0, index);
    int first = coordinate(index, 3) * 4 * per_word, tap = first / params.channels, channel = first - tap * params.channels;
    int left = coordinate(index, 2) * params.across.stride - params.across.pad_before;
    uvec4 vector = uvec4(0);
    [[unroll]] for (int i = 0; i < (DTYPE == AB_FLOAT32 ? 4 : 8); i++) {
        int x = left + tap * params.across.dilation;
        if (tap < params.across.size && uint(x) < uint(params.across.image)) {
            uint bits = load_bytes(0, address_of(0, line + x * params.across.pitch + channel * params.channel_pitch, size));
            vector[i / per_word] |= bitfieldExtract(bits, 0, 8 * size) << i % per_word * 8 * size;
        }
        if (++channel == params.channels)
            channel = 0, tap++;
    }
    output_vectors[(frame.operands[AB_BINDING_OUTPUT].first >> 4) + index] = vector;
}
