// A QDQ file dequantises the factors of each product, and multiplies floats. This pass multiplies the steps
// instead, so that the weights stay as narrow as they are in the file. If both factors are quantised, the
// product becomes one of integers. If only a matmul's weights are, it unpacks them as it goes. A gather from
// a quantised table dequantises only what it takes, and a max pool only its results.
#include <math.h>

#include "base/checked.h"
#include "graph/build/quantized.h"
#include "graph/passes/common/axes.h"
#include "graph/passes/common/match.h"

enum { MAX_VIEWS = 8, DEEPEST_EXACT_SUM = INT32_MAX / (UINT8_MAX * UINT8_MAX) };

// It stands for (steps - zero) * scale. The other two are float32 constants that broadcast to the steps.
typedef struct dequantized {
    ab_value *steps, *zero, *scale; // the zero may be NULL; the steps are NULL if nothing matched
} dequantized;

static bool holds_only(const ab_rewriter *rewriter, const ab_value *constant, int least, int greatest) {
    for (int64_t i = 0, count = ab_constant_count(rewriter, constant); i < count; i++) {
        double element = ab_constant_element(constant, i);
        if (!(element >= least && element <= greatest && element == trunc(element)))
            return false;
    }
    return true;
}

static bool is_widened_bytes(const ab_value *value) {
    const ab_value *source = ab_argument_of(value, AB_OP_CAST);
    return source && value->dtype == AB_FLOAT32 && ab_dtype_size(source->dtype) == 1;
}

// The constant behind a parameter that was too large to be folded as it was built, or NULL.
static const ab_value *stored_form(const ab_value *parameter) {
    for (int depth = 0; depth < MAX_VIEWS && (ab_viewed_by(parameter) || is_widened_bytes(parameter));
         depth++)
        parameter = parameter->producer->inputs[0];
    return parameter->data ? parameter : NULL;
}

static dequantized match_formula(const ab_rewriter *rewriter, const ab_value *value) {
    ab_operation product = ab_operation_of(value);
    if (product.opcode != AB_OP_MUL || value->dtype != AB_FLOAT32 || !stored_form(product.arguments[1]))
        return (dequantized){0};
    ab_operation difference = ab_operation_of(product.arguments[0]);
    bool is_shifted = difference.opcode == AB_OP_SUB;
    dequantized found = {
        ab_argument_of(is_shifted ? difference.arguments[0] : product.arguments[0], AB_OP_CAST),
        is_shifted ? difference.arguments[1] : NULL, product.arguments[1]};
    if (!found.steps || (found.steps->dtype != AB_UINT8 && found.steps->dtype != AB_INT8) ||
        !ab_shape_equal(&found.steps->shape, &value->shape))
        return (dequantized){0};
    int least = found.steps->dtype == AB_INT8 ? INT8_MIN : 0;
    const ab_value *zero = is_shifted ? stored_form(found.zero) : NULL;
    if (zero && holds_only(rewriter, zero, 0, 0))
        found.zero = NULL;
    return !is_shifted || (zero && holds_only(rewriter, zero, least, least + UINT8_MAX)) ? found
                                                                                         : (dequantized){0};
}

static bool is_per_tensor(dequantized x) {
    return ab_is_single(&x.scale->shape) && (!x.zero || ab_is_single(&x.zero->shape));
}

static ab_value *as_scalar(ab_rewriter *rewriter, ab_value *x) {
    return x ? ab_build_reshape(rewriter->builder, x, &(ab_shape){0}) : NULL;
}

// The same behind views, which are applied to the steps.
static dequantized match_dequantized(ab_rewriter *rewriter, const ab_value *value, int depth) {
    const ab_node *view = depth < MAX_VIEWS ? ab_viewed_by(value) : NULL;
    dequantized x =
        view ? match_dequantized(rewriter, view->inputs[0], depth + 1) : match_formula(rewriter, value);
    ab_axis_map map;
    if (!x.steps || !ab_build_ok(rewriter->builder))
        return (dequantized){0};
    if (is_per_tensor(x))
        x = (dequantized){view ? ab_repeat_view(rewriter, view, x.steps) : x.steps,
                          as_scalar(rewriter, x.zero), as_scalar(rewriter, x.scale)};
    else if (ab_axis_map_of(view, &map))
        x = (dequantized){ab_repeat_view(rewriter, view, x.steps),
                          x.zero ? ab_move_axes(rewriter, &map, x.zero) : NULL,
                          ab_move_axes(rewriter, &map, x.scale)};
    else if (view)
        x.steps = NULL;
    return ab_build_ok(rewriter->builder) ? x : (dequantized){0};
}

// Whether a parameter of the steps is the same along one of their axes.
static bool is_uniform_along(const dequantized *x, const ab_value *parameter, int axis) {
    return !parameter || ab_shape_padded(&parameter->shape, x->steps->shape.rank).dims[axis] == AB_SYM_ONE;
}

// Turns both parameters into vectors, unless they vary along another axis than this.
static bool flatten_parameters(ab_rewriter *rewriter, dequantized *x, int kept) {
    for (int axis = 0; axis < x->steps->shape.rank; axis++)
        if (axis != kept && !(is_uniform_along(x, x->scale, axis) && is_uniform_along(x, x->zero, axis)))
            return false;
    for (int i = 0; i < 2; i++) {
        ab_value **each = i ? &x->zero : &x->scale;
        if (*each)
            *each = ab_build_reshape(
                rewriter->builder, *each,
                &(ab_shape){1, {ab_shape_product(rewriter->syms, &(*each)->shape, 0, (*each)->shape.rank)}});
    }
    return true;
}

static ab_steps as_steps(ab_builder *builder, dequantized x) {
    return (ab_steps){x.steps, x.zero ? ab_build_cast(builder, x.zero, x.steps->dtype) : NULL};
}

// The fusion passes later fold the cast, the scale and the bias into the product.
static ab_value *multiply_integers(ab_rewriter *rewriter, const ab_node *node, dequantized x,
                                   dequantized weights) {
    ab_builder *builder = rewriter->builder;
    const ab_conv_params *conv = node->primitive.kind == AB_CONV ? &node->primitive.conv : NULL;
    ab_sketch sketch = {{.kind = AB_INTEGER_MATMUL}, {x.steps, weights.steps}};
    if (conv)
        sketch.primitive =
            (ab_primitive){AB_INTEGER_CONV, .integer_conv = {.window = conv->window, .groups = conv->groups}};
    int64_t columns, depth = ab_constant_count(rewriter, weights.steps);
    if (!ab_sym_as_constant(rewriter->syms, ab_last_dim(node->output), &columns) ||
        depth > DEEPEST_EXACT_SUM * columns ||
        (conv && !ab_integer_conv_pays(rewriter->syms, weights.steps, conv->groups)) ||
        !ab_target_runs(rewriter, &sketch, AB_FLOAT32) ||
        !flatten_parameters(rewriter, &weights, conv ? 0 : 1))
        return NULL;
    ab_value *sums =
        ab_build_integer_sums(builder, &sketch.primitive, as_steps(builder, x), as_steps(builder, weights));
    ab_value *scale = ab_build_binary(builder, AB_OP_MUL, x.scale, weights.scale),
             *bias = ab_node_input(node, AB_MATMUL_BIAS);
    ab_value *product = ab_build_binary(builder, AB_OP_MUL, ab_build_cast(builder, sums, AB_FLOAT32), scale);
    return bias ? ab_build_binary(builder, AB_OP_ADD, product, bias) : product;
}

// Weights as [blocks, rows of a block, columns], with parameters that are the same throughout a block. A
// scale for each column, or one for all, makes a single block.
static dequantized match_blocks(ab_rewriter *rewriter, const ab_value *weights) {
    const ab_node *joined = ab_made_by(weights, AB_NODE_RESHAPE);
    dequantized x = match_dequantized(rewriter, weights, 0);
    if (x.steps)
        x.steps =
            ab_build_reshape(rewriter->builder, x.steps,
                             &(ab_shape){3, {AB_SYM_ONE, weights->shape.dims[0], ab_last_dim(weights)}});
    else if (joined && joined->inputs[0]->shape.rank == 3 &&
             ab_last_dim(joined->inputs[0]) == ab_last_dim(weights))
        x = match_formula(rewriter, joined->inputs[0]);
    return x.steps && is_uniform_along(&x, x.scale, 1) && is_uniform_along(&x, x.zero, 1) ? x
                                                                                          : (dequantized){0};
}

// Adds a number to bytes, or to floats that are bytes, and gives uint8.
static ab_value *shifted_to_unsigned(ab_builder *builder, ab_value *x, int shift) {
    x = ab_build_binary(builder, AB_OP_ADD, ab_build_cast(builder, x, AB_FLOAT32),
                        ab_build_scalar(builder, AB_FLOAT32, shift));
    return ab_build_cast(builder, x, AB_UINT8);
}

// Puts each two rows of 4-bit numbers into one row of bytes.
static ab_value *paired(ab_builder *builder, ab_value *steps, int64_t depth) {
    ab_sym count = ab_sym_constant(builder->graph->syms, depth / 2);
    ab_value *high =
        ab_build_binary(builder, AB_OP_MUL, ab_build_slice(builder, steps, 0, AB_SYM_ONE, count, 2),
                        ab_build_scalar(builder, AB_UINT8, 16));
    return ab_build_binary(builder, AB_OP_OR, ab_build_slice(builder, steps, 0, AB_SYM_ZERO, count, 2), high);
}

// A parameter as [blocks, columns].
static ab_value *for_each_block(ab_builder *builder, ab_value *parameter, const ab_shape *steps) {
    parameter =
        ab_build_expand(builder, parameter, &(ab_shape){3, {steps->dims[0], AB_SYM_ONE, steps->dims[2]}});
    return ab_build_reshape(builder, parameter, &(ab_shape){2, {steps->dims[0], steps->dims[2]}});
}

// The importer widens 4-bit tensors to bytes, so only their range tells them apart. This returns what must be
// added to make them unsigned, or -1 if they are wider.
static int shift_of_nibbles(const ab_rewriter *rewriter, dequantized x) {
    const ab_value *steps = stored_form(x.steps), *zero = x.zero ? stored_form(x.zero) : NULL;
    for (int shift = 0; steps && (zero || !x.zero) && shift <= 8; shift += 8)
        if (holds_only(rewriter, steps, -shift, 15 - shift) &&
            (!zero || holds_only(rewriter, zero, -shift, 15 - shift)))
            return shift;
    return -1;
}

static ab_value *multiply_by_narrow_weights(ab_rewriter *rewriter, const ab_node *node) {
    ab_builder *builder = rewriter->builder;
    const ab_value *weights = node->inputs[AB_MATMUL_B];
    ab_sketch sketch = {{.kind = AB_WEIGHT_ONLY_MATMUL}, {node->inputs[AB_MATMUL_A]}};
    dequantized x =
        ab_target_runs(rewriter, &sketch, AB_FLOAT32) ? match_blocks(rewriter, weights) : (dequantized){0};
    int64_t block, depth;
    if (!x.steps || !ab_is_constant_expression(rewriter->graph, x.steps) ||
        !ab_sym_as_constant(rewriter->syms, x.steps->shape.dims[1], &block) ||
        !ab_sym_as_constant(rewriter->syms, weights->shape.dims[0], &depth) || depth == 0 ||
        depth > INT32_MAX / 2 || (block < depth && block % AB_WEIGHT_BLOCK_UNIT != 0))
        return NULL;
    int shift = depth % 2 == 0 ? shift_of_nibbles(rewriter, x) : -1;
    bool is_nibbles = shift >= 0;
    if (!is_nibbles)
        shift = x.steps->dtype == AB_INT8 ? -INT8_MIN : 0;
    ab_value *steps =
        shifted_to_unsigned(builder, ab_build_reshape(builder, x.steps, &weights->shape), shift);
    sketch.primitive.weight_only = (ab_weight_only_params){
        .bits = is_nibbles ? 4 : 8, .block = (int32_t)ab_round_up(block, AB_WEIGHT_BLOCK_UNIT)};
    sketch.inputs[AB_MATMUL_B] = is_nibbles ? paired(builder, steps, depth) : steps;
    sketch.inputs[AB_WEIGHT_ONLY_SCALES] = for_each_block(builder, x.scale, &x.steps->shape);
    if (x.zero || shift == 0) {
        ab_value *zeros = x.zero ? x.zero : ab_build_scalar(builder, AB_FLOAT32, 0);
        sketch.inputs[AB_WEIGHT_ONLY_ZEROS] =
            for_each_block(builder, shifted_to_unsigned(builder, zeros, shift), &x.steps->shape);
    }
    return ab_sketch_build(rewriter, &sketch, &node->output->shape);
}

// Dequantises other steps with the parameters of x.
static ab_value *as_real(ab_builder *builder, dequantized x, ab_value *steps) {
    steps = ab_build_cast(builder, steps, AB_FLOAT32);
    return ab_build_binary(builder, AB_OP_MUL,
                           x.zero ? ab_build_binary(builder, AB_OP_SUB, steps, x.zero) : steps, x.scale);
}

static ab_value *gather_steps(ab_rewriter *rewriter, const ab_node *node) {
    dequantized table = match_dequantized(rewriter, node->inputs[AB_GATHER_DATA], 0);
    if (!table.steps || !is_per_tensor(table) || !ab_is_constant_expression(rewriter->graph, table.steps))
        return NULL;
    ab_sketch sketch = ab_sketch_of(node);
    sketch.inputs[AB_GATHER_DATA] = table.steps;
    return as_real(rewriter->builder, table, ab_sketch_build(rewriter, &sketch, &node->output->shape));
}

// A window that misses the image would give -infinity, which no step stands for.
static ab_value *pool_steps(ab_rewriter *rewriter, const ab_node *node) {
    const ab_window *window = &node->primitive.pool.window;
    for (int axis = 0; axis < 2; axis++)
        if (window->dilation[axis] != 1 ||
            ab_max(window->pad_before[axis], window->pad_after[axis]) >= window->size[axis])
            return NULL;
    const dequantized x = match_dequantized(rewriter, node->inputs[0], 0);
    const ab_sketch sketch = {node->primitive, {x.steps}};
    double scale;
    if (!x.steps || !is_per_tensor(x) || !ab_match_scalar(x.scale, &scale) || !(scale > 0) ||
        !ab_target_runs(rewriter, &sketch, x.steps->dtype))
        return NULL;
    return as_real(rewriter->builder, x, ab_sketch_build(rewriter, &sketch, &node->output->shape));
}

// A matmul or convolution of floats, as the importer makes it, that has weights and runs for each request.
static bool is_layer(const ab_rewriter *rewriter, const ab_node *node) {
    bool multiplies = ab_node_computes(node, AB_MATMUL) && node->primitive.matmul.scale == 1 &&
                      node->inputs[AB_MATMUL_B]->shape.rank == 2 && !ab_node_input(node, AB_MATMUL_BIAS);
    return (multiplies || ab_node_computes(node, AB_CONV)) && node->output->dtype == AB_FLOAT32 &&
           !ab_node_input(node, AB_MATMUL_RESIDUAL) &&
           ab_epilogue_of(&node->primitive)->activation == AB_ACTIVATION_NONE &&
           ab_is_constant_expression(rewriter->graph, node->inputs[AB_PACKED_INPUT]) &&
           !ab_is_constant_expression(rewriter->graph, node->inputs[0]);
}

static ab_value *quantize(ab_rewriter *rewriter, ab_node *node) {
    if (ab_node_computes(node, AB_GATHER))
        return gather_steps(rewriter, node);
    if (ab_node_computes(node, AB_POOL))
        return pool_steps(rewriter, node);
    if (!is_layer(rewriter, node))
        return NULL;
    dequantized x = match_dequantized(rewriter, node->inputs[0], 0);
    dequantized weights = x.steps && is_per_tensor(x)
                              ? match_dequantized(rewriter, node->inputs[AB_PACKED_INPUT], 0)
                              : (dequantized){0};
    ab_value *product = weights.steps ? multiply_integers(rewriter, node, x, weights) : NULL;
    return product || node->primitive.kind == AB_CONV ? product : multiply_by_narrow_weights(rewriter, node);
}

ab_status ab_quantize_products(ab_graph *graph, const ab_compile_target *target) {
    return ab_rewrite(graph, target, quantize, NULL);
}

// Returns int8 steps that QuantizeLinear makes, perhaps behind views, as uint8 with 128 added. It returns
// NULL for any others.
static ab_value *quantized_unsigned(ab_rewriter *rewriter, const ab_value *steps, int depth) {
    const ab_node *view = depth < MAX_VIEWS ? ab_viewed_by(steps) : NULL;
    if (view) {
        ab_value *source = quantized_unsigned(rewriter, view->inputs[0], depth + 1);
        return source ? ab_repeat_view(rewriter, view, source) : NULL;
    }
    double zero = 0;
    ab_value *shifted = ab_argument_of(steps, AB_OP_CAST),
             *rounded = shifted ? ab_match_with_scalar(shifted, AB_OP_ADD, &zero) : NULL;
    rounded = rounded ? rounded : shifted;
    if (!rounded || rounded->dtype != AB_FLOAT32 || !ab_argument_of(rounded, AB_OP_ROUND) ||
        zero != trunc(zero) || fabs(zero) > -INT8_MIN)
        return NULL;
    return shifted_to_unsigned(rewriter->builder, rounded, (int)zero - INT8_MIN);
}

// After a ReLU the zero point is the type's least value. In uint8 that is 0, which needs no correction of
// the sums, and is the padding that a GPU's loads give.
static ab_value *make_unsigned(ab_rewriter *rewriter, ab_node *node) {
    dequantized x = match_formula(rewriter, node->output);
    double zero = 0;
    if (!x.steps || x.steps->dtype != AB_INT8 || !is_per_tensor(x) ||
        (x.zero && !ab_match_scalar(x.zero, &zero)) || ab_is_constant_expression(rewriter->graph, x.steps))
        return NULL;
    ab_value *steps = quantized_unsigned(rewriter, x.steps, 0);
    x.zero = ab_build_scalar(rewriter->builder, AB_FLOAT32, zero - INT8_MIN);
    return steps ? as_real(rewriter->builder, x, steps) : NULL;
}

ab_status ab_make_steps_unsigned(ab_graph *graph, const ab_compile_target *target) {
    return ab_rewrite(graph, target, make_unsigned, NULL);
}
