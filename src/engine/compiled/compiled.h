// A compiled model: its graph, its ports, and how its requests merge. It is immutable once loaded, and knows
// no device state, so every instance of the model shares it, even across a fork.
#ifndef AB_ENGINE_COMPILED_COMPILED_H
#define AB_ENGINE_COMPILED_COMPILED_H

#include <abreast/function.h>

#include "device/backend.h"
#include "graph/ir/decoder.h"
#include "graph/ir/packing.h"
#include "graph/lower/bind.h"
#include "graph/padding/proof.h"
#include "onnx/onnx.h"

enum { AB_MODEL_NAME_SIZE = 64 };

// The symbol that each of a port's axes is, or -1 for a constant or a formula. These are found once, since
// every request asks.
typedef struct ab_port_symbols {
    int32_t by_axis[AB_MAX_RANK]; // of the port as callers see it, without a request axis
} ab_port_symbols;

// What the `pad` option has become. It lives in the graph's arena.
typedef struct ab_padding {
    bool *is_length; // for each symbol
    double *fills;   // for each input
    ab_padding_conditions conditions;
} ab_padding;

typedef ab_status ab_binder(const ab_graph *graph, const ab_weights *weights, const ab_batching *batching,
                            int segment, const int64_t *symbols, ab_schedule *schedule);

typedef struct ab_compiled {
    ab_model_options options; // without what they had only borrowed
    ab_graph *graph;
    ab_batching batching;
    ab_binder *bind;
    ab_function function; // `run` is NULL for a model from a file; the ports are not kept here

    // Ports are numbered with the inputs first, and then the outputs.
    size_t input_count, port_count, symbol_count;
    ab_port *ports;                // in the graph's arena
    ab_port_symbols *port_symbols; // likewise
    const ab_padding *padding;     // NULL without `pad`

    // The state that it carries from step to step, in the graph's arena; see carry.h.
    ab_carried *carried;
    size_t carried_count;
    bool *is_carried; // by port
    // NULL, or the token graph of `graph->decoder`, as a model of its own. Its outputs are those that are not
    // carried.
    struct ab_compiled *tokens;

    char name[AB_MODEL_NAME_SIZE]; // for traces: valid UTF-8, with no control characters
    char *report;
    // Not NULL if the file could not be compiled without examples; it says why. The graph is then empty, and
    // the ports are the declared ones.
    const char *why_needs_examples;
} ab_compiled;

// One of a file's path, bytes in memory, and a batch function.
typedef struct ab_model_source {
    const char *path;
    const void *bytes;
    size_t size;
    const ab_function *function;
} ab_model_source;

// Compiles for one back end, whose name goes into messages. The graph keeps its constants until the caller
// drops them. After a failure `*result` may still need destroying.
ab_status ab_compile_once(const ab_model_source *source, const ab_model_options *options,
                          ab_examples *examples, const ab_backend *backend, const char *device_name,
                          ab_compiled **result);
// Sets `tokens`, if the graph is a decoder's. What the model carries must have been found.
ab_status ab_compiled_add_decoder(ab_compiled *compiled);
void ab_compiled_destroy(ab_compiled *compiled);

// Refuses a model that is only there to tell its ports.
ab_status ab_compiled_check_runnable(const ab_compiled *compiled);

// The inputs that callers give. The port after those, if it is an input too, is the graph's random seed.
static inline size_t ab_compiled_given_count(const ab_compiled *compiled) {
    return compiled->input_count - (compiled->graph->seed != NULL);
}

static inline const ab_graph_port *ab_compiled_graph_port(const ab_compiled *compiled, size_t port) {
    return port < compiled->input_count ? &compiled->graph->inputs.items[port]
                                        : &compiled->graph->outputs.items[port - compiled->input_count];
}

// The size along one of the axes that callers see.
static inline ab_sym ab_port_dim(const ab_compiled *compiled, size_t port, int axis) {
    return ab_compiled_graph_port(compiled, port)->value->shape.dims[axis + compiled->batching.is_hidden];
}

// Whether the port's first axis in the graph is the batch of a model whose rows are independent.
static inline bool ab_port_has_rows(const ab_compiled *compiled, size_t port) {
    if (compiled->batching.is_hidden)
        return true;
    return compiled->batching.proven && compiled->ports[port].rank > 0 &&
           compiled->port_symbols[port].by_axis[0] == (int32_t)compiled->batching.symbol;
}

static inline bool ab_compiled_merges(const ab_compiled *compiled) {
    return compiled->batching.proven && !compiled->options.no_batching;
}

#endif
