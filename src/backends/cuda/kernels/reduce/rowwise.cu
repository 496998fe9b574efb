// Norm, softmax and rounding to FP8. The blockDim.x threads of a row take one Vec8 each in turn. A thread
// keeps its first Vec8 in registers, which covers rows of up to 8192 elements, and reads any later ones again
// in each pass.
#include "backends/cuda/kernels/bytes.cuh"

constexpr int MAX_THREADS = 1024;

// Reduces over the threads of a row, all of which get the result. Each PASS has its own shared memory, which
// saves a barrier between passes.
template <int PASS, class Operation> AB_DEVICE float reduce_row(float value, Operation reduce) {
    __shared__ float of_warp[MAX_THREADS / AB_WARP];
    value = warp_reduce(value, reduce, blockDim.x);
    int warps = blockDim.x / AB_WARP;
    if (warps <= 1)
        return value;
    float *own = of_warp + threadIdx.y * warps;
    if (threadIdx.x % AB_WARP == 0)
        own[threadIdx.x / AB_WARP] = value;
    __syncthreads();
    value = own[0];
    for (int warp = 1; warp < warps; warp++)
        value = reduce(value, own[warp]);
    return value;
}

template <class T> struct Row {
    const T *x, *residual;
    T *output; // NULL for a row past the end, which repeats the last
    int64_t width, start;
    float kept[AB_VEC8];

    AB_DEVICE Row(const ab_addresses &at, const ab_rows_args &args)
        : width(args.width), start((blockIdx.y * blockDim.x + threadIdx.x) * AB_VEC8) {
        int64_t number = int64_t(blockIdx.x) * blockDim.y + threadIdx.y, row = min(number, args.rows - 1);
        x = input<T>(at, AB_NORM_X) + offset_of(args.axes, args.x, row);
        residual = input<T>(at, AB_NORM_RESIDUAL);
        if (residual)
            residual += offset_of(args.axes, args.residual, row);
        output = number == row ? static_cast<T *>(at.output) + row * width : nullptr;
    }

    AB_DEVICE void load(float (&values)[AB_VEC8], int64_t column) const {
        Vec8<T> own = load_vec8(x + column, width - column), added = {};
        if (residual)
            added = load_vec8(residual + column, width - column);
#pragma unroll
        for (int i = 0; i < AB_VEC8; i++)
            values[i] = own[i] + added[i];
    }

    // Calls `visit(values, column)` for each of this thread's Vec8s.
    template <class Visit> AB_DEVICE void for_each_vec8(Visit visit) const {
        visit(kept, start);
#pragma unroll 1
        for (int64_t step = gridDim.y * blockDim.x * AB_VEC8, column = start + step; column < width;
             column += step) {
            float values[AB_VEC8];
            load(values, column);
            visit(values, column);
        }
    }

    // Reduces `term(v)` over the whole row.
    template <int PASS, class Operation, class Term>
    AB_DEVICE float reduce(float result, Operation combine, Term term) const {
        for_each_vec8([&](const float(&values)[AB_VEC8], int64_t column) {
            int count = int(min(width - column, int64_t(AB_VEC8)));
#pragma unroll
            for (int i = 0; i < AB_VEC8; i++)
                if (i < count)
                    result = combine(result, term(values[i]));
        });
        return reduce_row<PASS>(result, combine);
    }
};

template <class T> AB_DEVICE void norm(const ab_addresses &at, const ab_rows_args &args) {
    Row<T> row(at, args);
    const T *scales = input<T>(at, AB_NORM_SCALE), *biases = input<T>(at, AB_NORM_BIAS);
    Vec8<T> scale = {}, bias = {};
    auto load_weights = [&](int64_t column) {
        if (scales)
            scale = load_vec8(scales + column, row.width - column);
        if (biases)
            bias = load_vec8(biases + column, row.width - column);
    };
    if (scales && row.start < row.width)
        prefetch(scales + row.start);
    if (biases && row.start < row.width)
        prefetch(biases + row.start);
    pdl_wait();
    load_weights(row.start);
    row.load(row.kept, row.start);

    float mean = 0, count = float(row.width);
    if (!args.norm.root_mean_square)
        mean = row.template reduce<0>(0, Sum(), [](float v) { return v; }) / count;
    float squares = row.template reduce<1>(0, Sum(), [=](float v) { return (v - mean) * (v - mean); });
    float factor = rsqrtf(squares / count + args.norm.epsilon);
    if (!row.output)
        return;
    row.for_each_vec8([&](const float(&values)[AB_VEC8], int64_t column) {
        if (column != row.start)
            load_weights(column);
        float results[AB_VEC8];
#pragma unroll
        for (int i = 0; i < AB_VEC8; i++)
            results[i] = fmaf((values[i] - mean) * factor, scales ? scale[i] : 1, bias[i]);
        store_vec(row.output + column, row.width - column, results);
    });
}

// The greatest magnitude and the sum of squares of a row, or of a thread's part of one.
struct Magnitudes {
    float greatest = 0, squares = 0;

    AB_DEVICE void add(const Vec8<f16> &values) {
#pragma unroll
        for (int i = 0; i < AB_VEC8; i++) {
            greatest = Greatest()(greatest, fabsf(values[i]));
            squares = fmaf(values[i], values[i], squares);
        }
    }

    // Stores a whole row's scale, and returns its inverse.
    AB_DEVICE float choose_scale(const ab_addresses &at, int64_t row) const {
        const float scale = ab_e4m3_scale(greatest);
        if (threadIdx.x == 0)
            second_output<ab_float8_row>(at, AB_FLOAT8_ROWS)[row] = {scale, sqrtf(squares)};
        return 1 / scale;
    }
};

// Rounds vectorized rows of float16 to FP8, and pads them to whole vectors again.
AB_KERNEL(round_to_float8, ab_rows_args, MAX_THREADS) {
    const int64_t number = int64_t(blockIdx.x) * blockDim.y + threadIdx.y, row = min(number, args.rows - 1);
    const int vec8s = int((args.width + AB_VEC8 - 1) / AB_VEC8), padded = vec8s + vec8s % 2;
    const Vec8<f16> *x = reinterpret_cast<const Vec8<f16> *>(input<f16>(at, 0) + row * args.x.along[0]);
    auto load = [&](int place) { return place < vec8s ? x[place] : Vec8<f16>{}; };
    pdl_wait();
    Vec8<f16> kept[AB_SHORT_VEC8S];
#pragma unroll
    for (int n = 0; n < AB_SHORT_VEC8S; n++)
        kept[n] = load(threadIdx.x + n * blockDim.x);
    auto for_each_vec8 = [&](auto visit) {
        int place = threadIdx.x;
#pragma unroll
        for (int n = 0; n < AB_SHORT_VEC8S; n++, place += blockDim.x)
            if (place < padded)
                visit(kept[n], place);
#pragma unroll 1
        for (; place < padded; place += blockDim.x)
            visit(load(place), place);
    };
    Magnitudes own;
    for_each_vec8([&](const Vec8<f16> &values, int) { own.add(values); });
    const Magnitudes all = {reduce_row<0>(own.greatest, Greatest()), reduce_row<1>(own.squares, Sum())};
    if (number != row)
        return;
    const float inverse = all.choose_scale(at, row);
    for_each_vec8([&](const Vec8<f16> &values, int place) {
        static_cast<Bytes<AB_VEC8> *>(at.output)[row * padded + place] = e4m3_vec8(values, inverse);
    });
}

// The fast path for norms of a half type: a warp, or a part of one, holds a whole row of aligned Vec8s in its
// registers. For an FP8 GEMM that follows, it may also do the work of `round_to_float8`.
template <class T, bool ALSO_FLOAT8 = false>
AB_DEVICE void short_norm(const ab_addresses &at, const ab_rows_args &args) {
    const int64_t number = int64_t(blockIdx.x) * blockDim.y + threadIdx.y, row = min(number, args.rows - 1);
    const int width = int(args.width), lanes = blockDim.x, start = threadIdx.x * AB_VEC8;
    auto for_each_vec8 = [&](auto visit) {
#pragma unroll
        for (int n = 0; n < AB_SHORT_VEC8S; n++)
            if (start + n * lanes * AB_VEC8 < width)
                visit(n, start + n * lanes * AB_VEC8);
    };
    const int64_t x_start = offset_of(args.axes, args.x, row);
    const int64_t residual_start = offset_of(args.axes, args.residual, row);
    Vec8<T> x[AB_SHORT_VEC8S], residual[AB_SHORT_VEC8S] = {}, scale[AB_SHORT_VEC8S],
                               bias[AB_SHORT_VEC8S] = {};
    auto load = [&](Vec8<T>(&vec8s)[AB_SHORT_VEC8S], int position, int64_t offset) {
        if (const T *from = input<T>(at, position))
            for_each_vec8([&](int n, int column) {
                vec8s[n] = *reinterpret_cast<const Vec8<T> *>(from + offset + column);
            });
    };
    for_each_vec8([&](int n, int) { scale[n] = ones<T>(); });
    load(scale, AB_NORM_SCALE, 0); // scale and bias are weights, so they may be read before `pdl_wait`
    load(bias, AB_NORM_BIAS, 0);
    pdl_wait();
    load(x, AB_NORM_X, x_start);
    load(residual, AB_NORM_RESIDUAL, residual_start);

    float values[AB_SHORT_VEC8S][AB_VEC8], total = 0, squares = 0;
    for_each_vec8([&](int n, int) {
#pragma unroll
        for (int i = 0; i < AB_VEC8; i++)
            total += values[n][i] = x[n][i] + residual[n][i];
    });
    const float mean = args.norm.root_mean_square ? 0 : warp_reduce(total, Sum(), lanes) / float(width);
    for_each_vec8([&](int n, int) {
#pragma unroll
        for (float &value : values[n]) {
            value -= mean;
            squares = fmaf(value, value, squares);
        }
    });
    const float factor = rsqrtf(warp_reduce(squares, Sum(), lanes) / float(width) + args.norm.epsilon);
    Vec8<T> results[AB_SHORT_VEC8S];
    for_each_vec8([&](int n, int column) {
#pragma unroll
        for (int i = 0; i < AB_VEC8; i++)
            values[n][i] = fmaf(values[n][i] * factor, scale[n][i], bias[n][i]);
        results[n] = narrow_vec<T>(values[n]);
        if (number == row)
            store_vec(static_cast<T *>(at.output) + row * width + column, AB_VEC8, values[n]);
    });
    if constexpr (ALSO_FLOAT8) {
        Magnitudes own;
        for_each_vec8([&](int n, int) { own.add(results[n]); });
        const Magnitudes all = {warp_reduce(own.greatest, Greatest(), lanes),
                                warp_reduce(own.squares, Sum(), lanes)};
        if (number != row)
            return;
        const float inverse = all.choose_scale(at, row);
        for_each_vec8([&](int n, int column) {
            second_output<Bytes<AB_VEC8>>(at, AB_FLOAT8_BYTES)[(row * width + column) / AB_VEC8] =
                e4m3_vec8(results[n], inverse);
        });
    }
}

// A half type's rounding hides the error of the fast form.
template <class T> AB_DEVICE float exponential(float x) {
    return sizeof(T) < sizeof(float) ? power_of_two(x * LOG2_E) : expf(x);
}

// A wide row is shared by gridDim.y blocks. One launch finds each block's greatest value and its sum, and a
// second joins those.
template <class T> AB_DEVICE void softmax(const ab_addresses &at, const ab_rows_args &args) {
    Row<T> row(at, args);
    pdl_wait();
    row.load(row.kept, row.start);
    float greatest, total;
    if (const float2 *sums = input<float2>(at, AB_SOFTMAX_SUMS)) {
        const float2 part = threadIdx.x < gridDim.y ? sums[int64_t(blockIdx.x) * gridDim.y + threadIdx.x]
                                                    : float2{-INFINITY, 0};
        greatest = reduce_row<0>(part.x, Greatest());
        total = reduce_row<1>(part.y * expf(part.x - greatest), Sum());
    } else {
        greatest = row.template reduce<0>(-INFINITY, Greatest(), [](float v) { return v; });
        const float base = args.only_sums && greatest == -INFINITY ? 0 : greatest;
        total = row.template reduce<1>(0, Sum(), [=](float v) { return exponential<T>(v - base); });
    }
    if (args.only_sums) {
        if (threadIdx.x == 0)
            static_cast<float2 *>(at.output)[int64_t(blockIdx.x) * gridDim.y + blockIdx.y] = {greatest,
                                                                                              total};
        return;
    }
    float log_total = logf(total), share = 1 / total;
    if (!row.output)
        return;
    row.for_each_vec8([&](const float(&values)[AB_VEC8], int64_t column) {
        float results[AB_VEC8];
#pragma unroll
        for (int i = 0; i < AB_VEC8; i++)
            results[i] = args.softmax.logarithm ? values[i] - greatest - log_total
                                                : exponential<T>(values[i] - greatest) * share;
        store_vec(row.output + column, row.width - column, results);
    });
}

AB_FLOAT_KERNELS(norm, ab_rows_args, MAX_THREADS)
AB_HALF_KERNELS(short_norm, ab_rows_args, AB_ROW_BLOCK)
AB_KERNEL(short_norm_float8, ab_rows_args, AB_ROW_BLOCK) {
    short_norm<f16, true>(at, args);
}
AB_FLOAT_KERNELS(softmax, ab_rows_args, MAX_THREADS)
