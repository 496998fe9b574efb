// Kernel selection for recurrent layers.
#include "backends/cuda/select/selector.h"

enum { QUAD = 4, LARGEST_CLUSTER = 8 };

// Divides the weights so that the registers hold them all, if the chip has SMs enough. Returns the number of
// blocks in a team. The rows play no part, so they cannot change each other's bits.
static int64_t divide_weights(const ab_cuda_chip *chip, ab_recurrent_args *args) {
    const int64_t unit_quads = ab_ceil_div(args->units, QUAD),
                  gate_threads = AB_RECURRENT_THREADS / args->gates;
    const int64_t parts = ab_ceil_div(args->units, AB_RECURRENT_HELD);
    int64_t quads = ab_min(ab_max(gate_threads / parts, 1), AB_RECURRENT_THREADS / AB_RECURRENT_ROWS / QUAD);
    int64_t team = ab_min(ab_ceil_div(unit_quads, quads), chip->multiprocessors);
    quads = ab_ceil_div(unit_quads, team);
    args->block_units = (int32_t)(quads * QUAD);
    args->parts = (int32_t)ab_max(ab_min(parts, gate_threads / quads), 1);
    args->part_units =
        (int32_t)ab_max(ab_round_up(ab_ceil_div(args->units, args->parts), QUAD), AB_RECURRENT_HELD);
    team = ab_ceil_div(unit_quads, quads);
    args->state_pitch = (int32_t)ab_max(team * args->block_units, (int64_t)args->parts * args->part_units);
    return team;
}

// Views the weights as [H, G, H], with rows of whole vectors.
static ab_status vectorize_weights(ab_cuda_selector *selector, ab_operand *weights, ab_recurrent_args *args) {
    const int64_t along_state = weights->layout.strides[0], along_units = weights->layout.strides[1];
    weights->layout = (ab_layout){AB_FLOAT32,
                                  3,
                                  {args->units, args->gates, args->units},
                                  {along_state, args->units * along_units, along_units}};
    AB_TRY(ab_gpu_vectorize(&selector->base, weights));
    args->weights[0] = weights->layout.strides[0];
    args->weights[1] = weights->layout.strides[1];
    args->constant_weights = weights->slot == AB_SLOT_WEIGHTS;
    return AB_OK;
}

static bool has_usual_activations(const ab_recurrent_params *params) {
    const ab_cell_activation *own = params->activations;
    return params->cell != AB_CELL_PLAIN && params->clip == 0 && own[0].function == AB_CELL_SIGMOID &&
           own[1].function == AB_CELL_TANH &&
           (params->cell != AB_CELL_LSTM || own[2].function == AB_CELL_TANH);
}

// Gives each team its zeroed room in global memory.
static ab_status add_room(ab_cuda_selector *selector, int64_t teams, int64_t pitch, ab_operand *room) {
    *room = ab_gpu_scratch(&selector->base, AB_FLOAT32, 2, (int64_t[]){teams, pitch});
    const ab_step zeros = {
        {AB_ELEMENTWISE, .expression = {1, {{.opcode = AB_OP_CONSTANT, .dtype = AB_FLOAT32}}}},
        .output = *room};
    return ab_cuda_select_elementwise(selector, &zeros);
}

ab_status ab_cuda_select_recurrent(ab_cuda_selector *selector, const ab_step *step) {
    const ab_cuda_chip *chip = &selector->chip;
    const ab_layout *x = &step->inputs[AB_RECURRENT_X].layout;
    AB_TRY(ab_cuda_check_count(x->dims[1], "time steps"));
    ab_recurrent_args args = {.rows = x->dims[0],
                              .times = (int32_t)x->dims[1],
                              .units = (int32_t)ab_layout_last_dim(&step->output.layout),
                              .gates = ab_cell_gates(step->primitive.recurrent.cell),
                              .x = {x->strides[0], x->strides[1]},
                              .has_usual_activations = has_usual_activations(&step->primitive.recurrent),
                              .fault = step->fault,
                              .params = step->primitive.recurrent};
    const int64_t team = divide_weights(chip, &args), most_teams = chip->multiprocessors / team;
    if (args.block_units > AB_RECURRENT_THREADS)
        return AB_FAIL(AB_UNSUPPORTED, "%d hidden units are too many for a GPU of %d SMs", args.units,
                       chip->multiprocessors);
    // A row for each team is quickest, but takes SMs that other lanes could use.
    const bool shares_teams =
        args.rows > ab_max(most_teams / 4, 1) && args.block_units * AB_RECURRENT_ROWS <= AB_RECURRENT_THREADS;
    const int64_t team_rows = shares_teams ? AB_RECURRENT_ROWS : 1,
                  teams = ab_min(ab_ceil_div(args.rows, team_rows), most_teams);
    const int64_t state_floats = 2 * team_rows * args.state_pitch;
    const bool is_cluster = chip->clusters && team <= LARGEST_CLUSTER,
               is_cooperative = team > 1 && !is_cluster;

    ab_step ready = *step;
    AB_TRY(vectorize_weights(selector, &ready.inputs[AB_RECURRENT_WEIGHTS], &args));
    args.room_pitch =
        (int32_t)ab_round_up(AB_RECURRENT_COUNTER_WORDS + state_floats, AB_RECURRENT_COUNTER_WORDS);
    if (is_cooperative)
        AB_TRY(add_room(selector, teams, args.room_pitch, &ready.inputs[AB_RECURRENT_ROOM]));
    ab_cuda_call call =
        ab_cuda_call_of(&ready, shares_teams ? AB_KERNEL_recurrent_rows : AB_KERNEL_recurrent_one_row,
                        teams * AB_RECURRENT_THREADS, AB_RECURRENT_THREADS);
    call.grid[is_cluster ? 2 : 1] = team;
    call.cooperative = is_cooperative;
    call.shared_bytes =
        sizeof(float) * (size_t)(state_floats + team_rows * args.parts * args.gates * args.block_units);
    call.faults = (ab_cuda_location){true, AB_SLOT_FAULTS, 0};
    call.args.recurrent = args;
    return ab_cuda_add_call(selector, &call);
}
