// Hopper's asynchronous tensor-core instruction, wgmma. A warpgroup of four warps multiplies 64 rows of A,
// from shared memory or registers, by all the rows of B, from shared memory. Each warp gets 16 rows of
// accumulators, in the layout of `mma_sync`.
#pragma once

#include "backends/cuda/kernels/arch/mma.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool HAS_WGMMA = true;
#else
constexpr bool HAS_WGMMA = false;
#endif

constexpr int WARPGROUP = 4 * AB_WARP, WARPGROUP_ROWS = 64;

// The matrix descriptor for rows in the 128-byte swizzle, in groups of eight that are aligned to 1024 bytes.
// Adding n to it moves it n vectors on. A transposed B that is wider than one row continues in another panel
// of such rows, `panel_bytes` further.
AB_DEVICE uint64_t smem_descriptor(uint32_t address, uint32_t panel_bytes = AB_VECTOR_BYTES) {
    constexpr uint64_t SWIZZLE_128B = uint64_t(1) << 62, GROUP_STRIDE = uint64_t(1024 / AB_VECTOR_BYTES)
                                                                        << 32;
    return SWIZZLE_128B | GROUP_STRIDE | panel_bytes / AB_VECTOR_BYTES << 16 |
           (address & 0x3ffff) / AB_VECTOR_BYTES;
}

// Makes this thread's writes to shared memory visible to the async proxy, through which wgmma and TMA read.
// Call it before the barrier that publishes them.
AB_DEVICE void fence_proxy_async() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Keeps the compiler from moving its own uses of these registers across this point, since wgmma reads and
// writes them asynchronously.
AB_DEVICE void fence_registers(float &value) {
    asm volatile("" : "+f"(value)::"memory");
}

AB_DEVICE void fence_registers(uint32_t &value) {
    asm volatile("" : "+r"(value)::"memory");
}

template <class T, int N> AB_DEVICE void fence_registers(T (&values)[N]) {
#pragma unroll
    for (int i = 0; i < N; i++)
        fence_registers(values[i]);
}

// Comes between the thread's own use of some registers and a wgmma's.
template <class... Arrays> AB_DEVICE void wgmma_fence(Arrays &...registers) {
    (fence_registers(registers), ...);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

AB_DEVICE void wgmma_commit() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all but the latest PENDING groups, after which the thread may use `registers` again.
template <int PENDING, class... Arrays> AB_DEVICE void wgmma_wait(Arrays &...registers) {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
    (fence_registers(registers), ...);
}

// A warpgroup that only loads gives registers back, so that those which multiply can have more than an even
// share.
template <int COUNT> AB_DEVICE void release_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT> AB_DEVICE void claim_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

// These issue d[64 x 8 N] = A B' + (adds ? d : 0), over two vectors of K. A is a descriptor, or fragments as
// for `mma_sync`. A transposed B, which only half types may have, has a row for each position along K.
template <class T, int N> AB_DEVICE void wgmma(float (&d)[N][4], uint64_t a, uint64_t b, bool adds);
template <class T, int N> AB_DEVICE void wgmma(uint32_t (&d)[N][4], uint64_t a, uint64_t b, bool adds);
template <class T, int N>
AB_DEVICE void wgmma(float (&d)[N][4], const uint32_t (&a)[4], uint64_t b, bool adds);
template <class T, int N>
AB_DEVICE void wgmma_transposed(float (&d)[N][4], const uint32_t (&a)[4], uint64_t b, bool adds);

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// clang-format off
#define AB_D_8(held, n) held(d[n][0]), held(d[n][1]), held(d[n][2]), held(d[n][3])
#define AB_D_32(held, n) AB_D_8(held, n), AB_D_8(held, n + 1), AB_D_8(held, n + 2), AB_D_8(held, n + 3)
#define AB_D_64(held, n) AB_D_32(held, n), AB_D_32(held, n + 4)
#define AB_D_128(held, n) AB_D_64(held, n), AB_D_64(held, n + 8)
#define AB_D_192(held, n) AB_D_128(held, n), AB_D_64(held, n + 16)
#define AB_D_256(held, n) AB_D_128(held, n), AB_D_128(held, n + 16)
#define AB_NAMES_32 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define AB_NAMES_64 AB_NAMES_32                                                                              \
    ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define AB_NAMES_128 AB_NAMES_64                                                                             \
    ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"                       \
    ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define AB_NAMES_192 AB_NAMES_128                                                                            \
    ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"                       \
    ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define AB_NAMES_256 AB_NAMES_192                                                                            \
    ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111"           \
    ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"

#define AB_WGMMA_TEXT(columns, form, adds, operands, options)                                                \
    "{ .reg .pred adds;\n setp.ne.b32 adds, " adds ", 0;\n"                                                  \
    "wgmma.mma_async.sync.aligned.m64n" #columns form " {" AB_NAMES_##columns "}, " operands ", adds"        \
    options "; }"
// The last six arguments number the operands that follow the accumulators.
#define AB_WGMMA_FROM_SHARED(T, Sum, held, columns, form, options, n0, n1, n2, ...)                          \
    template <> AB_DEVICE void wgmma<T>(Sum (&d)[columns / 8][4], uint64_t a, uint64_t b, bool adds) {       \
        asm volatile(AB_WGMMA_TEXT(columns, form, "%" #n0, "%" #n2 ", %" #n1, options)                       \
                     : AB_D_##columns(held, 0) : "r"(int(adds)), "l"(b), "l"(a) : "memory");                 \
    }
#define AB_WGMMA_FROM_REGISTERS(name, T, columns, form, options, n0, n1, n2, n3, n4, n5)                     \
    template <>                                                                                              \
    AB_DEVICE void name<T>(float (&d)[columns / 8][4], const uint32_t (&a)[4], uint64_t b, bool adds) {      \
        asm volatile(AB_WGMMA_TEXT(columns, form, "%" #n0,                                                   \
                                   "{%" #n2 ", %" #n3 ", %" #n4 ", %" #n5 "}, %" #n1, options)               \
                     : AB_D_##columns("+f", 0)                                                               \
                     : "r"(int(adds)), "l"(b), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]) : "memory");       \
    }
#define AB_HALF_WGMMAS(T, columns, ...)                                                                      \
    AB_WGMMA_FROM_SHARED(T, float, "+f", columns, "k16.f32." #T "." #T, ", 1, 1, 0, 0", __VA_ARGS__)         \
    AB_WGMMA_FROM_REGISTERS(wgmma_transposed, T, columns, "k16.f32." #T "." #T, ", 1, 1, 1", __VA_ARGS__)
#define AB_WGMMAS(columns, ...)                                                                              \
    AB_HALF_WGMMAS(f16, columns, __VA_ARGS__) AB_HALF_WGMMAS(bf16, columns, __VA_ARGS__)                     \
    AB_WGMMA_FROM_SHARED(tf32, float, "+f", columns, "k8.f32.tf32.tf32", ", 1, 1", __VA_ARGS__)              \
    AB_WGMMA_FROM_REGISTERS(wgmma, tf32, columns, "k8.f32.tf32.tf32", ", 1, 1", __VA_ARGS__)                 \
    AB_WGMMA_FROM_SHARED(e4m3, float, "+f", columns, "k32.f32.e4m3.e4m3", ", 1, 1", __VA_ARGS__)             \
    AB_WGMMA_FROM_SHARED(u8, uint32_t, "+r", columns, "k32.s32.u8.s8", "", __VA_ARGS__)                      \
    AB_WGMMA_FROM_SHARED(s8, uint32_t, "+r", columns, "k32.s32.s8.s8", "", __VA_ARGS__)
AB_WGMMAS(32, 16, 17, 18, 19, 20, 21)
AB_WGMMAS(64, 32, 33, 34, 35, 36, 37)
AB_WGMMAS(128, 64, 65, 66, 67, 68, 69)
AB_WGMMAS(192, 96, 97, 98, 99, 100, 101)
AB_WGMMAS(256, 128, 129, 130, 131, 132, 133)
// clang-format on
#endif

// Issues and commits a warpgroup's wgmma instructions for one stage of a GEMM. Its M blocks of 64 rows of A
// start at `a` in shared memory, and B at `b`.
template <class T, class Accumulator, int M, int N>
AB_DEVICE void wgmma_stage(Accumulator (&accumulators)[M][N][4], uint32_t a, uint32_t b, bool adds = true) {
    wgmma_fence(accumulators);
#pragma unroll
    for (int vector = 0; vector < AB_STEP_VECTORS; vector += 2)
#pragma unroll
        for (int m = 0; m < M; m++)
            wgmma<T>(accumulators[m], smem_descriptor(a) + m * WARPGROUP_ROWS * AB_STEP_VECTORS + vector,
                     smem_descriptor(b) + vector, adds || vector > 0);
    wgmma_commit();
}
