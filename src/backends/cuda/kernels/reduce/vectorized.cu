// Sums, means and extremes of float32 and the half types, over one axis, with loads of whole vectors. The
// blocks along y share an output's terms, and each leaves a partial result for another pass.
#include "backends/cuda/kernels/elementwise/element.cuh"

constexpr int THREADS = AB_VECTOR_REDUCE_THREADS, WARPS = THREADS / AB_WARP;
constexpr int IN_FLIGHT = 4; // Vec8s that a thread loads before it uses any

template <class Use> AB_DEVICE void with_operation(ab_reduction reduction, Use use) {
    if (reduction == AB_MAX)
        use(Greatest(), -INFINITY);
    else if (reduction == AB_MIN)
        use(Least(), INFINITY);
    else
        use(Sum(), 0.0F);
}

AB_DEVICE void store_result(const ab_addresses &at, const ab_vector_reduce_args &args, int64_t output,
                            float value) {
    store_float(args.output_dtype, at.output, blockIdx.y * args.outputs + output, value / args.divisor);
}

// The terms are contiguous, and `lanes` neighbouring threads share an output.
template <class T> AB_DEVICE void reduce_rows(const ab_addresses &at, const ab_vector_reduce_args &args) {
    __shared__ float of_warp[WARPS];
    const int lane = threadIdx.x & (args.lanes - 1), turn = args.lanes * AB_VEC8;
    const int64_t output = int64_t(blockIdx.x) * (THREADS / args.lanes) + threadIdx.x / args.lanes;
    const int64_t first = blockIdx.y * args.terms_per_block;
    const int64_t end = output < args.outputs ? min(args.terms, first + args.terms_per_block) : 0;
    const T *x =
        input<T>(at, AB_REDUCE_X) + offset_of(args.kept, args.kept_strides, min(output, args.outputs - 1));
    pdl_wait();
    with_operation(args.reduction, [&](auto combine, float value) {
#pragma unroll 1
        for (int64_t term = first + lane * AB_VEC8; term < end; term += IN_FLIGHT * turn) {
            const int left = int(min(end - term, int64_t(IN_FLIGHT * turn)));
            Vec8<T> vec8s[IN_FLIGHT];
#pragma unroll
            for (int n = 0; n < IN_FLIGHT; n++)
                vec8s[n] = load_vec8(x + term + n * turn, left - n * turn);
#pragma unroll
            for (int j = 0; j < IN_FLIGHT * AB_VEC8; j++)
                if (j / AB_VEC8 * turn + j % AB_VEC8 < left)
                    value = combine(value, vec8s[j / AB_VEC8][j % AB_VEC8]);
        }
        value = warp_reduce(value, combine, args.lanes);
        if (args.lanes > AB_WARP) {
            if (threadIdx.x % AB_WARP == 0)
                of_warp[threadIdx.x / AB_WARP] = value;
            __syncthreads();
            for (int warp = 1; lane == 0 && warp < args.lanes / AB_WARP; warp++)
                value = combine(value, of_warp[threadIdx.x / AB_WARP + warp]);
        }
        if (lane == 0 && output < args.outputs)
            store_result(at, args, output, value);
    });
}

// The outputs are contiguous, in rows of `width`. `lanes` neighbouring threads have 8 columns each, and such
// groups take the terms in turn.
template <class T> AB_DEVICE void reduce_columns(const ab_addresses &at, const ab_vector_reduce_args &args) {
    __shared__ alignas(AB_VECTOR_BYTES) float of_warp[WARPS][AB_WARP * AB_VEC8];
    uint32_t row = blockIdx.x;
    const int lane = threadIdx.x & (args.lanes - 1), turn = THREADS / args.lanes;
    const int first_column = divmod(row, args.column_tiles) * args.lanes * AB_VEC8,
              count = args.width - first_column - lane * AB_VEC8;
    const int64_t first = blockIdx.y * args.terms_per_block,
                  end = count > 0 ? min(args.terms, first + args.terms_per_block) : 0;
    const T *x = input<T>(at, AB_REDUCE_X) + offset_of(args.kept, args.kept_strides, row) + first_column +
                 lane * AB_VEC8;
    pdl_wait();
    with_operation(args.reduction, [&](auto combine, float identity) {
        float values[AB_VEC8];
        transform(values, [=](float) { return identity; });
#pragma unroll 1
        for (int64_t term = first + threadIdx.x / args.lanes; term < end; term += IN_FLIGHT * turn) {
            Vec8<T> vec8s[IN_FLIGHT];
#pragma unroll
            for (int n = 0; n < IN_FLIGHT; n++)
                if (term + n * turn < end)
                    vec8s[n] = load_vec8(x + (term + n * turn) * args.term_stride, count);
#pragma unroll
            for (int n = 0; n < IN_FLIGHT && term + n * turn < end; n++)
#pragma unroll
                for (int i = 0; i < AB_VEC8; i++)
                    values[i] = combine(values[i], vec8s[n][i]);
        }
#pragma unroll 1
        for (int distance = args.lanes; distance < AB_WARP; distance *= 2)
            transform(values,
                      [&](float own) { return combine(own, __shfl_xor_sync(ALL_LANES, own, distance)); });
        if (threadIdx.x % AB_WARP < args.lanes)
            store_vec(of_warp[threadIdx.x / AB_WARP] + lane * AB_VEC8, AB_VEC8, values);
        __syncthreads();
        if (threadIdx.x >= min(args.lanes * AB_VEC8, args.width - first_column))
            return;
        float value = identity;
#pragma unroll
        for (int warp = 0; warp < WARPS; warp++)
            value = combine(value, of_warp[warp][threadIdx.x]);
        store_result(at, args, int64_t(row) * args.width + first_column + threadIdx.x, value);
    });
}

AB_FLOAT_KERNELS(reduce_rows, ab_vector_reduce_args, THREADS)
AB_FLOAT_KERNELS(reduce_columns, ab_vector_reduce_args, THREADS)
