// This pass fuses what follows a matmul or a convolution into its epilogue: scales, biases, a residual, an
// activation and a gate. A per-channel scale, such as batch normalisation leaves, is folded into the weights.
// Fusing a scale or a second bias changes the rounding, so neither is fused if the result's last bit matters.
#include <math.h>

#include "graph/passes/common/activation.h"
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
    const ab_value *result; // the pattern's
    ab_sketch sketch;
    bool is_exact; // the pattern's result needs the file's own roundings
} producer;

static ab_epilogue_params *epilogue_of(producer *self) {
    return ab_epilogue_of(&self->sketch.primitive);
}

static bool is_product(const ab_value *value) {
    return ab_made_by(value, AB_NODE_PRIMITIVE) && ab_epilogue_of(&value->producer->primitive);
}

// Such weights can be neither scaled nor split.
static bool has_quantized_weights(const producer *self) {
    return self->sketch.inputs[WEIGHTS]->dtype != self->output->dtype;
}

// Whether the value comes from a matmul or convolution that is computed for each request.
static bool open_producer(producer *self, const ab_value *value, const ab_value *result) {
    if (!is_product(value) || !ab_dtype_is_float(value->dtype) || value->dtype != result->dtype ||
        ab_is_constant_expression(self->rewriter->graph, value))
        return false;
    self->output = value;
    self->result = result;
    self->sketch = ab_sketch_of(value->producer);
    self->is_exact = ab_needs_exact_rounding(self->rewriter, result);
    return true;
}

// The same, if the value has the result's shape and only the pattern uses it.
static bool open_private_producer(producer *self, const ab_value *value, const ab_value *result) {
    return ab_use_count(self->rewriter, value) == 1 && ab_shape_equal(&value->shape, &result->shape) &&
           open_producer(self, value, result);
}

// Whether the producer will run in a half type that the file does not give it. Elementwise arithmetic would
// stay in float32, so what is fused must not need that type's range or digits.
static bool is_narrowed(const producer *self) {
    ab_dtype dtype = ab_target_arithmetic(self->rewriter->target, self->output->dtype);
    return ab_dtype_is_half(dtype) && dtype != self->output->dtype;
}

static bool result_only_feeds(const producer *self, ab_opcode opcode) {
    const ab_node *user = ab_some_user(self->rewriter, self->result);
    return user && ab_use_count(self->rewriter, self->result) == 1 &&
           ab_operation_of(user->output).opcode == opcode;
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
    if (self->sketch.inputs[ADDEND] || (first && (self->is_exact || first->dtype != operand->dtype)) ||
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

static bool needs_copy(const ab_value *operand) {
    return ab_made_by(operand, AB_NODE_TRANSPOSE) || ab_made_by(operand, AB_NODE_EXPAND);
}

static ab_value *fuse_residual(producer *self, ab_value *operand, const ab_value *sum) {
    const ab_node *user = ab_some_user(self->rewriter, sum);
    bool may_be_mask =
        user && ab_node_computes(user, AB_SOFTMAX) && ab_dtype_is_half(self->rewriter->target->dtype);
    if (self->sketch.inputs[ADDEND] || !ab_shape_equal(&operand->shape, &sum->shape) || may_be_mask ||
        needs_copy(operand))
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

// Factors that are all too small for float16 weights, as a layer scale's may be, give a power of 2 to the
// matmul's own scale. The result is then rounded to float16's subnormals, as it is in a float16 file. In a
// float32 file that is harmless only if the result is added to something.
static ab_value *without_common_exponent(producer *self, ab_value *factors) {
    ab_builder *builder = self->rewriter->builder;
    ab_primitive *primitive = &self->sketch.primitive;
    double largest = ab_range_magnitude(ab_constant_range(self->rewriter->syms, factors));
    if (primitive->kind != AB_MATMUL || are_moderate(self->rewriter, factors) || !isnormal((float)largest) ||
        largest >= 1 || (is_narrowed(self) && !result_only_feeds(self, AB_OP_ADD)))
        return factors;
    int exponent = ilogb(largest);
    float scale = ldexpf(primitive->matmul.scale, exponent);
    if (!isnormal(scale))
        return factors;
    primitive->matmul.scale = scale;
    ab_value *raised = ab_build_binary(builder, AB_OP_MUL, ab_build_cast(builder, factors, AB_FLOAT32),
                                       ab_build_scalar(builder, AB_FLOAT32, ldexp(1, -exponent)));
    return ab_build_cast(builder, raised, factors->dtype);
}

static bool scale_weights(producer *self, ab_value *factors) {
    ab_builder *builder = self->rewriter->builder;
    factors = without_common_exponent(self, factors);
    if (!factors)
        return false;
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
    if (self->is_exact || has_quantized_weights(self) || self->sketch.inputs[ADDEND] || !operand->data ||
        !is_fixed_or_absent(self, *bias))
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

// Whether a bound keeps its meaning in a half type, as an epsilon that guards a division would not.
static bool is_ordinary_bound(float bound) {
    return bound == 0 || isinf(bound) || (fabsf(bound) >= 0x1p-13F && fabsf(bound) <= 0x1p13F);
}

// A sigmoid's values near 0 and 1 may need float32's digits, unless it is a gate.
static bool add_activation(producer *self, const ab_activation_match *match, bool is_gate) {
    ab_epilogue_params *epilogue = epilogue_of(self), added = match->params;
    bool needs_float32 = added.activation == AB_ACTIVATION_SIGMOID
                             ? !is_gate
                             : !is_ordinary_bound(added.alpha) || !is_ordinary_bound(added.beta);
    return (match->rounds_alike || !self->is_exact) && !(needs_float32 && is_narrowed(self)) &&
           ab_compose_activations(*epilogue, added, epilogue);
}

static ab_value *fuse_activation(ab_rewriter *rewriter, ab_value *result) {
    producer self = {.rewriter = rewriter};
    ab_activation_match match = ab_match_activation(rewriter, result);
    return match.x && open_producer(&self, match.x, result) &&
                   add_activation(&self, &match, result_only_feeds(&self, AB_OP_MUL))
               ? close_producer(&self)
               : NULL;
}

// The gate takes the residual's place. A request axis would need that for a bias that is not constant.
static bool can_take_gate(const producer *self) {
    return !self->sketch.inputs[ADDEND] && is_fixed_or_absent(self, self->sketch.inputs[BIAS]) &&
           !(self->is_exact && ab_dtype_is_half(self->output->dtype));
}

static ab_value *close_gated(producer *self, ab_value *gate) {
    self->sketch.inputs[ADDEND] = gate;
    epilogue_of(self)->gated = true;
    return ab_sketch_fuse(self->rewriter, &self->sketch, &self->result->shape);
}

// Fuses `x * gate` into the producer of x, if that already has an activation.
static ab_value *fuse_gate(ab_rewriter *rewriter, const ab_value *x, ab_value *gate, const ab_value *result) {
    producer self = {.rewriter = rewriter};
    if (!open_private_producer(&self, x, result) || epilogue_of(&self)->activation == AB_ACTIVATION_NONE ||
        !can_take_gate(&self) || gate->dtype != x->dtype || !ab_shape_equal(&gate->shape, &x->shape) ||
        needs_copy(gate) ||
        (ab_primitive_convolves(&self.sketch.primitive) && ab_made_by(gate, AB_NODE_SLICE)) ||
        (is_narrowed(&self) && !is_product(gate)))
        return NULL;
    return close_gated(&self, gate);
}

// Returns the value of which this is the first or the second half of the last axis, or NULL.
static ab_value *match_half(ab_syms *syms, const ab_value *value, ab_sym *start) {
    const ab_node *slice = ab_made_by(value, AB_NODE_SLICE);
    if (!slice)
        return NULL;
    int last = value->shape.rank - 1;
    ab_shape whole = value->shape;
    whole.dims[last] = ab_sym_add(syms, whole.dims[last], whole.dims[last]);
    for (int axis = 0; axis <= last; axis++)
        if (slice->slice.steps[axis] != 1)
            return NULL;
    *start = slice->slice.starts[last];
    return ab_shape_equal(&whole, &slice->inputs[0]->shape) &&
                   (*start == AB_SYM_ZERO || *start == ab_last_dim(value))
               ? slice->inputs[0]
               : NULL;
}

// The producer with only those of its channels that the result has room for, from `start` on.
static ab_sketch some_channels(const producer *self, ab_sym start) {
    ab_builder *builder = self->rewriter->builder;
    ab_sketch part = self->sketch;
    ab_sym count = ab_last_dim(self->result);
    int axis = part.primitive.kind == AB_CONV ? 0 : part.inputs[WEIGHTS]->shape.rank - 1;
    part.inputs[WEIGHTS] = ab_build_slice(builder, part.inputs[WEIGHTS], axis, start, count, 1);
    if (part.inputs[BIAS])
        part.inputs[BIAS] = ab_build_slice(builder, part.inputs[BIAS], 0, start, count, 1);
    return part;
}

// A gated linear unit often takes both its halves from one product. This splits that product's weights, so
// that one half can be computed first and gate the other.
static ab_value *split_gated_unit(ab_rewriter *rewriter, ab_value *activated, const ab_value *gate,
                                  const ab_value *result) {
    producer self = {.rewriter = rewriter};
    ab_activation_match match = ab_match_activation(rewriter, activated);
    ab_sym own_start, gate_start;
    const ab_value *whole = match.x ? match_half(rewriter->syms, match.x, &own_start) : NULL;
    if (!whole || match_half(rewriter->syms, gate, &gate_start) != whole || own_start == gate_start ||
        ab_use_count(rewriter, whole) != 2 || ab_use_count(rewriter, gate) != 1 ||
        ab_use_count(rewriter, activated) != 1 || !ab_shape_equal(&gate->shape, &result->shape) ||
        !open_producer(&self, whole, result) || !can_take_gate(&self) || has_quantized_weights(&self) ||
        !is_fixed_or_absent(&self, self.sketch.inputs[WEIGHTS]) ||
        (ab_computed_by(whole, AB_CONV) && self.sketch.primitive.conv.groups != 1))
        return NULL;
    ab_sketch plain = some_channels(&self, gate_start);
    self.sketch = some_channels(&self, own_start);
    ab_value *first = ab_sketch_fuse(rewriter, &plain, &result->shape);
    return first && add_activation(&self, &match, true) ? close_gated(&self, first) : NULL;
}

// Looks through the widening of a half value, if nothing else reads the wide one.
static ab_value *before_private_widening(const ab_rewriter *rewriter, ab_value *value, ab_dtype dtype) {
    ab_value *source = ab_match_float_cast(value);
    return source && source->dtype == dtype && value->dtype == AB_FLOAT32 &&
                   ab_use_count(rewriter, value) == 1
               ? source
               : value;
}

static ab_value *fuse_gated_unit(ab_rewriter *rewriter, ab_value *result) {
    const ab_value *wide = ab_dtype_is_half(result->dtype) ? ab_match_float_cast(result) : NULL;
    ab_operation product = ab_operation_of(wide && ab_use_count(rewriter, wide) == 1 ? wide : result);
    ab_value *fused = NULL;
    for (int i = 0; i < 2 && !fused && product.opcode == AB_OP_MUL; i++) {
        ab_value *x = before_private_widening(rewriter, product.arguments[i], result->dtype);
        ab_value *gate = before_private_widening(rewriter, product.arguments[1 - i], result->dtype);
        fused = is_product(x) ? fuse_gate(rewriter, x, gate, result)
                              : split_gated_unit(rewriter, x, gate, result);
    }
    return fused;
}

// Tries to fuse `x op operand` into the producer of x.
static ab_value *fuse_binary(ab_rewriter *rewriter, ab_opcode opcode, const ab_value *x, ab_value *operand,
                             const ab_value *result) {
    producer self = {.rewriter = rewriter};
    if (!open_private_producer(&self, x, result) || epilogue_of(&self)->activation != AB_ACTIVATION_NONE)
        return NULL;
    if (opcode == AB_OP_MUL || opcode == AB_OP_DIV)
        return fuse_scale(&self, opcode, operand);
    ab_value *fused = fuse_shift(&self, opcode, operand);
    if (fused || opcode != AB_OP_ADD)
        return fused;
    self.sketch = ab_sketch_of(x->producer);
    return fuse_residual(&self, operand, result);
}

static ab_value *fuse(ab_rewriter *rewriter, ab_node *node) {
    if (!ab_node_computes(node, AB_ELEMENTWISE))
        return NULL;
    ab_value *fused = fuse_activation(rewriter, node->output);
    fused = fused ? fused : fuse_gated_unit(rewriter, node->output);
    ab_operation operation = ab_operation_of(node->output);
    ab_value *a = operation.arguments[0], *b = operation.arguments[1];
    bool commutes = operation.opcode == AB_OP_ADD || operation.opcode == AB_OP_MUL;
    if (!fused && (commutes || operation.opcode == AB_OP_SUB || operation.opcode == AB_OP_DIV))
        fused = fuse_binary(rewriter, operation.opcode, a, b, node->output);
    return fused || !commutes ? fused : fuse_binary(rewriter, operation.opcode, b, a, node->output);
}

ab_status ab_fuse_epilogues(ab_graph *graph, const ab_compile_target *target) {
    return ab_rewrite_minding_rounding(graph, target, fuse);
}
