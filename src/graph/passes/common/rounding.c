#include "graph/passes/common/rounding.h"

#include <math.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "graph/passes/common/match.h"

enum {
    MAX_DEPTH = 8,         // of views, and of an activation's formula
    MAX_SCANNED = 1 << 16, // elements of a constant
    TRAINED_EVIDENCE = 16, // elements with many digits, more than a small filter or a colour matrix has
    ROUND_DENOMINATOR = 256,
};

static const ab_value *behind_views(const ab_value *value) {
    for (int depth = 0; depth < MAX_DEPTH && (ab_viewed_by(value) || ab_match_float_cast(value)); depth++)
        value = value->producer->inputs[0];
    return value;
}

static int64_t scanned_count(const ab_syms *syms, const ab_value *value) {
    ab_layout layout;
    bool is_constant = value->data && ab_value_static_layout(syms, value, &layout);
    return is_constant ? ab_min(ab_layout_elements(&layout), MAX_SCANNED) : 0;
}

ab_range ab_constant_range(const ab_syms *syms, const ab_value *value) {
    ab_range range = {0};
    value = behind_views(value);
    for (int64_t i = 0, count = scanned_count(syms, value); i < count; i++) {
        double element = ab_constant_element(value, i);
        range = (ab_range){fmin(range.low, element), fmax(range.high, element)};
    }
    return range;
}

// Tells trained weights from hand-written ones, which are few, repeat themselves, or are round numbers. A
// constant expression that is not folded yet is large, as dequantised weights are, and is not evaluated just
// for this test.
static bool looks_trained(const ab_graph *graph, const ab_value *value) {
    value = behind_views(value);
    if (!value->data)
        return ab_is_constant_expression(graph, value);
    int evidence = 0;
    double previous = 0;
    for (int64_t i = 0, count = scanned_count(graph->syms, value); i < count && evidence < TRAINED_EVIDENCE;
         i++) {
        double scaled = ab_constant_element(value, i) * ROUND_DENOMINATOR;
        if (scaled != trunc(scaled) && scaled != previous) {
            evidence++;
            previous = scaled;
        }
    }
    return evidence == TRAINED_EVIDENCE;
}

static bool has_trained_input(const ab_graph *graph, const ab_node *node) {
    return looks_trained(graph, node->inputs[0]) || looks_trained(graph, node->inputs[1]);
}

// Whether the value is 0 wherever x is, as a * x and a * (exp(x / b) - 1) are.
static bool vanishes_with(const ab_value *value, const ab_value *x, int depth) {
    if (value == x || depth == MAX_DEPTH)
        return value == x;
    double one;
    const ab_value *power = ab_match_with_scalar(value, AB_OP_SUB, &one);
    const ab_value *exponent = power && one == 1 ? ab_argument_of(power, AB_OP_EXP) : NULL;
    if (exponent)
        return vanishes_with(exponent, x, depth + 1);
    ab_operation operation = ab_operation_of(value);
    return (operation.opcode == AB_OP_MUL || operation.opcode == AB_OP_DIV) &&
           vanishes_with(operation.arguments[0], x, depth + 1);
}

// LeakyRelu, PRelu and Elu choose a branch by the sign of x, but have no step there.
static bool is_continuous_choice(const ab_operation *choice) {
    double zero;
    const ab_value *x = ab_match_with_scalar(choice->arguments[0], AB_OP_LESS, &zero);
    return x && zero == 0 && vanishes_with(choice->arguments[1], x, 0) &&
           vanishes_with(choice->arguments[2], x, 0);
}

static bool is_large_shift(const ab_graph *graph, const ab_operation *operation) {
    if (operation->opcode != AB_OP_ADD && operation->opcode != AB_OP_SUB)
        return false;
    return ab_range_magnitude(ab_constant_range(graph->syms, operation->arguments[0])) >= AB_LARGE_SHIFT ||
           ab_range_magnitude(ab_constant_range(graph->syms, operation->arguments[1])) >= AB_LARGE_SHIFT;
}

// How the last bits of a node's inputs bear on its output.
typedef enum influence {
    MAGNIFIED, // they can change it by a whole step
    PASSED_ON, // they matter if the output's own do
    DROWNED,   // the output's last bit is uncertain anyway
} influence;

static influence influence_on_operation(const ab_graph *graph, const ab_node *node) {
    switch (ab_operation_of(node->output).opcode) {
    case AB_OP_FLOOR:
    case AB_OP_CEIL:
    case AB_OP_ROUND:
    case AB_OP_SIGN:
    case AB_OP_MOD:
    case AB_OP_FMOD: return MAGNIFIED;
    case AB_OP_EXP:
    case AB_OP_LOG:
    case AB_OP_SIN:
    case AB_OP_COS:
    case AB_OP_TANH:
    case AB_OP_ERF:
    case AB_OP_SIGMOID:
    case AB_OP_GELU:
    case AB_OP_GELU_TANH: return DROWNED;
    case AB_OP_MUL: return has_trained_input(graph, node) ? DROWNED : PASSED_ON;
    default: return PASSED_ON;
    }
}

static influence influence_on(const ab_graph *graph, const ab_node *node) {
    if (node->kind != AB_NODE_PRIMITIVE)
        return node->kind == AB_NODE_LOOP ? MAGNIFIED : PASSED_ON; // uses in later iterations are not tracked
    switch (node->primitive.kind) {
    case AB_ELEMENTWISE: return influence_on_operation(graph, node);
    case AB_MATMUL:
    case AB_CONV: return has_trained_input(graph, node) ? DROWNED : PASSED_ON;
    case AB_WEIGHT_ONLY_MATMUL:
    case AB_ATTENTION:
    case AB_NORM:
    case AB_SOFTMAX:
    case AB_RECURRENT: return DROWNED;
    case AB_TREES: return MAGNIFIED;
    default: return PASSED_ON;
    }
}

// An integer or a bool is a step function of the floats behind it. So a use of one as a result, an index or a
// condition marks it, and the mark passes from it to those floats.
static bool is_discrete_use(const ab_node *node, size_t input) {
    ab_operation operation = ab_operation_of(node->output);
    return !ab_dtype_is_float(node->inputs[input]->dtype) &&
           !(operation.opcode == AB_OP_SELECT && is_continuous_choice(&operation));
}

static void mark_region(const ab_graph *graph, const ab_region *region, bool *exact) {
    for (const ab_list *link = region->nodes.previous; link != &region->nodes; link = link->previous) {
        const ab_node *node = ab_node_at(link);
        ab_operation operation = ab_operation_of(node->output);
        bool *own = &exact[node->output->id];
        *own |= is_large_shift(graph, &operation);
        influence effect = influence_on(graph, node);
        bool reaches_inputs = effect == MAGNIFIED || (effect == PASSED_ON && *own);
        for (size_t i = 0; i < node->region_count; i++) {
            for (size_t j = 0; j < node->regions[i].result_count; j++)
                exact[node->regions[i].results[j]->id] |= reaches_inputs;
            mark_region(graph, &node->regions[i], exact);
        }
        for (size_t i = 0; i < node->input_count; i++)
            if (node->inputs[i])
                exact[node->inputs[i]->id] |= reaches_inputs || is_discrete_use(node, i);
    }
}

ab_status ab_rewrite_minding_rounding(ab_graph *graph, const ab_compile_target *target, ab_rule *rule) {
    bool *exact = AB_NEW_ARRAY(bool, (size_t)graph->value_count);
    if (!exact)
        return AB_FAIL_NO_MEMORY();
    for (size_t i = 0; i < graph->outputs.count; i++)
        exact[graph->outputs.items[i].value->id] = !ab_dtype_is_float(graph->outputs.items[i].value->dtype);
    for (size_t i = 0; i < graph->data_dependent_dims.count; i++)
        exact[graph->data_dependent_dims.items[i].value->id] = true;
    mark_region(graph, &graph->body, exact);
    ab_status status = ab_rewrite(graph, target, rule, exact);
    ab_free(exact);
    return status;
}

bool ab_needs_exact_rounding(const ab_rewriter *rewriter, const ab_value *value) {
    return ((const bool *)rewriter->state)[value->id];
}

// Gives a convolution strict math if its last bit matters. Winograd's method rounds even where the direct
// sums are exact.
static ab_value *keep_sums_exact(ab_rewriter *rewriter, ab_node *node) {
    if (!ab_node_computes(node, AB_CONV) || node->output->dtype != AB_FLOAT32 ||
        !ab_needs_exact_rounding(rewriter, node->output) ||
        !ab_is_constant_expression(rewriter->graph, node->inputs[AB_CONV_WEIGHTS]) ||
        has_trained_input(rewriter->graph, node))
        return NULL;
    ab_sketch sketch = ab_sketch_of(node);
    sketch.primitive.conv.math_mode = AB_MATH_MODE_STRICT;
    return ab_sketch_build(rewriter, &sketch, &node->output->shape);
}

ab_status ab_mark_exact_convolutions(ab_graph *graph, const ab_compile_target *target) {
    return ab_rewrite_minding_rounding(graph, target, keep_sums_exact);
}
