#include "onnx/onnx.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/interrupt.h"
#include "onnx/importer.h"

enum { SPARE_NODES = 1 << 16, LOWERINGS_PER_NODE = 16 };

// Every node that is lowered allocates, so this is also where an import notices an interrupt.
void *ab_import_alloc(ab_importer *importer, size_t count, size_t size) {
    if (!ab_build_ok(&importer->builder) || !ab_build_check(&importer->builder, ab_interrupt_poll()))
        return NULL;
    void *memory = ab_arena_alloc(&importer->scratch, count, size);
    if (!memory)
        importer->builder.status = AB_FAIL_NO_MEMORY();
    return memory;
}

const char *ab_import_name(ab_importer *importer, const char *name) {
    size_t size = strlen(name) + 1;
    char *copy = ab_build_alloc(&importer->builder, size, 1);
    return copy ? memcpy(copy, name, size) : "";
}

ab_status ab_import_map_file(ab_graph *graph, const char *path, const char *model_path, ab_mapping *mapping) {
    AB_TRY(AB_ARRAY_RESERVE(&graph->files, graph->files.count + 1));
    int error =
        model_path ? ab_mapping_open_beside(path, model_path, mapping) : ab_mapping_open(path, mapping);
    if (error == EXDEV)
        return AB_FAIL(AB_INVALID_MODEL, "a link leads out of the model's folder; put the file itself there");
    char reason[128];
    if (error == EISDIR)
        return AB_FAIL(AB_IO_ERROR, "this is a folder; give the path of the file in it");
    if (error == ENODEV)
        return AB_FAIL(AB_IO_ERROR, "this is not a regular file");
    if (error != 0)
        return AB_FAIL(error == ENOMEM ? AB_OUT_OF_MEMORY : AB_IO_ERROR, "cannot open the file: %s",
                       ab_errno_text(error, reason, sizeof reason));
    graph->files.items[graph->files.count++] = *mapping;
    return AB_OK;
}

static void add_outputs(ab_importer *importer, const ab_onnx_graph *source, ab_value **values) {
    ab_builder *builder = &importer->builder;
    ab_map names = {0};
    for (size_t i = 0; i < source->output_count && ab_build_ok(builder); i++) {
        const ab_onnx_port *port = &source->outputs[i];
        const ab_labelled *labelled = ab_import_labelled(values[i]);
        if (port->element_type != 0 && port->element_type != values[i]->dtype)
            ab_build_fail(builder, AB_INVALID_MODEL, "output \"%s\" is %s, which is not its declared type",
                          port->name, labelled ? "strings or maps" : ab_dtype_name(values[i]->dtype));
        if (ab_map_get(&names, port->name, strlen(port->name)))
            continue; // listed twice, but callers ask for outputs by name
        ab_graph_port output = {ab_import_name(importer, port->name), labelled ? labelled->tensor : values[i],
                                labelled ? labelled->labels : NULL};
        if (ab_build_ok(builder) && ab_build_check(builder, AB_ARRAY_PUSH(&builder->graph->outputs, output)))
            ab_build_check(builder, ab_map_put(&names, port->name, strlen(port->name), values[i]));
    }
    ab_map_deinit(&names);
}

void ab_import_check_opset(ab_importer *importer, int64_t opset, const char *user) {
    if (opset < AB_OLDEST_OPSET || opset > AB_NEWEST_OPSET)
        ab_build_fail(&importer->builder, AB_UNSUPPORTED,
                      "%s uses opset %" PRId64 ", and opsets %d to %d are supported; export it again, or "
                      "convert it with onnx.version_converter",
                      user, opset, AB_OLDEST_OPSET, AB_NEWEST_OPSET);
}

static ab_status import_model(ab_importer *importer, ab_bytes file) {
    ab_builder *builder = &importer->builder;
    ab_onnx_model model;
    AB_TRY(ab_onnx_decode(file, &importer->scratch, &model));
    AB_TRY(ab_onnx_decode_metadata(file, &builder->graph->arena, &builder->graph->metadata));
    if (model.opset != 0) // else it may use only other domains
        ab_import_check_opset(importer, model.opset, "the model");
    AB_TRY(builder->status);
    if (model.graph->output_count == 0)
        return AB_FAIL(AB_INVALID_MODEL, "the model has no outputs");
    importer->opset = (int)model.opset;
    ab_import_prune(importer, &model);
    builder->graph->source_node_count = ab_import_functions(importer, &model);
    importer->nodes_left = builder->graph->source_node_count * LOWERINGS_PER_NODE + SPARE_NODES;

    ab_import_declare_ports(importer, &model);
    ab_import_check_operators(importer, model.graph);
    ab_value **outputs = ab_import_graph(importer, model.graph, NULL);
    if (outputs)
        add_outputs(importer, model.graph, outputs);
    return builder->status;
}

static ab_status import(ab_bytes file, const char *path, ab_examples *examples, ab_graph *graph) {
    ab_importer importer = {
        .builder = {.graph = graph, .before = &graph->body.nodes}, .path = path, .examples = examples};
    ab_status status = import_model(&importer, file);
    ab_map_deinit(&importer.external_files);
    ab_arena_deinit(&importer.scratch);
    return status;
}

ab_status ab_onnx_import_file(const char *path, ab_examples *examples, ab_graph *graph) {
    ab_mapping file = {0};
    ab_status status = ab_import_map_file(graph, path, NULL, &file);
    if (status == AB_OK)
        status = import((ab_bytes){file.data, file.size}, path, examples, graph);
    return status == AB_OK ? AB_OK : AB_FAIL_WITHIN(status, "%s", path);
}

ab_status ab_onnx_import_memory(const void *bytes, size_t size, ab_examples *examples, ab_graph *graph) {
    return import((ab_bytes){bytes, size}, NULL, examples, graph);
}
