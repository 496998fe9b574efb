#include "graph/passes/precision/half_range.h"

#include <math.h>

#include "graph/passes/common/match.h"

enum { MAX_SCANNED = 1 << 16 }; // larger constants are weights, which training keeps moderate

static const double huge = 1e4, tiny = 1e-4;

bool ab_is_compute_bound(const ab_node *node) {
    return node->kind == AB_NODE_PRIMITIVE && ab_primitive_describe(node->primitive.kind)->is_compute_bound;
}

bool ab_node_needs_strict_math(const ab_node *node) {
    return node->kind == AB_NODE_PRIMITIVE && ab_primitive_needs_strict_math(&node->primitive);
}

static bool is_extreme_constant(const ab_graph *graph, const ab_value *value) {
    ab_layout layout;
    if (!value->data || !ab_dtype_is_float(value->dtype) ||
        !ab_value_static_layout(graph->syms, value, &layout))
        return false;
    int64_t count = ab_layout_elements(&layout);
    for (int64_t i = 0; i < count && count <= MAX_SCANNED; i++) {
        double size = fabs(ab_constant_element(value, i));
        if (size >= huge || (count == 1 && size > 0 && size < tiny))
            return true;
    }
    return false;
}

static bool has_extreme_immediate(const ab_node *node) {
    const ab_expression *program = &node->primitive.expression;
    for (int i = 0; ab_node_computes(node, AB_ELEMENTWISE) && i < program->count; i++)
        if (program->instructions[i].opcode == AB_OP_CONSTANT &&
            ab_dtype_is_float(program->instructions[i].dtype) &&
            fabs(program->instructions[i].immediate.real) >= huge)
            return true;
    return false;
}

static void spread_extremes(const ab_graph *graph, const ab_region *region, ab_half_range *ranges) {
    for (const ab_list *link = region->nodes.next; link != &region->nodes; link = link->next) {
        const ab_node *node = ab_node_at(link);
        ab_half_range *own = &ranges[node->output->id];
        own->extreme_input = has_extreme_immediate(node);
        for (size_t i = 0; i < node->input_count; i++) {
            const ab_value *input = node->inputs[i];
            bool is_mask = ab_node_computes(node, AB_ATTENTION) && i == AB_ATTENTION_MASK;
            own->extreme_input |=
                input && !is_mask && (ranges[input->id].extreme || is_extreme_constant(graph, input));
        }
        for (size_t i = 0; i < node->region_count; i++) {
            spread_extremes(graph, &node->regions[i], ranges);
            own->extreme_input |= node->kind == AB_NODE_IF && ranges[node->regions[i].results[0]->id].extreme;
        }
        bool tames = ab_is_compute_bound(node) || ab_node_computes(node, AB_SOFTMAX) ||
                     ab_node_computes(node, AB_NORM);
        own->extreme = own->extreme_input && !tames && ab_dtype_is_float(node->output->dtype);
    }
}

static bool wants_half(const ab_node *node, size_t input, const ab_half_range *own) {
    if (ab_node_needs_strict_math(node))
        return false;
    if (ab_is_compute_bound(node))
        return node->primitive.kind == AB_ATTENTION
                   ? input <= AB_ATTENTION_V
                   : node->primitive.kind != AB_WEIGHT_ONLY_MATMUL || input != AB_WEIGHT_ONLY_SCALES;
    if (!own->wanted || own->extreme_input || ab_node_computes(node, AB_SOFTMAX) ||
        ab_node_computes(node, AB_REDUCE))
        return false;
    // An elementwise program reads any type at no cost. An embedding lookup is still narrowed, which halves
    // its table.
    return !ab_node_computes(node, AB_ELEMENTWISE) || ab_computed_by(node->inputs[input], AB_GATHER);
}

static void spread_wants(const ab_region *region, ab_half_range *ranges) {
    for (const ab_list *link = region->nodes.previous; link != &region->nodes; link = link->previous) {
        const ab_node *node = ab_node_at(link);
        for (size_t i = 0; i < node->input_count; i++)
            if (node->inputs[i] && wants_half(node, i, &ranges[node->output->id]))
                ranges[node->inputs[i]->id].wanted = true;
        for (size_t i = 0; i < node->region_count; i++)
            spread_wants(&node->regions[i], ranges);
    }
}

void ab_find_half_ranges(const ab_graph *graph, ab_half_range *ranges) {
    spread_extremes(graph, &graph->body, ranges);
    spread_wants(&graph->body, ranges);
}
