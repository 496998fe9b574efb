// A walk backwards from the outputs decides which nodes run and which values are stored. It stops at each
// constant expression, which is stored.
#include "graph/lower/weights.h"

#include <assert.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "graph/emit/constant_expression.h"
#include "graph/emit/layouts.h"
#include "graph/ir/decoder.h"
#include "graph/ir/nodes.h"
#include "graph/ir/packing.h"
#include "graph/ir/segments.h"

// A large constant is written in parts, so that little of it is ever resident twice.
enum { PART_BYTES = 4 << 20 };

typedef struct piece {
    ab_extent extent;
    const ab_value *value;
    const ab_node *packed_for; // NULL for dense elements
    size_t skipped;            // bytes of the constant in earlier parts
    size_t other_form;         // the number, from 1, of the value's previous packed piece
} piece;

// How one value is stored. Pieces are numbered from 1, so that 0 means none.
typedef struct entry {
    size_t dense;        // its first piece
    size_t last_form;    // its latest packed piece
    size_t packed_input; // the piece that its producer takes as weights
    bool needed, computed;
} entry;

struct ab_weights {
    const ab_graph *graph;
    bool for_host;
    entry *entries; // by value id
    AB_ARRAY(piece) pieces;
    size_t bytes;
};

static ab_status add_piece(ab_weights *weights, piece added, size_t bytes) {
    if (bytes > AB_MAX_TENSOR_BYTES || weights->bytes + bytes > AB_MAX_TENSOR_BYTES)
        return AB_FAIL(AB_UNSUPPORTED, "the weights take more than %lld bytes",
                       (long long)AB_MAX_TENSOR_BYTES);
    added.extent = (ab_extent){weights->bytes, bytes};
    weights->bytes += ab_align(bytes, AB_SLOT_ALIGNMENT);
    return AB_ARRAY_PUSH(&weights->pieces, added);
}

static ab_status static_layout(const ab_weights *weights, const ab_value *value, ab_layout *layout) {
    return ab_sizes_layout((ab_sizes){weights->graph->syms, NULL}, value, layout);
}

static ab_status store_dense(ab_weights *weights, const ab_value *value) {
    entry *known = &weights->entries[value->id];
    if (known->dense)
        return AB_OK;
    ab_layout layout;
    AB_TRY(static_layout(weights, value, &layout));
    size_t bytes = (size_t)ab_layout_elements(&layout) * ab_dtype_size(value->dtype), done = 0;
    known->dense = weights->pieces.count + 1;
    do {
        size_t part = value->producer || bytes - done < PART_BYTES ? bytes - done : PART_BYTES;
        AB_TRY(add_piece(weights, (piece){.value = value, .skipped = done}, part));
        done += part;
    } while (done < bytes);
    return AB_OK;
}

// A view of a constant is normally not stored, since it costs nothing at run time and shares the constant's
// bytes. A transpose is the exception, so that kernels read it sequentially.
static bool is_worth_storing(const ab_graph *graph, const ab_value *value) {
    return (!ab_viewed_by(value) || ab_made_by(value, AB_NODE_TRANSPOSE)) &&
           ab_is_constant_expression(graph, value);
}

static ab_status need(ab_weights *weights, const ab_value *value) {
    weights->entries[value->id].needed = true;
    return !value->producer && value->data ? store_dense(weights, value) : AB_OK;
}

static bool has_constant_weights(const ab_graph *graph, const ab_node *node) {
    int rank =
        node->kind == AB_NODE_PRIMITIVE ? ab_primitive_describe(node->primitive.kind)->weights_rank : 0;
    const ab_value *value = ab_node_input(node, AB_PACKED_INPUT);
    return rank > 0 && value->shape.rank == rank && ab_is_constant_expression(graph, value);
}

static ab_status store_weights(ab_weights *weights, const ab_packer *packer, const ab_node *node) {
    const ab_value *value = node->inputs[AB_PACKED_INPUT];
    entry *known = &weights->entries[value->id];
    size_t form = known->last_form;
    while (form && !ab_primitives_pack_alike(&weights->pieces.items[form - 1].packed_for->primitive,
                                             &node->primitive))
        form = weights->pieces.items[form - 1].other_form;
    if (!form) {
        ab_layout layout;
        AB_TRY(static_layout(weights, value, &layout));
        size_t bytes = ab_layout_elements(&layout)
                           ? packer->size(packer->context, &node->primitive, AB_PACKED_INPUT, &layout)
                           : 0;
        if (!bytes)
            return store_dense(weights, value);
        AB_TRY(add_piece(weights, (piece){.value = value, .packed_for = node, .other_form = known->last_form},
                         bytes));
        form = known->last_form = weights->pieces.count;
    }
    weights->entries[node->output->id].packed_input = form;
    return AB_OK;
}

static ab_status visit_node(ab_weights *weights, const ab_packer *packer, const ab_node *node) {
    entry *known = &weights->entries[node->output->id];
    if (ab_graph_is_partitioned(weights->graph) && !node->of_weights)
        known->needed = ab_graph_segment(weights->graph, node->segment)->on_host == weights->for_host;
    known->needed |= ab_node_computes(node, AB_PAGED_ATTENTION); // it writes to its caches
    if (!known->needed || known->dense)
        return AB_OK;
    if (is_worth_storing(weights->graph, node->output))
        return store_dense(weights, node->output);
    known->computed = true;
    for (size_t i = 0; i < node->input_count; i++) {
        if (i == AB_PACKED_INPUT && has_constant_weights(weights->graph, node))
            AB_TRY(store_weights(weights, packer, node));
        else if (node->inputs[i])
            AB_TRY(need(weights, node->inputs[i]));
    }
    for (size_t i = 0; i < node->region_count; i++)
        for (size_t j = 0; j < node->regions[i].result_count; j++)
            AB_TRY(need(weights, node->regions[i].results[j]));
    return AB_OK;
}

static ab_status visit_region(ab_weights *weights, const ab_packer *packer, const ab_region *region) {
    for (const ab_list *link = region->nodes.previous; link != &region->nodes; link = link->previous) {
        const ab_node *node = ab_node_at(link);
        AB_TRY(visit_node(weights, packer, node));
        for (size_t i = 0; i < node->region_count; i++)
            AB_TRY(visit_region(weights, packer, &node->regions[i]));
    }
    return AB_OK;
}

static ab_status lay_out(ab_weights *weights, const ab_packer *packer) {
    const ab_graph *graph = weights->graph, *whole = ab_graph_whole(graph);
    // The token graph and the packed body go first, since they read constant expressions of the graph's own.
    const ab_graph *tokens = graph->decoder ? graph->decoder->tokens : NULL;
    for (size_t i = 0; tokens && i < tokens->outputs.count; i++)
        AB_TRY(need(weights, tokens->outputs.items[i].value));
    if (tokens)
        AB_TRY(visit_region(weights, packer, &tokens->body));
    for (size_t i = 0; graph->packing && i < graph->outputs.count; i++)
        AB_TRY(need(weights, graph->packing->ports[graph->inputs.count + i].value));
    if (graph->packing)
        AB_TRY(visit_region(weights, packer, &whole->packing->body));
    for (size_t i = 0; !weights->for_host && i < graph->outputs.count; i++)
        AB_TRY(need(weights, graph->outputs.items[i].value));
    for (size_t i = 0; !weights->for_host && i < graph->data_dependent_dims.count; i++)
        AB_TRY(need(weights, graph->data_dependent_dims.items[i].value));
    return visit_region(weights, packer, &whole->body);
}

// A selection needs a part of what its whole stores, so laying it out then adds no piece.
static ab_status take_pieces(ab_weights *weights, const ab_weights *whole) {
    for (int32_t id = 0; id < weights->graph->value_count; id++) {
        weights->entries[id] = whole->entries[id];
        weights->entries[id].needed = weights->entries[id].computed = false;
    }
    for (size_t i = 0; i < whole->pieces.count; i++)
        AB_TRY(AB_ARRAY_PUSH(&weights->pieces, whole->pieces.items[i]));
    weights->bytes = whole->bytes;
    return AB_OK;
}

static ab_status create(const ab_graph *graph, bool for_host, const ab_weights *whole,
                        const ab_packer *packer, ab_weights **weights) {
    ab_weights *made = AB_NEW(ab_weights);
    if (!made)
        return AB_FAIL_NO_MEMORY();
    made->graph = graph;
    made->for_host = for_host;
    made->entries = AB_NEW_ARRAY(entry, (size_t)graph->value_count);
    ab_status status = !made->entries ? AB_FAIL_NO_MEMORY() : whole ? take_pieces(made, whole) : AB_OK;
    if (status == AB_OK)
        status = lay_out(made, packer);
    assert(status != AB_OK || !whole || made->bytes == whole->bytes);
    if (status == AB_OK)
        *weights = made;
    else
        ab_weights_destroy(made);
    return status;
}

ab_status ab_weights_create(const ab_graph *graph, const ab_packer *packer, ab_weights **weights) {
    return create(graph, false, NULL, packer, weights);
}

ab_status ab_weights_create_for_host(const ab_graph *graph, const ab_packer *packer, ab_weights **weights) {
    return create(graph, true, NULL, packer, weights);
}

ab_status ab_weights_select(const ab_weights *whole, const ab_graph *selection, const ab_packer *packer,
                            ab_weights **weights) {
    return create(selection, whole->for_host, whole, packer, weights);
}

void ab_weights_destroy(ab_weights *weights) {
    if (!weights)
        return;
    ab_free(weights->entries);
    ab_free(weights->pieces.items);
    ab_free(weights);
}

size_t ab_weights_bytes(const ab_weights *weights) {
    return weights->bytes;
}

size_t ab_weights_piece_count(const ab_weights *weights) {
    return weights->pieces.count;
}

ab_extent ab_weights_piece(const ab_weights *weights, size_t number) {
    return weights->pieces.items[number].extent;
}

void ab_weights_cut(const ab_weights *weights, size_t limit, size_t *part_ends) {
    size_t part_start = 0, constant_start = 0;
    for (size_t i = 0; i < weights->pieces.count; i++) {
        const piece *each = &weights->pieces.items[i];
        if (each->skipped == 0)
            constant_start = each->extent.offset;
        size_t end = each->extent.offset + ab_align(each->extent.bytes, AB_SLOT_ALIGNMENT);
        if (each->extent.bytes > 0 && end - part_start > limit && constant_start > part_start)
            *part_ends++ = part_start = constant_start;
    }
    *part_ends = weights->bytes;
}

static ab_status write_packed(const ab_graph *graph, const ab_packer *packer, const piece *part,
                              void *destination) {
    ab_constant_elements fixed;
    AB_TRY(ab_constant_expression_read(graph, part->value, &fixed));
    packer->pack(packer->context, &part->packed_for->primitive, AB_PACKED_INPUT, &fixed.layout, fixed.data,
                 destination);
    ab_temporary_free(fixed.owned);
    return AB_OK;
}

ab_status ab_weights_write(const ab_weights *weights, const ab_packer *packer, size_t number,
                           void *destination) {
    assert(number < weights->pieces.count);
    const piece *part = &weights->pieces.items[number];
    if (!part->extent.bytes)
        return AB_OK;
    if (part->packed_for || part->value->producer) {
        AB_TRY(part->packed_for ? write_packed(weights->graph, packer, part, destination)
                                : ab_constant_expression_write(weights->graph, part->value, destination));
        ab_constant_expression_evict(weights->graph, part->value);
        return AB_OK;
    }
    const char *source = (const char *)part->value->data + part->skipped;
    memcpy(destination, source, part->extent.bytes);
    ab_constant_evict(weights->graph, source, part->extent.bytes);
    return AB_OK;
}

bool ab_weights_node_runs(const ab_weights *weights, const ab_node *node) {
    return weights->entries[node->output->id].computed;
}

static bool find_piece(const ab_weights *weights, size_t number, size_t *offset) {
    if (number)
        *offset = weights->pieces.items[number - 1].extent.offset;
    return number != 0;
}

bool ab_weights_find(const ab_weights *weights, const ab_value *value, size_t *offset) {
    return find_piece(weights, weights->entries[value->id].dense, offset);
}

bool ab_weights_find_packed(const ab_weights *weights, const ab_node *node, size_t *offset) {
    return find_piece(weights, weights->entries[node->output->id].packed_input, offset);
}
