#include "graph/lower/bind.h"

#include <assert.h>
#include <string.h>

#include "base/alloc.h"
#include "graph/emit/emitter.h"
#include "graph/ir/nodes.h"
#include "graph/ir/packing.h"
#include "graph/ir/segments.h"
#include "graph/lower/size_errors.h"

typedef struct binder {
    const ab_graph *graph;
    const ab_weights *weights;
    const ab_batching *batching;
    const ab_packing *packing; // NULL unless it is the packed body that is being bound
    ab_schedule *schedule;
    int segment;
    ab_emitter emitter;
    // A value's place is its operand. Passes leave far more ids than live values, so the table by id holds
    // only an index into `places`, plus 1. It is 0 for a value that has no place yet.
    uint32_t *place_numbers;
    AB_ARRAY(ab_operand) places;
    AB_ARRAY(ab_operand) inputs; // of the node being bound
} binder;

static ab_status check_shape_guard(const ab_graph *graph, const ab_shape_guard *guard,
                                   const int64_t *symbols) {
    ab_sizes sizes = {graph->syms, symbols};
    int64_t a, b, unless;
    if (guard->unless != AB_SYM_ZERO &&
        (ab_sizes_evaluate(sizes, guard->unless, &unless) != AB_OK || unless != 0))
        return AB_OK; // a size that overflows is not 0 either
    if (ab_sizes_evaluate(sizes, guard->a, &a) != AB_OK || ab_sizes_evaluate(sizes, guard->b, &b) != AB_OK)
        ab_name_inputs_behind(graph, symbols, (ab_sym[]){guard->a, guard->b}, 2);
    else if (a == b || (guard->or_one && a == 1))
        return AB_OK;
    else
        ab_describe_failed_guard(graph, guard, symbols);
    return AB_INVALID_ARGUMENT;
}

static bool lacks_specialized_dims(const ab_graph *graph, const int64_t *symbols) {
    for (size_t i = 0; i < graph->specialization.count; i++)
        if (symbols[graph->specialization.dims[i].first_symbol] == AB_UNKNOWN_SIZE)
            return true;
    return false;
}

ab_status ab_graph_check_sizes_within(const ab_graph *graph, const ab_loop *loop, const int64_t *symbols) {
    bool may_be_unknown = ab_graph_has_data_dependent_dims(graph) || lacks_specialized_dims(graph, symbols);
    for (size_t i = 0; i < graph->shape_guards.count; i++) {
        const ab_shape_guard *guard = &graph->shape_guards.items[i];
        if (guard->within != loop)
            continue;
        if (may_be_unknown && !(ab_sym_is_known(graph->syms, guard->a, symbols) &&
                                ab_sym_is_known(graph->syms, guard->b, symbols) &&
                                ab_sym_is_known(graph->syms, guard->unless, symbols)))
            continue;
        ab_status status = check_shape_guard(graph, guard, symbols);
        if (status != AB_OK)
            return AB_FAIL_WITHIN(status, "node '%s'", guard->node_name);
    }
    return AB_OK;
}

ab_status ab_graph_check_sizes(const ab_graph *graph, const int64_t *symbols) {
    return ab_graph_check_sizes_within(graph, NULL, symbols);
}

static ab_status set_place(binder *self, const ab_value *value, const ab_operand *place) {
    uint32_t *number = &self->place_numbers[value->id];
    if (*number) {
        self->places.items[*number - 1] = *place;
        return AB_OK;
    }
    AB_TRY(AB_ARRAY_PUSH(&self->places, *place));
    *number = (uint32_t)self->places.count;
    return AB_OK;
}

static ab_live_out live_out_of(const binder *self, const ab_value *value) {
    return self->graph->live_outs ? self->graph->live_outs[value->id] : (ab_live_out){0};
}

static ab_status read_slot(binder *self, const ab_value *value, size_t slot, ab_operand *place) {
    *place = (ab_operand){.slot = (int32_t)slot};
    AB_TRY(ab_sizes_layout(self->emitter.sizes, value, &place->layout));
    return set_place(self, value, place);
}

static ab_status get_place(binder *self, const ab_value *value, ab_operand *place) {
    uint32_t number = self->place_numbers[value->id];
    if (number) {
        // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a number is given out only after its push
        *place = self->places.items[number - 1];
        return AB_OK;
    }
    ab_live_out live_out = live_out_of(self, value);
    if (live_out.slot) {
        AB_TRY(AB_ARRAY_PUSH(&self->schedule->io, (ab_segment_io){.live_out = live_out}));
        return read_slot(self, value, (size_t)live_out.slot, place);
    }
    *place = (ab_operand){.slot = AB_SLOT_WEIGHTS};
    if (ab_weights_find(self->weights, value, &place->offset))
        return ab_sizes_layout(self->emitter.sizes, value, &place->layout);
    const ab_node *view = ab_viewed_by(value);
    // A packed body and a token graph share the views of constants with the graph that they were made from.
    if (!view || !(view->of_weights || self->packing || self->graph->is_part))
        return AB_FAIL(AB_INTERNAL, "a value is read before it is made");
    ab_operand source;
    AB_TRY(get_place(self, view->inputs[0], &source));
    AB_TRY(ab_emit_node(&self->emitter, view, &source, place));
    return set_place(self, value, place);
}

static ab_status store_result(binder *self, const ab_value *value, size_t slot) {
    ab_operand place;
    AB_TRY(get_place(self, value, &place));
    return ab_emit_output(&self->emitter, &place, (int32_t)slot);
}

static ab_status store_live_out(binder *self, const ab_value *value, ab_live_out live_out) {
    assert(live_out.slot >= AB_SLOT_FIRST_IO && (size_t)live_out.slot < ab_graph_slot_count(self->graph));
    ab_layout layout;
    AB_TRY(ab_sizes_layout(self->emitter.sizes, value, &layout));
    size_t bytes = (size_t)ab_layout_elements(&layout) * ab_dtype_size(layout.dtype);
    AB_TRY(AB_ARRAY_PUSH(&self->schedule->io, (ab_segment_io){live_out, true, bytes}));
    return store_result(self, value, (size_t)live_out.slot);
}

// Records where a node's result lies. A live-out is also stored in its slot, for later segments.
static ab_status define(binder *self, const ab_value *value, const ab_operand *place) {
    AB_TRY(set_place(self, value, place));
    ab_live_out live_out = live_out_of(self, value);
    return live_out.slot ? store_live_out(self, value, live_out) : AB_OK;
}

static ab_status get_input(binder *self, const ab_node *node, size_t position, ab_operand *place) {
    const ab_value *value = node->inputs[position];
    *place = (ab_operand){.slot = AB_SLOT_WEIGHTS};
    if (position == AB_PACKED_INPUT && ab_weights_find_packed(self->weights, node, &place->offset)) {
        place->packed = true;
        return ab_sizes_layout(self->emitter.sizes, value, &place->layout);
    }
    return value ? get_place(self, value, place) : AB_OK;
}

// Returns the number of the graph input of which the value is a reshape, transpose or broadcast, or -1.
static int input_behind(const ab_graph *graph, const ab_value *value) {
    while (ab_viewed_by(value) && value->producer->kind != AB_NODE_SLICE)
        value = value->producer->inputs[0];
    for (size_t i = 0; i < graph->inputs.count; i++)
        if (graph->inputs.items[i].value == value)
            return (int)i;
    return -1;
}

static void describe_only_index(const binder *self, const ab_node *node, const ab_gather_params *places,
                                const ab_layout *data, ab_fault_site *site) {
    site->input = input_behind(self->graph, node->inputs[node->input_count - 1]);
    for (int axis = 0; axis < data->rank; axis++)
        if (places->axes[axis].indexed)
            site->extent = data->dims[axis];
}

static ab_status add_fault_site(binder *self, const ab_node *node, ab_step *step) {
    int row_axis = self->batching->proven && !self->packing ? self->batching->row_axes[node->output->id] : -1;
    ab_fault_site site = {.node_name = node->name, .input = -1, .by_row = row_axis >= 0};
    if (node->primitive.kind == AB_GATHER && node->input_count == AB_GATHER_FIRST_INDEX + 1)
        describe_only_index(self, node, &node->primitive.gather, &step->inputs[AB_GATHER_DATA].layout, &site);
    if (node->primitive.kind == AB_SCATTER && node->input_count == AB_SCATTER_FIRST_INDEX + 1)
        describe_only_index(self, node, &node->primitive.scatter.places, &step->output.layout, &site);
    AB_TRY(AB_ARRAY_PUSH(&self->schedule->faults, site));
    step->fault = (ab_fault){(uint32_t)self->schedule->faults.count, row_axis};
    return AB_OK;
}

// If a node's result is too large for a single request, this says so again without the request axis, which
// callers do not know.
static ab_status hide_request_axis(const binder *self, const ab_value *value, ab_status failure) {
    size_t symbol;
    if (!self->batching->is_hidden || value->shape.rank == 0 ||
        !ab_sym_as_symbol(self->graph->syms, value->shape.dims[0], &symbol) ||
        symbol != self->batching->symbol)
        return failure;
    ab_value own = {.dtype = value->dtype, .shape.rank = value->shape.rank - 1};
    memcpy(own.shape.dims, value->shape.dims + 1, (size_t)own.shape.rank * sizeof(ab_sym));
    AB_TRY(ab_sizes_layout(self->emitter.sizes, &own, &(ab_layout){0}));
    return failure;
}

static ab_status bind_node(binder *self, const ab_node *node) {
    AB_TRY(AB_ARRAY_RESERVE(&self->inputs, node->input_count + 1));
    ab_operand *inputs = self->inputs.items, result;
    for (size_t i = 0; i < node->input_count; i++)
        AB_TRY(get_input(self, node, i, &inputs[i]));
    size_t steps_before = self->emitter.steps.count;
    ab_status status = ab_emit_node(&self->emitter, node, inputs, &result);
    if (status != AB_OK) {
        const ab_shape *shape = &node->output->shape;
        status = hide_request_axis(self, node->output, status);
        if (status == AB_INVALID_ARGUMENT)
            ab_name_inputs_behind(self->graph, self->emitter.sizes.symbols, shape->dims, shape->rank);
        return status;
    }
    size_t steps = self->emitter.steps.count;
    for (size_t i = steps_before; i < steps; i++)
        self->emitter.steps.items[i].node_name = node->name;
    if (steps > steps_before && node->kind == AB_NODE_PRIMITIVE &&
        ab_primitive_can_fault(node->primitive.kind))
        AB_TRY(add_fault_site(self, node, &self->emitter.steps.items[steps - 1]));
    for (size_t i = 0; i < node->input_count; i++) // an input may have become a copy
        if (node->inputs[i] && !inputs[i].packed)
            AB_TRY(set_place(self, node->inputs[i], &inputs[i]));
    return define(self, node->output, &result);
}

static ab_status bind_region(binder *self, const ab_region *region);

// Binds the nodes of the taken branch that belong to this segment, which may be earlier than the If's own.
static ab_status bind_if(binder *self, const ab_node *node) {
    ab_sizes sizes = self->emitter.sizes;
    if (node->segment < self->segment || !ab_sym_is_known(sizes.syms, node->condition, sizes.symbols))
        return AB_OK;
    int64_t condition;
    AB_TRY(ab_sizes_evaluate(sizes, node->condition, &condition));
    const ab_region *chosen = &node->regions[condition ? 0 : 1];
    AB_TRY(bind_region(self, chosen));
    if (node->segment > self->segment || !ab_weights_node_runs(self->weights, node))
        return AB_OK;
    ab_operand result;
    AB_TRY(get_place(self, chosen->results[0], &result));
    return define(self, node->output, &result);
}

static ab_status bind_first_states(binder *self, const ab_node *node) {
    for (size_t i = 0; i < node->loop->state_count; i++)
        AB_TRY(store_live_out(self, node->inputs[i], live_out_of(self, node->loop->variables[i])));
    return AB_OK;
}

static ab_status bind_region(binder *self, const ab_region *region) {
    for (const ab_list *link = region->nodes.next; link != &region->nodes; link = link->next) {
        const ab_node *node = ab_node_at(link);
        ab_status status = AB_OK;
        if (node->kind == AB_NODE_IF)
            status = bind_if(self, node);
        else if (node->segment == self->segment && !node->of_weights &&
                 ab_weights_node_runs(self->weights, node))
            status = node->kind == AB_NODE_LOOP ? bind_first_states(self, node) : bind_node(self, node);
        if (status != AB_OK)
            return AB_FAIL_WITHIN(status, "node '%s'", node->name);
    }
    return AB_OK;
}

// Stores the body's results. A next state must also reach the host if the host reads that state.
static ab_status store_iteration_results(binder *self, const ab_loop *loop) {
    for (size_t i = 0; i < loop->body.result_count; i++) {
        bool to_host = i < loop->state_count && live_out_of(self, loop->variables[i]).to_host;
        AB_TRY(store_live_out(self, loop->body.results[i], (ab_live_out){loop->result_slots[i], to_host}));
    }
    return AB_OK;
}

static ab_status bind_graph(binder *self) {
    const ab_graph *graph = self->graph;
    const ab_segment *segment = ab_graph_segment(graph, self->segment);
    for (size_t i = 0; !ab_graph_is_partitioned(graph) && i < graph->inputs.count; i++)
        AB_TRY(read_slot(self, graph->inputs.items[i].value, AB_SLOT_FIRST_IO + i, &(ab_operand){0}));
    if (graph->page_table)
        AB_TRY(read_slot(self, graph->page_table,
                         AB_SLOT_FIRST_IO + graph->inputs.count + graph->outputs.count, &(ab_operand){0}));
    AB_TRY(bind_region(self, segment->within ? &segment->within->body : &ab_graph_whole(graph)->body));
    if (segment->is_last && segment->within)
        AB_TRY(store_iteration_results(self, segment->within));
    for (size_t i = 0; ab_segment_writes_outputs(segment) && i < graph->outputs.count; i++)
        AB_TRY(store_result(self, graph->outputs.items[i].value, AB_SLOT_FIRST_IO + graph->inputs.count + i));
    for (size_t i = 0; i < graph->data_dependent_dims.count; i++)
        if (graph->data_dependent_dims.items[i].segment == self->segment)
            AB_TRY(store_result(self, graph->data_dependent_dims.items[i].value,
                                ab_data_dependent_dims_slot(graph, i)));
    return ab_emitter_finish(&self->emitter, &self->schedule->arena_bytes);
}

static ab_status bind_packed_body(binder *self) {
    const ab_packing *packing = self->packing;
    size_t input_count = self->graph->inputs.count, port_count = input_count + self->graph->outputs.count;
    for (size_t port = 0; port < input_count; port++)
        AB_TRY(read_slot(self, packing->ports[port].value, AB_SLOT_FIRST_IO + port, &(ab_operand){0}));
    AB_TRY(read_slot(self, packing->table, AB_SLOT_FIRST_IO + port_count, &(ab_operand){0}));
    AB_TRY(bind_region(self, &ab_graph_whole(self->graph)->packing->body));
    for (size_t port = input_count; port < port_count; port++)
        AB_TRY(store_result(self, packing->ports[port].value, AB_SLOT_FIRST_IO + port));
    return ab_emitter_finish(&self->emitter, &self->schedule->arena_bytes);
}

ab_status ab_graph_bind(const ab_graph *graph, const ab_weights *weights, const ab_batching *batching,
                        int segment, const int64_t *symbols, ab_schedule *schedule) {
    *schedule = (ab_schedule){0};
    AB_TRY(ab_graph_check_sizes_within(graph, ab_graph_segment(graph, segment)->within, symbols));
    binder self = {.graph = graph,
                   .weights = weights,
                   .batching = batching,
                   .packing = ab_packing_for(graph, symbols),
                   .schedule = schedule,
                   .segment = segment,
                   .emitter.sizes = {graph->syms, symbols},
                   .place_numbers = AB_NEW_ARRAY(uint32_t, (size_t)graph->value_count)};
    ab_status status = !self.place_numbers ? AB_FAIL_NO_MEMORY()
                       : self.packing      ? bind_packed_body(&self)
                                           : bind_graph(&self);
    schedule->steps.items = self.emitter.steps.items;
    schedule->steps.count = self.emitter.steps.count;
    schedule->steps.capacity = self.emitter.steps.capacity;
    self.emitter.steps.items = NULL;
    ab_emitter_deinit(&self.emitter);
    ab_free(self.place_numbers);
    ab_free(self.places.items);
    ab_free(self.inputs.items);
    if (status != AB_OK)
        ab_schedule_deinit(schedule);
    return status;
}

void ab_schedule_deinit(ab_schedule *schedule) {
    ab_free(schedule->steps.items);
    ab_free(schedule->faults.items);
    ab_free(schedule->io.items);
    *schedule = (ab_schedule){0};
}
