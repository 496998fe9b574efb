// Activation functions, for epilogues and elementwise programs alike.
#pragma once

#include "backends/cuda/kernels/common.cuh"

template <class F> AB_DEVICE F relu(F x) {
    return x < 0 ? F(0) : x;
}

template <class F> AB_DEVICE F sigmoid(F x) {
    return 1 / (1 + exp(-x));
}

template <class F> AB_DEVICE F gelu(F x) {
    return F(0.5) * x * (1 + erf(x * F(0.70710678118654752440)));
}

template <class F> AB_DEVICE F gelu_tanh(F x) {
    return F(0.5) * x * (1 + tanh(F(0.79788456080286535588) * (x + F(0.044715) * x * x * x)));
}

template <class F, int N, class Function> AB_DEVICE void transform(F (&values)[N], Function function) {
#pragma unroll
    for (int i = 0; i < N; i++)
        values[i] = function(values[i]);
}

// Out of line, to keep these rarer forms from swelling every epilogue.
__device__ __noinline__ inline float activate_rare(ab_activation activation, float x) {
    return activation == AB_ACTIVATION_SILU ? x * sigmoid(x) : gelu_tanh(x);
}

template <int N> AB_DEVICE void activate(ab_activation activation, float (&values)[N]) {
    if (activation == AB_ACTIVATION_RELU)
        transform(values, [](float x) { return relu(x); });
    else if (activation == AB_ACTIVATION_GELU)
        transform(values, [](float x) { return gelu(x); });
    else if (activation != AB_ACTIVATION_NONE)
        transform(values, [=](float x) { return activate_rare(activation, x); });
}
