// Finds a node's operator, and makes the checks that are common to all lowerings.
#include <string.h>

#include "base/alloc.h"
#include "onnx/ops/op.h"

static bool is_named(const ab_onnx_node *node, const char *name) {
    size_t prefix = strlen(node->domain);
    if (prefix > 0 && (strncmp(name, node->domain, prefix) != 0 || name[prefix++] != '.'))
        return false;
    return strcmp(name + prefix, node->op_type) == 0;
}

static const ab_operator *find_in_family(const ab_operator *family, const ab_onnx_node *node) {
    for (const ab_operator *entry = family; entry->name; entry++)
        if (is_named(node, entry->name))
            return entry;
    return NULL;
}

static const ab_operator *find_operator(const ab_onnx_node *node) {
#define FAMILY(name) ab_##name##_operators,
    static const ab_operator *const families[] = {AB_OPERATOR_FAMILIES(FAMILY)};
    const ab_operator *entry = NULL;
    for (size_t i = 0; i < AB_COUNT_OF(families) && !entry; i++)
        entry = find_in_family(families[i], node);
    return entry;
}

// Appends " name," for each distinct unsupported operator. The list stops growing once it would fill a
// message.
static void list_unsupported(const ab_importer *importer, const ab_onnx_graph *graph, ab_text *list) {
    for (size_t i = 0; i < graph->node_count && list->length < AB_MESSAGE_SIZE && !list->failed; i++) {
        const ab_onnx_node *node = &graph->nodes[i];
        if (!ab_import_find_function(importer, node) && !find_operator(node)) {
            size_t start = list->length;
            ab_text_append(list, " %s%s%s,", node->domain, *node->domain ? "." : "", node->op_type);
            if (!list->failed && strstr(list->data, list->data + start) < list->data + start)
                list->data[list->length = start] = '\0';
        }
        for (size_t j = 0; j < node->attribute_count; j++)
            if (node->attributes[j].graph)
                list_unsupported(importer, node->attributes[j].graph, list);
    }
}

void ab_import_check_operators(ab_importer *importer, const ab_onnx_graph *graph) {
    ab_text list = {0};
    list_unsupported(importer, graph, &list);
    for (size_t i = 0; i < importer->function_count; i++)
        if (importer->functions[i].state != AB_UNCALLED)
            list_unsupported(importer, &importer->functions[i].source->body, &list);
    if (list.failed)
        ab_build_fail(&importer->builder, AB_OUT_OF_MEMORY, "out of host memory");
    else if (list.length > 0 && strstr(list.data, " com.microsoft.nchwc."))
        ab_build_fail(
            &importer->builder, AB_UNSUPPORTED,
            "ONNX Runtime has optimised this file for one kind of CPU, with operators of the domain "
            "com.microsoft.nchwc; use the original file");
    else if (list.length > 0)
        ab_build_fail(&importer->builder, AB_UNSUPPORTED, "unsupported operators:%.*s", (int)list.length - 1,
                      list.data);
    ab_free(list.data);
}

static bool takes_sequence(const ab_onnx_node *node, size_t input) {
    if (is_named(node, "Loop"))
        return input >= 2; // a state
    return input == 0 && (is_named(node, "Identity") || find_in_family(ab_sequence_reading_operators, node));
}

// Whether the node only moves the elements of its first input, so that its result has the same labels.
static bool keeps_labels(const ab_op *op, const ab_labelled *input) {
    static const char *const movers[] = {"Flatten", "Gather",    "Reshape",
                                         "Squeeze", "Unsqueeze", "ai.onnx.ml.ArrayFeatureExtractor"};
    bool moves = false;
    for (size_t i = 0; i < AB_COUNT_OF(movers); i++)
        moves |= is_named(op->node, movers[i]);
    bool holds_strings = !ab_dtype_is_float(input->tensor->dtype);
    return moves && holds_strings;
}

// Gives the lowering the tensor behind a stand-in, if it is one that may have it.
static ab_value *lower_with_labels(ab_op *op, const ab_operator *entry) {
    const ab_labelled *labelled = ab_import_labelled(ab_op_input(op, 0));
    if (labelled && (is_named(op->node, "Identity") ||
                     (is_named(op->node, "Cast") && ab_op_int(op, "to", 0) == AB_ONNX_STRING)))
        return op->inputs[0];
    if (labelled && keeps_labels(op, labelled))
        op->inputs[0] = labelled->tensor;
    for (size_t i = 0; i < op->input_count; i++)
        if (ab_import_labelled(op->inputs[i]))
            return AB_OP_UNSUPPORTED(op, "strings and maps are not supported as input %zu", i);
    ab_value *result = entry->lower(op);
    return labelled ? ab_import_label(op->importer, result, labelled->labels) : result;
}

bool ab_import_takes_small_type(const ab_onnx_node *node, size_t input) {
    if (is_named(node, "QuantizeLinear") || is_named(node, "com.microsoft.QuantizeLinear"))
        return input == 2;
    if (is_named(node, "com.microsoft.GatherBlockQuantized"))
        return input == 0 || input == 3;
    return (input == 0 || input == 2) &&
           (is_named(node, "DequantizeLinear") || is_named(node, "com.microsoft.DequantizeLinear"));
}

static bool check_inputs(ab_op *op, const ab_operator *entry) {
    size_t required =
        entry->most_inputs == AB_VARIADIC && op->input_count > 0 ? op->input_count : entry->least_inputs;
    for (size_t i = 0; i < required; i++)
        if (!ab_op_input(op, i))
            AB_OP_INVALID(op, "input %zu is missing", i);
    if (entry->most_inputs != AB_VARIADIC && op->input_count > entry->most_inputs)
        AB_OP_INVALID(op, "%zu inputs are too many", op->input_count);
    for (size_t i = 0; i < op->input_count; i++)
        if (ab_import_is_sequence(op->inputs[i]) && !takes_sequence(op->node, i))
            AB_OP_UNSUPPORTED(op, "a sequence as input %zu is not supported", i);
    if (op->output_count == 0)
        AB_OP_INVALID(op, "it has no outputs");
    return ab_build_ok(op->builder);
}

// Refuses an attribute that the lowering did not read, since it could have changed the result, and an output
// that it did not make.
static void refuse_leftovers(ab_op *op) {
    const ab_onnx_node *node = op->node;
    for (size_t i = 0; i < node->attribute_count; i++)
        if (!node->attributes[i].read)
            AB_OP_UNSUPPORTED(op, "attribute \"%s\" is not supported at opset %d", node->attributes[i].name,
                              op->opset);
    for (size_t i = 0; i < op->output_count; i++)
        if (ab_op_wants_output(op, i) && !op->outputs[i])
            AB_OP_UNSUPPORTED(op, "output %zu (\"%s\") is not supported", i, node->outputs.items[i]);
}

ab_value *ab_op_lower_as(ab_op *op, const char *name, ab_value **inputs, size_t input_count) {
    if (!ab_build_ok(op->builder))
        return NULL;
    const ab_operator *entry = find_operator(&(ab_onnx_node){.op_type = name, .domain = ""});
    if (!entry)
        return ab_build_fail(op->builder, AB_INTERNAL, "%s has no lowering", name);
    ab_op inner = *op;
    inner.variant = entry->variant;
    inner.inputs = inputs;
    inner.input_count = input_count;
    return check_inputs(&inner, entry) ? entry->lower(&inner) : NULL;
}

ab_value **ab_import_node(ab_importer *importer, ab_scope *scope, const ab_onnx_node *node,
                          ab_value **inputs) {
    ab_builder *builder = &importer->builder;
    node = ab_import_bind_attributes(importer, node);
    const ab_import_function *function = ab_import_find_function(importer, node);
    if (function)
        return ab_import_call(importer, function->source, node, inputs);
    if (!*node->domain)
        ab_import_check_opset(importer, importer->opset, "the model");
    const ab_operator *entry = find_operator(node);
    if (!entry || importer->nodes_left-- == 0) {
        ab_build_fail(builder, AB_UNSUPPORTED, "%s",
                      entry ? "its branches nest too much" : "it is not supported");
        return NULL;
    }
    ab_op op = {.importer = importer,
                .builder = builder,
                .syms = builder->graph->syms,
                .scope = scope,
                .node = node,
                .opset = importer->opset,
                .variant = entry->variant,
                .inputs = inputs,
                .input_count = node->inputs.count,
                .outputs = ab_import_alloc(importer, node->outputs.count, sizeof(ab_value *)),
                .output_count = node->outputs.count};
    if (!op.outputs || !check_inputs(&op, entry))
        return NULL;
    const char *outer_name = builder->name;
    builder->name = ab_import_name(importer, node->name);
    op.outputs[0] = lower_with_labels(&op, entry);
    builder->name = outer_name;
    refuse_leftovers(&op);
    return ab_build_ok(builder) ? op.outputs : NULL;
}
