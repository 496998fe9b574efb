// These passes fuse the two ends of an integer product's epilogue. Dequantisation takes an integer bias, the
// cast to floats and the scales. `ab_fuse_epilogues` then treats the product like any other, and
// requantisation takes the rounding to bytes that may follow, and a skip connection of bytes after that.
#include <math.h>

#include "graph/passes/common/match.h"

// Copies the integer product behind a value, if only `result` reads it and it has the result's shape.
static ab_integer_params *open_product(const ab_rewriter *rewriter, const ab_value *value,
                                       const ab_value *result, ab_sketch *sketch) {
    if (!value || !ab_made_by(value, AB_NODE_PRIMITIVE) ||
        !ab_integer_params_of(&value->producer->primitive) || ab_use_count(rewriter, value) != 1 ||
        !ab_shape_equal(&value->shape, &result->shape))
        return NULL;
    *sketch = ab_sketch_of(value->producer);
    return ab_integer_params_of(&sketch->primitive);
}

// A constant that has one element, or one for each column, as a vector. It is NULL for any other operand.
static ab_value *per_column(ab_rewriter *rewriter, ab_value *operand, const ab_value *result) {
    if (!ab_is_constant_expression(rewriter->graph, operand) ||
        !(ab_is_single(&operand->shape) || ab_is_row_vector(operand, result)))
        return NULL;
    return ab_build_expand(rewriter->builder, ab_flatten_vector(rewriter, operand),
                           &(ab_shape){1, {ab_last_dim(result)}});
}

static ab_value *per_row(ab_value *operand) {
    return ab_last_dim(operand) == AB_SYM_ONE ? operand : NULL;
}

// Dynamic quantisation multiplies the rows' scale by the weights' for each request, as the primitive does.
static bool take_scales(ab_rewriter *rewriter, ab_value *scale, const ab_value *result, ab_sketch *sketch) {
    ab_value **row = &sketch->inputs[AB_INTEGER_ROW_SCALE],
             **column = &sketch->inputs[AB_INTEGER_COLUMN_SCALE];
    *column = per_column(rewriter, scale, result);
    if (*column)
        return true;
    ab_operation product = ab_operation_of(scale);
    for (int i = 0; product.opcode == AB_OP_MUL && i < 2; i++) {
        *row = per_row(product.arguments[i]);
        *column = per_column(rewriter, product.arguments[1 - i], result);
        if (*row && *column)
            return true;
    }
    *column = NULL;
    *row = per_row(scale);
    return *row != NULL;
}

static bool only_casts_its_sums(const ab_sketch *sketch) {
    const ab_integer_params *params = ab_integer_params_of(&sketch->primitive);
    const ab_value *bias = sketch->inputs[AB_MATMUL_BIAS];
    return params->output == AB_FLOAT32 && params->epilogue.activation == AB_ACTIVATION_NONE &&
           (!bias || bias->dtype == AB_INT32) && !sketch->inputs[AB_MATMUL_RESIDUAL] &&
           !sketch->inputs[AB_INTEGER_ROW_SCALE] && !sketch->inputs[AB_INTEGER_COLUMN_SCALE];
}

static bool take_operation(ab_rewriter *rewriter, ab_opcode opcode, ab_value *operand, const ab_value *result,
                           ab_sketch *sketch) {
    ab_integer_params *params = ab_integer_params_of(&sketch->primitive);
    if (opcode == AB_OP_MUL)
        return only_casts_its_sums(sketch) && take_scales(rewriter, operand, result, sketch);
    if (params->output != AB_INT32)
        return false;
    if (opcode == AB_OP_CAST) {
        params->output = AB_FLOAT32;
        return result->dtype == AB_FLOAT32;
    }
    if (opcode != AB_OP_ADD || sketch->inputs[AB_MATMUL_BIAS])
        return false;
    sketch->inputs[AB_MATMUL_BIAS] = per_column(rewriter, operand, result);
    return sketch->inputs[AB_MATMUL_BIAS] != NULL;
}

static ab_value *fuse_dequantization(ab_rewriter *rewriter, ab_node *node) {
    ab_operation operation = ab_operation_of(node->output);
    ab_sketch sketch;
    for (int i = 0; i < 2; i++)
        if (open_product(rewriter, operation.arguments[i], node->output, &sketch) &&
            take_operation(rewriter, operation.opcode, operation.arguments[1 - i], node->output, &sketch))
            return ab_sketch_fuse(rewriter, &sketch, &node->output->shape);
    return NULL;
}

ab_status ab_fuse_dequantization(ab_graph *graph, const ab_compile_target *target) {
    return ab_rewrite(graph, target, fuse_dequantization, NULL);
}

static ab_value *divided(ab_rewriter *rewriter, ab_value *vector, double step) {
    ab_builder *builder = rewriter->builder;
    ab_value *quotient = ab_build_binary(builder, AB_OP_DIV, ab_before_expand(vector),
                                         ab_build_scalar(builder, AB_FLOAT32, step));
    return ab_build_expand(builder, quotient, &vector->shape);
}

// Divides the product's constants by the result's scale, in place of the result. That changes the last bit.
static bool fold_step(ab_rewriter *rewriter, double step, ab_sketch *sketch) {
    ab_integer_params *params = ab_integer_params_of(&sketch->primitive);
    ab_activation activation = params->epilogue.activation;
    ab_value **scale = &sketch->inputs[AB_INTEGER_COLUMN_SCALE], **bias = &sketch->inputs[AB_MATMUL_BIAS];
    bool is_homogeneous = activation == AB_ACTIVATION_NONE || activation == AB_ACTIVATION_RELU ||
                          activation == AB_ACTIVATION_LEAKY_RELU || activation == AB_ACTIVATION_CLIP;
    if (params->math_mode == AB_MATH_MODE_STRICT || !is_homogeneous || step < 0 || !isnormal((float)step) ||
        !*scale || sketch->inputs[AB_MATMUL_RESIDUAL] ||
        (*bias && !ab_is_constant_expression(rewriter->graph, *bias)))
        return false;
    *scale = divided(rewriter, *scale, step);
    if (*bias && (*bias)->dtype == AB_FLOAT32)
        *bias = divided(rewriter, *bias, step);
    if (activation == AB_ACTIVATION_CLIP) {
        params->epilogue.alpha /= (float)step;
        params->epilogue.beta /= (float)step;
    }
    return true;
}

// It stands for (steps - zero) * scale. The steps are NULL if nothing matched.
typedef struct scaled_steps {
    ab_value *steps;
    double zero, scale;
    bool is_private; // nothing else reads the floats
} scaled_steps;

// Matches bytes of the result's type and shape that are dequantised with one scale.
static scaled_steps match_steps(const ab_rewriter *rewriter, const ab_value *value, const ab_value *result) {
    scaled_steps x = {0};
    const ab_value *centered = value ? ab_match_with_scalar(value, AB_OP_MUL, &x.scale) : NULL;
    if (!centered || value->dtype != AB_FLOAT32)
        return x;
    const ab_value *widened = ab_match_with_scalar(centered, AB_OP_SUB, &x.zero);
    widened = widened ? widened : centered;
    ab_value *steps = ab_argument_of(widened, AB_OP_CAST);
    x.is_private = ab_use_count(rewriter, value) == 1 && ab_use_count(rewriter, centered) == 1 &&
                   ab_use_count(rewriter, widened) == 1;
    if (steps && steps->dtype == result->dtype && ab_shape_equal(&steps->shape, &result->shape) &&
        x.zero == trunc(x.zero) && fabs(x.zero) <= UINT8_MAX && fabs(x.scale) > 0x1p-60 &&
        fabs(x.scale) < 0x1p60)
        x.steps = steps;
    return x;
}

// Fuses the sum of a requantised product and other bytes, which `result` quantises. As in `fold_step`, the
// scales are divided in place of the sum.
static ab_value *fuse_addition(ab_rewriter *rewriter, const ab_value *sum, scaled_steps result) {
    const ab_dtype dtype = result.steps->dtype;
    const ab_value *rectified = ab_argument_of(sum, AB_OP_RELU);
    if (rectified && result.scale > 0 && result.zero == (dtype == AB_INT8 ? INT8_MIN : 0) &&
        ab_use_count(rewriter, sum) == 1)
        sum = rectified; // saturation does its work
    const ab_operation terms = ab_operation_of(sum);
    for (int i = 0; i < 2 && terms.opcode == AB_OP_ADD && ab_use_count(rewriter, sum) == 1; i++) {
        const scaled_steps own = match_steps(rewriter, terms.arguments[i], result.steps),
                           other = match_steps(rewriter, terms.arguments[1 - i], result.steps);
        ab_sketch sketch;
        ab_integer_params *params = open_product(rewriter, own.steps, result.steps, &sketch);
        if (!params || !own.is_private || !other.steps || params->math_mode == AB_MATH_MODE_STRICT ||
            params->output_zero != own.zero || sketch.inputs[AB_MATMUL_RESIDUAL] ||
            (sketch.inputs[AB_MATMUL_BIAS] &&
             !ab_is_constant_expression(rewriter->graph, sketch.inputs[AB_MATMUL_BIAS])))
            continue;
        params->add =
            (ab_quantized_add){(float)(own.scale / result.scale), (float)(other.scale / result.scale),
                               (int32_t)other.zero, (int32_t)result.zero};
        sketch.inputs[AB_MATMUL_RESIDUAL] = other.steps;
        if (isfinite(params->add.scale * 2 * UINT8_MAX) &&
            isfinite(params->add.residual_scale * 2 * UINT8_MAX))
            return ab_sketch_fuse(rewriter, &sketch, &result.steps->shape);
    }
    return NULL;
}

// Matches cast(round(product / step) + zero), of which the division and the addition may be absent.
static ab_value *fuse_requantization(ab_rewriter *rewriter, ab_node *node) {
    const ab_value *result = node->output, *shifted = ab_argument_of(result, AB_OP_CAST);
    if (!shifted || (result->dtype != AB_UINT8 && result->dtype != AB_INT8))
        return NULL;
    double zero = 0, step = 1;
    const ab_value *rounded = ab_match_with_scalar(shifted, AB_OP_ADD, &zero);
    rounded = rounded ? rounded : shifted;
    const ab_value *quotient = ab_argument_of(rounded, AB_OP_ROUND);
    if (!quotient || zero != trunc(zero) || fabs(zero) > UINT8_MAX || ab_use_count(rewriter, shifted) != 1 ||
        ab_use_count(rewriter, rounded) != 1 || ab_use_count(rewriter, quotient) != 1)
        return NULL;
    const ab_value *product = ab_match_with_scalar(quotient, AB_OP_DIV, &step);
    const scaled_steps same = match_steps(rewriter, product, result);
    if (same.steps && same.zero == zero && same.scale == step)
        return same.steps;
    ab_sketch sketch;
    ab_integer_params *params = open_product(rewriter, product ? product : quotient, result, &sketch);
    if (!params)
        return product ? fuse_addition(rewriter, product, (scaled_steps){node->output, zero, .scale = step})
                       : NULL;
    if (params->output != AB_FLOAT32 || (product && !fold_step(rewriter, step, &sketch)))
        return NULL;
    params->output = result->dtype;
    params->output_zero = (int32_t)zero;
    return ab_sketch_fuse(rewriter, &sketch, &result->shape);
}

ab_status ab_fuse_requantization(ab_graph *graph, const ab_compile_target *target) {
    return ab_rewrite(graph, target, fuse_requantization, NULL);
}
