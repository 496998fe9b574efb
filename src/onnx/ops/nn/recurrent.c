// RNN, GRU and LSTM. One matmul projects the inputs of all time steps, and one recurrent primitive for each
// direction does the rest. The batch comes first here, whatever the node's layout.
#include <math.h>
#include <string.h>
#include <strings.h>

#include "graph/build/quantized.h"
#include "onnx/ops/quant/quantized.h"

enum { X, W, R, B, LENGTHS, FIRST_STATE, FIRST_CELLS, PEEPHOLES, W_SCALE, W_ZERO, R_SCALE, R_ZERO };
enum { FORWARD, REVERSE, BOTH };

typedef struct layer {
    ab_op *op;
    ab_cell cell;
    int heading, directions;
    bool batch_first;
    ab_sym units, width;                  // of one gate, and of all
    ab_cell_activation activations[2][3]; // by direction
    bool is_quantized;
} layer;

// One direction's part of an optional input that has the directions along `axis`.
static ab_value *part(const layer *self, size_t position, int rank, int axis, int direction) {
    ab_value *whole = ab_op_input(self->op, position);
    if (!whole || !ab_op_expect_rank(self->op, whole, rank, rank))
        return NULL;
    ab_build_require_equal(self->op->builder, whole->shape.dims[axis],
                           size_of_number(self->op, self->directions));
    return ab_op_widen(self->op, ab_op_pick(self->op, whole, axis, size_of_number(self->op, direction)));
}

// The input's and the state's biases are one sum, but for the part that a GRU's late reset multiplies.
static ab_value *join_biases(const layer *self, ab_value *biases, ab_value **late) {
    ab_op *op = self->op;
    ab_builder *builder = op->builder;
    ab_build_require_equal(builder, biases->shape.dims[0], size_times(op, self->width, 2));
    ab_sym early = self->cell == AB_CELL_GRU_LATE_RESET ? size_times(op, self->units, 2) : self->width;
    ab_value *of_state = ab_build_slice(builder, biases, 0, self->width, early, 1);
    if (self->cell == AB_CELL_GRU_LATE_RESET) {
        *late = ab_build_slice(builder, biases, 0, ab_sym_add(op->syms, self->width, early), self->units, 1);
        of_state = ab_op_pad(op, of_state, 0, AB_SYM_ZERO, self->units, 0);
    }
    return plus(op, ab_build_slice(builder, biases, 0, AB_SYM_ZERO, self->width, 1), of_state);
}

// Each function's name, how many of alpha and beta it takes, and their defaults. NaN marks one that has no
// default on which runtimes agree.
static const struct {
    const char *name;
    int parameter_count;
    float defaults[2];
} functions[] = {
    [AB_CELL_SIGMOID] = {"Sigmoid", 0, {0}},
    [AB_CELL_TANH] = {"Tanh", 0, {0}},
    [AB_CELL_RELU] = {"Relu", 0, {0}},
    [AB_CELL_AFFINE] = {"Affine", 2, {NAN, 0}},
    [AB_CELL_LEAKY_RELU] = {"LeakyRelu", 1, {0.01F}},
    [AB_CELL_THRESHOLDED_RELU] = {"ThresholdedRelu", 1, {NAN}},
    [AB_CELL_SCALED_TANH] = {"ScaledTanh", 2, {NAN, NAN}},
    [AB_CELL_HARD_SIGMOID] = {"HardSigmoid", 2, {0.2F, 0.5F}},
    [AB_CELL_ELU] = {"Elu", 1, {1}},
    [AB_CELL_SOFTSIGN] = {"Softsign", 0, {0}},
    [AB_CELL_SOFTPLUS] = {"Softplus", 0, {0}},
};

// ONNX Runtime ignores the case of these names, so files have come to differ in it.
static ab_cell_function find_function(ab_op *op, const char *name) {
    for (int i = 0; i < AB_CELL_FUNCTION_COUNT; i++)
        if (strcasecmp(name, functions[i].name) == 0)
            return i;
    AB_OP_UNSUPPORTED(op, "activation \"%.64s\" is not supported", name);
    return AB_CELL_TANH;
}

// Hands out alpha (`which` 0) or beta (1). Each function that takes one takes the next in the list.
static void read_parameters(layer *self, int which, size_t count) {
    const char *name = which == 0 ? "activation_alpha" : "activation_beta";
    const ab_onnx_attribute *list = ab_op_attribute(self->op, name, AB_ATTRIBUTE_FLOATS);
    size_t listed = list ? list->count : 0, next = 0;
    for (size_t i = 0; i < count * (size_t)self->directions; i++) {
        ab_cell_activation *activation = &self->activations[i / count][i % count];
        if (functions[activation->function].parameter_count <= which)
            continue;
        float value = next < listed ? ((const float *)list->items)[next++]
                                    : functions[activation->function].defaults[which];
        if (!isfinite(value))
            AB_OP_UNSUPPORTED(self->op, "%s needs a finite %s", functions[activation->function].name, name);
        *(which == 0 ? &activation->alpha : &activation->beta) = value;
    }
}

static void read_activations(layer *self) {
    const ab_onnx_attribute *named = ab_op_attribute(self->op, "activations", AB_ATTRIBUTE_STRINGS);
    size_t count = self->cell == AB_CELL_PLAIN ? 1 : self->cell == AB_CELL_LSTM ? 3 : 2;
    size_t listed = named ? named->count : 0;
    if (listed > 0 && listed < count * (size_t)self->directions)
        AB_OP_INVALID(self->op, "%zu activations are too few", listed);
    for (size_t i = 0; i < count * (size_t)self->directions; i++)
        self->activations[i / count][i % count].function =
            i < listed ? find_function(self->op, ((const char *const *)named->items)[i])
            : i % count == 0 && self->cell != AB_CELL_PLAIN ? AB_CELL_SIGMOID
                                                            : AB_CELL_TANH;
    read_parameters(self, 0, count);
    read_parameters(self, 1, count);
}

// Returns 0 for none. An RNN in ONNX Runtime takes a negative bound for none, so that is accepted too.
static float read_clip(ab_op *op) {
    float clip = ab_op_float(op, "clip", -1);
    if (clip == 0 || isnan(clip))
        AB_OP_INVALID(op, "clip must be above 0");
    return fmaxf(clip, 0);
}

// A direction's steps[inputs, gates] of DynamicQuantizeLSTM. The scale is the input `scale`, and the zero
// point the next one.
static ab_quantized quantized_part(const layer *self, size_t steps, size_t scale, int direction) {
    ab_quantized whole = ab_op_read_quantized(self->op, steps, scale, scale + 1);
    if (!whole.steps)
        return whole;
    return (ab_quantized){part(self, steps, 3, 0, direction),
                          part(self, scale, whole.scale->shape.rank, 0, direction),
                          part(self, scale + 1, whole.zero->shape.rank, 0, direction)};
}

// As in ONNX Runtime, the whole input has one scale.
static void take_quantized_weights(const layer *self, ab_value *x, int direction, ab_value **inputs) {
    ab_op *op = self->op;
    const ab_shape gates = {1, {self->width}};
    ab_quantized of_state = quantized_part(self, R, R_SCALE, direction);
    ab_steps weights = ab_build_signed_steps(op->builder, (ab_steps){of_state.steps, of_state.zero});
    inputs[AB_RECURRENT_X] = ab_op_quantized_matmul(op, ab_op_quantize_dynamically(op, x),
                                                    quantized_part(self, W, W_SCALE, direction));
    inputs[AB_RECURRENT_WEIGHTS] = weights.steps;
    inputs[AB_RECURRENT_COLUMN_ZERO] =
        weights.zero ? ab_build_expand(op->builder, weights.zero, &gates) : NULL;
    inputs[AB_RECURRENT_COLUMN_SCALE] = ab_build_expand(op->builder, of_state.scale, &gates);
}

typedef struct first_state {
    ab_value *hidden, *cells;
} first_state;

// [batch, time + 2, 1, units], as the primitive gives it but for the axis of directions.
static ab_value *run_direction(const layer *self, ab_value *x, first_state first, int direction) {
    ab_op *op = self->op;
    ab_primitive primitive = {
        .kind = AB_RECURRENT,
        .recurrent = {self->cell, .reverse = self->heading == REVERSE || direction == 1,
                      .clip = read_clip(op),
                      .couples_gates = self->cell == AB_CELL_LSTM && ab_op_int(op, "input_forget", 0),
                      .quantized = self->is_quantized}};
    memcpy(primitive.recurrent.activations, self->activations[direction],
           sizeof self->activations[direction]);
    ab_value *lengths = ab_op_input(op, LENGTHS), *biases = part(self, B, 2, 0, direction);
    ab_value *inputs[AB_MAX_INPUTS] = {[AB_RECURRENT_STATE] = first.hidden,
                                       [AB_RECURRENT_CELLS] = first.cells,
                                       [AB_RECURRENT_LENGTHS] = lengths,
                                       [AB_RECURRENT_EXTRA] = part(self, PEEPHOLES, 2, 0, direction)};
    if (self->is_quantized) {
        take_quantized_weights(self, x, direction, inputs);
    } else {
        inputs[AB_RECURRENT_X] =
            ab_op_matmul(op, x, ab_op_move_axis(op, part(self, W, 3, 0, direction), 0, 1), 1);
        inputs[AB_RECURRENT_WEIGHTS] = ab_op_move_axis(op, part(self, R, 3, 0, direction), 0, 1);
    }
    if (biases)
        inputs[AB_RECURRENT_X] =
            plus(op, inputs[AB_RECURRENT_X], join_biases(self, biases, &inputs[AB_RECURRENT_EXTRA]));
    return ab_op_insert_axes(
        op, ab_build_primitive(op->builder, &primitive, inputs, AB_COUNT_OF(inputs), NULL), 2, 1);
}

// `count` of the results' entries, in the node's layout and type.
static ab_value *entries(const layer *self, ab_value *const *results, ab_sym first, ab_sym count) {
    ab_op *op = self->op;
    ab_value *parts[2];
    for (int i = 0; i < self->directions; i++)
        parts[i] = ab_build_slice(op->builder, results[i], 1, first, count, 1);
    ab_value *joined = ab_build_concat(op->builder, parts, (size_t)self->directions, 2);
    return as_type(op, self->batch_first ? joined : ab_op_move_axis(op, joined, 0, 2), op->inputs[X]->dtype);
}

static layer read_layer(ab_op *op, bool is_quantized) {
    layer self = {.op = op,
                  .is_quantized = is_quantized,
                  .cell = op->variant,
                  .batch_first = ab_op_int(op, "layout", 0)};
    self.heading =
        ab_op_choice(op, "direction", (const char *[]){"forward", "reverse", "bidirectional", NULL});
    self.directions = self.heading == BOTH ? 2 : 1;
    if (self.cell == AB_CELL_GRU && ab_op_int(op, "linear_before_reset", 0))
        self.cell = AB_CELL_GRU_LATE_RESET;
    read_activations(&self);
    if (!ab_op_expect_rank(op, op->inputs[X], 3, 3) || !ab_op_expect_rank(op, op->inputs[R], 3, 3))
        return self;
    ab_sym state_width = op->inputs[R]->shape.dims[is_quantized ? 1 : 2];
    int64_t units = ab_op_int(op, "hidden_size", 0);
    units = units != 0 ? units : ab_op_fixed(op, state_width, "the number of units");
    if (units > AB_MAX_RECURRENT_UNITS)
        AB_OP_UNSUPPORTED(op, "more than %d units are not supported", AB_MAX_RECURRENT_UNITS);
    self.units = size_of_number(op, units);
    self.width = size_times(op, self.units, ab_cell_gates(self.cell));
    ab_build_require_equal(op->builder, state_width, self.units);
    return self;
}

static ab_value *run_layer(ab_op *op, bool is_quantized) {
    layer self = read_layer(op, is_quantized);
    ab_value *x = ab_op_widen(op, ab_op_move_axis(op, op->inputs[X], !self.batch_first, 0)), *results[2];
    if (!x)
        return NULL;
    // With both states made first, no step lies between the directions, and a GPU may run them side by side.
    first_state firsts[2];
    for (int i = 0; i < self.directions; i++) {
        firsts[i].hidden = part(&self, FIRST_STATE, 3, self.batch_first, i);
        firsts[i].cells = part(&self, FIRST_CELLS, 3, self.batch_first, i);
    }
    for (int i = 0; i < self.directions; i++)
        results[i] = run_direction(&self, x, firsts[i], i);
    ab_sym length = x->shape.dims[1];
    for (size_t i = 1; i < op->output_count && i < (self.cell == AB_CELL_LSTM ? 3 : 2); i++) {
        ab_value *last = entries(&self, results, size_plus(op, length, (int64_t)i - 1), AB_SYM_ONE);
        op->outputs[i] = ab_op_pick(op, last, self.batch_first, AB_SYM_ZERO);
    }
    return entries(&self, results, AB_SYM_ZERO, length);
}

static ab_value *recur(ab_op *op) {
    return run_layer(op, false);
}

// Dequantises steps[directions, inputs, gates] to a plain layer's weights. The scale and the zero point are
// each per direction, or per column.
static ab_value *dequantized(ab_op *op, ab_value *steps, ab_value *scale, ab_value *zero) {
    if (!ab_op_expect_rank(op, steps, 3, 3))
        return NULL;
    scale = ab_op_insert_axes(op, scale, 1, 3 - scale->shape.rank);
    zero = ab_op_insert_axes(op, zero, 1, 3 - zero->shape.rank);
    ab_value *centred = minus(op, as_type(op, steps, AB_FLOAT32), as_type(op, zero, AB_FLOAT32));
    return ab_op_move_axis(op, times(op, centred, scale), 1, 2);
}

// A device without the quantised layer runs a plain one, which is faster than a fallback to the CPU.
static ab_value *recur_with_quantized_weights(ab_op *op) {
    const ab_graph *graph = op->builder->graph;
    const ab_primitive quantized = {AB_RECURRENT, .recurrent = {AB_CELL_LSTM, .quantized = true}};
    ab_value **inputs = op->inputs;
    for (size_t i = W_SCALE; i <= R_ZERO; i++)
        if (!ab_op_input(op, i) || !ab_op_expect_rank(op, inputs[i], 1, 2))
            return AB_OP_INVALID(op, "it needs the scales and zero points of both weights");
    if (!graph->supports || graph->supports(&quantized, AB_FLOAT32, (int64_t[AB_MAX_INPUTS]){0}))
        return run_layer(op, true);
    inputs[W] = dequantized(op, inputs[W], inputs[W_SCALE], inputs[W_ZERO]);
    inputs[R] = dequantized(op, inputs[R], inputs[R_SCALE], inputs[R_ZERO]);
    return inputs[W] && inputs[R] ? recur(op) : NULL;
}

const ab_operator ab_recurrent_operators[] = {
    {"GRU", recur, 3, 6, AB_CELL_GRU},
    {"LSTM", recur, 3, 8, AB_CELL_LSTM},
    {"RNN", recur, 3, 6, AB_CELL_PLAIN},
    {"com.microsoft.DynamicQuantizeLSTM", recur_with_quantized_weights, 3, 12, AB_CELL_LSTM},
    {0},
};
