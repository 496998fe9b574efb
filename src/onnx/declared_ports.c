// The ports as a file declares them, for callers of a model that has not been compiled with them.
#include <string.h>

#include "onnx/importer.h"

static ab_port describe(ab_importer *importer, const ab_onnx_port *source) {
    bool has_type = source->element_type > 0 && source->element_type <= AB_BFLOAT16 &&
                    ab_dtype_size((ab_dtype)source->element_type) > 0;
    ab_port port = {.name = ab_import_name(importer, source->name),
                    .dtype = has_type ? (ab_dtype)source->element_type : AB_DTYPE_NONE,
                    .rank = source->has_shape && source->rank <= AB_MAX_RANK ? (int)source->rank : -1};
    for (int axis = 0; axis < port.rank; axis++) {
        const struct ab_onnx_dim *dim = &source->dims[axis];
        port.shape[axis] = dim->size >= 0 ? dim->size : -1;
        if (dim->size < 0)
            port.axis_names[axis] = *dim->name ? ab_import_name(importer, dim->name) : "?";
    }
    return port;
}

static size_t describe_inputs(ab_importer *importer, const ab_onnx_graph *graph, const ab_map *initializers,
                              bool overridable, ab_port *ports) {
    size_t count = 0;
    for (const ab_onnx_port *input = graph->inputs; input < graph->inputs + graph->input_count; input++)
        if ((ab_map_get(initializers, input->name, strlen(input->name)) != NULL) == overridable)
            ports[count++] = describe(importer, input);
    return count;
}

static void remove_initializers_from_inputs(ab_onnx_graph *graph, const ab_map *initializers) {
    size_t kept = 0;
    for (const ab_onnx_port *input = graph->inputs; input < graph->inputs + graph->input_count; input++)
        if (!ab_map_get(initializers, input->name, strlen(input->name)))
            graph->inputs[kept++] = *input;
    graph->input_count = kept;
}

void ab_import_declare_ports(ab_importer *importer, ab_onnx_model *model) {
    enum { FIRST_IR_VERSION_WITH_DEFAULTS = 4 };
    ab_onnx_graph *graph = model->graph;
    ab_builder *builder = &importer->builder;
    ab_port *ports = ab_build_alloc(builder, graph->input_count + graph->output_count, sizeof *ports);
    ab_map initializers = {0};
    for (size_t i = 0; i < graph->initializer_count && ab_build_ok(builder); i++) {
        ab_onnx_tensor *tensor = &graph->initializers[i];
        ab_build_check(builder, ab_map_put(&initializers, tensor->name, strlen(tensor->name), tensor));
    }
    if (ports && ab_build_ok(builder)) {
        if (model->ir_version < FIRST_IR_VERSION_WITH_DEFAULTS)
            remove_initializers_from_inputs(graph, &initializers);
        ab_declared_ports *declared = &builder->graph->declared;
        declared->ports = ports;
        declared->input_count = describe_inputs(importer, graph, &initializers, false, ports);
        declared->output_count = graph->output_count;
        ports += declared->input_count;
        for (size_t i = 0; i < graph->output_count; i++)
            *ports++ = describe(importer, &graph->outputs[i]);
        declared->overridable_count = describe_inputs(importer, graph, &initializers, true, ports);
    }
    ab_map_deinit(&initializers);
}
