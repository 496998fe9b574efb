#include "engine/compiled/variant.h"

#include <string.h>

#include "base/alloc.h"
#include "engine/compiled/carry.h"
#include "engine/compiled/ports.h"

static ab_status bind_example(const ab_compiled *compiled, size_t port, const ab_example *example,
                              int64_t *symbols) {
    const ab_port *wanted = &compiled->ports[port];
    bool fits = example->rank == wanted->rank;
    for (int axis = 0; fits && axis < wanted->rank; axis++) {
        int32_t symbol = compiled->port_symbols[port].by_axis[axis];
        if (symbol >= 0 && symbols[symbol] == AB_UNKNOWN_SIZE)
            symbols[symbol] = example->shape[axis];
        fits = example->shape[axis] >= 0 &&
               example->shape[axis] == (symbol >= 0 ? symbols[symbol] : wanted->shape[axis]);
    }
    return fits ? AB_OK
                : AB_FAIL(AB_INVALID_ARGUMENT, "input '%s' does not fit %s", wanted->name,
                          ab_port_text(wanted).text);
}

static ab_status bind_examples(const ab_compiled *compiled, const ab_example *examples, size_t count,
                               int64_t *symbols) {
    for (size_t i = 0; i < compiled->symbol_count; i++)
        symbols[i] = compiled->batching.is_hidden && i == compiled->batching.symbol ? 1 : AB_UNKNOWN_SIZE;
    for (size_t port = 0; port < ab_compiled_given_count(compiled); port++) {
        size_t i = 0;
        while (i < count && !(examples[i].name && strcmp(examples[i].name, compiled->ports[port].name) == 0))
            i++;
        if (i == count)
            return AB_FAIL(AB_INVALID_ARGUMENT, "missing input '%s'", compiled->ports[port].name);
        AB_TRY(bind_example(compiled, port, &examples[i], symbols));
    }
    return ab_graph_check_sizes(compiled->graph, symbols);
}

ab_status ab_check_examples(const ab_compiled *compiled, const ab_example *examples, size_t count) {
    AB_TRY(ab_compiled_check_runnable(compiled));
    int64_t *symbols = AB_NEW_ARRAY(int64_t, compiled->symbol_count + 1);
    ab_status status = symbols ? bind_examples(compiled, examples, count, symbols) : AB_FAIL_NO_MEMORY();
    ab_free(symbols);
    return status;
}

static ab_status attempt(const ab_model_source *source, const ab_model_options *options,
                         ab_examples *examples, const ab_backend *backend, const char *device_name,
                         ab_compiled **result) {
    ab_compiled_destroy(*result);
    examples->may_help = false;
    AB_TRY(ab_compile_once(source, options, examples, backend, device_name, result));
    AB_TRY(ab_find_carried(*result, options->carry, options->carry_count));
    if (!source->function)
        AB_TRY(ab_compiled_add_decoder(*result));
    return examples->items ? ab_check_examples(*result, examples->items, examples->count) : AB_OK;
}

static ab_status keep_only_ports(ab_compiled *compiled) {
    ab_graph *graph = compiled->graph;
    compiled->why_needs_examples =
        ab_arena_string(&graph->arena, ab_error_message(), strlen(ab_error_message()));
    ab_graph_clear(graph);
    compiled->ports = graph->declared.ports;
    compiled->input_count = graph->declared.input_count;
    compiled->port_count = compiled->input_count + graph->declared.output_count;
    return compiled->why_needs_examples ? AB_OK : AB_FAIL_NO_MEMORY();
}

// With examples, each attempt knows more than the last: the elements of further inputs, and at last all
// sizes.
ab_status ab_compile(const ab_model_source *source, const ab_model_options *options,
                     const ab_backend *backend, const char *device_name, ab_compiled **result) {
    ab_examples examples = {options->examples, options->example_count, .uses = NULL};
    *result = NULL;
    if (examples.items && !(examples.uses = AB_NEW_ARRAY(ab_example_use, examples.count + 1)))
        return AB_FAIL_NO_MEMORY();
    ab_status status = attempt(source, options, &examples, backend, device_name, result);
    while (examples.items && (status == AB_UNSUPPORTED || status == AB_INVALID_ARGUMENT) &&
           (examples.may_help || !examples.fixes_sizes)) {
        examples.fixes_sizes |= !examples.may_help;
        status = attempt(source, options, &examples, backend, device_name, result);
    }
    ab_free(examples.uses);
    bool waits_for_examples = status == AB_UNSUPPORTED && examples.may_help && options->may_need_examples;
    return waits_for_examples ? keep_only_ports(*result) : status;
}
