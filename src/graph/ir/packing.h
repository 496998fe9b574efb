// A graph's packed body, which runs rows of different lengths as one batch. packing/pack.h makes it.
//
// Each row is a sequence. In the packed body the graph's batch symbol counts the sequences, its length symbol
// is a bound on their lengths, and one more symbol counts their tokens, which lie end to end. All three may
// be larger than the batch needs, so that one plan serves many batches. The sequences and tokens that the
// batch does not use are called spare. The true lengths are data.
#ifndef AB_GRAPH_IR_PACKING_H
#define AB_GRAPH_IR_PACKING_H

#include "graph/ir/shape.h"

typedef enum ab_port_form {
    AB_PORT_PLAIN,  // it has no length axis
    AB_PORT_PACKED, // a row is its tokens one after the other, so the rows lie end to end
    AB_PORT_PADDED, // any other layout: each row has room for the longest sequence
} ab_port_form;

typedef struct ab_packed_port {
    ab_port_form form;
    ab_value *value;
} ab_packed_port;

enum { AB_MAX_PACKING_SIZES = 16 };

// It lives in the graph's arena, and shares the graph's constant expressions, and so its weights.
struct ab_packing {
    size_t batch, length, tokens; // symbols; `tokens` is AB_UNKNOWN_SIZE wherever the graph's own body runs
    ab_region body;
    ab_packed_port *ports; // the graph's inputs, and then its outputs

    // One more input, in the slot after the outputs, says where the sequences lie. It is an int32 vector of
    // four parts: the offsets [sequences + 1], each token's position in its sequence [tokens], each token's
    // sequence [tokens], and for each of `sizes` its value in each sequence [size_count, sequences].
    ab_value *table;
    ab_sym sizes[AB_MAX_PACKING_SIZES];
    size_t size_count;

    // A request can be packed only if these hold for its sizes.
    ab_size_equation conditions[AB_MAX_PACKING_SIZES];
    size_t condition_count;
};

// The graph's packed body if these are sizes for it, and otherwise NULL.
static inline const ab_packing *ab_packing_for(const ab_graph *graph, const int64_t *symbols) {
    return graph->packing && symbols[graph->packing->tokens] != AB_UNKNOWN_SIZE ? graph->packing : NULL;
}

#endif
