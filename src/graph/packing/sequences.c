#include "graph/packing/sequences.h"

#include <assert.h>
#include <string.h>

// An empty sequence in the table is a spare one, so a request of length 0 runs by itself.
bool ab_packing_admits(const ab_graph *graph, const int64_t *symbols) {
    const ab_packing *packing = graph->packing;
    if (!ab_equations_hold(graph->syms, packing->conditions, packing->condition_count, symbols))
        return false;
    int64_t size;
    for (size_t i = 0; i < packing->size_count; i++)
        if (!ab_sym_evaluate(graph->syms, packing->sizes[i], symbols, &size) || size != (int32_t)size)
            return false;
    return symbols[packing->length] > 0;
}

ab_sequence_table ab_sequence_table_begin(const ab_graph *graph, const int64_t *symbols, void *elements) {
    ab_sequence_table table = {.graph = graph,
                               .offsets = elements,
                               .sequence_capacity = (int32_t)symbols[graph->packing->batch],
                               .token_capacity = (int32_t)symbols[graph->packing->tokens]};
    table.positions = table.offsets + table.sequence_capacity + 1;
    table.sequences = table.positions + table.token_capacity;
    table.sizes = table.sequences + table.token_capacity;
    table.offsets[0] = 0;
    return table;
}

static void add_sequence(ab_sequence_table *table, int32_t length, const int64_t *sizes) {
    int32_t sequence = table->count++, start = table->offsets[sequence];
    assert(sequence < table->sequence_capacity && length <= table->token_capacity - start);
    table->offsets[sequence + 1] = start + length;
    for (int32_t *positions = table->positions + start, position = 0; position < length; position++)
        positions[position] = position;
    for (int32_t *sequences = table->sequences + start, position = 0; position < length; position++)
        sequences[position] = sequence;
    for (size_t i = 0; i < table->graph->packing->size_count; i++)
        table->sizes[i * (size_t)table->sequence_capacity + (size_t)sequence] = (int32_t)sizes[i];
}

void ab_sequence_table_add(ab_sequence_table *table, const int64_t *symbols, int64_t rows) {
    const ab_packing *packing = table->graph->packing;
    int64_t sizes[AB_MAX_PACKING_SIZES] = {0};
    for (size_t i = 0; i < packing->size_count; i++)
        ab_sym_evaluate(table->graph->syms, packing->sizes[i], symbols, &sizes[i]);
    for (int64_t row = 0; row < rows; row++)
        add_sequence(table, (int32_t)symbols[packing->length], sizes);
}

void ab_sequence_table_end(ab_sequence_table *table) {
    while (table->count < table->sequence_capacity)
        add_sequence(table, 0, (const int64_t[AB_MAX_PACKING_SIZES]){0});
    int32_t used = table->offsets[table->count];
    size_t spare_bytes = (size_t)(table->token_capacity - used) * sizeof(int32_t);
    memset(table->positions + used, 0, spare_bytes);
    memset(table->sequences + used, 0, spare_bytes);
}
