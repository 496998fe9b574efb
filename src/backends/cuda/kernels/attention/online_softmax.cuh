// The online softmax of every attention kernel. `args` are a kernel's own, whose `params` have the guard.
#pragma once

#include "backends/cuda/kernels/common.cuh"

// One query's softmax over the keys so far. Weights are relative to the greatest score.
struct OnlineSoftmax {
    float greatest = -INFINITY;
    float total = 0; // the sum of the weights; each thread of a query may hold a part

    // Whether a NaN or +infinity has come up, and the guard therefore makes all of the row's weights 0.
    template <class Args> AB_DEVICE bool is_zeroed(const Args &args) const {
        return args.params.guard == AB_GUARD_ALL_NAN_ROWS && !(greatest < INFINITY);
    }

    // Returns exp(score - greatest). The subtraction comes before the scaling, because a mask of the lowest
    // float would overflow if it were scaled on its own.
    template <class Args> AB_DEVICE float weigh(const Args &args, float score) const {
        return is_zeroed(args) ? 0 : power_of_two((score - (greatest == -INFINITY ? 0 : greatest)) * LOG2_E);
    }

    // Updates the running maximum with `score`, and returns the factor that rescales all earlier weights.
    template <class Args> AB_DEVICE float raise(const Args &args, float score) {
        float before = greatest;
        greatest = Greatest()(greatest, score);
        float factor = weigh(args, before);
        total *= factor;
        return factor;
    }

    // `lanes` neighbouring threads hold the parts of the total.
    template <class Args> AB_DEVICE float normaliser(const Args &args, int keys, int lanes) const {
        float sum = warp_reduce(total, Sum(), lanes);
        return sum == 0 && (args.params.guard != AB_GUARD_NONE || keys == 0) ? 0 : 1 / sum;
    }
};
