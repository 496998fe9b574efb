// A depthwise convolution, with a thread for each run of a pixel's channels. The frame's last axis counts runs. The
// image is vectorized, as are the weights, which have a row of channels for each tap.
#version 450
#extension GL_GOOGLE_include_directive : require
#define PARAMS ab_vulkan_depthwise
#define FINE_FOR_FLOAT16
#include "prelude.glsl"

#include "vectors.glsl"
#include "functions.glsl"
#include "runs.glsl"

#include "epilogue.glsl"

// The second quad of a run of float32 is another vector, which the channels may not reach.
vec4 load_quad(int binding, int offset, int quad, int count) {
    return quad_of(load_vector(binding, offset, DTYPE == AB_FLOAT32 && count > 4 ? quad : 0), quad);
}

void main() {
    if (thread_number() >= frame.count)
        return;
    uint pixel = uint(thread_number()) / uint(frame.dims[3]), line = pixel / uint(frame.dims[2]), image = line / uint(frame.dims[1]);
    int channel = (thread_number() - int(pixel) * frame.dims[3]) * AB_RUN, count = params.channels - channel;
    int top = int(line - image * frame.dims[1]) * params.down.stride - params.down.pad_before;
    int left = int(pixel - line * frame.dims[2]) * params.across.stride - params.across.pad_before;
    vec4 sums[2] = {vec4(0), vec4(0)};
    for (int down = 0, y = top; down < params.down.size; down++, y += params.down.dilation) {
        if (uint(y) >= uint(params.down.image))
            continue;
        int start = int(image) * frame.operands[AB_CONV_X].strides[0] + y * params.down.pitch + channel;
        int tap = down * params.across.size * params.tap_pitch + channel;
        for (int across = 0, x = left; across < params.across.size; across++, x += params.across.dilation, tap += params.tap_pitch)
            if (uint(x) < uint(params.across.image))
                [[unroll]] for (int quad = 0; quad < 2; quad++)
                    sums[quad] = fma(load_quad(AB_CONV_X, start + x * params.across.pitch, quad, count),
                                     load_quad(AB_CONV_WEIGHTS, tap, quad, count), sums[quad]);
    }
    int offset = int(pixel) * params.channels + channel;
    store_run(offset, count,
              finished_run(params.epilogue, run_of(sums[0], sums[1]), 1, fetch_optional_run(AB_CONV_BIAS, channel, count),
                           fetch_optional_run(AB_CONV_RESIDUAL, offset, count)));
}
