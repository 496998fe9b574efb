// Lays out a graph's constants in one buffer, each stored once in the layout that its back end prefers.
#ifndef AB_GRAPH_LOWER_WEIGHTS_H
#define AB_GRAPH_LOWER_WEIGHTS_H

#include "graph/ir/graph.h"

// A back end's `packed_size` and `pack`, bound to its device; see backend.h.
typedef struct ab_packer {
    void *context;
    size_t (*size)(void *context, const ab_primitive *primitive, int input, const ab_layout *layout);
    void (*pack)(void *context, const ab_primitive *primitive, int input, const ab_layout *layout,
                 const void *data, void *packed);
} ab_packer;

// Where each constant lies in AB_SLOT_WEIGHTS. Immutable, and valid as long as the graph is.
typedef struct ab_weights ab_weights;

// The first function lays out what the device's segments read. The second does so for the host's segments, in
// a graph that has some.
ab_status ab_weights_create(const ab_graph *graph, const ab_packer *packer, ab_weights **weights);
ab_status ab_weights_create_for_host(const ab_graph *graph, const ab_packer *packer, ab_weights **weights);
// The same layout as `whole`, for a selection of its graph's outputs, in which fewer nodes may run.
ab_status ab_weights_select(const ab_weights *whole, const ab_graph *selection, const ab_packer *packer,
                            ab_weights **weights);
void ab_weights_destroy(ab_weights *weights);
size_t ab_weights_bytes(const ab_weights *weights);

// The buffer is written piece by piece, in order of offset, so that a small staging buffer is enough.
typedef struct ab_extent {
    size_t offset, bytes;
} ab_extent;
size_t ab_weights_piece_count(const ab_weights *weights);
ab_extent ab_weights_piece(const ab_weights *weights, size_t number);
// Cuts the buffer between constants, into parts of at most `limit` bytes; a larger constant is a part by
// itself. It writes the offset at which each part ends, and there are never more parts than pieces.
void ab_weights_cut(const ab_weights *weights, size_t limit, size_t *part_ends);
// Writes a piece's bytes to host memory, and evicts the pages of the file that it read. Constant expressions,
// such as concatenated or converted weights, are evaluated here.
ab_status ab_weights_write(const ab_weights *weights, const ab_packer *packer, size_t number,
                           void *destination);

// Whether binding must emit the node. It need not if the result is stored among the weights, is unused, or is
// computed on the other side.
bool ab_weights_node_runs(const ab_weights *weights, const ab_node *node);
// Whether the value is stored dense among the weights, and at which offset.
bool ab_weights_find(const ab_weights *weights, const ab_value *value, size_t *offset);
// Whether the node's AB_PACKED_INPUT is stored in the back end's packed layout, and at which offset.
bool ab_weights_find_packed(const ab_weights *weights, const ab_node *node, size_t *offset);

#endif
