// Flash attention on mma.sync. This file is compiled once for each AB_MATH: f16, bf16 and tf32x3.
#include "backends/cuda/kernels/arch/tf32x3.cuh"
#include "backends/cuda/kernels/attention/flash.cuh"

// Each row is followed by a spare vector, so that the same vector of eight rows covers all the banks.
template <class Shape> struct PaddedRows : Shape {
    static constexpr int PITCH = (Shape::ROW_VECTORS + 1) * AB_VECTOR_BYTES;

    static AB_DEVICE uint32_t offset(int, int row, int vector) {
        return row * PITCH + vector * AB_VECTOR_BYTES;
    }

    static AB_DEVICE void publish() {
    }

    // Where this lane loads its first fragments of Q, and of K.
    static AB_DEVICE uint32_t query_start(uint32_t q) {
        FragmentLane own = lane_of_a(threadIdx.x % AB_WARP);
        return q + offset(0, threadIdx.x / AB_WARP * AB_WARP_ROWS + own.row, own.vector);
    }

    static AB_DEVICE uint32_t key_start(uint32_t k) {
        FragmentLane own = lane_of_b(threadIdx.x % AB_WARP);
        return k + offset(0, own.row, own.vector);
    }
};

template <class Math, class Shape> struct Products : PaddedRows<Shape> {
    using Rows = PaddedRows<Shape>;

    // `refill` issues the next loads.
    template <class Refill>
    static AB_DEVICE void score(typename Shape::Scores &scores, uint32_t q, uint32_t k, Refill refill) {
        refill();
#pragma unroll
        for (int j = 0; j < 4 * Shape::KEY_GROUPS; j++)
            scores[j / 4][j % 4] = 0;
#pragma unroll
        for (int vector = 0; vector < Shape::ROW_VECTORS; vector += 2) {
            uint32_t a[4], b[4];
            ldmatrix(a, Rows::query_start(q) + Rows::offset(0, 0, vector));
#pragma unroll
            for (int group = 0; group < Shape::KEY_GROUPS; group += 2) {
                ldmatrix(b, Rows::key_start(k) + Rows::offset(0, group * 8, vector));
                mma_sync<Math>(scores[group], a, b);
                mma_sync<Math>(scores[group + 1], a, b + 2);
            }
        }
    }

    static AB_DEVICE void add_values(typename Shape::Outputs &outputs, const typename Shape::Scores &weights,
                                     uint32_t v) {
        FragmentLane own = lane_of_a(threadIdx.x % AB_WARP);
#pragma unroll
        for (int group = 0; group < Shape::KEY_GROUPS; group += 2) {
            uint32_t a[4], b[4];
            as_fragments<Math>(a, weights + group);
#pragma unroll
            for (int vector = 0; vector < Shape::ROW_VECTORS; vector += 2) {
                ldmatrix_transposed(b, v + Rows::offset(0, own.row + group * 8, own.vector + vector));
                mma_sync<Math>(outputs[vector], a, b);
                mma_sync<Math>(outputs[vector + 1], a, b + 2);
            }
        }
    }
};

template <class Shape> struct Products<tf32x3, Shape> : PaddedRows<Shape> {
    using Rows = PaddedRows<Shape>;

    template <class Refill>
    static AB_DEVICE void score(typename Shape::Scores &scores, uint32_t q, uint32_t k, Refill refill) {
        refill();
        typename Shape::Scores totals = {}, corrections = {};
#pragma unroll 4
        for (int vector = 0; vector < Shape::ROW_VECTORS; vector += 2) {
            uint32_t high[4], low[4], b[4];
            ldmatrix(high, Rows::query_start(q) + Rows::offset(0, 0, vector));
            split_a(high, low);
#pragma unroll
            for (int group = 0; group < Shape::KEY_GROUPS; group++) {
                if (group % 2 == 0)
                    ldmatrix(b, Rows::key_start(k) + Rows::offset(0, group * 8, vector));
                mma_sync_x3(totals[group], corrections[group], high, low, b + group % 2 * 2);
            }
        }
#pragma unroll
        for (int j = 0; j < 4 * Shape::KEY_GROUPS; j++)
            scores[j / 4][j % 4] = corrected(totals[j / 4][j % 4], corrections[j / 4][j % 4]);
    }

    // A thread has the weights of keys 2 t and 2 t + 1, where an A has terms t and t + 4. V is read in the
    // same order, which only reorders the terms of each sum.
    static AB_DEVICE void add_values(typename Shape::Outputs &outputs, const typename Shape::Scores &weights,
                                     uint32_t v) {
        const int lane = threadIdx.x % AB_WARP;
        const uint32_t *values = shared_pointer<uint32_t>(v + Rows::offset(0, lane % 4 * 2, 0)) + lane / 4;
        constexpr int ROW = Rows::PITCH / sizeof(float);
        uint32_t high[Shape::KEY_GROUPS][4], low[Shape::KEY_GROUPS][4];
#pragma unroll
        for (int group = 0; group < Shape::KEY_GROUPS; group++) {
#pragma unroll
            for (int i = 0; i < 4; i++)
                high[group][i] = __float_as_uint(weights[group][i % 2 * 2 + i / 2]);
            split_a(high[group], low[group]);
        }
#pragma unroll
        for (int column = 0; column < Shape::WIDTH; column += 8) {
            float totals[4] = {}, corrections[4] = {};
#pragma unroll
            for (int group = 0; group < Shape::KEY_GROUPS; group++) {
                const uint32_t b[] = {values[group * 8 * ROW + column],
                                      values[(group * 8 + 1) * ROW + column]};
                mma_sync_x3(totals, corrections, high[group], low[group], b);
            }
#pragma unroll
            for (int i = 0; i < 4; i++)
                outputs[column / 8][i] += corrected(totals[i], corrections[i]);
        }
    }
};

#define AB_SHAPE_KERNEL(name, width, queries, keys, stages, blocks)                                          \
    using Products##name =                                                                                   \
        Products<AB_MATH, FlashShape<Stored<AB_MATH>::Type, width, queries, keys, stages>>;                  \
    AB_FLASH_KERNEL(name, Products##name, blocks)
#ifdef AB_TF32X3
AB_X3_FLASH_SHAPES(AB_SHAPE_KERNEL)
#elif __CUDA_ARCH_FEAT_SM90_ALL
AB_NARROW_FLASH_SHAPES(AB_SHAPE_KERNEL)
#else
AB_NARROW_FLASH_SHAPES(AB_SHAPE_KERNEL)
AB_WIDE_FLASH_SHAPES(AB_SHAPE_KERNEL)
#endif
