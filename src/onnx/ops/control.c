// If. Its condition is a size, 0 or 1, which is measured if it depends on data.
#include "onnx/ops/op.h"

static const ab_onnx_graph *read_branch(ab_op *op, const char *name) {
    const ab_onnx_attribute *branch = ab_op_attribute(op, name, AB_ATTRIBUTE_GRAPH);
    if (branch && branch->graph && branch->graph->output_count == op->output_count)
        return branch->graph;
    AB_OP_INVALID(op, "%s is missing, or has the wrong number of outputs", name);
    return NULL;
}

// Lowers all of a branch, and keeps one of its outputs; what only the others need is dropped later as dead.
static bool fill_region(ab_op *op, const ab_onnx_graph *branch, size_t output, ab_sym skipped,
                        ab_region *region) {
    ab_builder *builder = op->builder, outer = *builder;
    ab_list_init(&region->nodes);
    builder->before = &region->nodes;
    builder->skipped = ab_sym_max(op->syms, outer.skipped, skipped);
    ab_value **values = ab_import_graph(op->importer, branch, op->scope);
    builder->before = outer.before;
    builder->skipped = outer.skipped;
    region->results = ab_build_alloc(builder, 1, sizeof(ab_value *));
    if (!values || !region->results)
        return false;
    region->results[region->result_count++] = values[output];
    return true;
}

// A choice between sizes stays symbolic, so that it can give a shape. NULL if they are not sizes.
static ab_value *choose_sizes(ab_op *op, ab_sym condition, const ab_value *taken, const ab_value *other) {
    ab_size_list a, b;
    if (taken->dtype != other->dtype || !ab_shape_equal(&taken->shape, &other->shape) ||
        !ab_build_read_sizes(op->builder, taken, a.items, &a.count) ||
        !ab_build_read_sizes(op->builder, other, b.items, &b.count))
        return NULL;
    for (int i = 0; i < a.count; i++)
        a.items[i] = ab_sym_select(op->syms, condition, a.items[i], b.items[i]);
    return ab_build_sizes(op->builder, taken->dtype, &taken->shape, a.items);
}

static ab_value *choose_output(ab_op *op, ab_sym condition, const ab_onnx_graph *const *branches,
                               size_t output) {
    ab_region *regions = ab_build_alloc(op->builder, 2, sizeof *regions);
    if (!regions ||
        !fill_region(op, branches[0], output, ab_sym_sub(op->syms, AB_SYM_ONE, condition), &regions[0]) ||
        !fill_region(op, branches[1], output, condition, &regions[1]))
        return NULL;
    ab_value *sizes = choose_sizes(op, condition, regions[0].results[0], regions[1].results[0]);
    return sizes ? sizes : ab_build_if(op->builder, condition, regions);
}

static ab_value *choose(ab_op *op) {
    const ab_onnx_graph *branches[] = {read_branch(op, "then_branch"), read_branch(op, "else_branch")};
    const ab_value *given = op->inputs[0];
    if (ab_build_can_measure(op->builder, given))
        op->inputs[0] = ab_build_measure(op->builder, op->inputs[0], false);
    ab_size_list truth = ab_op_sizes(op, 0);
    if (!branches[0] || !branches[1] || truth.count != 1 || op->inputs[0]->dtype != AB_BOOL)
        return AB_OP_INVALID(op, "the condition is not one bool");
    ab_sym condition = truth.items[0];
    int64_t fixed;
    if (ab_sym_as_constant(op->syms, condition, &fixed)) {
        ab_value **values = ab_import_graph(op->importer, branches[fixed ? 0 : 1], op->scope);
        for (size_t i = 0; values && i < op->output_count; i++)
            op->outputs[i] = values[i];
    } else {
        for (size_t i = 0; i < op->output_count; i++)
            op->outputs[i] = choose_output(op, condition, branches, i);
        if (op->builder->status == AB_UNSUPPORTED && op->inputs[0] != given)
            ab_error_prefix("input \"%s\" depends on data, so either branch may run",
                            op->node->inputs.items[0]);
    }
    return op->outputs[0];
}

const ab_operator ab_control_operators[] = {
    {"If", choose, 1, 1, 0},
    {0},
};
