// This pass fuses what follows a matmul or a convolution into its epilogue: scales, biases, a residual and an
// activation. A per-channel scale, such as batch normalisation leaves, is folded into the weights. Fusing a
// scale or a second bias changes the rounding, so neither is fused if the result's last bit matters.
#include <math.h>

#include "graph/passes/common/match.h"
#include "graph/passes/common/rounding.h"

enum { WEIGHTS = AB_MATMUL_B, BIAS = AB_MATMUL_BIAS, ADDEND = AB_MATMUL_RESIDUAL };
_Static_assert((int)AB_CONV_WEIGHTS == WEIGHTS && (int)AB_CONV_BIAS == BIAS &&
                   (int)AB_CONV_RESIDUAL == ADDEND,
               "products and convolutions share their input positions");

enum { MOST_CANCELLATION = 256 }; // the factor by which two shifts may shrink as they merge

typedef struct producer {
    ab_rewriter *rewriter;
    const ab_value *output; // the producer's result before fusion
    ab_sketch sketch;
    bool is_exact; // the pattern's result needs the file's own roundings
} producer;

static ab_activation *activation_of(ab_primitive *primitive) {
    return primitive->kind == AB_CONV ? &primitive->conv.epilogue.activation
                                      : &primitive->matmul.epilogue.activation;
}

// Whether the value comes from a matmul or convolution whose epilogue can take more, and is used only by the
// pattern.
static bool open_producer(producer *self, const ab_value *value, size_t uses, const ab_value *result) {
    const ab_node *node = value->producer;
    if (!node || !(ab_node_computes(node, AB_MATMUL) || ab_node_computes(node, AB_CONV)) ||
        !ab_dtype_is_float(value->dtype) || ab_use_count(self->rewriter, value) != uses ||
        !ab_shape_equal(&value->shape, &result->shape) ||
        ab_is_constant_expression(self->rewriter->graph, value))
        return false;
    self->output = value;
    self->sketch = ab_sketch_of(node);
    self->is_exact = ab_needs_exact_rounding(self->rewriter, result);
    return *activation_of(&self->sketch.primitive) == AB_ACTIVATION_NONE;
}

static ab_value *close_producer(producer *self) {
    return ab_sketch_fuse(self->rewriter, &self->sketch, &self->output->shape);
}

static bool is_fixed_or_absent(const producer *self, const ab_value *value) {
    return !value || ab_is_constant_expression(self->rewriter->graph, value);
}

// Returns a per-channel or scalar operand as a vector, and NULL for any other operand.
static ab_value *per_channel(const producer *self, ab_value *operand) {
    if (ab_is_row_vector(operand, self->output))
        return ab_flatten_vector(self->rewriter, operand);
    if (!operand->data || !ab_is_single(&operand->shape))
        return NULL;
    ab_value *repeated = ab_build_expand(self->rewriter->builder, ab_flatten_vector(self->rewriter, operand),
                                         &(ab_shape){1, {ab_last_dim(self->output)}});
    return repeated && is_fixed_or_absent(self, repeated) ? repeated : NULL;
}

// Whether a second bias nearly cancels the first. In the model, adding the first has already rounded away
// digits that then matter, so merging the two would change the result.
static bool cancels(const producer *self, const ab_value *bias, const ab_value *merged) {
    const ab_syms *syms = self->rewriter->syms;
    return merged->data && ab_range_magnitude(ab_constant_range(syms, merged)) <
                               ab_range_magnitude(ab_constant_range(syms, bias)) / MOST_CANCELLATION;
}

// The epilogue adds the bias before the residual, so a bias that follows a residual is not fused.
static ab_value *fuse_shift(producer *self, ab_opcode opcode, ab_value *operand) {
    ab_builder *builder = self->rewriter->builder;
    ab_value **bias = &self->sketch.inputs[BIAS], *first = *bias;
    bool computed = first || opcode == AB_OP_SUB;
    if (self->sketch.inputs[ADDEND] || (first && self->is_exact) ||
        (computed && !(is_fixed_or_absent(self, first) && is_fixed_or_absent(self, operand))))
        return NULL;
    ab_value *shift = per_channel(self, operand);
    if (!shift)
        return NULL;
    if (first)
        *bias = ab_build_binary(builder, opcode, first, shift);
    else
        *bias = opcode == AB_OP_SUB ? ab_build_unary(builder, AB_OP_NEG, shift) : shift;
    return *bias && !(first && cancels(self, first, *bias)) ? close_producer(self) : NULL;
}

static ab_value *fuse_residual(producer *self, ab_value *operand, const ab_value *sum) {
    const ab_node *user = ab_some_user(self->rewriter, sum), *view = ab_viewed_by(operand);
    bool may_be_mask =
        user && ab_node_computes(user, AB_SOFTMAX) && ab_dtype_is_half(self->rewriter->target->dtype);
    bool needs_copy = view && (view->kind == AB_NODE_TRANSPOSE || view->kind == AB_NODE_EXPAND);
    if (self->sketch.inputs[ADDEND] || !ab_shape_equal(&operand->shape, &sum->shape) || may_be_mask ||
        needs_copy)
        return NULL;
    self->sketch.inputs[ADDEND] = operand;
    return close_producer(self);
}

// Whether the weights stay in range when multiplied by these factors, in whichever type they end up. In
// float16 underflow counts too, though a channel that is tiny beside the others may lose its digits.
static bool are_moderate(const ab_rewriter *rewriter, const ab_value *factors) {
    bool narrow =
        factors->dtype == AB_FLOAT16 || ab_target_arithmetic(rewriter->target, factors->dtype) == AB_FLOAT16;
    int64_t count = factors->data ? ab_constant_count(rewriter, factors) : 0;
    double largest = 0;
    for (int64_t i = 0; i < count; i++) {
        double size = fabs(ab_constant_element(factors, i));
        if (!(size <= (narrow ? 0x1p8 : 1e4)))
            return false;
        largest = fmax(largest, size);
    }
    return count > 0 && (!narrow || largest >= 0x1p-8);
}

static bool scale_weights(producer *self, ab_value *factors) {
    ab_builder *builder = self->rewriter->builder;
    ab_value **weights = &self->sketch.inputs[WEIGHTS];
    ab_value *vector = per_channel(self, factors);
    if (!vector || !are_moderate(self->rewriter, factors) || !is_fixed_or_absent(self, *weights) ||
        ab_use_count(self->rewriter, *weights) != 1)
        return false;
    if (self->sketch.primitive.kind == AB_CONV)
        vector = ab_build_reshape(
            builder, vector, &(ab_shape){4, {vector->shape.dims[0], AB_SYM_ONE, AB_SYM_ONE, AB_SYM_ONE}});
    *weights = ab_build_binary(builder, AB_OP_MUL, *weights, vector);
    return *weights && is_fixed_or_absent(self, *weights);
}

static ab_value *fuse_scale(producer *self, ab_opcode opcode, ab_value *operand) {
    ab_builder *builder = self->rewriter->builder;
    ab_primitive *primitive = &self->sketch.primitive;
    ab_value **bias = &self->sketch.inputs[BIAS];
    if (self->is_exact || self->sketch.inputs[ADDEND] || !operand->data || !is_fixed_or_absent(self, *bias))
        return NULL;
    double number;
    if (primitive->kind == AB_MATMUL && ab_match_scalar(operand, &number)) {
        primitive->matmul.scale *= (float)(opcode == AB_OP_DIV ? 1 / number : number);
        if (!isnormal(primitive->matmul.scale) || operand->dtype == AB_FLOAT64)
            return NULL;
    } else if (!ab_is_single(&operand->shape) && !ab_is_row_vector(operand, self->output)) {
        return NULL;
    } else {
        ab_value *factors =
            opcode == AB_OP_MUL
                ? operand
                : ab_build_binary(builder, AB_OP_DIV, ab_build_scalar(builder, operand->dtype, 1), operand);
        if (!factors || !scale_weights(self, factors))
            return NULL;
    }
    if (*bias)
        *bias = ab_build_binary(builder, opcode, *bias, ab_flatten_vector(self->rewriter, operand));
    return close_producer(self);
}

static ab_value *fuse_activation(producer *self, ab_activation activation) {
    *activation_of(&self->sketch.primitive) = activation;
    return close_producer(self);
}

// Returns x if the value is x clipped to the range from 0 to 6.
static ab_value *match_relu6(const ab_rewriter *rewriter, const ab_value *value) {
    double low, high;
    const ab_value *floored = ab_match_with_scalar(value, AB_OP_MIN, &high);
    ab_value *x = floored ? ab_match_with_scalar(floored, AB_OP_MAX, &low) : NULL;
    return x && low == 0 && high == 6 && ab_use_count(rewriter, floored) == 1 ? x : NULL;
}

// Tries to fuse `x op operand` into the producer of x.
static ab_value *fuse_binary(ab_rewriter *rewriter, ab_opcode opcode, const ab_value *x, ab_value *operand,
                             const ab_value *result) {
    producer self = {.rewriter = rewriter};
    bool silu = opcode == AB_OP_MUL && ab_argument_of(operand, AB_OP_SIGMOID) == x &&
                ab_use_count(rewriter, operand) == 1;
    if (!open_producer(&self, x, silu ? 2 : 1, result))
        return NULL;
    if (silu)
        return fuse_activation(&self, AB_ACTIVATION_SILU);
    if (opcode == AB_OP_MUL || opcode == AB_OP_DIV)
        return fuse_scale(&self, opcode, operand);
    ab_value *fused = fuse_shift(&self, opcode, operand);
    if (fused || opcode != AB_OP_ADD)
        return fused;
    self.sketch = ab_sketch_of(x->producer);
    return fuse_residual(&self, operand, result);
}

static ab_value *fuse(ab_rewriter *rewriter, ab_node *node) {
    ab_operation operation = ab_operation_of(node->output);
    ab_value *a = operation.arguments[0], *b = operation.arguments[1], *fused;
    ab_activation activation;
    switch (operation.opcode) {
    case AB_OP_RELU: activation = AB_ACTIVATION_RELU; break;
    case AB_OP_GELU: activation = AB_ACTIVATION_GELU; break;
    case AB_OP_GELU_TANH: activation = AB_ACTIVATION_GELU_TANH; break;
    case AB_OP_MIN:
        activation = AB_ACTIVATION_RELU6;
        a = match_relu6(rewriter, node->output);
        break;
    case AB_OP_SUB:
    case AB_OP_DIV: return fuse_binary(rewriter, operation.opcode, a, b, node->output);
    case AB_OP_ADD:
    case AB_OP_MUL:
        fused = fuse_binary(rewriter, operation.opcode, a, b, node->output);
        return fused ? fused : fuse_binary(rewriter, operation.opcode, b, a, node->output);
    default: return NULL;
    }
    producer self = {.rewriter = rewriter};
    return a && open_producer(&self, a, 1, node->output) ? fuse_activation(&self, activation) : NULL;
}

ab_status ab_fuse_epilogues(ab_graph *graph, const ab_compile_target *target) {
    return ab_rewrite_minding_rounding(graph, target, fuse);
}
