#include "engine/instance/report.h"

#include <inttypes.h>

#include "graph/lower/partition.h"
#include "primitives/page_table.h"

static void write_type(const ab_port *port, ab_text *text) {
    ab_text_append(text, ": %s [", ab_dtype_name(port->dtype));
    for (int axis = 0; axis < port->rank; axis++) {
        ab_text_append(text, "%s", axis ? ", " : "");
        if (port->axis_names[axis])
            ab_text_append_name(text, port->axis_names[axis]);
        else
            ab_text_append(text, "%" PRId64, port->shape[axis]);
    }
    ab_text_append(text, "]");
}

static void write_ports(const ab_compiled *compiled, ab_text *text) {
    for (size_t i = 0; i < compiled->port_count; i++) {
        if (i >= ab_compiled_given_count(compiled) && i < compiled->input_count)
            continue;
        ab_text_append(text, "%-10s", i < compiled->input_count ? "input" : "output");
        ab_text_append_name(text, compiled->ports[i].name);
        write_type(&compiled->ports[i], text);
        const ab_labels *labels =
            compiled->why_needs_examples ? NULL : ab_compiled_graph_port(compiled, i)->labels;
        if (labels)
            ab_text_append(text, ", with %zu labels", labels->count);
        ab_text_append(text, "\n");
    }
}

static void write_batching(const ab_compiled *compiled, ab_text *text) {
    if (!compiled->batching.proven) {
        ab_text_append(text, "batching  no; requests run side by side, unmerged: ");
        ab_text_append_name(text, compiled->batching.obstacle);
    } else if (compiled->batching.is_hidden) {
        ab_text_append(text, "batching  %s; along a request axis, with each request as one row, since ",
                       compiled->options.no_batching ? "switched off" : "yes");
        ab_text_append_name(text, compiled->batching.obstacle);
    } else {
        ab_text_append(text, "batching  %s; rows are proven independent along ",
                       compiled->options.no_batching ? "switched off" : "yes");
        ab_text_append_name(text, ab_syms_symbol_name(compiled->graph->syms, compiled->batching.symbol));
    }
    ab_text_append(text, "\n");
}

static void write_packing(const ab_graph *graph, ab_text *text) {
    if (graph->packing) {
        ab_text_append(text, "packing   yes; requests share a batch with no padding, whatever their ");
        ab_text_append_name(text, ab_syms_symbol_name(graph->syms, graph->packing->length));
    } else {
        ab_text_append(text, "packing   no: ");
        ab_text_append_name(text, graph->packing_obstacle);
    }
    ab_text_append(text, "\n");
}

static void write_state(const ab_compiled *compiled, ab_text *text) {
    const ab_decoder *decoder = compiled->tokens ? compiled->graph->decoder : NULL;
    ab_text_append(text, "state     ");
    ab_text_append_name(text, compiled->carried[0].name);
    if (compiled->carried_count > 1)
        ab_text_append(text, " and %zu more", compiled->carried_count - 1);
    ab_text_append(text, "\n");
    if (decoder) {
        ab_text_append(text,
                       "paging    yes; steps%s merge whatever their pasts, and a token takes %zu bytes\n",
                       decoder->length == AB_SYM_ONE ? " of one token" : " and prompts",
                       decoder->page_bytes[AB_GROWING_CACHES] / AB_PAGE_ROWS);
    } else if (compiled->graph->decoder_obstacle) {
        ab_text_append(text, "paging    no; each step copies its past, and merges only with pasts as long: ");
        ab_text_append_name(text, compiled->graph->decoder_obstacle);
        ab_text_append(text, "\n");
    }
}

// Only the sizes of inputs count, since the graph has symbols of its own too.
static bool must_agree_on(const ab_compiled *compiled, size_t symbol) {
    const ab_packing *packing = compiled->graph->packing;
    if (symbol == compiled->batching.symbol || (packing && symbol == packing->length))
        return false;
    for (size_t port = 0; port < compiled->input_count; port++)
        for (int axis = 0; axis < compiled->ports[port].rank; axis++)
            if (compiled->port_symbols[port].by_axis[axis] == (int32_t)symbol)
                return true;
    return false;
}

// A proof does not make two requests merge, so this says what else they must have in common.
static void write_merging(const ab_compiled *compiled, ab_text *text) {
    const ab_specialization *specialization = &compiled->graph->specialization;
    const char *separator = " if they agree on ";
    ab_text_append(text, "merging   %srequests that wait together merge", compiled->tokens ? "other " : "");
    for (size_t symbol = 0; symbol < compiled->symbol_count; symbol++) {
        if (!must_agree_on(compiled, symbol))
            continue;
        ab_text_append(text, "%sthe %ssize ", separator,
                       compiled->padding && compiled->padding->is_length[symbol] ? "padded " : "");
        ab_text_append_name(text, ab_syms_symbol_name(compiled->graph->syms, symbol));
        separator = ", ";
    }
    for (size_t port = 0; port < compiled->input_count; port++) {
        bool has_rows = ab_port_has_rows(compiled, port);
        if (has_rows && !(specialization->count > 0 && specialization->inputs[port]))
            continue;
        ab_text_append(text, "%s%sthe input ", separator,
                       has_rows ? "the branches and sizes that follow from " : "");
        ab_text_append_name(text, compiled->ports[port].name);
        separator = ", ";
    }
    if (compiled->options.max_batch > 0)
        ab_text_append(text, "; up to %d rows\n", compiled->options.max_batch);
    else
        ab_text_append(text, "; until a larger batch would be no faster\n");
}

typedef struct census {
    size_t counts[AB_PRIMITIVE_KIND_COUNT], total;
    bool multiplies_in[AB_FLOAT8 + 1];
} census;

// Each branch and each body counts once.
static void count_launches(const ab_region *region, const ab_weights *weights, census *found) {
    AB_LIST_FOR_EACH (link, &region->nodes) {
        const ab_node *node = AB_CONTAINER_OF(link, ab_node, link);
        for (size_t i = 0; i < node->region_count; i++)
            count_launches(&node->regions[i], weights, found);
        if (node->kind != AB_NODE_PRIMITIVE || !ab_weights_node_runs(weights, node))
            continue;
        found->counts[node->primitive.kind]++;
        found->total++;
        if (ab_primitive_rounds_to_bfloat16(&node->primitive))
            found->multiplies_in[AB_BFLOAT16] = true;
        else if (ab_math_mode_of(&node->primitive) == AB_MATH_MODE_FLOAT8)
            found->multiplies_in[AB_FLOAT8] = true;
        else if (ab_epilogue_of(&node->primitive))
            found->multiplies_in[ab_integer_params_of(&node->primitive) ? AB_INT8 : node->output->dtype] =
                true;
    }
}

static void write_counts(const census *found, ab_text *text) {
    const char *separator = ": ";
    for (int kind = 0; kind < AB_PRIMITIVE_KIND_COUNT; kind++) {
        if (found->counts[kind] > 0) {
            ab_text_append(text, "%s%zu %s", separator, found->counts[kind],
                           ab_primitive_name((ab_primitive_kind)kind));
            separator = ", ";
        }
    }
    ab_text_append(text, "\n");
}

static void write_launches(const ab_instance *instance, ab_text *text) {
    const ab_graph *graph = instance->compiled->graph;
    census own = {0}, hosts = {0};
    count_launches(&ab_graph_whole(graph)->body, instance->weights.layout, &own);
    ab_text_append(text, "launches  %zu, from %zu nodes", own.total, graph->source_node_count);
    write_counts(&own, text);
    if (instance->host_weights.device) {
        count_launches(&ab_graph_whole(graph)->body, instance->host_weights.layout, &hosts);
        ab_text_append(text, "fallback  %zu more on the CPU, with %.1f MB of weights", hosts.total,
                       (double)instance->host_weights.memory.size / 1e6);
        write_counts(&hosts, text);
    }
    for (size_t dtype = 0; dtype < AB_COUNT_OF(own.multiplies_in); dtype++)
        if (own.multiplies_in[dtype] || hosts.multiplies_in[dtype])
            ab_text_append(text, "products  %s\n", ab_dtype_name((ab_dtype)dtype));
}

static void write_segments(const ab_graph *graph, ab_text *text) {
    size_t on_host = 0;
    for (size_t i = 0; i < graph->segments.count; i++)
        on_host += graph->segments.items[i].on_host;
    ab_text_append(text, "segments  %zu", graph->segments.count);
    if (on_host > 0)
        ab_text_append(text, ", %zu of them on the CPU", on_host);
    if (graph->data_dependent_dims.count > 0)
        ab_text_append(text, ", with sizes read from the data in between");
    ab_text_append(text, "\n");
}

static void write_graph(const ab_instance *instance, ab_text *text) {
    const ab_compiled *compiled = instance->compiled;
    ab_text_append(text, "weights   %.1f MB\n", (double)instance->weights.memory.size / 1e6);
    write_batching(compiled, text);
    if (compiled->graph->packing || compiled->graph->packing_obstacle)
        write_packing(compiled->graph, text);
    if (compiled->carried_count > 0)
        write_state(compiled, text);
    if (ab_compiled_merges(compiled))
        write_merging(compiled, text);
    write_launches(instance, text);
    if (ab_graph_is_partitioned(compiled->graph))
        write_segments(compiled->graph, text);
    ab_text_append(text, "\n");
    ab_graph_print(ab_graph_whole(compiled->graph), text);
}

static void write_lack(const ab_compiled *compiled, ab_text *text) {
    ab_text_append(text, "variants  it is compiled for each kind of request: ");
    ab_text_append_name(text, compiled->why_needs_examples);
    ab_text_append(text, "\n");
}

ab_status ab_write_report(const ab_device *device, const ab_instance *instance, char **report) {
    ab_text text = {0};
    for (size_t i = 0; i < ab_device_member_count(device); i++) {
        const ab_device *member = ab_device_member(device, i);
        ab_text_append(&text, "device    %s (%s), %d lanes\n", member->name, member->info.description,
                       member->info.lanes);
    }
    write_ports(instance->compiled, &text);
    if (instance->compiled->function.run)
        ab_text_append(&text, "batching  a batch function, whose author vouches for its rows\n");
    else if (instance->compiled->why_needs_examples)
        write_lack(instance->compiled, &text);
    else
        write_graph(instance, &text);
    *report = text.data;
    return text.failed ? AB_FAIL_NO_MEMORY() : AB_OK;
}
