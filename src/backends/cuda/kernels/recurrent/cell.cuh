// The arithmetic of the recurrent cells of primitive.h, for one hidden unit.
#pragma once

#include "backends/cuda/kernels/elementwise/activation.cuh"

__device__ __noinline__ inline float cell_function(ab_cell_function function, float alpha, float beta,
                                                   float x) {
    switch (function) {
    case AB_CELL_SIGMOID: return sigmoid(x);
    case AB_CELL_TANH: return tanhf(x);
    case AB_CELL_RELU: return relu(x);
    case AB_CELL_AFFINE: return fmaf(alpha, x, beta);
    case AB_CELL_LEAKY_RELU: return x < 0 ? alpha * x : x;
    case AB_CELL_THRESHOLDED_RELU: return x <= alpha ? 0 : x;
    case AB_CELL_SCALED_TANH: return alpha * tanhf(beta * x);
    case AB_CELL_HARD_SIGMOID: return clip(fmaf(alpha, x, beta), 0, 1);
    case AB_CELL_ELU: return x < 0 ? alpha * expm1f(x) : x;
    case AB_CELL_SOFTSIGN: return x / (1 + fabsf(x));
    default: return relu(x) + log1pf(expf(-fabsf(x)));
    }
}

// Calls `use` with a functor that applies activation number `which`. The usual ones need no branches, so a
// cell's gates overlap in the pipeline.
template <class Use> AB_DEVICE void with_cell_activations(const ab_recurrent_args &args, Use use) {
    if (args.has_usual_activations)
        return use([](int which, float x) { return which == 0 ? __fdividef(1, 1 + expf(-x)) : tanhf(x); });
    use([&](int which, float x) {
        const ab_cell_activation &own = args.params.activations[which];
        if (args.params.clip > 0 && which < 2)
            x = clip(x, -args.params.clip, args.params.clip);
        return cell_function(own.function, own.alpha, own.beta, x);
    });
}

constexpr int MOST_GATES = 4;

struct Unit {
    float hidden, cell, extra[3];
    float update; // a GRU's z, between the two halves of its step

    // The first half of the step of a GRU that resets before it multiplies. Returns the reset state.
    template <class Activate>
    AB_DEVICE float reset(Activate activate, const float (&x)[MOST_GATES], const float (&sums)[MOST_GATES]) {
        update = activate(0, x[0] + sums[0]);
        return activate(0, x[1] + sums[1]) * hidden;
    }

    // `x` and `sums` are the projections of the input and of the state.
    template <class Activate>
    AB_DEVICE void advance(const ab_recurrent_params &params, Activate activate, const float (&x)[MOST_GATES],
                           const float (&sums)[MOST_GATES]) {
        auto gate = [&](int number, float more = 0) { return activate(0, x[number] + sums[number] + more); };
        if (params.cell == AB_CELL_LSTM) {
            const float in = gate(0, extra[0] * cell), forget = gate(2, extra[2] * cell);
            cell = fmaf(params.couples_gates ? 1 - in : forget, cell, in * activate(1, x[3] + sums[3]));
            hidden = gate(1, extra[1] * cell) * activate(2, cell);
        } else if (params.cell == AB_CELL_PLAIN) {
            hidden = gate(0);
        } else {
            const bool late = params.cell == AB_CELL_GRU_LATE_RESET;
            const float kept = late ? gate(0) : update,
                        share = late ? gate(1) * (sums[2] + extra[0]) : sums[2];
            hidden = fmaf(kept, hidden, (1 - kept) * activate(1, x[2] + share));
        }
    }
};
