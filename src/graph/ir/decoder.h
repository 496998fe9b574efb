// A decoder is a second form of a graph that appends to KV caches and attends to them. It runs the steps of
// many sequences as one batch, whatever their pasts. decoding/decoding.h makes it, and it has two parts:
//
//   - The token graph has all the heavy work. Its rows are tokens, and it does the same to each. It reaches
//     the caches through paged attention, so the length of a past is data, and one plan serves every length.
//   - The prologue has what depends on those lengths: the positions and the masks. The host runs it for each
//     request at that request's own sizes, so it may compute them in any way that an exporter likes.
#ifndef AB_GRAPH_IR_DECODER_H
#define AB_GRAPH_IR_DECODER_H

#include "graph/ir/shape.h"

// A piece of state: an input that takes what an output gave in the step before.
#define AB_NO_PORT SIZE_MAX
typedef struct ab_carried {
    const char *name; // of the input
    size_t input,
        output;       // indices among the graph's; a file for the first step or for later ones may lack one
    int growing_axis; // as callers see the input; -1 if it keeps its size
} ab_carried;

// The caches of one group have one length, and share their pages.
typedef enum ab_cache_group { AB_GROWING_CACHES, AB_FIXED_CACHES, AB_CACHE_GROUPS } ab_cache_group;

// One sequence's part of a KV cache is [outer, rows, inner], in its port and in a page alike.
typedef struct ab_kv_cache {
    ab_cache_group group;
    ab_dtype dtype; // of the attention that reads it, and so of its pages
    int axis;       // the port's, that counts the rows, as callers see it
    int64_t outer, inner;
    size_t page_offset;
} ab_kv_cache;

// Where an input of the token graph comes from.
typedef struct ab_token_source {
    bool is_result; // of the prologue, or else an input of the graph as it is
    size_t index;
} ab_token_source;

typedef struct ab_decoder_mask {
    ab_cache_group group;
    size_t result; // the prologue's float32 output that broadcasts to the scores [B, H, S, T]; or AB_NO_PORT
} ab_decoder_mask;

enum { AB_MAX_DECODER_CONDITIONS = 256 };

// It lives in the graph's arena. The token graph shares the graph's constant expressions, and so its weights.
struct ab_decoder {
    ab_graph *tokens, *prologue;
    size_t token_symbol;
    ab_sym length; // how many tokens a request has for each sequence

    ab_kv_cache *caches; // one for each piece of state, in order
    size_t page_bytes[AB_CACHE_GROUPS];
    ab_token_source *sources;
    size_t *prologue_inputs; // for each of the prologue's inputs, the graph's
    ab_decoder_mask *masks;
    size_t mask_count;

    // A request can take this form only if these hold for its sizes,
    ab_size_equation conditions[AB_MAX_DECODER_CONDITIONS];
    size_t condition_count;
    // and if each row of these int64 outputs of the prologue is 0, 1, 2 and so on. They are the places from
    // which GroupQueryAttention takes the rows of its new cache, and it then merely appends.
    size_t *row_orders;
    size_t row_order_count;
};

#endif
