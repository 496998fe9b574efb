// Recurrent layers. A task takes a few rows through a stretch of time, and the stage repeats until the end.
//
// If there are too few rows for the cores, or too many weights for one core's cache, tasks also divide the
// hidden units. Each core then reads only its share of the weights, and the stretch is one time step.
#include <math.h>
#include <string.h>

#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/quantized_states.h"

enum {
    MOST_ROWS = AB_TILE_ROWS,
    VECTORS_PER_ROW = 5,              // an LSTM's gates, or a GRU's and two more
    LEAST_WEIGHTS = 32 << 10,         // in a share of the units; with fewer, a step is as short as a hand-off
    STRETCH_MULTIPLY_ADDS = 16 << 20, // under a millisecond, after which a launch may be cancelled
};

typedef struct recurrent_task_memory {
    ab_quantized_states quantized;
    float sums[MOST_ROWS * VECTORS_PER_ROW * AB_MAX_RECURRENT_UNITS];
} recurrent_task_memory;
_Static_assert(sizeof(recurrent_task_memory) <= AB_WORKSPACE_BYTES, "it lives in the workspace");

typedef struct recurrent_plan {
    const ab_simd *simd;
    ab_recurrent_params params;
    ab_layout x;
    int64_t units, row_groups, units_per_task, stretch;
    const float *zeros; // the initial state, if there is none
    ab_fault fault;
    ab_quantized_layer quantized; // its `dots` are NULL for a layer of floats
} recurrent_plan;

// One row at one time step. All but `previous` start at the task's first unit.
typedef struct row {
    const float *previous, *x;
    float *state, *cells;
    float *sums;  // the previous state's share of each gate, and then room to work
    float *final; // where the state also goes if this is the row's last step, or else NULL
} row;

// A task's units of the rows that have not ended yet.
typedef struct group {
    const ab_call *call;
    const recurrent_plan *plan;
    ab_span units;
    row rows[MOST_ROWS];
    int count;
    float *sums;
    ab_quantized_states *quantized;
} group;

// NaN passes through.
static float clamped(float x, float low, float high) {
    return x < low ? low : x > high ? high : x;
}

static void apply(const group *self, ab_opcode opcode, float *values) {
    self->plan->simd->apply(opcode, AB_FLOAT32, values, values, self->units.count, values);
}

static void activate(const group *self, int which, float *values) {
    enum { OF_CELLS = 2 };
    const ab_recurrent_params *params = &self->plan->params;
    float alpha = params->activations[which].alpha, beta = params->activations[which].beta;
    int64_t count = self->units.count;
#define EACH(formula)                                                                                        \
    for (int64_t i = 0; i < count; i++) {                                                                    \
        float x = values[i];                                                                                 \
        values[i] = (formula);                                                                               \
    }
    if (params->clip != 0 && which != OF_CELLS)
        EACH(clamped(x, -params->clip, params->clip))
    // clang-format off
    switch (params->activations[which].function) {
    case AB_CELL_SIGMOID: apply(self, AB_OP_SIGMOID, values); break;
    case AB_CELL_TANH: apply(self, AB_OP_TANH, values); break;
    case AB_CELL_RELU: apply(self, AB_OP_RELU, values); break;
    case AB_CELL_AFFINE: EACH(alpha * x + beta) break;
    case AB_CELL_LEAKY_RELU: EACH(x < 0 ? alpha * x : x) break;
    case AB_CELL_THRESHOLDED_RELU: EACH(x > alpha ? x : 0) break;
    case AB_CELL_SCALED_TANH: EACH(alpha * tanhf(beta * x)) break;
    case AB_CELL_HARD_SIGMOID: EACH(clamped(alpha * x + beta, 0, 1)) break;
    case AB_CELL_ELU: EACH(x < 0 ? alpha * expm1f(x) : x) break;
    case AB_CELL_SOFTSIGN: EACH(x / (1 + fabsf(x))) break;
    case AB_CELL_SOFTPLUS: EACH(fmaxf(x, 0) + log1pf(expf(-fabsf(x)))) break;
    case AB_CELL_FUNCTION_COUNT: break;
    }
    // clang-format on
#undef EACH
}

static void add(const group *self, float *sums, const float *terms) {
    self->plan->simd->apply(AB_OP_ADD, AB_FLOAT32, sums, terms, self->units.count, sums);
}

// Adds the input's share to a gate's sum, and returns that.
static float *open_gate(const group *self, const row *r, int64_t gate) {
    float *sums = r->sums + gate * self->plan->units;
    add(self, sums, r->x + gate * self->plan->units);
    return sums;
}

static void add_peephole(const group *self, const row *r, int64_t gate) {
    int64_t start = gate * self->plan->units;
    const float *factors = ab_optional_at(self->call->inputs[AB_RECURRENT_EXTRA], start + self->units.first);
    for (int64_t i = 0; factors && i < self->units.count; i++)
        r->sums[start + i] += factors[i] * r->cells[i];
}

// Multiplies the states by the recurrent weights of some gates. The GEMM works in whole panels, so it may
// also overwrite some columns of the neighbouring gates.
static void multiply(const group *self, const float *const *states, int first_gate, int last_gate) {
    const recurrent_plan *plan = self->plan;
    if (plan->quantized.dots) {
        for (int gate = first_gate; gate <= last_gate; gate++)
            ab_multiply_states(&plan->quantized, self->call, self->quantized,
                               (ab_span){gate * plan->units + self->units.first, self->units.count},
                               self->sums, VECTORS_PER_ROW * plan->units);
        return;
    }
    ab_gemm gemm = {.a = states,
                    .rows = self->count,
                    .segments = 1,
                    .segment_depth = plan->units,
                    .b = self->call->inputs[AB_RECURRENT_WEIGHTS],
                    .depth = plan->units,
                    .columns = plan->x.dims[2],
                    .c = self->sums,
                    .c_stride = VECTORS_PER_ROW * plan->units,
                    .epilogue.scale = 1};
    int64_t width = plan->simd->panel_width, first = (first_gate * plan->units + self->units.first) / width;
    int64_t end = ab_ceil_div(last_gate * plan->units + self->units.first + self->units.count, width);
    ab_gemm_run(plan->simd, &gemm, (ab_span){first, end - first});
}

static void step_plain(const group *self, const row *r) {
    activate(self, 0, open_gate(self, r, 0));
    memcpy(r->state, r->sums, self->units.count * sizeof(float));
}

static void step_lstm(const group *self, const row *r) {
    enum { IN, OUT, KEEP, FRESH };
    float *in = open_gate(self, r, IN), *out = open_gate(self, r, OUT);
    float *keep = open_gate(self, r, KEEP), *fresh = open_gate(self, r, FRESH);
    add_peephole(self, r, IN);
    add_peephole(self, r, KEEP);
    activate(self, 0, in);
    if (self->plan->params.couples_gates) {
        for (int64_t i = 0; i < self->units.count; i++)
            keep[i] = 1 - in[i];
    } else {
        activate(self, 0, keep);
    }
    activate(self, 1, fresh);
    for (int64_t i = 0; i < self->units.count; i++)
        r->state[i] = r->cells[i] = keep[i] * r->cells[i] + in[i] * fresh[i];
    add_peephole(self, r, OUT);
    activate(self, 0, out);
    activate(self, 2, r->state);
    for (int64_t i = 0; i < self->units.count; i++)
        r->state[i] *= out[i];
}

// A GRU's first two gates are moved to the spare part of `sums`, which its second GEMM cannot overwrite.
enum { GRU_FRESH = 2, GRU_KEEP, GRU_RESET };

static void open_gru(const group *self, const row *r) {
    for (int gate = 0; gate < GRU_FRESH; gate++) {
        float *spare = r->sums + (GRU_KEEP + gate) * self->plan->units;
        memcpy(spare, open_gate(self, r, gate), self->units.count * sizeof(float));
        activate(self, 0, spare);
    }
}

static void close_gru(const group *self, const row *r) {
    float *fresh = open_gate(self, r, GRU_FRESH);
    const float *keep = r->sums + GRU_KEEP * self->plan->units, *previous = r->previous + self->units.first;
    activate(self, 1, fresh);
    for (int64_t i = 0; i < self->units.count; i++)
        r->state[i] = (1 - keep[i]) * fresh[i] + keep[i] * previous[i];
}

static void step_gru(const group *self) {
    const recurrent_plan *plan = self->plan;
    bool late = plan->params.cell == AB_CELL_GRU_LATE_RESET;
    const float *bias = ab_optional_at(self->call->inputs[AB_RECURRENT_EXTRA], self->units.first);
    const float *reset_states[MOST_ROWS];
    for (int i = 0; i < self->count; i++) {
        const row *r = &self->rows[i];
        float *fresh = r->sums + GRU_FRESH * plan->units, *reset = r->sums + GRU_RESET * plan->units;
        open_gru(self, r);
        if (late && bias)
            add(self, fresh, bias);
        plan->simd->apply(AB_OP_MUL, AB_FLOAT32, reset, late ? fresh : r->previous, self->units.count,
                          late ? fresh : reset);
        reset_states[i] = reset;
    }
    if (!late)
        multiply(self, reset_states, GRU_FRESH, GRU_FRESH);
    for (int i = 0; i < self->count; i++)
        close_gru(self, &self->rows[i]);
}

static void step_all(const group *self, int64_t step) {
    ab_cell cell = self->plan->params.cell;
    const float *states[MOST_ROWS];
    for (int i = 0; i < self->count; i++)
        states[i] = self->rows[i].previous;
    if (self->plan->quantized.dots)
        ab_quantize_states(&self->plan->quantized, states, self->count, self->quantized);
    int gates = cell == AB_CELL_GRU ? GRU_FRESH : ab_cell_gates(cell);
    if (self->units.count == self->plan->units) {
        multiply(self, states, 0, gates - 1);
    } else { // odd steps go backwards, and so begin with the weights that are still in the cache
        for (int i = 0; i < gates; i++) {
            int gate = step % 2 ? gates - 1 - i : i;
            multiply(self, states, gate, gate);
        }
    }
    if (cell == AB_CELL_GRU || cell == AB_CELL_GRU_LATE_RESET)
        step_gru(self);
    for (const row *r = self->rows; r < self->rows + self->count; r++) {
        if (cell == AB_CELL_LSTM)
            step_lstm(self, r);
        else if (cell == AB_CELL_PLAIN)
            step_plain(self, r);
        if (r->final)
            memcpy(r->final, r->state, self->units.count * sizeof(float));
    }
}

// A length that is out of range raises the fault, and counts as 0.
static int64_t length_of(const ab_call *call, int64_t number) {
    const recurrent_plan *plan = call->plan;
    const int32_t *lengths = call->inputs[AB_RECURRENT_LENGTHS];
    int64_t times = plan->x.dims[1], length = lengths ? lengths[number] : times;
    if (length >= 0 && length <= times)
        return length;
    ab_raise_fault(call, plan->fault.row_axis < 0 ? 0 : number, plan->fault.tag);
    return 0;
}

// A row's part of the output, which has the hidden state at each time, then the last one, and then the cells.
static float *output_at(const ab_call *call, int64_t number, int64_t entry) {
    const recurrent_plan *plan = call->plan;
    return (float *)call->output + (number * (plan->x.dims[1] + 2) + entry) * plan->units;
}

static void start_row(const group *self, int64_t number) {
    const ab_call *call = self->call;
    int64_t times = self->plan->x.dims[1], length = length_of(call, number), first = self->units.first;
    size_t bytes = self->units.count * sizeof(float);
    for (int64_t entry = length; entry < times + 2; entry++)
        memset(output_at(call, number, entry) + first, 0, bytes);
    const float *cells = call->inputs[AB_RECURRENT_CELLS];
    if (cells && length > 0)
        memcpy(output_at(call, number, times + 1) + first, cells + number * self->plan->units + first, bytes);
}

// Adds a row to the group, unless it has ended before this step.
static void join(group *self, int64_t number, int64_t step) {
    const ab_call *call = self->call;
    const recurrent_plan *plan = self->plan;
    int64_t times = plan->x.dims[1], length = length_of(call, number), first = self->units.first;
    if (step >= length)
        return;
    int64_t time = plan->params.reverse ? length - 1 - step : step;
    const float *initial = ab_optional_at(call->inputs[AB_RECURRENT_STATE], number * plan->units);
    const float *x = call->inputs[AB_RECURRENT_X];
    row *r = &self->rows[self->count];
    *r = (row){.previous = initial ? initial : plan->zeros,
               .x = x + number * plan->x.strides[0] + time * plan->x.strides[1] + first,
               .state = output_at(call, number, time) + first,
               .cells = output_at(call, number, times + 1) + first,
               .sums = self->sums + (int64_t)self->count * VECTORS_PER_ROW * plan->units + first,
               .final = step == length - 1 ? output_at(call, number, times) + first : NULL};
    if (step > 0)
        r->previous = output_at(call, number, plan->params.reverse ? time + 1 : time - 1);
    self->count++;
}

static void recurrent_task(const ab_call *call, int64_t task, void *workspace) {
    const recurrent_plan *plan = call->plan;
    int64_t first_row = task % plan->row_groups * plan->x.dims[0] / plan->row_groups;
    int64_t end_row = (task % plan->row_groups + 1) * plan->x.dims[0] / plan->row_groups;
    ab_span steps = ab_piece(plan->x.dims[1], plan->stretch, call->iteration);
    recurrent_task_memory *memory = workspace;
    group self = {.call = call,
                  .plan = plan,
                  .units = ab_piece(plan->units, plan->units_per_task, task / plan->row_groups),
                  .sums = memory->sums,
                  .quantized = &memory->quantized};
    for (int64_t number = first_row; call->iteration == 0 && number < end_row; number++)
        start_row(&self, number);
    for (int64_t step = steps.first; step < steps.first + steps.count; step++) {
        self.count = 0;
        for (int64_t number = first_row; number < end_row; number++)
            join(&self, number, step);
        if (self.count == 0)
            return;
        step_all(&self, step);
    }
}

// Units are divided before rows are, since a task reads its weights once for all its rows. A GRU that resets
// before its second GEMM needs every unit within a step, and keeps them together.
static int64_t choose_tasks(const ab_cpu_target *target, recurrent_plan *plan) {
    int64_t rows = plan->x.dims[0], weights = plan->units * plan->x.dims[2];
    int64_t row_groups = ab_ceil_div(rows, MOST_ROWS);
    int64_t most_shares = plan->params.cell == AB_CELL_GRU ? 1 : ab_max(1, weights / LEAST_WEIGHTS);
    bool is_cached = weights * (plan->quantized.dots ? 1 : (int64_t)sizeof(float)) <= target->cache_bytes / 2;
    int64_t shares = ab_min(most_shares, ab_ceil_div(target->cores, is_cached ? row_groups : 1));
    plan->units_per_task = ab_round_up(ab_ceil_div(plan->units, shares), target->simd->panel_width);
    shares = ab_ceil_div(plan->units, plan->units_per_task);
    plan->row_groups = ab_min(rows, ab_round_up(row_groups, ab_max(1, target->cores / shares)));
    plan->stretch = shares > 1 ? 1 : ab_max(1, STRETCH_MULTIPLY_ADDS / (MOST_ROWS * weights));
    return shares * plan->row_groups;
}

ab_status ab_plan_recurrent(ab_planner *planner, const ab_step *given) {
    ab_step step = *given;
    int64_t units = step.output.layout.dims[2];
    recurrent_plan plan = {.simd = planner->target.simd,
                           .params = step.primitive.recurrent,
                           .x = step.inputs[AB_RECURRENT_X].layout,
                           .units = units,
                           .zeros = AB_ARENA_NEW(&planner->plans, float, units),
                           .fault = step.fault};
    if (!plan.zeros)
        return AB_FAIL_NO_MEMORY();
    if (plan.params.quantized)
        AB_TRY(ab_plan_quantized_layer(planner, &step, &plan.quantized));
    else if (!step.inputs[AB_RECURRENT_WEIGHTS].packed)
        AB_TRY(ab_plan_packing(planner, &step.inputs[AB_RECURRENT_WEIGHTS]));
    int64_t task_count = choose_tasks(&planner->target, &plan);
    AB_TRY(ab_planner_add(planner, &step, recurrent_task, task_count, &plan, sizeof plan));
    ab_planner_repeat(planner, ab_max(1, ab_ceil_div(plan.x.dims[1], plan.stretch)));
    return AB_OK;
}
