// What products and convolutions share: weights of a fitting size, and an epilogue.
#ifndef AB_CONFORMANCE_EPILOGUE_H
#define AB_CONFORMANCE_EPILOGUE_H

#include <math.h>

#include "trial.h"

// An epilogue's number has a bit for the bias, a bit for the residual, and the activation above them.
enum { WITH_BIAS = 1, WITH_RESIDUAL = 2, EPILOGUE_COUNT = 4 * (AB_ACTIVATION_SILU + 1) };
#define WITH(activation) (4 * AB_ACTIVATION_##activation)

static inline int random_epilogue(void) {
    return one_in(3) ? 0 : (int)random_between(0, EPILOGUE_COUNT - 1);
}

// Weights up to this size give sums with a deviation near 1, where the activations bend.
static inline double weight_bound(int64_t terms) {
    return 3 / sqrt((double)terms + 1);
}

// For a trial that has its output. Integers get no activation.
static inline void add_epilogue(trial *t, int epilogue, style residual_style) {
    ab_layout output = t->step.output.layout;
    ab_primitive *primitive = &t->step.primitive;
    if (epilogue & WITH_BIAS)
        trial_constant(t, AB_MATMUL_BIAS, SHAPE(t->dtype, row_length(&output)), -1, 1);
    if (epilogue & WITH_RESIDUAL)
        trial_input(t, AB_MATMUL_RESIDUAL, restyle(output, residual_style), -1, 1);
    if (ab_dtype_is_float(t->dtype))
        *(primitive->kind == AB_CONV ? &primitive->conv.epilogue.activation
                                     : &primitive->matmul.epilogue.activation) = epilogue / 4;
}

#endif
