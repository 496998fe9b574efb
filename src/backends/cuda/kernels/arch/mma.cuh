// A warp's tensor-core instructions, and the copies that feed them: cp.async, ldmatrix and mma.sync.
#pragma once

#include "backends/cuda/kernels/common.cuh"

// float32 in memory, rounded to ten bits of mantissa for the multiplication.
struct tf32 {};

// Factors of one byte. The integers name the type of A, and their B is always signed.
struct e4m3 {};
struct u8 {};
struct s8 {};

AB_DEVICE uint32_t shared_address(const void *pointer) {
    return uint32_t(__cvta_generic_to_shared(pointer));
}

template <class T> AB_DEVICE T *shared_pointer(uint32_t address) {
    return static_cast<T *>(__cvta_shared_to_generic(address));
}

// Starts copying a vector to shared memory. If it is not `present`, nothing is read and zeros are written.
// sm_75 has no asynchronous copy, so there it is done at once.
AB_DEVICE void cp_async(uint32_t to, const void *from, bool present) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(present ? 16 : 0)
                 : "memory");
#else
    *shared_pointer<uint4>(to) = present ? __ldg(static_cast<const uint4 *>(from)) : uint4{};
#endif
}

// The same for 8 or 16 bytes, by way of L1, for data that neighbouring threads read too.
template <int BYTES> AB_DEVICE void cp_async_cached(uint32_t to, const void *from) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(to), "l"(from), "n"(BYTES) : "memory");
#else
    using Words = Vec<float, BYTES / sizeof(float)>;
    *shared_pointer<Words>(to) = *static_cast<const Words *>(from);
#endif
}

AB_DEVICE void cp_async_commit() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all of this thread's cp.async groups but the latest PENDING.
template <int PENDING> AB_DEVICE void cp_async_wait() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

// The 128-byte swizzle, in which TMA writes and wgmma reads: vector v of row r lies at position v ^ (r % 8),
// so that the same vector of eight rows covers all the banks.
constexpr int ROW_BYTES = AB_STEP_VECTORS * AB_VECTOR_BYTES;

AB_DEVICE uint32_t swizzled_offset(int row, int vector) {
    return row * ROW_BYTES + (vector ^ (row % 8)) * AB_VECTOR_BYTES;
}

// Loads four matrices of 8 rows by one vector. Lanes 8i to 8i + 7 give the addresses of matrix i's rows.
AB_DEVICE void ldmatrix(uint32_t (&to)[4], uint32_t address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address)
                 : "memory");
}

AB_DEVICE void ldmatrix_transposed(uint32_t (&to)[4], uint32_t address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address)
                 : "memory");
}

// The row and vector that a lane addresses to load 16 rows by two vectors: as one A, or as two Bs of 8 rows.
struct FragmentLane {
    int row, vector;
};

AB_DEVICE FragmentLane lane_of_a(int lane) {
    return {lane % 16, lane / 16};
}

AB_DEVICE FragmentLane lane_of_b(int lane) {
    return {lane % 8 + lane / 16 * 8, lane / 8 % 2};
}

// Computes accumulators[16 x 8] += A[16 rows] B[8 rows]' over two vectors of K. Thread l of the warp holds
// columns 2 (l % 4) and the next, of row l / 4 (in accumulators 0 and 1) and of row l / 4 + 8.
template <class T>
AB_DEVICE void mma_sync(float (&accumulators)[4], const uint32_t (&a)[4], const uint32_t *b);
template <class T>
AB_DEVICE void mma_sync(uint32_t (&accumulators)[4], const uint32_t (&a)[4], const uint32_t *b);

#if __CUDA_ARCH__ >= 800
#define AB_MMA_SYNC(T, Sum, held, shape, types)                                                              \
    template <>                                                                                              \
    AB_DEVICE void mma_sync<T>(Sum(&accumulators)[4], const uint32_t(&a)[4], const uint32_t *b) {            \
        asm("mma.sync.aligned." shape ".row.col." types                                                      \
            " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                               \
            : held(accumulators[0]), held(accumulators[1]), held(accumulators[2]), held(accumulators[3])     \
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));                             \
    }
AB_MMA_SYNC(f16, float, "+f", "m16n8k16", "f32.f16.f16.f32")
AB_MMA_SYNC(bf16, float, "+f", "m16n8k16", "f32.bf16.bf16.f32")
AB_MMA_SYNC(tf32, float, "+f", "m16n8k8", "f32.tf32.tf32.f32")
AB_MMA_SYNC(e4m3, float, "+f", "m16n8k32", "f32.e4m3.e4m3.f32")
AB_MMA_SYNC(u8, uint32_t, "+r", "m16n8k32", "s32.u8.s8.s32")
AB_MMA_SYNC(s8, uint32_t, "+r", "m16n8k32", "s32.s8.s8.s32")
#else
// sm_75 multiplies only float16 and integers, one vector of K at a time. It takes 8 rows of integers.
template <>
AB_DEVICE void mma_sync<f16>(float (&accumulators)[4], const uint32_t (&a)[4], const uint32_t *b) {
#pragma unroll
    for (int vector = 0; vector < 2; vector++)
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
            "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(accumulators[0]), "+f"(accumulators[1]), "+f"(accumulators[2]), "+f"(accumulators[3])
            : "r"(a[2 * vector]), "r"(a[2 * vector + 1]), "r"(b[vector]));
}

#define AB_MMA_SYNC(T)                                                                                       \
    template <>                                                                                              \
    AB_DEVICE void mma_sync<T>(uint32_t(&accumulators)[4], const uint32_t(&a)[4], const uint32_t *b) {       \
        _Pragma("unroll") for (int i = 0; i < 4; i++) asm(                                                   \
            "mma.sync.aligned.m8n8k16.row.col.s32." #T ".s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};" :           \
            "+r"(accumulators[i % 2 * 2]), "+r"(accumulators[i % 2 * 2 + 1]) : "r"(a[i]), "r"(b[i / 2]));    \
    }
AB_MMA_SYNC(u8)
AB_MMA_SYNC(s8)
#endif
#undef AB_MMA_SYNC
