// What products and convolutions share: weights of a fitting size, and an epilogue.
#ifndef AB_CONFORMANCE_EPILOGUE_H
#define AB_CONFORMANCE_EPILOGUE_H

#include <math.h>

#include "trial.h"

// An epilogue's number is a sum: a bias or none, then a residual, a gate or neither, and then an activation.
enum { WITH_BIAS = 1, WITH_RESIDUAL = 2, WITH_GATE = 4, EPILOGUE_FORMS = 6 };
enum { EPILOGUE_COUNT = EPILOGUE_FORMS * AB_ACTIVATION_COUNT };
#define WITH(activation) (EPILOGUE_FORMS * AB_ACTIVATION_##activation)

static inline int random_epilogue(void) {
    return one_in(3) ? 0 : (int)random_between(0, EPILOGUE_COUNT - 1);
}

// Weights up to this size give sums with a deviation near 1, where the activations bend.
static inline double weight_bound(int64_t terms) {
    return 3 / sqrt((double)terms + 1);
}

// The parameters put the bends among sums with a deviation near 1.
static inline ab_epilogue_params with_random_parameters(ab_activation activation) {
    ab_epilogue_params params = {.activation = activation};
    if (activation == AB_ACTIVATION_LEAKY_RELU) {
        params.alpha = (float)random_real(-0.5, 1.1);
    } else if (activation == AB_ACTIVATION_CLIP) {
        params.alpha = one_in(4) ? -INFINITY : (float)random_real(-1, 0.25);
        params.beta = one_in(4) ? INFINITY : (float)random_real(0.25, 1);
    } else if (activation == AB_ACTIVATION_HARD_SIGMOID || activation == AB_ACTIVATION_HARD_SWISH) {
        params.alpha = (float)random_real(0.15, 1);
        params.beta = (float)random_real(0.25, 0.75);
    }
    return params;
}

// For a trial that has its output. Integers get no activation, and a residual in the place of a gate.
static inline void add_epilogue(trial *t, int epilogue, style residual_style) {
    ab_layout output = t->step.output.layout;
    ab_primitive *primitive = &t->step.primitive;
    output.dtype = t->dtype; // an integer product may give bytes
    int form = epilogue % EPILOGUE_FORMS;
    if (form & WITH_BIAS)
        trial_constant(t, AB_MATMUL_BIAS, SHAPE(t->dtype, row_length(&output)), -1, 1);
    if (form & (WITH_RESIDUAL | WITH_GATE))
        trial_input(t, AB_MATMUL_RESIDUAL, restyle(output, residual_style), -1, 1);
    ab_epilogue_params params = with_random_parameters(epilogue / EPILOGUE_FORMS);
    params.gated = (form & WITH_GATE) != 0;
    if (ab_dtype_is_float(t->dtype))
        *ab_epilogue_of(primitive) = params;
}

// Puts NaN into the bias and the residual, where the epilogue has them. The trial must be small, because a
// large one is checked by samples, and must be finite elsewhere.
static inline void spoil_epilogue(trial *t) {
    for (int input = AB_MATMUL_BIAS; input <= AB_MATMUL_RESIDUAL; input++) {
        const ab_operand *operand = &t->step.inputs[input];
        if (ab_operand_present(operand))
            trial_set(t, input, random_between(0, ab_layout_elements(&operand->layout) - 1), NAN);
    }
}

#endif
