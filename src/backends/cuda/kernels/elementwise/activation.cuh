// Activation functions, for epilogues and elementwise programs alike.
#pragma once

#include "backends/cuda/kernels/common.cuh"

template <class F> AB_DEVICE F relu(F x) {
    return x < 0 ? F(0) : x;
}

AB_DEVICE float clip(float x, float least, float greatest) {
    return Least()(Greatest()(x, least), greatest);
}

template <class F> AB_DEVICE F sigmoid(F x) {
    return 1 / (1 + exp(-x));
}

// The sigmoid in four instructions, for results that are stored as a half type. Its relative error is under
// 1e-5.
AB_DEVICE float sigmoid_for_halves(float x) {
    float inverse = 1 + power_of_two(x * -LOG2_E);
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(inverse));
    return inverse;
}

template <class F> AB_DEVICE F gelu(F x) {
    return F(0.5) * x * (1 + erf(x * F(0.70710678118654752440)));
}

// GELU in a third of the instructions, for results that are stored as a half type. With t = |x| it is relu(x)
// - t Q(t), where Q is the normal distribution's tail, and log2 Q is nearly a polynomial. The fit is within
// 3e-7 of Q, which is as near as float32 comes by way of erf, and is relatively closer in the tail.
AB_DEVICE float gelu_for_halves(float x) {
    constexpr float TERMS[] = {
        3.094571e-5F, -7.38573028e-4F, 7.94041529e-3F, -5.31441495e-2F, -0.458994508F, -1.15112758F, -1};
    float t = fminf(fabsf(x), 8), logarithm = TERMS[0];
#pragma unroll
    for (int i = 1; i < int(sizeof TERMS / sizeof *TERMS); i++)
        logarithm = fmaf(logarithm, t, TERMS[i]);
    // This form of ReLU makes NaN of minus infinity, as ONNX's formula does.
    return fmaf(-t, power_of_two(logarithm), fmaf(0.5F, fabsf(x), 0.5F * x));
}

template <class F> AB_DEVICE F gelu_tanh(F x) {
    return F(0.5) * x * (1 + tanh(F(0.79788456080286535588) * (x + F(0.044715) * x * x * x)));
}

// Calls `use` with a functor that computes the activation for values that will be stored as T. Each functor
// makes another copy of the caller's unrolled epilogue, so activations of like form share one.
template <class T, class Use> AB_DEVICE void with_activation(const ab_activation_form &form, Use use) {
    constexpr bool IS_HALF = sizeof(T) < sizeof(float);
    switch (form.family) {
    case AB_FAMILY_CLIP: use([&](float x) { return clip(x, form.a, form.b); }); break;
    case AB_FAMILY_GELU: use([](float x) { return IS_HALF ? gelu_for_halves(x) : gelu(x); }); break;
    case AB_FAMILY_SIGMOID:
        use([&](float x) {
            constexpr float SATURATED = 1e4F; // bounding the square keeps 0 times infinity away
            float argument = x * fmaf(fminf(x * x, SATURATED), form.b, form.a);
            return (IS_HALF ? sigmoid_for_halves(argument) : sigmoid(argument)) * (form.times_x ? x : 1);
        });
        break;
    default:
        use([&](float x) {
            float gate =
                form.family == AB_FAMILY_STEP ? (x < 0 ? form.a : 1) : clip(fmaf(x, form.a, form.b), 0, 1);
            return gate * (form.times_x ? x : 1);
        });
    }
}

// Finishes sums that have their bias. `residual(i)` is read only `with_residual`.
template <int N, class Activation, class Residual>
AB_DEVICE void finish_values(const ab_activation_form &form, Activation activation, bool with_residual,
                             Residual residual, float (&values)[N]) {
    if (with_residual && !form.gated)
#pragma unroll
        for (int i = 0; i < N; i++)
            values[i] += residual(i);
    transform(values, activation);
    if (form.gated)
#pragma unroll
        for (int i = 0; i < N; i++)
            values[i] *= residual(i);
}

// The same, for a caller whose loop is not unrolled.
template <class T, int N, class Residual>
AB_DEVICE void finish_values(const ab_activation_form &form, bool with_residual, Residual residual,
                             float (&values)[N]) {
    with_activation<T>(
        form, [&](auto activation) { finish_values(form, activation, with_residual, residual, values); });
}
