// This pass gives attention its operands in their smallest form. Keys and values lose the repetition that
// grouped-query attention is exported with, a mask of zeros is dropped, and a half mask is not widened.
#include "graph/passes/common/match.h"

enum { HEAD = 2, MAX_VIEWS = 16 };

// Where a repetition would lie in a value: along `axis`, with `inner` positions from one copy to the next.
typedef struct place {
    int axis;
    ab_sym inner;
} place;

// Finds the place in a reshape's input that has the same stride in row-major order.
static bool place_before_reshape(ab_syms *syms, const ab_node *reshape, place *at) {
    const ab_shape *from = &reshape->inputs[0]->shape, *to = &reshape->output->shape;
    ab_sym stride = ab_sym_mul(syms, at->inner, ab_shape_product(syms, to, at->axis + 1, to->rank)), outer;
    for (at->axis = 0; at->axis < from->rank; at->axis++)
        if (ab_size_divides(syms, ab_shape_product(syms, from, at->axis + 1, from->rank), stride,
                            &at->inner) &&
            ab_size_divides(syms, at->inner, from->dims[at->axis], &outer) && outer != AB_SYM_ONE)
            return true;
    return false;
}

// Returns the value with one copy in the place of `*copies`, or NULL if no expand repeats it at that place.
static ab_value *unrepeated(ab_rewriter *rewriter, const ab_value *value, place at, ab_sym *copies,
                            int depth) {
    ab_builder *builder = rewriter->builder;
    const ab_node *node = value->producer;
    if (depth == MAX_VIEWS || !node || !(ab_node_is_view(node) || ab_match_float_cast(value)))
        return NULL;
    ab_value *source = node->inputs[0];
    ab_shape shape = value->shape;
    place before = at;
    if (node->kind == AB_NODE_EXPAND) {
        before.axis -= shape.rank - source->shape.rank;
        if (before.axis < 0 || source->shape.dims[before.axis] == AB_SYM_ONE) {
            *copies = shape.dims[at.axis];
            shape.dims[at.axis] = AB_SYM_ONE;
            return at.inner == AB_SYM_ONE ? ab_build_expand(builder, source, &shape) : NULL;
        }
    } else if (node->kind == AB_NODE_TRANSPOSE) {
        before.axis = node->permutation[at.axis];
    } else if (node->kind == AB_NODE_SLICE ||
               (node->kind == AB_NODE_RESHAPE && !place_before_reshape(rewriter->syms, node, &before))) {
        return NULL;
    }
    ab_value *x = unrepeated(rewriter, source, before, copies, depth + 1);
    ab_sym outer;
    if (!x || !ab_size_divides(rewriter->syms, ab_sym_mul(rewriter->syms, at.inner, *copies),
                               shape.dims[at.axis], &outer))
        return NULL;
    shape.dims[at.axis] = ab_sym_mul(rewriter->syms, outer, at.inner);
    switch (node->kind) {
    case AB_NODE_RESHAPE: return ab_build_reshape(builder, x, &shape);
    case AB_NODE_EXPAND: return ab_build_expand(builder, x, &shape);
    case AB_NODE_TRANSPOSE: return ab_build_transpose(builder, x, node->permutation);
    default: return ab_build_cast(builder, x, value->dtype);
    }
}

static bool group_heads(ab_rewriter *rewriter, ab_value **inputs) {
    const place heads = {HEAD, AB_SYM_ONE};
    ab_sym key_copies = AB_SYM_ONE, value_copies = AB_SYM_ONE;
    int64_t count;
    if (!ab_sym_as_constant(rewriter->syms, inputs[AB_ATTENTION_K]->shape.dims[HEAD], &count) || count < 2)
        return false;
    ab_value *keys = unrepeated(rewriter, inputs[AB_ATTENTION_K], heads, &key_copies, 0);
    ab_value *values = unrepeated(rewriter, inputs[AB_ATTENTION_V], heads, &value_copies, 0);
    if (!keys || !values || key_copies != value_copies ||
        !ab_sym_as_constant(rewriter->syms, key_copies, &count))
        return false;
    inputs[AB_ATTENTION_K] = keys;
    inputs[AB_ATTENTION_V] = values;
    return true;
}

static bool is_all_zeros(const ab_rewriter *rewriter, const ab_value *value) {
    for (int depth = 0; depth < MAX_VIEWS && (ab_viewed_by(value) || ab_match_float_cast(value)); depth++)
        value = value->producer->inputs[0];
    int64_t count = value->data ? ab_constant_count(rewriter, value) : 0;
    for (int64_t i = 0; i < count; i++)
        if (ab_constant_element(value, i) != 0)
            return false;
    return count > 0;
}

// Returns NULL for a mask that changes nothing.
static ab_value *smallest_mask(ab_rewriter *rewriter, ab_value *mask, ab_dtype dtype) {
    if (!mask || is_all_zeros(rewriter, mask))
        return NULL;
    ab_value *narrow = ab_dtype_is_half(dtype) ? ab_before_widening(rewriter, mask, dtype) : NULL;
    return narrow ? narrow : mask;
}

static ab_value *shrink(ab_rewriter *rewriter, ab_node *node) {
    if (!ab_node_computes(node, AB_ATTENTION))
        return NULL;
    ab_sketch sketch = ab_sketch_of(node);
    ab_value **mask = &sketch.inputs[AB_ATTENTION_MASK];
    *mask = smallest_mask(rewriter, *mask, node->output->dtype);
    bool changed = group_heads(rewriter, sketch.inputs) || *mask != ab_node_input(node, AB_ATTENTION_MASK);
    return changed ? ab_sketch_build(rewriter, &sketch, &node->output->shape) : NULL;
}

ab_status ab_shrink_attention_operands(ab_graph *graph, const ab_compile_target *target) {
    return ab_rewrite(graph, target, shrink, NULL);
}
