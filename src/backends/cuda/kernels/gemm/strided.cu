// Small products of operands with any strides. It saves the launches that would lay them out for the tensor
// cores. A few neighbouring threads share each output element.
#include "backends/cuda/kernels/elementwise/element.cuh"

AB_KERNEL(strided_matmul, ab_strided_matmul_args, AB_STRIDED_THREADS) {
    const int thread = int(thread_index()), lane = thread & (args.lanes - 1);
    const int output = min(thread / args.lanes, args.outputs - 1);
    const int64_t a = offset_of(args.axes, args.a, output), b = offset_of(args.axes, args.b, output);
    float sum = 0;
    pdl_wait();
    auto add_terms = [&](auto zero) {
        using T = decltype(zero);
        float x[AB_STRIDED_TERMS] = {}, y[AB_STRIDED_TERMS] = {};
#pragma unroll
        for (int i = 0, k = lane; i < AB_STRIDED_TERMS; i++, k += args.lanes)
            if (k < args.depth) {
                x[i] = widen(input<T>(at, AB_MATMUL_A)[a + k * args.a_step]);
                y[i] = widen(input<T>(at, AB_MATMUL_B)[b + k * args.b_step]);
            }
#pragma unroll
        for (int i = 0; i < AB_STRIDED_TERMS; i++)
            sum = fmaf(x[i], y[i], sum);
    };
    if (args.dtype == AB_FLOAT32)
        add_terms(float());
    else if (args.dtype == AB_FLOAT16)
        add_terms(f16());
    else
        add_terms(bf16());
    sum = warp_reduce(sum, Sum(), args.lanes);
    if (thread == output * args.lanes)
        store_float(args.dtype, at.output, output, sum * args.scale);
}
