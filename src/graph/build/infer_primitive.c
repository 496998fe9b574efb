// Shape and type inference for the primitives, as graph.h and primitive.h specify them.
#include <assert.h>

#include "graph/build/infer.h"
#include "graph/ir/nodes.h"

// Checks that all the inputs have one float type. Attention's masks and offsets have types of their own.
static bool expect_floats(ab_builder *builder, const ab_node *node) {
    ab_dtype dtype = node->inputs[0]->dtype;
    if (!ab_dtype_is_float(dtype))
        ab_build_fail(builder, AB_UNSUPPORTED, "%s of %s is not supported",
                      ab_primitive_name(node->primitive.kind), ab_dtype_name(dtype));
    bool attends = node->primitive.kind == AB_ATTENTION;
    for (size_t i = 1; i < node->input_count; i++) {
        if (attends && i == AB_ATTENTION_KEEP)
            ab_expect_dtype(builder, node->inputs[i], AB_BOOL);
        else if (attends && i >= AB_ATTENTION_QUERY_OFFSETS)
            ab_expect_dtype(builder, node->inputs[i], AB_INT32);
        else if (!(attends && i == AB_ATTENTION_MASK && node->inputs[i] &&
                   node->inputs[i]->dtype == AB_FLOAT32))
            ab_expect_dtype(builder, node->inputs[i], dtype);
    }
    return ab_build_ok(builder);
}

// An absent input passes this check.
static void expect_vector(ab_builder *builder, const ab_value *value, ab_sym length) {
    ab_expect_shape(builder, value, &(ab_shape){1, {length}});
}

static void expect_bias_and_residual(ab_builder *builder, const ab_node *node, const ab_shape *shape) {
    expect_vector(builder, ab_node_input(node, AB_MATMUL_BIAS), ab_shape_last_dim(shape));
    const ab_value *residual = ab_node_input(node, AB_MATMUL_RESIDUAL);
    if (AB_EXPECT(builder, residual || !ab_epilogue_of(&node->primitive)->gated, "a gate is missing"))
        ab_expect_broadcast(builder, residual, shape);
}

static bool multiply_shapes(ab_builder *builder, const ab_node *node, ab_shape *shape) {
    if (!ab_expect_rank(builder, node->inputs[0], 2, AB_MAX_RANK) ||
        !ab_expect_rank(builder, node->inputs[1], 2, AB_MAX_RANK))
        return false;
    ab_shape a = node->inputs[AB_MATMUL_A]->shape, b = node->inputs[AB_MATMUL_B]->shape;
    a.rank -= 2;
    b.rank -= 2;
    ab_sym rows = a.dims[a.rank], columns = b.dims[b.rank + 1];
    ab_build_require_equal(builder, a.dims[a.rank + 1], b.dims[b.rank]);
    *shape = a;
    ab_build_broadcast(builder, shape, &b);
    shape->dims[shape->rank++] = rows;
    shape->dims[shape->rank++] = columns;
    return true;
}

// Checks the types of a matmul or convolution that is not of quantised values.
static void expect_factors(ab_builder *builder, const ab_node *node) {
    const bool takes_bfloat16 = ab_primitive_takes_bfloat16_values(&node->primitive);
    for (size_t i = 0; i < node->input_count; i++) {
        const ab_value *input = node->inputs[i];
        bool may_be_narrow = takes_bfloat16 && (i == AB_MATMUL_A || i == AB_MATMUL_RESIDUAL);
        if (!(may_be_narrow && input && input->dtype == AB_BFLOAT16))
            ab_expect_dtype(builder, input, takes_bfloat16 ? AB_FLOAT32 : node->inputs[0]->dtype);
    }
}

static void infer_matmul(ab_builder *builder, const ab_node *node, ab_shape *shape) {
    ab_dtype dtype = node->inputs[0]->dtype;
    if (dtype == AB_BOOL || (!ab_dtype_is_float(dtype) && node->primitive.matmul.scale != 1))
        ab_build_fail(builder, AB_UNSUPPORTED,
                      "a matmul of bool, or a scaled matmul of integers, is not supported");
    expect_factors(builder, node);
    if (multiply_shapes(builder, node, shape))
        expect_bias_and_residual(builder, node, shape);
}

// The operands of an integer matmul or convolution, whose result has this shape.
static void expect_integer_operands(ab_builder *builder, const ab_node *node, const ab_shape *shape) {
    const ab_integer_params *params = ab_integer_params_of(&node->primitive);
    const ab_value *bias = ab_node_input(node, AB_MATMUL_BIAS);
    ab_dtype steps = node->inputs[0]->dtype == AB_INT8 ? AB_INT8 : AB_UINT8;
    const ab_value *residual = ab_node_input(node, AB_MATMUL_RESIDUAL);
    bool requantizes = params->output == AB_UINT8 || params->output == AB_INT8;
    bool adds_bytes = requantizes && !params->epilogue.gated && residual && residual->dtype == params->output;
    const ab_dtype dtypes[] = {steps,
                               AB_INT8,
                               bias && bias->dtype == AB_INT32 ? AB_INT32 : AB_FLOAT32,
                               adds_bytes ? params->output : AB_FLOAT32,
                               steps,
                               AB_FLOAT32,
                               AB_INT32,
                               AB_FLOAT32};
    bool has_floats = params->epilogue.activation != AB_ACTIVATION_NONE;
    for (size_t i = 0; i < node->input_count; i++)
        has_floats |= ab_expect_dtype(builder, node->inputs[i], dtypes[i]) && node->inputs[i] &&
                      dtypes[i] == AB_FLOAT32;
    if (!AB_EXPECT(builder,
                   params->output == AB_INT32 ? !has_floats : requantizes || params->output == AB_FLOAT32,
                   "these integer sums cannot give %s", ab_dtype_name(params->output)))
        return;
    ab_shape rows = *shape;
    rows.dims[rows.rank - 1] = AB_SYM_ONE;
    ab_expect_broadcast(builder, ab_node_input(node, AB_INTEGER_ROW_SCALE), &rows);
    if (node->primitive.kind == AB_INTEGER_CONV)
        rows.dims[1] = rows.dims[2] = AB_SYM_ONE;
    ab_expect_broadcast(builder, ab_node_input(node, AB_INTEGER_ROW_ZERO), &rows);
    expect_vector(builder, ab_node_input(node, AB_INTEGER_COLUMN_ZERO), ab_shape_last_dim(shape));
    expect_vector(builder, ab_node_input(node, AB_INTEGER_COLUMN_SCALE), ab_shape_last_dim(shape));
}

static void infer_integer_matmul(ab_builder *builder, const ab_node *node, ab_shape *shape) {
    if (!multiply_shapes(builder, node, shape))
        return;
    expect_integer_operands(builder, node, shape);
    expect_bias_and_residual(builder, node, shape);
}

static void infer_weight_only_matmul(ab_builder *builder, const ab_node *node, ab_shape *shape) {
    const ab_weight_only_params *params = &node->primitive.weight_only;
    const ab_value *a = node->inputs[AB_MATMUL_A], *b = node->inputs[AB_MATMUL_B];
    const ab_value *scales = ab_node_input(node, AB_WEIGHT_ONLY_SCALES);
    ab_syms *syms = builder->graph->syms;
    for (size_t i = 0; i < node->input_count; i++)
        ab_expect_dtype(builder, node->inputs[i],
                        i == AB_MATMUL_B || i == AB_WEIGHT_ONLY_ZEROS               ? AB_UINT8
                        : i == AB_WEIGHT_ONLY_SCALES || !ab_dtype_is_half(a->dtype) ? AB_FLOAT32
                                                                                    : a->dtype);
    if (!AB_EXPECT(builder,
                   scales && (params->bits == 2 || params->bits == 4 || params->bits == 8) &&
                       params->block > 0 && params->block % AB_WEIGHT_BLOCK_UNIT == 0,
                   "quantised weights need scales, 2, 4 or 8 bits, and blocks of whole words") ||
        !ab_expect_rank(builder, a, 2, AB_MAX_RANK) || !ab_expect_rank(builder, b, 2, 2))
        return;
    ab_sym depth = ab_last_dim(a), block = ab_sym_constant(syms, params->block);
    ab_build_require_at_most(builder, depth,
                             ab_sym_mul(syms, b->shape.dims[0], ab_sym_constant(syms, 8 / params->bits)));
    ab_sym blocks =
        ab_sym_div(syms, ab_sym_add(syms, depth, ab_sym_constant(syms, params->block - 1)), block);
    const ab_shape each_block = {2, {blocks, ab_last_dim(b)}};
    ab_expect_shape(builder, scales, &each_block);
    ab_expect_shape(builder, ab_node_input(node, AB_WEIGHT_ONLY_ZEROS), &each_block);
    *shape = a->shape;
    shape->dims[shape->rank - 1] = ab_last_dim(b);
    expect_bias_and_residual(builder, node, shape);
}

// Replaces an image's height and width by those of the output of a convolution or pool with this window.
static void slide_window(ab_builder *builder, const ab_window *window, ab_shape *shape) {
    ab_syms *syms = builder->graph->syms;
    for (int i = 0; i < 2; i++) {
        if (!AB_EXPECT(builder,
                       window->size[i] > 0 && window->stride[i] > 0 && window->dilation[i] > 0 &&
                           window->pad_before[i] >= 0 && window->pad_after[i] >= 0,
                       "a window's size, stride, dilation or padding is out of range"))
            return;
        ab_sym span = ab_sym_constant(syms, (int64_t)(window->size[i] - 1) * window->dilation[i] + 1);
        ab_sym padding = ab_sym_constant(syms, (int64_t)window->pad_before[i] + window->pad_after[i]);
        ab_sym padded = ab_sym_add(syms, shape->dims[1 + i], padding);
        ab_build_require_at_most(builder, span, padded);
        ab_sym moves =
            ab_sym_div(syms, ab_sym_sub(syms, padded, span), ab_sym_constant(syms, window->stride[i]));
        shape->dims[1 + i] = ab_sym_add(syms, moves, AB_SYM_ONE);
    }
}

static void infer_conv(ab_builder *builder, const ab_node *node, ab_shape *shape) {
    ab_syms *syms = builder->graph->syms;
    bool of_floats = node->primitive.kind == AB_CONV;
    const ab_window *window = ab_window_of(&node->primitive);
    int32_t group_count = of_floats ? node->primitive.conv.groups : node->primitive.integer_conv.groups;
    if (ab_primitive_takes_bfloat16_values(&node->primitive))
        expect_factors(builder, node);
    else if (of_floats)
        expect_floats(builder, node);
    if (!ab_build_ok(builder) || !ab_expect_rank(builder, node->inputs[0], 4, 4) ||
        !ab_expect_rank(builder, node->inputs[1], 4, 4) ||
        !AB_EXPECT(builder, group_count > 0, "a convolution has %d groups", group_count))
        return;
    const ab_sym *weights = node->inputs[AB_CONV_WEIGHTS]->shape.dims;
    ab_sym groups = ab_sym_constant(syms, group_count);
    *shape = node->inputs[AB_CONV_X]->shape;
    ab_build_require_equal(builder, shape->dims[3], ab_sym_mul(syms, weights[3], groups));
    ab_build_require_equal(builder, weights[0],
                           ab_sym_mul(syms, ab_sym_div(syms, weights[0], groups), groups));
    for (int i = 0; i < 2; i++)
        ab_build_require_equal(builder, weights[1 + i], ab_sym_constant(syms, window->size[i]));
    slide_window(builder, window, shape);
    shape->dims[3] = weights[0];
    if (!of_floats)
        expect_integer_operands(builder, node, shape);
    expect_bias_and_residual(builder, node, shape);
}

static void infer_pool(ab_builder *builder, const ab_node *node, const ab_shape *given, ab_shape *shape) {
    bool of_bytes = node->inputs[0]->dtype == AB_UINT8 && node->primitive.pool.pooling == AB_POOL_MAX;
    if (!(of_bytes || expect_floats(builder, node)) || !ab_expect_rank(builder, node->inputs[0], 4, 4))
        return;
    *shape = node->inputs[0]->shape;
    if (given) {
        shape->dims[1] = given->dims[1];
        shape->dims[2] = given->dims[2];
    } else {
        slide_window(builder, &node->primitive.pool.window, shape);
    }
}

// Returns the number of sequences that a packed batch's offsets describe.
static ab_sym count_sequences(ab_builder *builder, const ab_value *offsets) {
    if (!ab_expect_dtype(builder, offsets, AB_INT32) || !ab_expect_rank(builder, offsets, 1, 1))
        return AB_SYM_ZERO;
    ab_build_require_at_most(builder, AB_SYM_ONE, offsets->shape.dims[0]);
    return ab_sym_sub(builder->graph->syms, offsets->shape.dims[0], AB_SYM_ONE);
}

// Returns the sequences and the length that the queries or the keys give to the scores.
static ab_shape attention_side(ab_builder *builder, const ab_sym *dims, const ab_value *offsets,
                               ab_sym bound) {
    if (!offsets) {
        AB_EXPECT(builder, bound == AB_SYM_ZERO, "attention has a greatest length but no offsets");
        return (ab_shape){2, {dims[0], dims[1]}};
    }
    ab_build_require_equal(builder, dims[0], AB_SYM_ONE);
    return (ab_shape){2, {count_sequences(builder, offsets), bound}};
}

// Only fixed numbers of heads may be grouped. The axis rule relies on that.
static bool are_grouped_heads(const ab_syms *syms, ab_sym query_heads, ab_sym key_heads) {
    int64_t queries, keys;
    return ab_sym_as_constant(syms, query_heads, &queries) && ab_sym_as_constant(syms, key_heads, &keys) &&
           keys > 0 && queries % keys == 0;
}

static void infer_attention(ab_builder *builder, const ab_node *node, ab_shape *shape) {
    enum { BATCH, POSITION, HEAD, WIDTH };
    if (!expect_floats(builder, node))
        return;
    for (int i = AB_ATTENTION_Q; i <= AB_ATTENTION_V; i++)
        if (!ab_expect_rank(builder, node->inputs[i], 4, 4))
            return;
    const ab_sym *q = node->inputs[AB_ATTENTION_Q]->shape.dims, *k = node->inputs[AB_ATTENTION_K]->shape.dims,
                 *v = node->inputs[AB_ATTENTION_V]->shape.dims;
    const ab_attention_params *params = &node->primitive.attention;
    ab_shape queries =
        attention_side(builder, q, ab_node_input(node, AB_ATTENTION_QUERY_OFFSETS), params->max_queries);
    ab_shape keys =
        attention_side(builder, k, ab_node_input(node, AB_ATTENTION_KEY_OFFSETS), params->max_keys);
    if (!ab_build_ok(builder))
        return;
    ab_build_require_equal(builder, keys.dims[BATCH], queries.dims[BATCH]);
    if (!are_grouped_heads(builder->graph->syms, q[HEAD], k[HEAD]))
        ab_build_require_equal(builder, k[HEAD], q[HEAD]);
    ab_build_require_equal(builder, k[WIDTH], q[WIDTH]);
    for (int axis = BATCH; axis < WIDTH; axis++)
        ab_build_require_equal(builder, v[axis], k[axis]);
    const ab_shape scores = {4, {queries.dims[BATCH], q[HEAD], queries.dims[POSITION], keys.dims[POSITION]}};
    ab_expect_broadcast(builder, ab_node_input(node, AB_ATTENTION_MASK), &scores);
    ab_expect_broadcast(builder, ab_node_input(node, AB_ATTENTION_KEEP), &scores);
    *shape = (ab_shape){4, {q[BATCH], q[POSITION], q[HEAD], v[WIDTH]}};
}

static void infer_paged_attention(ab_builder *builder, const ab_node *node, ab_shape *shape) {
    const ab_value *q = node->inputs[AB_PAGED_Q], *k = ab_node_input(node, AB_PAGED_K),
                   *v = ab_node_input(node, AB_PAGED_V);
    if (!ab_expect_rank(builder, q, 3, 3) || !AB_EXPECT(builder, !k == !v, "K and V go together"))
        return;
    ab_syms *syms = builder->graph->syms;
    ab_sym heads = ab_sym_constant(syms, node->primitive.paged.kv_heads);
    *shape = q->shape;
    shape->dims[2] = ab_sym_constant(syms, node->primitive.paged.value_width);
    ab_expect_dtype(builder, node->inputs[AB_PAGED_TABLE], AB_UINT8);
    ab_expect_dtype(builder, k, q->dtype);
    ab_expect_dtype(builder, v, q->dtype);
    ab_expect_shape(builder, k, &(ab_shape){3, {shape->dims[0], heads, q->shape.dims[2]}});
    ab_expect_shape(builder, v, &(ab_shape){3, {shape->dims[0], heads, shape->dims[2]}});
}

// This is the rule of both norm and softmax.
static void infer_rows(ab_builder *builder, const ab_node *node, ab_shape *shape) {
    if (!expect_floats(builder, node) || !ab_expect_rank(builder, node->inputs[0], 1, AB_MAX_RANK))
        return;
    *shape = node->inputs[0]->shape;
    expect_vector(builder, ab_node_input(node, AB_NORM_SCALE), ab_shape_last_dim(shape));
    expect_vector(builder, ab_node_input(node, AB_NORM_BIAS), ab_shape_last_dim(shape));
    ab_expect_broadcast(builder, ab_node_input(node, AB_NORM_RESIDUAL), shape);
}

// The result lacks the input's last `count` axes. For a copy, `count` is 0.
static void drop_axes(ab_builder *builder, const ab_node *node, int count, ab_shape *shape) {
    if (!AB_EXPECT(builder, count >= 0, "%d axes are reduced", count) ||
        !ab_expect_rank(builder, node->inputs[0], count, AB_MAX_RANK))
        return;
    *shape = node->inputs[0]->shape;
    shape->rank -= count;
}

static void infer_reduce(ab_builder *builder, const ab_node *node, ab_shape *shape) {
    const ab_value *offsets = ab_node_input(node, AB_REDUCE_OFFSETS);
    int count = node->primitive.reduce.axis_count;
    drop_axes(builder, node, count, shape);
    if (!offsets || !ab_build_ok(builder) ||
        !AB_EXPECT(builder, count == 1, "a segmented reduction has %d axes", count))
        return;
    for (int axis = shape->rank++; axis > 0; axis--)
        shape->dims[axis] = shape->dims[axis - 1];
    shape->dims[0] = count_sequences(builder, offsets);
}

static void infer_scan(ab_builder *builder, const ab_node *node, ab_shape *shape) {
    if (ab_expect_rank(builder, node->inputs[0], 1, AB_MAX_RANK) &&
        AB_EXPECT(builder, node->inputs[0]->dtype != AB_BOOL, "a scan does not take bool"))
        *shape = node->inputs[0]->shape;
}

static void infer_determinant(ab_builder *builder, const ab_node *node, ab_shape *shape) {
    if (!expect_floats(builder, node))
        return;
    drop_axes(builder, node, 2, shape);
    if (ab_build_ok(builder))
        ab_build_require_equal(builder, shape->dims[shape->rank], shape->dims[shape->rank + 1]);
}

static void infer_trees(ab_builder *builder, const ab_node *node, ab_shape *shape) {
    const ab_value *x = node->inputs[AB_TREES_X];
    const ab_trees_params *trees = &node->primitive.trees;
    for (int i = AB_TREES_ROOTS; i <= AB_TREES_VOTES; i++)
        if (ab_expect_rank(builder, node->inputs[i], 1, 1))
            ab_expect_dtype(builder, node->inputs[i], i == AB_TREES_ROOTS ? AB_INT32 : AB_UINT8);
    if (!ab_expect_rank(builder, x, 1, AB_MAX_RANK) ||
        !AB_EXPECT(builder, x->dtype == AB_FLOAT32 || x->dtype == AB_FLOAT64, "trees do not take %s",
                   ab_dtype_name(x->dtype)))
        return;
    *shape = x->shape;
    ab_sym *last = &shape->dims[shape->rank - 1];
    ab_build_require_at_most(builder, ab_sym_constant(builder->graph->syms, trees->features), *last);
    *last = ab_sym_constant(builder->graph->syms, trees->targets);
}

static bool expect_described_inputs(ab_builder *builder, const ab_node *node) {
    const ab_primitive_descriptor *descriptor = ab_primitive_describe(node->primitive.kind);
    size_t required = (size_t)descriptor->required_inputs;
    if (descriptor->is_variadic && node->input_count > required)
        required = node->input_count;
    return ab_expect_inputs(builder, node, required, (size_t)ab_primitive_max_inputs(node->primitive.kind));
}

// The switch has no default, so that the compiler reports a primitive without a rule.
static void infer_shape(ab_builder *builder, const ab_node *node, const ab_shape *given, ab_shape *shape) {
    switch (node->primitive.kind) {
    case AB_COPY: drop_axes(builder, node, 0, shape); break;
    case AB_MATMUL: infer_matmul(builder, node, shape); break;
    case AB_CONV:
    case AB_INTEGER_CONV: infer_conv(builder, node, shape); break;
    case AB_POOL: infer_pool(builder, node, given, shape); break;
    case AB_ATTENTION: infer_attention(builder, node, shape); break;
    case AB_PAGED_ATTENTION: infer_paged_attention(builder, node, shape); break;
    case AB_NORM:
    case AB_SOFTMAX: infer_rows(builder, node, shape); break;
    case AB_REDUCE: infer_reduce(builder, node, shape); break;
    case AB_GATHER: ab_infer_gather(builder, node, given, shape); break;
    case AB_SCATTER: ab_infer_scatter(builder, node, given, shape); break;
    case AB_SORT: ab_infer_sort(builder, node, given, shape); break;
    case AB_SCAN: infer_scan(builder, node, shape); break;
    case AB_INTEGER_MATMUL: infer_integer_matmul(builder, node, shape); break;
    case AB_WEIGHT_ONLY_MATMUL: infer_weight_only_matmul(builder, node, shape); break;
    case AB_RECURRENT: ab_infer_recurrent(builder, node, given, shape); break;
    case AB_SUPPRESS: ab_infer_suppress(builder, node, given, shape); break;
    case AB_DETERMINANT: infer_determinant(builder, node, shape); break;
    case AB_TREES: infer_trees(builder, node, shape); break;
    case AB_ELEMENTWISE: // it has a rule of its own, which also gives the type
    case AB_PRIMITIVE_KIND_COUNT: assert(false);
    }
}

void ab_infer_primitive(ab_builder *builder, const ab_node *node, bool shape_given) {
    ab_value *output = node->output;
    if (!ab_build_check_tensor(builder, AB_BOOL, &output->shape) || !expect_described_inputs(builder, node))
        return;
    if (node->primitive.kind == AB_ELEMENTWISE) {
        ab_infer_elementwise(builder, node, shape_given);
        return;
    }
    ab_shape shape = {0};
    infer_shape(builder, node, shape_given ? &output->shape : NULL, &shape);
    if (!ab_build_ok(builder))
        return;
    const ab_integer_params *integer = ab_integer_params_of(&node->primitive);
    ab_dtype dtype = integer ? integer->output
                     : ab_primitive_takes_bfloat16_values(&node->primitive)
                         ? ab_rounded_product_dtype(&node->primitive)
                         : ab_primitive_describe(node->primitive.kind)->output_dtype;
    output->dtype = dtype == AB_DTYPE_NONE ? node->inputs[0]->dtype : dtype;
    if (!shape_given)
        output->shape = shape;
    else if (AB_EXPECT(builder, shape.rank == output->shape.rank, "the result has rank %d, not %d",
                       shape.rank, output->shape.rank))
        for (int axis = 0; axis < shape.rank; axis++)
            ab_build_require_equal(builder, shape.dims[axis], output->shape.dims[axis]);
}
