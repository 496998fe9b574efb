// Pooling, and a direct convolution for the groups and the results that neither a GEMM nor depthwise.cu can
// take.
#include "backends/cuda/kernels/bytes.cuh"
#include "backends/cuda/kernels/elementwise/activation.cuh"

constexpr int THREADS = 256;
constexpr int IN_FLIGHT = 3; // taps that a pool loads before it uses any

// One axis of an output pixel's window. Taps [first, end) fall inside the image.
struct Span {
    int64_t origin;
    int dilation, first, end;

    AB_DEVICE Span(const ab_window &window, int axis, int64_t position, int64_t size)
        : origin(position * window.stride[axis] - window.pad_before[axis]), dilation(window.dilation[axis]) {
        first = taps_before(0, window.size[axis]);
        end = taps_before(size, window.size[axis]);
    }

    AB_DEVICE int taps_before(int64_t edge, int64_t taps) const {
        return edge <= origin
                   ? 0
                   : int(min(taps, int64_t(uint64_t(edge - origin + dilation - 1) / uint64_t(dilation))));
    }

    AB_DEVICE int64_t position(int tap) const {
        return origin + int64_t(tap) * dilation;
    }
};

template <class T> struct Patch {
    Span across, down;
    const T *image;

    // `number` is the output pixel's. Each initialiser divides it further, so the members' order matters.
    AB_DEVICE Patch(const ab_addresses &at, const ab_window_args &args, int64_t number)
        : across(args.window, 1, divmod(number, args.out_width), args.width),
          down(args.window, 0, divmod(number, args.out_height), args.height),
          image(input<T>(at, 0) + number * args.x.along[0]) {
    }

    AB_DEVICE const T *pixel(const ab_window_args &args, int y, int x) const {
        return image + down.position(y) * args.x.along[1] + across.position(x) * args.x.along[2];
    }

    // Calls `visit(y, x)` for the taps inside the image: in each row, for every STEPth.
    template <int STEP, class Visit> AB_DEVICE void for_each_tap(Visit visit) const {
#pragma unroll 1
        for (int y = down.first; y < down.end; y++)
#pragma unroll 1
            for (int x = across.first; x < across.end; x += STEP)
                visit(y, x);
    }

    AB_DEVICE float area(const ab_window_args &args) const {
        if (args.pooling == AB_POOL_MEAN)
            return float(down.end - down.first) * float(across.end - across.first);
        return float(down.taps_before(args.height + args.window.pad_after[0], args.window.size[0])) *
               float(across.taps_before(args.width + args.window.pad_after[1], args.window.size[1]));
    }
};

// Pooling, with a thread for every eight channels of an output pixel.
template <class T> AB_DEVICE void pool(const ab_addresses &at, const ab_window_args &args) {
    int64_t pixel = thread_index();
    if (pixel >= args.count)
        return;
    int64_t channel = divmod(pixel, (args.channels + AB_VEC8 - 1) / AB_VEC8) * AB_VEC8;
    Patch<T> patch(at, args, pixel);
    bool greatest = args.pooling == AB_POOL_MAX;
    float results[AB_VEC8] = {};
    if (greatest)
        transform(results, [](float) { return -INFINITY; });
    pdl_wait();
    patch.template for_each_tap<IN_FLIGHT>([&](int y, int x) {
        Vec8<T> vec8s[IN_FLIGHT];
#pragma unroll
        for (int tap = 0; tap < IN_FLIGHT; tap++)
            if (x + tap < patch.across.end)
                vec8s[tap] = load_vec8(patch.pixel(args, y, x + tap) + channel, args.channels - channel);
#pragma unroll
        for (int tap = 0; tap < IN_FLIGHT && x + tap < patch.across.end; tap++)
#pragma unroll
            for (int i = 0; i < AB_VEC8; i++)
                results[i] = greatest ? Greatest()(results[i], vec8s[tap][i]) : results[i] + vec8s[tap][i];
    });
    if (!greatest && args.pooling != AB_POOL_SUM)
        transform(results, [area = patch.area(args)](float sum) { return sum / area; });
    store_vec(static_cast<T *>(at.output) + pixel * args.channels + channel, args.channels - channel,
              results);
}

// Max pooling of uint8, with a thread for each vector of an output pixel.
AB_KERNEL(pool_u8, ab_window_args, THREADS) {
    using Vector = Bytes<AB_VECTOR_BYTES>;
    int64_t pixel = thread_index();
    if (pixel >= args.count)
        return;
    int64_t channel =
        divmod(pixel, (args.channels + AB_VECTOR_BYTES - 1) / AB_VECTOR_BYTES) * AB_VECTOR_BYTES;
    Patch<uint8_t> patch(at, args, pixel);
    Vector greatest = {};
    pdl_wait();
    patch.for_each_tap<IN_FLIGHT>([&](int y, int x) {
#pragma unroll
        for (int tap = 0; tap < IN_FLIGHT; tap++) {
            const Vector vector = load_bytes<AB_VECTOR_BYTES>(
                patch.pixel(args, y, min(x + tap, patch.across.end - 1)) + channel, args.channels - channel);
#pragma unroll
            for (int i = 0; i < 4; i++)
                greatest.words[i] = __vmaxu4(greatest.words[i], vector.words[i]);
        }
    });
    store_bytes(static_cast<uint8_t *>(at.output) + pixel * args.channels + channel, args.channels - channel,
                greatest);
}

// Computes one element of a grouped convolution's output.
template <class T>
AB_DEVICE void convolve(const ab_addresses &at, const ab_window_args &args, int64_t element) {
    int64_t pixel = element;
    const int64_t channel = divmod(pixel, args.channels), group = channel / args.group_out;
    Patch<T> patch(at, args, pixel);
    const T *filter = input<T>(at, AB_CONV_WEIGHTS) +
                      channel * args.window.size[0] * args.window.size[1] * args.tap_pitch +
                      group % args.merged * args.group_in;
    float sum[1] = {};
    patch.template for_each_tap<1>([&](int y, int x) {
        const T *values = patch.pixel(args, y, x) + group * args.group_in * args.x.along[3];
        const T *weights = filter + (int64_t(y) * args.window.size[1] + x) * args.tap_pitch;
        for (int64_t i = 0; i < args.group_in; i++)
            sum[0] = fmaf(widen(values[i * args.x.along[3]]), widen(weights[i]), sum[0]);
    });
    if (at.inputs[AB_CONV_BIAS])
        sum[0] += widen(input<T>(at, AB_CONV_BIAS)[channel]);
    const T *residual = input<T>(at, AB_CONV_RESIDUAL);
    finish_values<T>(
        args.activation, residual, [&](int) { return widen(residual[element]); }, sum);
    static_cast<T *>(at.output)[element] = narrow<T>(sum[0]);
}

template <class T> AB_DEVICE void grouped_conv(const ab_addresses &at, const ab_window_args &args) {
    if (thread_index() >= args.count)
        return;
    pdl_wait();
    convolve<T>(at, args, thread_index());
}

// Computes the NaNs among a GEMM's results again. A thread looks at eight.
template <class T> AB_DEVICE void repair_merged_groups(const ab_addresses &at, const ab_window_args &args) {
    const int64_t first = thread_index() * AB_VEC8;
    if (first >= args.count)
        return;
    pdl_wait();
    const Vec8<T> results = load_vec8(static_cast<T *>(at.output) + first, args.count - first);
    unsigned nans = 0;
#pragma unroll
    for (int i = 0; i < AB_VEC8; i++)
        nans |= unsigned(isnan(results[i])) << i;
    for (; nans != 0; nans &= nans - 1)
        convolve<T>(at, args, first + __ffs(nans) - 1);
}

AB_FLOAT_KERNELS(pool, ab_window_args, THREADS)
AB_FLOAT_KERNELS(grouped_conv, ab_window_args, THREADS)
AB_FLOAT_KERNELS(repair_merged_groups, ab_window_args, THREADS)
