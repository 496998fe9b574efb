// This pass removes elementwise identities, and hoists the remaining work above broadcasts. Together these
// shrink a padding mask from [batch, 1, sequence, sequence] to one row for each request.
#include "graph/passes/common/affine.h"
#include "graph/passes/common/match.h"

// Whether the value is a constant, possibly broadcast, whose elements all equal `number`.
static bool is_all(const ab_rewriter *rewriter, ab_value *value, double number) {
    value = ab_before_expand(value);
    int64_t count = value->data ? ab_constant_count(rewriter, value) : 0;
    for (int64_t i = 0; i < count; i++)
        if (count > AB_FOLD_LIMIT || ab_constant_element(value, i) != number)
            return false;
    return count > 0;
}

static bool is_never_negative(const ab_rewriter *rewriter, const ab_value *value) {
    ab_affine form;
    bool proven = ab_affine_of(rewriter, value, &value->shape, &form) &&
                  ab_sym_proves_at_most(rewriter->syms, AB_SYM_ZERO, form.offset);
    for (int axis = 0; proven && axis < value->shape.rank; axis++)
        proven = ab_sym_proves_at_most(rewriter->syms, AB_SYM_ZERO, form.slopes[axis]);
    return proven;
}

// If either operand of a commutative operation is its identity element, this returns the other.
static ab_value *beside_identity(const ab_rewriter *rewriter, const ab_operation *operation,
                                 double identity) {
    if (is_all(rewriter, operation->arguments[1], identity))
        return operation->arguments[0];
    return is_all(rewriter, operation->arguments[0], identity) ? operation->arguments[1] : NULL;
}

static ab_value *simplify_cast(ab_rewriter *rewriter, ab_value *x, ab_dtype dtype) {
    ab_value *source = ab_match_float_cast(x);
    // The first cast was a lossless widening.
    if (source && ab_dtype_size(source->dtype) < ab_dtype_size(x->dtype))
        return ab_build_cast(rewriter->builder, source, dtype);
    return x->dtype == dtype ? x : NULL;
}

// Returns a simpler value that broadcasts to this one, or NULL.
static ab_value *reduce_operation(ab_rewriter *rewriter, const ab_value *value) {
    ab_operation operation = ab_operation_of(value);
    ab_value *const *arguments = operation.arguments;
    bool logical = value->dtype == AB_BOOL;
    switch (operation.opcode) {
    case AB_OP_CAST: return simplify_cast(rewriter, arguments[0], value->dtype);
    case AB_OP_AND: return logical ? beside_identity(rewriter, &operation, 1) : NULL;
    case AB_OP_OR: return beside_identity(rewriter, &operation, 0);
    case AB_OP_MUL: return beside_identity(rewriter, &operation, 1);
    // Adding 0 to a float would turn -0 into 0.
    case AB_OP_ADD: return ab_dtype_is_float(value->dtype) ? NULL : beside_identity(rewriter, &operation, 0);
    case AB_OP_DIV: return is_all(rewriter, arguments[1], 1) ? arguments[0] : NULL;
    case AB_OP_SELECT:
        if (is_all(rewriter, arguments[0], 1))
            return arguments[1];
        return is_all(rewriter, arguments[0], 0) ? arguments[2] : NULL;
    case AB_OP_LESS_EQUAL:
        return is_all(rewriter, arguments[0], 0) && is_never_negative(rewriter, arguments[1])
                   ? ab_build_scalar(rewriter->builder, AB_BOOL, 1)
                   : NULL;
    default: return NULL;
    }
}

// The node's shape, with 1 along each axis on which its result cannot vary.
static ab_shape varying_shape(const ab_node *node, const ab_sketch *sketch) {
    ab_shape shape = node->output->shape;
    bool varies[AB_MAX_RANK] = {0};
    for (size_t i = 0; i < node->input_count; i++) {
        ab_shape own = ab_shape_padded(&sketch->inputs[i]->shape, shape.rank);
        for (int axis = 0; axis < shape.rank; axis++)
            varies[axis] |= own.dims[axis] != AB_SYM_ONE;
    }
    const ab_expression *program = &node->primitive.expression;
    for (int i = 0; i < program->count; i++)
        if (program->instructions[i].opcode == AB_OP_INDEX)
            varies[program->instructions[i].immediate.integer] = true;
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = varies[axis] ? shape.dims[axis] : AB_SYM_ONE;
    return shape;
}

static ab_value *compute_before_broadcast(ab_rewriter *rewriter, const ab_node *node) {
    ab_sketch sketch = ab_sketch_of(node);
    bool changed = false;
    for (size_t i = 0; i < node->input_count; i++) {
        sketch.inputs[i] = ab_before_expand(node->inputs[i]);
        changed |= sketch.inputs[i] != node->inputs[i];
    }
    if (!changed)
        return NULL;
    ab_shape shape = varying_shape(node, &sketch);
    return ab_sketch_build(rewriter, &sketch, &shape);
}

// A matmul with K = 1 is an outer product, which becomes a broadcast multiplication. That keeps it from being
// narrowed to a half type, which would ruin the angles of rotary position embeddings (RoPE) that are computed
// this way.
static ab_value *simplify_outer_product(ab_rewriter *rewriter, const ab_node *node) {
    const ab_matmul_params *params = &node->primitive.matmul;
    ab_value *column = node->inputs[AB_MATMUL_A], *row = node->inputs[AB_MATMUL_B];
    if (ab_last_dim(column) != AB_SYM_ONE || row->shape.dims[row->shape.rank - 2] != AB_SYM_ONE ||
        node->input_count > 2 || params->scale != 1 || params->epilogue.activation != AB_ACTIVATION_NONE)
        return NULL;
    return ab_build_binary(rewriter->builder, AB_OP_MUL, column, row);
}

static ab_value *simplify(ab_rewriter *rewriter, ab_node *node) {
    if (ab_node_computes(node, AB_MATMUL))
        return simplify_outer_product(rewriter, node);
    if (!ab_node_computes(node, AB_ELEMENTWISE))
        return NULL;
    ab_value *simpler = reduce_operation(rewriter, node->output);
    if (!simpler)
        simpler = compute_before_broadcast(rewriter, node);
    if (!simpler || ab_shape_equal(&simpler->shape, &node->output->shape))
        return simpler;
    return ab_build_expand(rewriter->builder, ab_before_expand(simpler), &node->output->shape);
}

ab_status ab_simplify_arithmetic(ab_graph *graph, const ab_compile_target *target) {
    return ab_rewrite(graph, target, simplify, NULL);
}
