// A grouped convolution with a thread for each result. It serves groups that are no whole vectors and cannot
// be merged, and repairs the results of those that were.
#version 450
#extension GL_GOOGLE_include_directive : require
#define PARAMS ab_vulkan_grouped_conv
#include "prelude.glsl"

#include "functions.glsl"

// Other threads write the neighbouring results, so these are read in no larger units than their own.
layout(binding = AB_BINDING_OUTPUT) readonly buffer EarlierWords {
    uint earlier_words[];
};
layout(binding = AB_BINDING_OUTPUT) readonly buffer EarlierHalves {
    uint16_t earlier_halves[];
};

float earlier_result(int index) {
    int address = address_of(AB_BINDING_OUTPUT, index, size_of(DTYPE));
    return real_of_bits(DTYPE, DTYPE == AB_FLOAT32 ? earlier_words[address >> 2]
                                                   : uint(earlier_halves[address >> 1]));
}

// Adds the products of one pixel's channels.
float add_pixel(float sum, int pixel, int weights) {
    for (int i = 0; i < params.group_inputs; i++)
        sum = fma(load_real(AB_CONV_X, DTYPE, pixel + i * params.channel_pitch),
                  load_real(AB_CONV_WEIGHTS, DTYPE, weights + i), sum);
    return sum;
}

void main() {
    int index = thread_number();
    if (index >= frame.count || (FORM == AB_GROUPED_CONV_REPAIR && !is_nan(earlier_result(index))))
        return;
    int channel = coordinate(index, 3), taps = params.down.size * params.across.size;
    int group = channel / params.group_outputs;
    int start = offset_of(0, index) + group * params.group_inputs * params.channel_pitch;
    int filter_start = channel * taps * params.tap_pitch + group % params.merged * params.group_inputs;
    int top = coordinate(index, 1) * params.down.stride - params.down.pad_before;
    int left = coordinate(index, 2) * params.across.stride - params.across.pad_before;
    float sum = 0;
    for (int tap = 0; tap < taps; tap++) {
        int y = top + tap / params.across.size * params.down.dilation;
        int x = left + tap % params.across.size * params.across.dilation;
        if (y >= 0 && y < params.down.image && x >= 0 && x < params.across.image)
            sum = add_pixel(sum, start + y * params.down.pitch + x * params.across.pitch,
                            filter_start + tap * params.tap_pitch);
    }
    if (is_present(AB_CONV_BIAS))
        sum += load_real(AB_CONV_BIAS, DTYPE, channel);
    float residual = is_present(AB_CONV_RESIDUAL) ? load_real(AB_CONV_RESIDUAL, DTYPE, index) : 0;
    store_real(DTYPE, index, apply_epilogue(params.epilogue, sum, residual));
}
