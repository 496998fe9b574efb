// How a GEMM's operands reach shared memory by cp.async.
//
// A stage holds AB_STEP_VECTORS vectors of each row, in the 128-byte swizzle. A thread always loads the
// same vector, of every (THREADS / 8)th row. Rows past the end arrive as zeros.
#pragma once

#include "backends/cuda/kernels/arch/mma.cuh"

// Computes `base + index` in one instruction, where the compiler would spend four.
AB_DEVICE const uint4 *vector_at(const uint4 *base, uint32_t index) {
    asm("mad.wide.u32 %0, %1, 16, %0;" : "+l"(base) : "r"(index));
    return base;
}

template <int ROWS, int THREADS> struct FetchPlan {
    static constexpr int ROW_STEP = THREADS / AB_STEP_VECTORS;
    static constexpr int FETCHES = ROWS / ROW_STEP;
    static_assert(ROWS % ROW_STEP == 0 && ROW_STEP % 8 == 0);

    static AB_DEVICE int row(int fetch, int first) {
        return first + threadIdx.x / AB_STEP_VECTORS + fetch * ROW_STEP;
    }

    static AB_DEVICE uint32_t vector(int step) {
        return step * AB_STEP_VECTORS + threadIdx.x % AB_STEP_VECTORS;
    }

    static AB_DEVICE uint32_t destination(int fetch) {
        return swizzled_offset(threadIdx.x / AB_STEP_VECTORS, threadIdx.x % AB_STEP_VECTORS) +
               fetch * ROW_STEP * ROW_BYTES;
    }
};

template <int ROWS, int THREADS> struct MatrixRows {
    using Plan = FetchPlan<ROWS, THREADS>;
    const uint4 *base;
    uint32_t starts[Plan::FETCHES];
    int rows_left; // counted from this thread's first row

    AB_DEVICE MatrixRows(const ab_gemm_args &, const uint4 *matrix, uint32_t stride, int first, int count)
        : base(matrix), rows_left(count - Plan::row(0, first)) {
#pragma unroll
        for (int i = 0; i < Plan::FETCHES; i++)
            starts[i] = min(Plan::row(i, first), count - 1) * stride;
    }

    AB_DEVICE void fetch(const ab_gemm_args &args, uint32_t stage, int step) const {
        uint32_t vector = Plan::vector(step);
        bool in_row = vector < uint32_t(args.vectors);
        const uint4 *column = vector_at(base, in_row ? vector : 0);
#pragma unroll
        for (int i = 0; i < Plan::FETCHES; i++)
            cp_async(stage + Plan::destination(i), vector_at(column, starts[i]),
                     in_row && i * Plan::ROW_STEP < rows_left);
    }

    // Prefetches steps [first, end) into L2. The threads of a row take one step each in turn.
    AB_DEVICE void prefetch_steps(int first, int end) const {
#pragma unroll 1
        for (int step = first + threadIdx.x % AB_STEP_VECTORS; step < end; step += AB_STEP_VECTORS)
#pragma unroll
            for (int i = 0; i < Plan::FETCHES; i++)
                if (i * Plan::ROW_STEP < rows_left)
                    prefetch(base + starts[i] + step * AB_STEP_VECTORS);
    }
};

// A convolution's A, as an implicit im2col matrix: row p is the window of output pixel p. Positions and
// offsets are unsigned, so one comparison finds a tap that hangs over either edge of the image.
template <int ROWS, int THREADS> struct WindowRows {
    using Plan = FetchPlan<ROWS, THREADS>;
    const uint4 *base;
    uint32_t starts[Plan::FETCHES], tops[Plan::FETCHES], lefts[Plan::FETCHES];
    int rows_left;

    AB_DEVICE WindowRows(const ab_gemm_args &args, const uint4 *images, uint32_t, int first, int count)
        : base(images), rows_left(count - Plan::row(0, first)) {
        const ab_image &image = args.image;
#pragma unroll
        for (int i = 0; i < Plan::FETCHES; i++) {
            uint32_t pixel = Plan::row(i, first);
            lefts[i] = divmod(pixel, image.out_width) * image.window.stride[1] - image.window.pad_before[1];
            tops[i] = divmod(pixel, image.out_height) * image.window.stride[0] - image.window.pad_before[0];
            starts[i] = pixel * image.strides[0] + tops[i] * image.strides[1] + lefts[i] * image.strides[2];
        }
    }

    AB_DEVICE void fetch(const ab_gemm_args &args, uint32_t stage, int step) const {
        const ab_image &image = args.image;
        uint32_t tap = Plan::vector(step);
        bool in_window = tap < uint32_t(args.vectors);
        uint32_t channel = divmod(tap, image.pixel_vectors);
        uint32_t across = divmod(tap, image.window_width) * image.window.dilation[1];
        uint32_t down = tap * image.window.dilation[0];
        uint32_t offset = down * image.strides[1] + across * image.strides[2] + channel;
#pragma unroll
        for (int i = 0; i < Plan::FETCHES; i++) {
            bool present = in_window && i * Plan::ROW_STEP < rows_left && tops[i] + down < image.height &&
                           lefts[i] + across < image.width;
            cp_async(stage + Plan::destination(i), vector_at(base, present ? starts[i] + offset : 0),
                     present);
        }
    }
};
