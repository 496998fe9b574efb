// Flash attention on Hopper's wgmma. The warpgroups on an SM are at different points of their loops, so one's
// softmax runs under another's products. This file is compiled once for each AB_MATH: f16 and bf16.
#include "backends/cuda/kernels/arch/wgmma.cuh"
#include "backends/cuda/kernels/attention/flash.cuh"

using T = AB_MATH;

template <class Shape> struct Products : Shape {
    static constexpr int PITCH = Shape::ROW_VECTORS * AB_VECTOR_BYTES;

    // A matrix of `rows` rows lies in panels of 64 columns, each in the 128-byte swizzle.
    static AB_DEVICE uint32_t offset(int rows, int row, int vector) {
        return vector / AB_STEP_VECTORS * rows * ROW_BYTES + swizzled_offset(row, vector % AB_STEP_VECTORS);
    }

    static AB_DEVICE void publish() {
        fence_proxy_async();
    }

    // `refill` issues the next loads.
    template <class Refill>
    static AB_DEVICE void score(typename Shape::Scores &scores, uint32_t q, uint32_t k, Refill refill) {
        const uint64_t a = smem_descriptor(q + threadIdx.x / WARPGROUP * WARPGROUP_ROWS * ROW_BYTES),
                       b = smem_descriptor(k);
        wgmma_fence();
#pragma unroll
        for (int vector = 0; vector < Shape::ROW_VECTORS; vector += 2)
            wgmma<T>(scores, a + offset(Shape::QUERIES, 0, vector) / AB_VECTOR_BYTES,
                     b + offset(Shape::KEYS, 0, vector) / AB_VECTOR_BYTES, vector > 0);
        wgmma_commit();
        refill();
        wgmma_wait<0>(scores);
    }

    static AB_DEVICE void add_values(typename Shape::Outputs &outputs, const typename Shape::Scores &weights,
                                     uint32_t v) {
        uint32_t a[Shape::KEY_GROUPS / 2][4];
#pragma unroll
        for (int group = 0; group < Shape::KEY_GROUPS; group += 2)
            as_fragments<T>(a[group / 2], weights + group);
        const uint64_t b = smem_descriptor(v, Shape::KEYS * ROW_BYTES);
        wgmma_fence(outputs, a);
#pragma unroll
        for (int group = 0; group < Shape::KEY_GROUPS; group += 2)
            wgmma_transposed<T>(outputs, a[group / 2], b + group * 8 * AB_STEP_VECTORS, true);
        wgmma_commit();
        wgmma_wait<0>(outputs);
    }
};

#define AB_SHAPE_KERNEL(name, width, queries, keys, stages, blocks)                                          \
    using Products##name = Products<FlashShape<T, width, queries, keys, stages>>;                            \
    AB_FLASH_KERNEL(name, Products##name, blocks)
AB_WGMMA_FLASH_SHAPES(AB_SHAPE_KERNEL)
