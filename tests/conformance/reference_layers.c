// Recurrent layers, determinants and trees.
#include "primitives/trees.h"
#include "reference.h"
#include "suite.h"

typedef struct layer {
    const problem *given;
    int64_t units, width;
    const double *x; // of this step
    double *state, *cells, *next;
} layer;

static double activate(const layer *self, int which, double x) {
    const ab_recurrent_params *params = &self->given->step->primitive.recurrent;
    double alpha = params->activations[which].alpha, beta = params->activations[which].beta;
    if (params->clip > 0 && which < 2)
        x = fmin(fmax(x, -params->clip), params->clip);
    switch (params->activations[which].function) {
    case AB_CELL_SIGMOID: return 1 / (1 + exp(-x));
    case AB_CELL_TANH: return tanh(x);
    case AB_CELL_RELU: return fmax(x, 0);
    case AB_CELL_AFFINE: return alpha * x + beta;
    case AB_CELL_LEAKY_RELU: return fmax(x, 0) + alpha * fmin(x, 0);
    case AB_CELL_THRESHOLDED_RELU: return x * (x > alpha);
    case AB_CELL_SCALED_TANH: return alpha * tanh(beta * x);
    case AB_CELL_HARD_SIGMOID: return fmin(fmax(alpha * x + beta, 0), 1);
    case AB_CELL_ELU: return fmax(x, 0) + alpha * (exp(fmin(x, 0)) - 1);
    case AB_CELL_SOFTSIGN: return x / (1 + fabs(x));
    default: return log(1 + exp(x));
    }
}

static double extra(const layer *self, int gate, int64_t unit) {
    const double *all = self->given->reals[AB_RECURRENT_EXTRA];
    return all ? all[gate * self->units + unit] : 0;
}

static double weighed(const layer *self, const double *state, int gate, int64_t unit) {
    double sum = 0;
    for (int64_t k = 0; k < self->units; k++)
        sum +=
            state[k] * self->given->reals[AB_RECURRENT_WEIGHTS][k * self->width + gate * self->units + unit];
    return sum;
}

static double sum_of(const layer *self, int gate, int64_t unit) {
    return self->x[gate * self->units + unit] + weighed(self, self->state, gate, unit);
}

static double next_of_lstm(const layer *self, int64_t i) {
    double *c = &self->cells[i];
    double in = activate(self, 0, sum_of(self, 0, i) + extra(self, 0, i) * *c);
    double keep = self->given->step->primitive.recurrent.couples_gates
                      ? 1 - in
                      : activate(self, 0, sum_of(self, 2, i) + extra(self, 2, i) * *c);
    *c = keep * *c + in * activate(self, 1, sum_of(self, 3, i));
    return activate(self, 0, sum_of(self, 1, i) + extra(self, 1, i) * *c) * activate(self, 2, *c);
}

static double next_of_gru(const layer *self, int64_t i, const double *reset_state) {
    double share = reset_state ? weighed(self, reset_state, 2, i)
                               : activate(self, 0, sum_of(self, 1, i)) *
                                     (weighed(self, self->state, 2, i) + extra(self, 0, i));
    double keep = activate(self, 0, sum_of(self, 0, i));
    return (1 - keep) * activate(self, 1, self->x[2 * self->units + i] + share) + keep * self->state[i];
}

static void take_step(const layer *self) {
    ab_cell cell = self->given->step->primitive.recurrent.cell;
    double *reset_state = cell == AB_CELL_GRU ? allocate(self->units, sizeof(double)) : NULL;
    for (int64_t i = 0; reset_state && i < self->units; i++)
        reset_state[i] = activate(self, 0, sum_of(self, 1, i)) * self->state[i];
    for (int64_t i = 0; i < self->units; i++)
        self->next[i] = cell == AB_CELL_PLAIN  ? activate(self, 0, sum_of(self, 0, i))
                        : cell == AB_CELL_LSTM ? next_of_lstm(self, i)
                                               : next_of_gru(self, i, reset_state);
    memcpy(self->state, self->next, self->units * sizeof(double));
    free(reset_state);
}

// Runs the layer from the start up to this entry. The tests' weights are small, so errors do not grow with
// time.
void reference_recurrent(const problem *given, int64_t row, wanted *result) {
    const int64_t *dims = given->step->inputs[AB_RECURRENT_X].layout.dims;
    const double *lengths = given->reals[AB_RECURRENT_LENGTHS];
    int64_t times = dims[1], number = row / (times + 2), entry = row % (times + 2);
    int64_t units = row_length(&given->step->output.layout),
            length = lengths ? (int64_t)lengths[number] : times;
    bool faulted = length < 0 || length > times, reverse = given->step->primitive.recurrent.reverse;
    double *room = allocate(3 * units, sizeof(double));
    layer self = {given, units, dims[2], NULL, room, room + units, room + 2 * units};
    bool runs = !faulted && length > 0 && (entry < length || entry >= times);
    for (int input = AB_RECURRENT_STATE; runs && input <= AB_RECURRENT_CELLS; input++)
        if (given->reals[input])
            memcpy(input == AB_RECURRENT_STATE ? self.state : self.cells,
                   given->reals[input] + number * units, units * sizeof(double));
    for (int64_t step = 0, time = -1; runs && step < length && time != entry; step++) {
        time = reverse ? length - 1 - step : step;
        self.x = given->reals[AB_RECURRENT_X] + (number * times + time) * self.width;
        take_step(&self);
    }
    for (int64_t i = 0; i < units; i++) {
        double real = entry == times + 1 ? self.cells[i] : self.state[i];
        result[i] = (wanted){
            .real = real, .slack = 16 * roundoff(AB_FLOAT32) * (1 + fabs(real)) * runs, .faulted = faulted};
    }
    free(room);
}

// By cofactors, over the columns that are not in `used`. `bound` gathers the terms' magnitudes.
static double expand(const double *rows, int64_t order, int64_t left, unsigned used, double *bound) {
    double sum = left == 0, sign = 1;
    *bound = sum;
    for (int64_t column = 0; column < order; column++) {
        if (used >> column & 1)
            continue;
        double inner;
        sum += sign * rows[column] * expand(rows + order, order, left - 1, used | 1U << column, &inner);
        *bound += fabs(rows[column]) * inner;
        sign = -sign;
    }
    return sum;
}

void reference_determinant(const problem *given, int64_t row, wanted *result) {
    int64_t order = row_length(&given->step->inputs[0].layout),
            length = row_length(&given->step->output.layout);
    for (int64_t i = 0; i < length; i++) {
        double bound;
        result[i] = (wanted){
            .real = expand(given->reals[0] + (row * length + i) * order * order, order, order, 0, &bound)};
        result[i].slack = 64 * roundoff(AB_FLOAT64) * bound;
    }
}

// Reads one struct of a table whose bytes have been loaded as numbers.
static void read_entry(const double *bytes, int64_t index, size_t size, void *entry) {
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)entry)[i] = (uint8_t)bytes[(size_t)index * size + i];
}

void reference_trees(const problem *given, int64_t row, wanted *result) {
    const ab_step *step = given->step;
    const ab_trees_params *params = &step->primitive.trees;
    const double *x = given->reals[AB_TREES_X] + row * row_length(&step->inputs[AB_TREES_X].layout);
    for (int32_t target = 0; target < params->targets; target++)
        result[target] = (wanted){.real = NAN};
    for (int64_t tree = 0; tree < step->inputs[AB_TREES_ROOTS].layout.dims[0]; tree++) {
        int32_t link = (int32_t)given->reals[AB_TREES_ROOTS][tree];
        while (link >= 0) {
            ab_branch branch;
            read_entry(given->reals[AB_TREES_BRANCHES], link, sizeof branch, &branch);
            bool is_inside = branch.low <= x[branch.feature] && x[branch.feature] <= branch.high;
            link = branch.links[is_inside ? AB_INSIDE : AB_OUTSIDE];
        }
        ab_vote vote = {0};
        for (int32_t i = ~link; !vote.is_last; i++) {
            read_entry(given->reals[AB_TREES_VOTES], i, sizeof vote, &vote);
            double *total = &result[vote.target].real;
            if (isnan(*total) || (params->reduction == AB_MIN && vote.weight < *total) ||
                (params->reduction == AB_MAX && vote.weight > *total))
                *total = vote.weight;
            else if (params->reduction == AB_SUM)
                *total += vote.weight;
        }
    }
    for (int32_t target = 0; target < params->targets; target++)
        if (isnan(result[target].real))
            result[target].real = 0;
}
