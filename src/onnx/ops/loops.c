// Loop and Scan, unrolled: the body is lowered once for each trip, so their number must be known at load.
#include <string.h>

#include "onnx/ops/formula.h"

enum {
    MAX_TRIPS = 1024,
    MAX_INPUTS = AB_VARIADIC - 1, // some may be absent, unlike a variadic node's
    BYTES_PER_NODE = 4096,        // of constants, which each trip has for itself
};

typedef struct trip {
    ab_value **entries; // one for each list
    struct trip *previous;
} trip;

// The node's outputs are the states after the last trip, and then what each trip adds to a list.
typedef struct unrolling {
    ab_op *op;
    const ab_onnx_graph *body;
    ab_value **arguments;
    size_t state_count, list_count;
    trip *latest;
    int64_t trips; // so far
} unrolling;

// The body has `extra_inputs` beside the states, and `extra_outputs` beside those of the node.
static bool begin(unrolling *self, size_t extra_inputs, size_t extra_outputs) {
    ab_op *op = self->op;
    const ab_onnx_attribute *body = ab_op_attribute(op, "body", AB_ATTRIBUTE_GRAPH);
    self->body = body ? body->graph : NULL;
    if (!self->body || self->body->input_count != self->state_count + extra_inputs ||
        self->body->output_count != op->output_count + extra_outputs ||
        op->output_count < self->state_count) {
        AB_OP_INVALID(op, "the body is missing, or has the wrong number of inputs or outputs");
        return false;
    }
    self->list_count = op->output_count - self->state_count;
    self->arguments = ab_import_alloc(op->importer, self->body->input_count, sizeof(ab_value *));
    return self->arguments != NULL;
}

// What lowering a graph once more costs beside its nodes, counted in nodes.
static size_t overhead(const ab_onnx_graph *graph) {
    size_t cost = 1 + graph->input_count + graph->output_count;
    for (size_t i = 0; i < graph->initializer_count; i++)
        cost += 1 + graph->initializers[i].message.size / BYTES_PER_NODE;
    for (const ab_onnx_node *node = graph->nodes; node && node < graph->nodes + graph->node_count; node++) {
        for (size_t i = 0; i < node->attribute_count; i++) {
            const ab_onnx_attribute *attribute = &node->attributes[i];
            cost += (attribute->bytes.size + attribute->count * sizeof(int64_t)) / BYTES_PER_NODE;
            cost += attribute->graph ? overhead(attribute->graph) : 0;
        }
    }
    return cost;
}

// Gives the body's outputs, whose states and entries start at number `first`. NULL on failure.
static ab_value **take_trip(unrolling *self, size_t first) {
    ab_op *op = self->op;
    size_t cost = overhead(self->body);
    if (self->trips == MAX_TRIPS)
        AB_OP_UNSUPPORTED(op, "more than %d trips are not supported", MAX_TRIPS);
    if (cost + self->body->node_count > op->importer->nodes_left)
        AB_OP_UNSUPPORTED(op, "it is too large once it is unrolled");
    trip *taken = ab_import_alloc(op->importer, 1, sizeof *taken);
    if (!taken)
        return NULL;
    op->importer->nodes_left -= cost;
    ab_value **results = ab_import_body(op->importer, self->body, op->scope, self->arguments);
    if (!results)
        return NULL;
    *taken = (trip){results + first + self->state_count, self->latest};
    self->latest = taken;
    self->trips++;
    return results;
}

static ab_value *stack(const unrolling *self, size_t list, int64_t named_axis, bool reversed) {
    ab_op *op = self->op;
    if (!self->latest)
        return AB_OP_UNSUPPORTED(op, "with no trips, the shape of a scan output is not known");
    int axis = ab_op_axis(op, named_axis, self->latest->entries[list]->shape.rank + 1);
    ab_value **parts = ab_import_alloc(op->importer, (size_t)self->trips, sizeof(ab_value *));
    int64_t age = 0;
    for (const trip *t = self->latest; parts && t; t = t->previous, age++)
        if (ab_op_expect_rank(op, t->entries[list], axis, AB_MAX_RANK))
            parts[reversed ? age : self->trips - 1 - age] = ab_op_insert_axes(op, t->entries[list], axis, 1);
    return ab_build_concat(op->builder, parts, (size_t)self->trips, axis);
}

static bool goes_on(ab_op *op, const ab_value *condition) {
    ab_size_list truth;
    int64_t fixed = 0;
    if (!ab_build_read_sizes(op->builder, condition, truth.items, &truth.count) || truth.count != 1 ||
        !ab_sym_as_constant(op->syms, truth.items[0], &fixed))
        AB_OP_UNSUPPORTED(op, "a condition that is not known at load is not supported");
    return fixed != 0;
}

static ab_value *loop(ab_op *op) {
    enum { TRIP, CONDITION, FIRST_STATE };
    unrolling self = {op, .state_count = op->input_count > FIRST_STATE ? op->input_count - FIRST_STATE : 0};
    int64_t most =
        ab_op_input(op, TRIP) ? ab_op_fixed(op, ab_op_size(op, TRIP), "the number of trips") : INT64_MAX;
    bool conditional = ab_op_input(op, CONDITION) != NULL;
    ab_value *condition =
        ab_build_scalar(op->builder, AB_BOOL, !conditional || ab_op_number(op, CONDITION, 1) != 0);
    if (!begin(&self, FIRST_STATE, 1))
        return NULL;
    ab_value **states = op->inputs + op->input_count - self.state_count;
    for (size_t i = 0; i < self.state_count; i++)
        if (!states[i])
            return AB_OP_INVALID(op, "input %zu is missing", FIRST_STATE + i);
    while (self.trips < most && (!conditional || goes_on(op, condition))) {
        self.arguments[TRIP] = ab_op_size_value(op, size_of_number(op, self.trips));
        self.arguments[CONDITION] = condition;
        memcpy(self.arguments + FIRST_STATE, states, self.state_count * sizeof(ab_value *));
        ab_value **results = take_trip(&self, 1);
        if (!results)
            return NULL;
        condition = results[0];
        states = results + 1;
    }
    for (size_t i = 0; i < op->output_count; i++)
        op->outputs[i] = i < self.state_count ? states[i] : stack(&self, i - self.state_count, 0, false);
    return op->outputs[0];
}

// One entry of an attribute that has `count`, or 0 without it.
static int64_t listed(ab_op *op, const char *name, size_t position, size_t count) {
    const ab_onnx_attribute *list = ab_op_attribute(op, name, AB_ATTRIBUTE_INTS);
    if (list && list->count != count)
        AB_OP_INVALID(op, "%s has %zu entries, where %zu are needed", name, list->count, count);
    return list && list->count == count ? ((const int64_t *)list->items)[position] : 0;
}

// Readies the scanned inputs, with their axis first and in the order of the trips, and gives their length.
static int64_t orient(ab_op *op, ab_value **scanned, size_t count) {
    ab_sym length = AB_SYM_ZERO;
    for (size_t i = 0; i < count; i++) {
        int axis = ab_op_axis(op, listed(op, "scan_input_axes", i, count), scanned[i]->shape.rank);
        ab_sym size = scanned[i]->shape.dims[axis];
        length = i == 0 ? size : length;
        ab_build_require_equal(op->builder, size, length);
        scanned[i] = ab_op_move_axis(op, scanned[i], axis, 0);
        if (listed(op, "scan_input_directions", i, count))
            scanned[i] = ab_build_slice(op->builder, scanned[i], 0, size_plus(op, size, -1), size, -1);
    }
    return ab_op_fixed(op, length, "the length of the scanned axis");
}

static ab_value *scan(ab_op *op) {
    for (size_t i = 0; op->opset >= 9 && i < op->input_count; i++)
        if (!op->inputs[i])
            return AB_OP_INVALID(op, "input %zu is missing", i);
    if (op->opset < 9)
        return AB_OP_UNSUPPORTED(op, "the form with a batch axis, from before opset 9, is not supported");
    size_t scanned_count = (size_t)ab_op_count(op, "num_scan_inputs", 0);
    if (scanned_count > op->input_count)
        return AB_OP_INVALID(op, "num_scan_inputs is more than the number of inputs");
    unrolling self = {op, .state_count = op->input_count - scanned_count};
    ab_value **states = op->inputs, **scanned = op->inputs + self.state_count;
    int64_t length = orient(op, scanned, scanned_count);
    if (!begin(&self, scanned_count, 0))
        return NULL;
    while (self.trips < length) {
        memcpy(self.arguments, states, self.state_count * sizeof(ab_value *));
        for (size_t i = 0; i < scanned_count; i++)
            self.arguments[self.state_count + i] =
                ab_op_pick(op, scanned[i], 0, size_of_number(op, self.trips));
        states = take_trip(&self, 0);
        if (!states)
            return NULL;
    }
    memcpy(op->outputs, states, self.state_count * sizeof(ab_value *));
    for (size_t i = 0; i < self.list_count; i++)
        op->outputs[self.state_count + i] =
            stack(&self, i, listed(op, "scan_output_axes", i, self.list_count),
                  listed(op, "scan_output_directions", i, self.list_count));
    return op->outputs[0];
}

const ab_operator ab_loop_operators[] = {
    {"Loop", loop, 0, MAX_INPUTS, 0},
    {"Scan", scan, 0, MAX_INPUTS, 0},
    {0},
};
