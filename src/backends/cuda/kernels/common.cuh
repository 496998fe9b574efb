// What all kernels share: programmatic dependent launch (PDL), index arithmetic and the float types.
#pragma once

#include "backends/cuda/kernels/params.h"

#define AB_DEVICE __device__ __forceinline__

#define AB_KERNEL(name, Args, ...)                                                                           \
    extern "C" __global__ void __launch_bounds__(__VA_ARGS__)                                                \
        ab_##name(const __grid_constant__ ab_addresses at, const __grid_constant__ Args args)

// A kernel for each half or float type, from the function template of the same name.
#define AB_HALF_KERNELS(name, Args, ...)                                                                     \
    AB_KERNEL(name##_f16, Args, __VA_ARGS__) {                                                               \
        name<f16>(at, args);                                                                                 \
    }                                                                                                        \
    AB_KERNEL(name##_bf16, Args, __VA_ARGS__) {                                                              \
        name<bf16>(at, args);                                                                                \
    }
#define AB_FLOAT_KERNELS(name, Args, ...)                                                                    \
    AB_KERNEL(name##_f32, Args, __VA_ARGS__) {                                                               \
        name<float>(at, args);                                                                               \
    }                                                                                                        \
    AB_HALF_KERNELS(name, Args, __VA_ARGS__)

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;

template <bool FIRST, class A, class B> struct Choice { using Type = A; };
template <class A, class B> struct Choice<false, A, B> { using Type = B; };
template <bool FIRST, class A, class B> using Either = typename Choice<FIRST, A, B>::Type;

constexpr unsigned ALL_LANES = 0xffffffff;
constexpr float LOG2_E = 1.44269504F;

// A `pdl_wait` for a long kernel on few SMs. The next kernel would wait on all the others, and keep other
// streams off them, so it may not launch early.
AB_DEVICE void pdl_wait_alone() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Waits until the previous kernel has finished. Under PDL (sm_90 and later) a kernel starts while its
// predecessor still runs, so every thread must call this before it writes anything, or reads anything but
// weights. The next kernel is allowed to launch only after the wait, so that at most one kernel waits on the
// chip.
AB_DEVICE void pdl_wait() {
    pdl_wait_alone();
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// A barrier for all the threads of a cluster that have not exited. Before sm_90 a cluster is one block.
AB_DEVICE void cluster_sync() {
#if __CUDA_ARCH__ >= 900
    asm volatile("barrier.cluster.arrive.release;\n barrier.cluster.wait.acquire;" ::: "memory");
#else
    __syncthreads();
#endif
}

// Prefetches into L2. This is safe before `pdl_wait` for any operand, because all writes go through L2.
AB_DEVICE void prefetch(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

template <class T> AB_DEVICE T *shared_memory() {
    extern __shared__ __align__(1024) unsigned char shared_bytes[]; // wgmma's swizzle needs this
    return reinterpret_cast<T *>(shared_bytes);
}

template <class T> AB_DEVICE const T *input(const ab_addresses &at, int position) {
    return static_cast<const T *>(at.inputs[position]);
}

// A kernel with several results has the others among its inputs.
template <class T> AB_DEVICE T *second_output(const ab_addresses &at, int position) {
    return const_cast<T *>(input<T>(at, position));
}

// Reports a bad index in a row. The threads that race here all store the same tag.
AB_DEVICE void raise_fault(const ab_addresses &at, int64_t row, uint32_t tag) {
    volatile uint32_t *flag = at.faults + row;
    if (*flag == 0)
        *flag = tag;
}

AB_DEVICE bool is_aligned(const void *address, size_t bytes) {
    return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

AB_DEVICE int64_t thread_index() {
    return int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
}

// Both overloads divide `number` in place, and return the remainder.
AB_DEVICE uint32_t divmod(uint32_t &number, const ab_divisor &divisor) {
    uint32_t whole = number;
    number = (__umulhi(whole, divisor.multiplier) + whole) >> divisor.shift;
    return whole - number * divisor.value;
}

AB_DEVICE int64_t divmod(int64_t &number, int64_t divisor) {
    int64_t whole = number;
    number = uint64_t(whole) / uint64_t(divisor);
    return whole - number * divisor;
}

// Calls `visit(axis, position)` for each coordinate of element number `index`.
template <class Visit> AB_DEVICE void for_each_axis(const ab_axes &axes, int64_t index, Visit visit) {
#pragma unroll 1
    for (int axis = axes.rank - 1; axis >= 0; axis--) {
        int64_t position = index;
        if (axis > 0 && axes.is_small) {
            uint32_t number = index;
            position = divmod(number, axes.divisors[axis]);
            index = number;
        } else if (axis > 0) {
            position = divmod(index, axes.dims[axis]);
        }
        visit(axis, position);
    }
}

AB_DEVICE int64_t offset_of(const ab_axes &axes, const ab_strides &strides, int64_t index) {
    int64_t offset = 0;
    for_each_axis(axes, index, [&](int axis, int64_t position) { offset += position * strides.along[axis]; });
    return offset;
}

// The half types, without the toolkit's headers, which take longer to compile than the kernels do.
struct f16 {
    uint16_t bits;
};

struct bf16 {
    uint16_t bits;
};

AB_DEVICE float widen(float value) {
    return value;
}

AB_DEVICE float widen(f16 value) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
    return wide;
}

AB_DEVICE float widen(bf16 value) {
    return __uint_as_float(uint32_t(value.bits) << 16);
}

template <class T> AB_DEVICE uint32_t narrow_pair(float low, float high);

template <> AB_DEVICE uint32_t narrow_pair<f16>(float low, float high) {
    uint32_t pair;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
#else
    asm("{ .reg .b16 low, high;\n"
        "  cvt.rn.f16.f32 low, %1;\n"
        "  cvt.rn.f16.f32 high, %2;\n"
        "  mov.b32 %0, {low, high}; }"
        : "=r"(pair)
        : "f"(low), "f"(high));
#endif
    return pair;
}

template <> AB_DEVICE uint32_t narrow_pair<bf16>(float low, float high) {
#if __CUDA_ARCH__ >= 800
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
#else
    auto round_to_even = [](float value) {
        uint32_t bits = __float_as_uint(value);
        return isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    };
    return round_to_even(low) | round_to_even(high) << 16;
#endif
}

template <class T> AB_DEVICE T narrow(float value) {
    if constexpr (sizeof(T) == sizeof(float))
        return value;
    else
        return T{uint16_t(narrow_pair<T>(value, 0))};
}

// Widens element `i` of an array of T that is packed into 32-bit words.
template <class T> AB_DEVICE float unpack(const uint32_t *words, int i) {
    if constexpr (sizeof(T) == sizeof(float))
        return __uint_as_float(words[i]);
    else
        return widen(T{uint16_t(words[i / 2] >> (i % 2 * 16))});
}

// N neighbouring elements as they lie in memory. They are widened only when used, so that a load can be
// issued long before.
template <class T, int N> struct Vec {
    static constexpr int BYTES = N * sizeof(T), ALIGNMENT = BYTES < AB_VECTOR_BYTES ? BYTES : AB_VECTOR_BYTES;
    alignas(ALIGNMENT) uint32_t words[BYTES / 4];

    AB_DEVICE float operator[](int i) const {
        return unpack<T>(words, i);
    }
};

template <class T> using Vec8 = Vec<T, AB_VEC8>;

// Loads a Vec of which only the first `count` elements exist. The rest read as 0. `count` may be negative, or
// more than N.
template <int N, class T> AB_DEVICE Vec<T, N> load_vec(const T *from, int64_t count) {
    if (count >= N && is_aligned(from, Vec<T, N>::ALIGNMENT))
        return *reinterpret_cast<const Vec<T, N> *>(from);
    Vec<T, N> vec = {};
#pragma unroll
    for (int i = 0; i < N; i++) {
        if (i >= count)
            break;
        if constexpr (sizeof(T) == sizeof(float))
            vec.words[i] = __float_as_uint(from[i]);
        else
            vec.words[i / 2] |= uint32_t(from[i].bits) << (i % 2 * 16);
    }
    return vec;
}

template <class T> AB_DEVICE Vec8<T> load_vec8(const T *from, int64_t count) {
    return load_vec<AB_VEC8>(from, count);
}

template <class T, int N> AB_DEVICE Vec<T, N> narrow_vec(const float (&values)[N]) {
    Vec<T, N> vec;
#pragma unroll
    for (int i = 0; i < vec.BYTES / 4; i++) {
        if constexpr (sizeof(T) == sizeof(float))
            vec.words[i] = __float_as_uint(values[i]);
        else
            vec.words[i] = narrow_pair<T>(values[2 * i], values[2 * i + 1]);
    }
    return vec;
}

template <class T> AB_DEVICE Vec8<T> ones() {
    return narrow_vec<T, AB_VEC8>({1, 1, 1, 1, 1, 1, 1, 1});
}

// Stores the first `count` values, or all if it is larger.
template <class T, int N> AB_DEVICE void store_vec(T *to, int64_t count, const float (&values)[N]) {
    if (count >= N && is_aligned(to, Vec<T, N>::ALIGNMENT)) {
        *reinterpret_cast<Vec<T, N> *>(to) = narrow_vec<T>(values);
        return;
    }
#pragma unroll
    for (int i = 0; i < N; i++)
        if (i < count)
            to[i] = narrow<T>(values[i]);
}

template <class F, int N, class Function> AB_DEVICE void transform(F (&values)[N], Function function) {
#pragma unroll
    for (int i = 0; i < N; i++)
        values[i] = function(values[i]);
}

// Computes 2^exponent to within two units in the last place. Results under 2^-126 are flushed to 0.
AB_DEVICE float power_of_two(float exponent) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
    return exponent;
}

struct Sum {
    template <class V> AB_DEVICE V operator()(V a, V b) const {
        return a + b;
    }
};

// A maximum and a minimum that pass NaN on. From sm_80 on, they take one instruction for float32.
struct Greatest {
    template <class V> AB_DEVICE V operator()(V a, V b) const {
        return a > b || a != a ? a : b;
    }
#if __CUDA_ARCH__ >= 800
    AB_DEVICE float operator()(float a, float b) const {
        asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
        return a;
    }
#endif
};

struct Least {
    template <class V> AB_DEVICE V operator()(V a, V b) const {
        return a < b || a != a ? a : b;
    }
#if __CUDA_ARCH__ >= 800
    AB_DEVICE float operator()(float a, float b) const {
        asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
        return a;
    }
#endif
};

// Reduces over each group of `lanes` neighbouring threads of a warp, a power of two. All of them get the
// result.
template <class V, class Operation> AB_DEVICE V warp_reduce(V value, Operation combine, int lanes = AB_WARP) {
#pragma unroll
    for (int distance = AB_WARP / 2; distance > 0; distance /= 2)
        if (distance < lanes)
            value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}
