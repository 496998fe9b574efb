// Building integer products, for the importer's integer operators and for the pass that finds them in QDQ
// files.
#ifndef AB_GRAPH_BUILD_QUANTIZED_H
#define AB_GRAPH_BUILD_QUANTIZED_H

#include "graph/build/builder.h"

// Bytes of either sign, and their zero point, which has the same type or is absent.
typedef struct ab_steps {
    ab_value *steps, *zero;
} ab_steps;

// The same weights as the primitives take them: int8, with an int32 zero point that is absent if it is all 0.
ab_steps ab_build_signed_steps(ab_builder *builder, ab_steps weights);

// The int32 sums of an integer matmul or convolution. The weights' zero point is a scalar or has one element
// for each column.
ab_value *ab_build_integer_sums(ab_builder *builder, const ab_primitive *primitive, ab_steps x,
                                ab_steps weights);

// Whether a convolution's groups are wide enough to fill the integer kernels. The weights are [O, KH, KW, C].
bool ab_integer_conv_pays(const ab_syms *syms, const ab_value *weights, int64_t groups);

#endif
