// Splits a graph that has KV caches into a prologue and a token graph; see ir/decoder.h.
//
// The token graph is the graph itself for a single sequence, with paged attention in place of each attention
// over a cache. The proof of row independence then shows that it treats every token alike, so that its tokens
// may as well come from many sequences.
#ifndef AB_GRAPH_DECODING_DECODING_H
#define AB_GRAPH_DECODING_DECODING_H

#include "graph/analysis/batching.h"
#include "graph/ir/decoder.h"

// Sets `graph->decoder` and `token_batching`, or else `graph->decoder_obstacle` if some of the state grows.
// Only a lack of memory is a failure. No value may be added to the graph afterwards.
ab_status ab_graph_add_decoder(ab_graph *graph, const ab_batching *batching, const ab_carried *state,
                               size_t count, ab_batching *token_batching);

#endif
