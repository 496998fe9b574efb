// Gives each node the float type that it will run in.
//
// For a float32 target, every half value becomes float32. For a half target, the matmuls, convolutions and
// attention are narrowed, with what lies between them, while masks, reductions and elementwise arithmetic
// stay in float32.
//
// A retyped node is followed by an adapter: a cast back to its old type. Later nodes look through adapters,
// so that only those before the graph's outputs remain.
#include "base/alloc.h"
#include "graph/passes/common/match.h"
#include "graph/passes/precision/half_range.h"

enum { MAX_VIEWS = 16 };

typedef struct precision {
    ab_half_range *ranges;     // of the values that were there at the start
    AB_ARRAY(bool) is_adapter; // by value id
} precision;

static ab_value *adapt(ab_rewriter *rewriter, ab_value *value, ab_dtype dtype) {
    precision *self = rewriter->state;
    ab_value *adapter = ab_build_cast(rewriter->builder, value, dtype);
    if (!adapter || adapter == value || !adapter->producer)
        return adapter;
    while (self->is_adapter.count <= (size_t)adapter->id)
        if (!ab_build_check(rewriter->builder, AB_ARRAY_PUSH(&self->is_adapter, false)))
            return NULL;
    self->is_adapter.items[adapter->id] = true;
    return adapter;
}

// Looks through an adapter, and through views of one, to the value in the type in which it is really stored.
static ab_value *as_held(ab_rewriter *rewriter, ab_value *value, int depth) {
    const precision *self = rewriter->state;
    const ab_node *view = depth < MAX_VIEWS ? ab_viewed_by(value) : NULL;
    if (view)
        return ab_repeat_view(rewriter, view, as_held(rewriter, view->inputs[0], depth + 1));
    bool adapted = (size_t)value->id < self->is_adapter.count && self->is_adapter.items[value->id];
    return adapted ? value->producer->inputs[0] : value;
}

// Brings finite values within a half type's range, and leaves the rest.
static ab_value *saturate(ab_builder *builder, ab_value *x, ab_dtype half) {
    double most = half == AB_FLOAT16 ? 0x1.ffcp15 : 0x1.fep127;
    x = ab_build_cast(builder, x, AB_FLOAT32);
    ab_value *capped = ab_build_binary(builder, AB_OP_MIN, x, ab_build_scalar(builder, AB_FLOAT32, most));
    capped = ab_build_binary(builder, AB_OP_MAX, capped, ab_build_scalar(builder, AB_FLOAT32, -most));
    return ab_build_select(builder, ab_build_unary(builder, AB_OP_IS_INF, x), x, capped);
}

static bool is_view_of_constant(const ab_value *value) {
    for (int depth = 0; depth < MAX_VIEWS && ab_viewed_by(value); depth++)
        value = value->producer->inputs[0];
    return value->data != NULL;
}

// Converts a value to `dtype`. The cast goes before any views where it can, so that a constant is converted
// at load, and a broadcast is not materialised.
static ab_value *convert(ab_rewriter *rewriter, ab_value *value, ab_dtype dtype, bool extreme, int depth) {
    if (!value || value->dtype == dtype)
        return value;
    const ab_node *view = depth < MAX_VIEWS ? ab_viewed_by(value) : NULL;
    bool takes_little = view && view->kind == AB_NODE_SLICE &&
                        (!is_view_of_constant(value) || ab_is_constant_expression(rewriter->graph, value));
    if (view && !takes_little)
        return ab_repeat_view(rewriter, view, convert(rewriter, view->inputs[0], dtype, extreme, depth + 1));
    if (extreme && ab_dtype_is_half(dtype))
        value = saturate(rewriter->builder, value, dtype);
    return ab_build_cast(rewriter->builder, value, dtype);
}

// A half type that is not the target's is carried as float32.
static ab_dtype carried_as(const ab_rewriter *rewriter, ab_dtype dtype) {
    return ab_dtype_is_half(dtype) && ab_target_arithmetic(rewriter->target, dtype) != dtype ? AB_FLOAT32
                                                                                             : dtype;
}

static bool should_narrow(const ab_half_range *range) {
    return range->wanted && !range->extreme_input;
}

static ab_value *retype_program(ab_rewriter *rewriter, const ab_node *node, const ab_half_range *range) {
    ab_sketch sketch = ab_sketch_of(node);
    ab_expression *program = &sketch.primitive.expression;
    bool changed = false;
    for (int i = 0; i < program->count; i++) {
        ab_instruction *instruction = &program->instructions[i];
        // The model's own cast must still round.
        if (i + 1 < program->count || instruction->opcode != AB_OP_CAST)
            instruction->dtype = carried_as(rewriter, instruction->dtype);
        changed |= instruction->dtype != node->primitive.expression.instructions[i].dtype;
    }
    for (size_t i = 0; i < node->input_count; i++) {
        ab_value *held = as_held(rewriter, node->inputs[i], 0);
        ab_dtype carried = carried_as(rewriter, node->inputs[i]->dtype);
        sketch.inputs[i] = ab_build_cast(rewriter->builder, held, carried);
        changed |= held != node->inputs[i];
    }
    ab_dtype result = program->instructions[program->count - 1].dtype;
    ab_dtype stored = result == AB_FLOAT32 && should_narrow(range)
                          ? ab_target_arithmetic(rewriter->target, result)
                          : result;
    if (!changed && stored == result)
        return NULL;
    return ab_build_cast(rewriter->builder, ab_sketch_build(rewriter, &sketch, &node->output->shape), stored);
}

static bool may_outgrow_its_input(const ab_node *node) {
    if (ab_node_computes(node, AB_POOL))
        return node->primitive.pool.pooling == AB_POOL_SUM;
    return ab_node_computes(node, AB_REDUCE) &&
           (node->primitive.reduce.reduction == AB_SUM || node->primitive.reduce.reduction == AB_PRODUCT);
}

// `first` is the node's first input, as it is held.
static ab_dtype choose_type(const ab_rewriter *rewriter, const ab_node *node, const ab_value *first,
                            const ab_half_range *range) {
    ab_dtype old = node->output->dtype, half = ab_target_arithmetic(rewriter->target, old);
    if (half == AB_FLOAT32 || ab_node_needs_strict_math(node))
        return AB_FLOAT32;
    bool narrow = old == half || ab_is_compute_bound(node);
    if (!narrow && !range->extreme_input) {
        bool reduces = ab_node_computes(node, AB_REDUCE);
        narrow = (first->dtype == half && !may_outgrow_its_input(node)) ||
                 (range->wanted && !reduces && !may_outgrow_its_input(node) &&
                  !ab_node_computes(node, AB_SOFTMAX));
    }
    if (narrow && node->kind == AB_NODE_PRIMITIVE) {
        ab_sketch sketch = ab_sketch_of(node);
        narrow = ab_target_runs(rewriter, &sketch, half);
    }
    return narrow ? half : AB_FLOAT32;
}

static ab_value *retype_operands(ab_rewriter *rewriter, const ab_node *node, const ab_half_range *range) {
    ab_builder *builder = rewriter->builder;
    const ab_value *first = as_held(rewriter, node->inputs[0], 0);
    ab_value **inputs = ab_build_alloc(builder, node->input_count, sizeof(ab_value *));
    if (!first || !inputs)
        return NULL;
    ab_dtype dtype = choose_type(rewriter, node, first, range);
    bool changed = false;
    for (size_t i = 0; i < node->input_count; i++) {
        ab_value *input = node->inputs[i];
        if (input && ab_dtype_is_float(input->dtype))
            input = as_held(rewriter, input, 0);
        if (input && ab_dtype_is_float(input->dtype)) {
            bool is_mask = ab_node_computes(node, AB_ATTENTION) && i == AB_ATTENTION_MASK;
            bool is_scale = ab_node_computes(node, AB_WEIGHT_ONLY_MATMUL) && i == AB_WEIGHT_ONLY_SCALES;
            ab_dtype wanted = is_scale || (is_mask && input->dtype != dtype) ? AB_FLOAT32 : dtype;
            input = convert(rewriter, input, wanted, range->extreme_input, 0);
        }
        inputs[i] = input;
        changed |= input != node->inputs[i];
    }
    if (!changed)
        return NULL;
    if (node->kind == AB_NODE_CONCAT)
        return ab_build_concat(builder, inputs, node->input_count, node->axis);
    return ab_build_primitive(builder, &node->primitive, inputs, node->input_count, &node->output->shape);
}

static ab_value *retype(ab_rewriter *rewriter, ab_node *node) {
    const precision *self = rewriter->state;
    const ab_half_range *range = &self->ranges[node->output->id];
    ab_dtype dtype = node->output->dtype;
    if (ab_node_is_view(node) || node->region_count > 0 ||
        ab_is_constant_expression(rewriter->graph, node->output))
        return NULL;
    ab_value *retyped = NULL;
    if (ab_node_computes(node, AB_ELEMENTWISE))
        retyped = retype_program(rewriter, node, range);
    else if (ab_dtype_is_single_or_half(dtype))
        retyped = retype_operands(rewriter, node, range);
    return retyped ? adapt(rewriter, retyped, dtype) : NULL;
}

ab_status ab_assign_precision(ab_graph *graph, const ab_compile_target *target) {
    precision self = {.ranges = AB_NEW_ARRAY(ab_half_range, (size_t)graph->value_count)};
    if (!self.ranges)
        return AB_FAIL_NO_MEMORY();
    if (ab_dtype_is_half(ab_target_arithmetic(target, AB_FLOAT32)))
        ab_find_half_ranges(graph, self.ranges);
    ab_status status = ab_rewrite(graph, target, retype, &self);
    ab_free(self.ranges);
    ab_free(self.is_adapter.items);
    return status;
}
