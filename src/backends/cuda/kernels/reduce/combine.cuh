// Combining elements whose type is known only at run time, for reductions and scatters.
#pragma once

#include "backends/cuda/kernels/elementwise/element.cuh"

// The operations on V, the type in which a reduction is accumulated.
template <class V> struct Carried {
    static AB_DEVICE V load(int dtype, const void *x, int64_t offset) {
        return V(load_integer(dtype, x, offset));
    }
    static AB_DEVICE void store(int dtype, void *output, int64_t offset, V value) {
        store_integer(dtype, output, offset, int64_t(value));
    }
    static AB_DEVICE V extreme(int dtype, bool greatest) {
        return V(greatest ? greatest_integer(dtype) : least_integer(dtype));
    }
    static AB_DEVICE V add(V a, V b) {
        return V(uint64_t(a) + uint64_t(b));
    }
    static AB_DEVICE V multiply(V a, V b) {
        return V(uint64_t(a) * uint64_t(b));
    }
    static AB_DEVICE V mean(V sum, int64_t count) {
        return count == 0 ? 0 : sum / V(count);
    }
};

template <class F> struct CarriedFloat {
    static AB_DEVICE F load(int dtype, const void *x, int64_t offset) {
        return sizeof(F) == sizeof(double) ? static_cast<const F *>(x)[offset] : load_float(dtype, x, offset);
    }
    static AB_DEVICE void store(int dtype, void *output, int64_t offset, F value) {
        if constexpr (sizeof(F) == sizeof(double))
            static_cast<F *>(output)[offset] = value;
        else
            store_float(dtype, output, offset, value);
    }
    static AB_DEVICE F extreme(int, bool greatest) {
        return greatest ? INFINITY : -INFINITY;
    }
    static AB_DEVICE F add(F a, F b) {
        return a + b;
    }
    static AB_DEVICE F multiply(F a, F b) {
        return a * b;
    }
    static AB_DEVICE F mean(F sum, int64_t count) {
        return sum / F(count);
    }
};

template <> struct Carried<float> : CarriedFloat<float> {};
template <> struct Carried<double> : CarriedFloat<double> {};

template <class V> AB_DEVICE V combine(ab_reduction reduction, V a, V b) {
    switch (reduction) {
    case AB_MAX: return Greatest()(a, b);
    case AB_MIN: return Least()(a, b);
    case AB_PRODUCT: return Carried<V>::multiply(a, b);
    default: return Carried<V>::add(a, b);
    }
}
