// Random tensors. An element is a hash of its position, the node and the node's seed, so nothing is shared
// between requests, and the same inputs always give the same result.
#include <string.h>

#include "onnx/ops/formula.h"

enum { UNIFORM, NORMAL };
enum { FRACTION_BITS = 24 }; // what a float32 holds exactly

static ab_value *word(ab_op *op, uint64_t bits) {
    uint64_t *kept = ab_build_alloc(op->builder, 1, sizeof *kept);
    if (!kept)
        return NULL;
    *kept = bits;
    return ab_build_constant(op->builder, AB_UINT64, 0, NULL, kept);
}

static ab_value *shift_down(ab_op *op, ab_value *x, int bits) {
    return over(op, x, word(op, (uint64_t)1 << bits));
}

// The SplitMix64 generator, whose state after any number of steps is one sum away. Its last shift is left
// out, since that only stirs bits which are not used.
static ab_value *random_words(ab_op *op, const ab_shape *shape) {
    float seed = ab_op_float(op, "seed", 0);
    uint32_t seed_bits;
    memcpy(&seed_bits, &seed, sizeof seed_bits);
    uint64_t stream =
        ((uint64_t)seed_bits << 32 | (uint32_t)op->builder->graph->value_count) * 0xD1342543DE82EF95U;
    ab_value *x = ab_build_positions(op->builder, ab_shape_product(op->syms, shape, 0, shape->rank));
    x = plus(op, times(op, as_type(op, x, AB_UINT64), word(op, 0x9E3779B97F4A7C15U)), word(op, stream));
    x = times(op, combine(op, AB_OP_XOR, x, shift_down(op, x, 30)), word(op, 0xBF58476D1CE4E5B9U));
    return times(op, combine(op, AB_OP_XOR, x, shift_down(op, x, 27)), word(op, 0x94D049BB133111EBU));
}

// From 0 up to but not including 1, out of the words' highest bits (number 0) or the next (number 1).
static ab_value *fraction(ab_op *op, ab_value *words, int number) {
    ab_value *bits = combine(op, AB_OP_AND, shift_down(op, words, 64 - (number + 1) * FRACTION_BITS),
                             word(op, (1 << FRACTION_BITS) - 1));
    return scaled(op, as_type(op, bits, AB_FLOAT32), 1.0 / (1 << FRACTION_BITS));
}

// Box and Muller's transform.
static ab_value *standard_normal(ab_op *op, ab_value *words) {
    ab_value *positive = shifted(op, apply(op, AB_OP_NEG, fraction(op, words, 0)), 1);
    ab_value *radius = apply(op, AB_OP_SQRT, scaled(op, apply(op, AB_OP_LOG, positive), -2));
    return times(op, radius, apply(op, AB_OP_COS, scaled(op, fraction(op, words, 1), 2 * AB_PI)));
}

static ab_value *draw(ab_op *op) {
    const ab_value *model = ab_op_input(op, 0);
    if (!model && !ab_op_attribute(op, "shape", AB_ATTRIBUTE_INTS))
        return AB_OP_INVALID(op, "attribute \"shape\" is missing");
    if (op->builder->skipped != AB_SYM_ZERO) // each of the branch's results would draw for itself
        return AB_OP_UNSUPPORTED(op, "random numbers inside a branch are not supported");
    if (op->builder->loop) // each trip would draw the same
        return AB_OP_UNSUPPORTED(op, "random numbers inside a loop that is not unrolled are not supported");
    ab_shape shape = model ? model->shape : ab_op_shape(op, ab_op_ints(op, "shape"));
    ab_dtype dtype = ab_import_dtype(op->importer, ab_op_int(op, "dtype", model ? model->dtype : AB_FLOAT32));
    if (!ab_dtype_is_float(dtype))
        return AB_OP_INVALID(op, "it does not give %s", ab_dtype_name(dtype));
    ab_value *words = random_words(op, &shape);
    bool normal = op->variant == NORMAL;
    double offset = ab_op_float(op, normal ? "mean" : "low", 0);
    double spread = normal ? ab_op_float(op, "scale", 1) : ab_op_float(op, "high", 1) - offset;
    ab_value *numbers =
        shifted(op, scaled(op, normal ? standard_normal(op, words) : fraction(op, words, 0), spread), offset);
    return ab_build_reshape(op->builder, as_type(op, numbers, dtype), &shape);
}

const ab_operator ab_noise_operators[] = {
    {"RandomNormal", draw, 0, 0, NORMAL},
    {"RandomNormalLike", draw, 1, 1, NORMAL},
    {"RandomUniform", draw, 0, 0, UNIFORM},
    {"RandomUniformLike", draw, 1, 1, UNIFORM},
    {0},
};
