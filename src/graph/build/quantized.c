#include "graph/build/quantized.h"

#include "graph/ir/nodes.h"

// Most weights are quantised symmetrically, so that their zero point stands for an int8 of 0.
static bool is_all(const ab_syms *syms, const ab_value *bytes, uint8_t byte) {
    ab_layout layout;
    if (!bytes->data || !ab_value_static_layout(syms, bytes, &layout))
        return false;
    for (int64_t i = 0; i < ab_layout_elements(&layout); i++)
        if (((const uint8_t *)bytes->data)[i] != byte)
            return false;
    return true;
}

ab_steps ab_build_signed_steps(ab_builder *builder, ab_steps weights) {
    if (!ab_build_ok(builder))
        return (ab_steps){0};
    uint8_t shift = weights.steps->dtype == AB_UINT8 ? -INT8_MIN : 0;
    bool is_symmetric = weights.zero ? is_all(builder->graph->syms, weights.zero, shift) : shift == 0;
    if (shift) {
        ab_value *top_bit = ab_build_scalar(builder, AB_UINT8, shift);
        weights.steps =
            ab_build_cast(builder, ab_build_binary(builder, AB_OP_XOR, weights.steps, top_bit), AB_INT8);
    }
    if (is_symmetric)
        return (ab_steps){weights.steps, NULL};
    ab_value *zero =
        weights.zero ? ab_build_cast(builder, weights.zero, AB_INT32) : ab_build_scalar(builder, AB_INT32, 0);
    return (ab_steps){weights.steps,
                      ab_build_binary(builder, AB_OP_SUB, zero, ab_build_scalar(builder, AB_INT32, shift))};
}

ab_value *ab_build_integer_sums(ab_builder *builder, const ab_primitive *primitive, ab_steps x,
                                ab_steps weights) {
    weights = ab_build_signed_steps(builder, weights);
    if (!weights.steps || !ab_build_ok(builder))
        return NULL;
    ab_sym columns =
        ab_primitive_convolves(primitive) ? weights.steps->shape.dims[0] : ab_last_dim(weights.steps);
    ab_value *inputs[] = {x.steps, weights.steps, [AB_INTEGER_ROW_ZERO] = x.zero,
                          [AB_INTEGER_COLUMN_ZERO] =
                              weights.zero ? ab_build_expand(builder, weights.zero, &(ab_shape){1, {columns}})
                                           : NULL};
    ab_primitive sums = *primitive;
    ab_integer_params_of(&sums)->output = AB_INT32;
    return ab_build_primitive(builder, &sums, inputs, AB_COUNT_OF(inputs), NULL);
}

bool ab_integer_conv_pays(const ab_syms *syms, const ab_value *weights, int64_t groups) {
    enum { FEWEST_FILTERS = 8 }; // of a group
    int64_t filters;
    return groups == 1 || !ab_sym_as_constant(syms, weights->shape.dims[0], &filters) ||
           filters / groups >= FEWEST_FILTERS;
}
