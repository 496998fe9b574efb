#include "graph/segments.h"

#include "base/alloc.h"
#include "base/checked.h"
#include "graph/nodes.h"

enum { UNPLACED = AB_MAX_SEGMENTS };

typedef struct cutter {
    ab_graph *graph;
    const ab_weights *weights;
    int64_t *symbols;  // 0 for those that are known by now
    bool *handed_over; // by value id
} cutter;

static bool is_known(const cutter *self, ab_sym sym) {
    return ab_sym_is_known(self->graph->syms, sym, self->symbols);
}

static bool knows_sizes(const cutter *self, const ab_node *node) {
    const ab_shape *shape = &node->output->shape;
    for (int axis = 0; axis < shape->rank; axis++)
        if (!is_known(self, shape->dims[axis]) ||
            (node->kind == AB_NODE_SLICE && !is_known(self, node->slice.starts[axis])))
            return false;
    const ab_expression *program = &node->primitive.expression;
    for (int i = 0; ab_node_computes(node, AB_ELEMENTWISE) && i < program->count; i++)
        if (program->instructions[i].opcode == AB_OP_SIZE &&
            !is_known(self, (ab_sym)program->instructions[i].immediate.integer))
            return false;
    return node->kind != AB_NODE_IF || is_known(self, node->condition);
}

// Whether it is absent, given, or made by a node that has its segment.
static bool exists(const ab_value *value) {
    return !value || !value->producer || value->producer->segment != UNPLACED;
}

static void place_all(const ab_region *region, int segment) {
    for (ab_list *link = region->nodes.next; link != &region->nodes; link = link->next) {
        ab_node *node = ab_node_at(link);
        node->segment = segment;
        for (size_t i = 0; i < node->region_count; i++)
            place_all(&node->regions[i], segment);
    }
}

static bool place_ready(const cutter *self, const ab_region *region, int segment);

// A node and its regions go together or not at all.
static bool place_node(const cutter *self, ab_node *node, int segment) {
    bool ready = true;
    for (size_t i = 0; i < node->input_count; i++)
        ready &= exists(node->inputs[i]);
    ready = ready && knows_sizes(self, node);
    for (size_t i = 0; ready && i < node->region_count; i++)
        ready = place_ready(self, &node->regions[i], segment) && exists(node->regions[i].results[0]);
    for (size_t i = 0; !ready && i < node->region_count; i++)
        place_all(&node->regions[i], UNPLACED);
    node->segment = ready ? segment : UNPLACED;
    return ready;
}

// Whether all of the region's nodes now have a segment.
static bool place_ready(const cutter *self, const ab_region *region, int segment) {
    bool all = true;
    for (ab_list *link = region->nodes.next; link != &region->nodes; link = link->next)
        if (ab_node_at(link)->segment == UNPLACED)
            all &= place_node(self, ab_node_at(link), segment);
    return all;
}

// Whether the segment has anything to measure.
static bool place_measurements(const cutter *self, int segment) {
    bool any = false;
    for (size_t i = 0; i < self->graph->measurements.count; i++) {
        ab_measurement *measurement = &self->graph->measurements.items[i];
        if (self->symbols[measurement->first_symbol] != AB_UNKNOWN_SIZE || !exists(measurement->value))
            continue;
        measurement->segment = segment;
        for (size_t j = 0; j < measurement->count; j++)
            self->symbols[measurement->first_symbol + j] = 0;
        any = true;
    }
    return any;
}

static ab_status place_nodes(const cutter *self) {
    ab_graph *graph = self->graph;
    place_all(&graph->body, UNPLACED);
    ab_graph_forget_sizes(graph, self->symbols);
    for (; graph->last_segment < AB_MAX_SEGMENTS; graph->last_segment++) {
        bool all = place_ready(self, &graph->body, graph->last_segment);
        if (!place_measurements(self, graph->last_segment))
            return all ? AB_OK : AB_FAIL(AB_INTERNAL, "a size depends on itself");
    }
    return AB_FAIL(AB_UNSUPPORTED, "sizes that depend on data form a chain of more than %d",
                   AB_MAX_SEGMENTS - 1);
}

static void note_use(const cutter *self, const ab_value *value, int segment) {
    if (value && value->producer && value->producer->segment < segment)
        self->handed_over[value->id] = ab_weights_node_runs(self->weights, value->producer);
}

static void note_uses(const cutter *self, const ab_region *region) {
    for (const ab_list *link = region->nodes.next; link != &region->nodes; link = link->next) {
        const ab_node *node = ab_node_at(link);
        for (size_t i = 0; i < node->input_count; i++)
            note_use(self, node->inputs[i], node->segment);
        for (size_t i = 0; i < node->region_count; i++) {
            note_uses(self, &node->regions[i]);
            note_use(self, node->regions[i].results[0], node->segment);
        }
    }
}

static ab_status list_handovers(const cutter *self) {
    ab_graph *graph = self->graph;
    note_uses(self, &graph->body);
    for (size_t i = 0; i < graph->outputs.count; i++)
        note_use(self, graph->outputs.items[i].value, graph->last_segment);
    AB_LIST_FOR_EACH (link, &graph->body.nodes)
        if (self->handed_over[ab_node_at(link)->output->id])
            // NOLINTNEXTLINE(bugprone-sizeof-expression): the items are pointers
            AB_TRY(AB_ARRAY_PUSH(&graph->handovers, ab_node_at(link)->output));
    return AB_OK;
}

ab_status ab_graph_cut(ab_graph *graph, const ab_weights *weights) {
    if (graph->measurements.count == 0)
        return AB_OK;
    cutter self = {graph, weights, AB_NEW_ARRAY(int64_t, ab_syms_symbol_count(graph->syms)),
                   AB_NEW_ARRAY(bool, (size_t)graph->value_count)};
    ab_status status = self.symbols && self.handed_over ? place_nodes(&self) : AB_FAIL_NO_MEMORY();
    if (status == AB_OK)
        status = list_handovers(&self);
    ab_free(self.symbols);
    ab_free(self.handed_over);
    return status;
}

void ab_graph_forget_sizes(const ab_graph *graph, int64_t *symbols) {
    for (size_t i = 0; i < graph->measurements.count; i++)
        for (size_t j = 0; j < graph->measurements.items[i].count; j++)
            symbols[graph->measurements.items[i].first_symbol + j] = AB_UNKNOWN_SIZE;
}

int ab_graph_next_segment(const ab_graph *graph, const int64_t *symbols) {
    int next = graph->last_segment;
    for (size_t i = 0; i < graph->measurements.count; i++)
        if (symbols[graph->measurements.items[i].first_symbol] == AB_UNKNOWN_SIZE)
            next = (int)ab_min(next, graph->measurements.items[i].segment);
    return next;
}

// Beyond any tensor's size all numbers mean the same, such as "to the end", so they are brought to where
// formulas do not overflow.
ab_status ab_measurement_read(const ab_measurement *measurement, const int64_t *elements, int64_t *symbols) {
    const int64_t beyond = AB_MAX_TENSOR_BYTES + 1;
    for (size_t i = 0; i < measurement->count; i++) {
        if (elements[i] < 0 && !measurement->may_be_negative)
            return AB_FAIL(AB_INVALID_ARGUMENT, "node '%s': with these inputs a size is %lld",
                           measurement->node_name, (long long)elements[i]);
        symbols[measurement->first_symbol + i] = ab_max(-beyond, ab_min(elements[i], beyond));
    }
    return AB_OK;
}
