#include "engine/compiled/compiled.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "engine/function/declare.h"
#include "engine/function/user_code.h"
#include "graph/decoding/decoding.h"
#include "graph/lower/partition.h"
#include "graph/lower/specialize.h"
#include "graph/packing/pack.h"
#include "graph/passes/optimize.h"
#include "graph/passes/vmap.h"
#include "onnx/onnx.h"

static ab_status compile_file(ab_compiled *compiled, const ab_model_source *source, ab_examples *examples,
                              const ab_backend *backend, const char *device_name) {
    ab_graph *graph = compiled->graph;
    graph->supports = backend->supports;
    graph->host_supports = ab_cpu_backend.supports;
    graph->is_reproducible = compiled->options.reproducible;
    compiled->bind = ab_graph_bind;
    AB_TRY(source->path ? ab_onnx_import_file(source->path, examples, graph)
                        : ab_onnx_import_memory(source->bytes, source->size, examples, graph));
    examples->may_help = false; // whatever asked for one found another way
    const bool float8 = compiled->options.dtype == AB_FLOAT8;
    const ab_compile_target target = {device_name, backend->supports,
                                      float8 ? AB_FLOAT16 : compiled->options.dtype, float8};
    AB_TRY(ab_graph_optimize(graph, &target));
    AB_TRY(ab_graph_specialize(graph));
    AB_TRY(ab_graph_make_batchable(graph, &target, &compiled->batching));
    AB_TRY(ab_graph_partition(graph));
    // The switch lets tests and benchmarks reach `pad` with models that would pack.
    bool may_pack = ab_compiled_merges(compiled) && !ab_environment("ABREAST_NO_PACKING");
    return may_pack ? ab_graph_pack(graph, &compiled->batching) : AB_OK;
}

// `release` is left out, since a load that fails must not call it.
static ab_status compile_function(ab_compiled *compiled, const ab_function *function) {
    compiled->bind = ab_function_bind;
    compiled->function = (ab_function){
        .run = function->run, .context = function->context, .input_count = function->input_count};
    return ab_function_declare(function, compiled->graph, &compiled->batching);
}

static ab_status name_formula(ab_graph *graph, ab_sym dim, const char **name) {
    ab_text formula = {0};
    ab_sym_print(graph->syms, dim, &formula);
    *name = formula.failed ? NULL : ab_arena_string(&graph->arena, formula.data, formula.length);
    ab_free(formula.data);
    return *name ? AB_OK : AB_FAIL_NO_MEMORY();
}

static ab_status describe_axis(ab_graph *graph, ab_sym dim, int64_t *size, const char **name,
                               int32_t *symbol) {
    *symbol = -1;
    if (ab_sym_as_constant(graph->syms, dim, size))
        return AB_OK;
    *size = -1;
    size_t found;
    if (!ab_sym_as_symbol(graph->syms, dim, &found))
        return name_formula(graph, dim, name);
    *symbol = (int32_t)found;
    *name = ab_syms_symbol_name(graph->syms, found);
    return AB_OK;
}

static ab_status describe_port(ab_compiled *compiled, size_t index) {
    const ab_graph_port *from = ab_compiled_graph_port(compiled, index);
    int rank = from->value->shape.rank - compiled->batching.is_hidden;
    ab_port *port = &compiled->ports[index];
    *port = (ab_port){.name = from->name, .dtype = from->value->dtype, .rank = rank};
    for (int axis = 0; axis < rank; axis++)
        AB_TRY(describe_axis(compiled->graph, ab_port_dim(compiled, index, axis), &port->shape[axis],
                             &port->axis_names[axis], &compiled->port_symbols[index].by_axis[axis]));
    const ab_graph *graph = compiled->graph;
    size_t symbol;
    for (int axis = 0; graph->declared_shapes && index < compiled->input_count && axis < rank; axis++)
        if (ab_sym_as_symbol(graph->syms, graph->declared_shapes[index].dims[axis], &symbol))
            port->axis_names[axis] = ab_syms_symbol_name(graph->syms, symbol);
    return AB_OK;
}

static ab_status describe_ports(ab_compiled *compiled) {
    ab_graph *graph = compiled->graph;
    compiled->input_count = graph->inputs.count;
    compiled->port_count = graph->inputs.count + graph->outputs.count;
    compiled->symbol_count = ab_syms_symbol_count(graph->syms);
    compiled->ports = AB_ARENA_NEW(&graph->arena, ab_port, compiled->port_count);
    compiled->port_symbols = AB_ARENA_NEW(&graph->arena, ab_port_symbols, compiled->port_count);
    if (!compiled->ports || !compiled->port_symbols)
        return AB_FAIL_NO_MEMORY();
    for (size_t i = 0; i < compiled->port_count; i++)
        AB_TRY(describe_port(compiled, i));
    return AB_OK;
}

static void set_name(ab_compiled *compiled, const ab_model_source *source) {
    const char *name = source->path ? source->path : source->function ? "function" : "from memory";
    const char *slash = strrchr(name, '/');
    snprintf(compiled->name, sizeof compiled->name, "%s", slash ? slash + 1 : name);
    ab_text_mend(compiled->name);
}

ab_status ab_compiled_add_decoder(ab_compiled *compiled) {
    ab_batching batching;
    AB_TRY(ab_graph_add_decoder(compiled->graph, &compiled->batching, compiled->carried,
                                compiled->carried_count, &batching));
    compiled->symbol_count = ab_syms_symbol_count(compiled->graph->syms);
    if (!compiled->graph->decoder)
        return AB_OK;
    ab_compiled *tokens = compiled->tokens = AB_NEW(ab_compiled);
    if (!tokens)
        return AB_FAIL_NO_MEMORY();
    *tokens =
        (ab_compiled){compiled->options, compiled->graph->decoder->tokens, batching, .bind = ab_graph_bind};
    memcpy(tokens->name, compiled->name, sizeof tokens->name);
    return describe_ports(tokens);
}

ab_status ab_compile_once(const ab_model_source *source, const ab_model_options *options,
                          ab_examples *examples, const ab_backend *backend, const char *device_name,
                          ab_compiled **result) {
    ab_compiled *compiled = *result = AB_NEW(ab_compiled);
    if (!compiled)
        return AB_FAIL_NO_MEMORY();
    compiled->options = *options;
    compiled->options.pad = NULL;
    compiled->options.pad_count = 0;
    compiled->options.examples = NULL;
    compiled->options.example_count = 0;
    compiled->options.carry = NULL;
    compiled->options.carry_count = 0;
    compiled->options.interrupt = (ab_interrupt){0};
    set_name(compiled, source);
    AB_TRY(ab_graph_create(ab_cpu_evaluate, &compiled->graph));
    AB_TRY(source->function ? compile_function(compiled, source->function)
                            : compile_file(compiled, source, examples, backend, device_name));
    return describe_ports(compiled);
}

ab_status ab_compiled_check_runnable(const ab_compiled *compiled) {
    return compiled->why_needs_examples ? AB_FAIL(AB_UNSUPPORTED, "%s", compiled->why_needs_examples) : AB_OK;
}

void ab_compiled_destroy(ab_compiled *compiled) {
    if (!compiled)
        return;
    if (compiled->function.release) {
        ab_user_call call;
        ab_user_call_begin(&call, NULL);
        compiled->function.release(compiled->function.context);
        ab_user_call_end(&call);
    }
    ab_compiled_destroy(compiled->tokens);
    if (compiled->graph && (compiled->graph->whole || !compiled->graph->is_part))
        ab_graph_destroy(compiled->graph);
    ab_free(compiled->report);
    ab_free(compiled);
}
