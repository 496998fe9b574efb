// Depthwise convolution. A block loads a patch of 32 channels into shared memory, zeros and all, and a thread
// computes 4 channels of a run of neighbouring pixels.
//
// A dilated convolution is several undilated ones: the outputs that are a dilation apart read only inputs
// that are a dilation apart. A block works on one such phase, so its patch has no gaps.
#include "backends/cuda/kernels/arch/mma.cuh"
#include "backends/cuda/kernels/elementwise/activation.cuh"

constexpr int CHANNELS = AB_DEPTHWISE_CHANNELS, OWN_CHANNELS = AB_DEPTHWISE_OWN_CHANNELS;
constexpr int SLIDING_TAPS = 7; // that share the pixels in a thread's registers

// Where a block's tile starts along one axis, in the output and in the input.
struct Origin {
    int output, input;

    // It takes its phase and its tile from `index`.
    AB_DEVICE Origin(const ab_depthwise_args &args, int axis, uint32_t &index) {
        const int tile = divmod(index, args.tiles[axis]), phase = divmod(index, args.phases[axis]);
        output = phase + tile * args.tile[axis] * args.window.dilation[axis];
        input = output * args.window.stride[axis] - args.window.pad_before[axis];
    }
};

template <class T, int RUN> struct Depthwise {
    using Pixel = Vec<T, OWN_CHANNELS>;
    static constexpr int PIXEL_PITCH = CHANNELS / OWN_CHANNELS;
    static constexpr int VECTOR_WIDTH = AB_VECTOR_BYTES / sizeof(T), PIXEL_VECTORS = CHANNELS / VECTOR_WIDTH;

    const ab_addresses &at;
    const ab_depthwise_args &args;
    // Each of these initialisers divides `image` further, so the members' order matters.
    uint32_t image = blockIdx.x;
    const int first_channel = divmod(image, args.channel_tiles) * CHANNELS;
    const Origin across{args, 1, image}, down{args, 0, image};
    const int tap_count = args.window.size[0] * args.window.size[1];
    T *const weights = shared_memory<T>(), *const patch = weights + tap_count * CHANNELS;
    const int fetched_channel = threadIdx.x % PIXEL_VECTORS * VECTOR_WIDTH;
    float sums[RUN][OWN_CHANNELS] = {};

    AB_DEVICE void fetch_weights() const {
        const T *from = input<T>(at, AB_CONV_WEIGHTS) + first_channel + fetched_channel;
#pragma unroll 1
        for (int tap = threadIdx.x / PIXEL_VECTORS; tap < tap_count; tap += blockDim.x / PIXEL_VECTORS)
            cp_async(shared_address(weights + tap * CHANNELS + fetched_channel), from + tap * args.tap_stride,
                     first_channel + fetched_channel < args.channels);
    }

    AB_DEVICE void fetch_patch() const {
        const int channel = fetched_channel;
        const T *from = input<T>(at, AB_CONV_X) + image * args.x[0] + first_channel + channel;
#pragma unroll 2
        for (int pixel = threadIdx.x / PIXEL_VECTORS; pixel < args.patch_pixels;
             pixel += blockDim.x / PIXEL_VECTORS) {
            uint32_t row = pixel, column = divmod(row, args.patch_width);
            const uint32_t y = down.input + row * args.window.dilation[0],
                           x = across.input + column * args.window.dilation[1];
            cp_async(shared_address(patch + pixel * CHANNELS + channel), from + y * args.x[1] + x * args.x[2],
                     y < args.size[0] && x < args.size[1] && first_channel + channel < args.channels);
        }
        cp_async_commit();
    }

    // With a stride of 1, neighbouring outputs read the same pixels, so each is loaded and widened once.
    AB_DEVICE void add_sliding(const Pixel *pixels, const Pixel *taps, int count) {
        float values[RUN + SLIDING_TAPS - 1][OWN_CHANNELS];
#pragma unroll
        for (int tap = 0; tap < SLIDING_TAPS && tap < count; tap++) {
#pragma unroll
            for (int i = tap == 0 ? 0 : RUN - 1; i < RUN; i++) {
                const Pixel pixel = pixels[(tap + i) * PIXEL_PITCH];
#pragma unroll
                for (int c = 0; c < OWN_CHANNELS; c++)
                    values[tap + i][c] = pixel[c];
            }
            const Pixel weight = taps[tap * PIXEL_PITCH];
#pragma unroll
            for (int j = 0; j < RUN * OWN_CHANNELS; j++) {
                const int i = j / OWN_CHANNELS, c = j % OWN_CHANNELS;
                sums[i][c] = fmaf(values[tap + i][c], weight[c], sums[i][c]);
            }
        }
    }

    AB_DEVICE void add_strided(const Pixel *pixels, const Pixel *taps) {
        const Pixel weight = *taps;
#pragma unroll
        for (int i = 0; i < RUN; i++) {
            const Pixel pixel = pixels[i * args.window.stride[1] * PIXEL_PITCH];
#pragma unroll
            for (int c = 0; c < OWN_CHANNELS; c++)
                sums[i][c] = fmaf(pixel[c], weight[c], sums[i][c]);
        }
    }

    // `row` and `column` are those of the thread's first output in the tile.
    AB_DEVICE void convolve(int row, int column, int channel) {
        const ab_window &window = args.window;
        const Pixel *pixels = reinterpret_cast<const Pixel *>(
            patch + (row * window.stride[0] * args.patch_width.value + column * window.stride[1]) * CHANNELS +
            channel);
        const Pixel *taps = reinterpret_cast<const Pixel *>(weights + channel);
#pragma unroll 1
        for (int y = 0; y < window.size[0]; y++) {
            if (window.stride[1] == 1)
#pragma unroll 1
                for (int x = 0; x < window.size[1]; x += SLIDING_TAPS)
                    add_sliding(pixels + x * PIXEL_PITCH, taps + x * PIXEL_PITCH, window.size[1] - x);
            else
#pragma unroll 1
                for (int x = 0; x < window.size[1]; x++)
                    add_strided(pixels + x * PIXEL_PITCH, taps + x * PIXEL_PITCH);
            pixels += args.patch_width.value * PIXEL_PITCH;
            taps += window.size[1] * PIXEL_PITCH;
        }
    }

    AB_DEVICE void finish(int y, int x, int channel, const Pixel &bias) {
        const int count = args.channels - channel, dilation = args.window.dilation[1];
        const int64_t start =
            ((int64_t(image) * args.out_size[0] + y) * args.out_size[1] + x) * args.channels + channel;
        const int64_t step = int64_t(dilation) * args.channels;
        const T *residuals = input<T>(at, AB_CONV_RESIDUAL);
        with_activation<T>(args.activation, [&](auto activation) {
#pragma unroll
            for (int i = 0; i < RUN && x + i * dilation < args.out_size[1]; i++) {
                Pixel residual = {};
                if (residuals)
                    residual = load_vec<OWN_CHANNELS>(residuals + start + i * step, count);
#pragma unroll
                for (int c = 0; c < OWN_CHANNELS; c++)
                    sums[i][c] += bias[c];
                finish_values(
                    args.activation, activation, residuals, [&](int c) { return residual[c]; }, sums[i]);
                store_vec(static_cast<T *>(at.output) + start + i * step, count, sums[i]);
            }
        });
    }

    AB_DEVICE void run() {
        uint32_t row = threadIdx.x / PIXEL_PITCH;
        const int column = divmod(row, args.runs) * RUN, own = threadIdx.x % PIXEL_PITCH * OWN_CHANNELS;
        const int y = down.output + row * args.window.dilation[0],
                  x = across.output + column * args.window.dilation[1];
        const int channel = first_channel + own;
        if (!args.constant_weights)
            pdl_wait();
        fetch_weights();
        if (args.constant_weights)
            pdl_wait();
        fetch_patch();
        Pixel bias = {};
        if (at.inputs[AB_CONV_BIAS])
            bias = load_vec<OWN_CHANNELS>(input<T>(at, AB_CONV_BIAS) + channel, args.channels - channel);
        cp_async_wait<0>();
        __syncthreads();
        if (row >= args.tile[0] || y >= args.out_size[0] || x >= args.out_size[1] || channel >= args.channels)
            return;
        convolve(row, column, own);
        finish(y, x, channel, bias);
    }
};

template <class T> AB_DEVICE void depthwise_short(const ab_addresses &at, const ab_depthwise_args &args) {
    Depthwise<T, AB_DEPTHWISE_SHORT_RUN>{at, args}.run();
}

template <class T> AB_DEVICE void depthwise_long(const ab_addresses &at, const ab_depthwise_args &args) {
    Depthwise<T, AB_DEPTHWISE_LONG_RUN>{at, args}.run();
}

AB_FLOAT_KERNELS(depthwise_short, ab_depthwise_args, AB_DEPTHWISE_THREADS, 4)
AB_FLOAT_KERNELS(depthwise_long, ab_depthwise_args, AB_DEPTHWISE_THREADS, 3)
