// Some time steps of a recurrent layer, with a workgroup for each row. The state stays in shared memory, and the weights
// are read again at each step.
#version 450
#extension GL_GOOGLE_include_directive : require
#define PARAMS ab_vulkan_recurrent
#include "prelude.glsl"

#include "vectors.glsl"
#include "functions.glsl"

#include "exact.glsl"

const int THREADS = int(gl_WorkGroupSize.x), IN_FLIGHT = 16; // rows of the weights

layout(binding = AB_BINDING_FAULTS) buffer Faults {
    int flags[];
};

// A GRU keeps its update gate in `cells`, and its reset state in `factors`, between the two halves of its step.
shared float hidden[AB_MOST_UNITS], cells[AB_MOST_UNITS], factors[AB_MOST_UNITS];
shared vec4 sums[AB_MOST_UNITS];

int x_offset; // of the row and time step

#define FOR_OWN_UNITS(unit) for (int unit = thread_in_group(); unit < params.units; unit += THREADS)

float apply(int which, float x) {
    float alpha = params.activations[which].alpha, beta = params.activations[which].beta;
    if (params.clip > 0 && which < 2)
        x = clipped(x, -params.clip, params.clip);
    switch (params.activations[which].function) {
    case AB_CELL_SIGMOID: return sigmoid(x);
    case AB_CELL_TANH: return hyperbolic_tangent(x);
    case AB_CELL_RELU: return relu(x);
    case AB_CELL_AFFINE: return fma(alpha, x, beta);
    case AB_CELL_LEAKY_RELU: return x < 0 ? alpha * x : x;
    case AB_CELL_THRESHOLDED_RELU: return x <= alpha ? 0 : x;
    case AB_CELL_SCALED_TANH: return alpha * hyperbolic_tangent(beta * x);
    case AB_CELL_HARD_SIGMOID: return clipped(fma(alpha, x, beta), 0, 1);
    case AB_CELL_ELU: return x < 0 ? alpha * (exponential(x) - 1) : x;
    case AB_CELL_SOFTSIGN: return x / (1 + abs(x));
    default: return relu(x) + logarithm(1 + exponential(-abs(x)));
    }
}

// Multiplies `factors` by the weights of these gates. The factors are 0 up to a multiple of IN_FLIGHT.
void project(int first_gate, int end_gate) {
    barrier();
    for (int quad = first_gate * params.units / 4 + thread_in_group(); quad * 4 < end_gate * params.units; quad += THREADS) {
        vec4 sum = vec4(0);
        for (int first = 0; first < params.units; first += IN_FLIGHT)
            [[unroll]] for (int i = 0; i < IN_FLIGHT; i++) {
                uvec4 weights = load_vector(AB_RECURRENT_WEIGHTS, min(first + i, params.units - 1) * params.weights_pitch, quad);
                sum = fma(vec4(factors[first + i]), uintBitsToFloat(weights), sum);
            }
        sums[quad] = sum;
    }
    barrier();
}

float sum_of(int gate, int unit) {
    int column = gate * params.units + unit;
    return sums[column / 4][column % 4];
}

float x_of(int gate, int unit) {
    return load_real(AB_RECURRENT_X, AB_FLOAT32, x_offset + gate * params.units + unit);
}

float extra(int gate, int unit) {
    return is_present(AB_RECURRENT_EXTRA) ? load_real(AB_RECURRENT_EXTRA, AB_FLOAT32, gate * params.units + unit) : 0;
}

float gate(int number, int unit, float more) {
    return apply(0, x_of(number, unit) + sum_of(number, unit) + more);
}

float next_of_lstm(int unit) {
    float cell = cells[unit], entry = gate(0, unit, extra(0, unit) * cell);
    float forget = params.couples_gates != 0 ? 1 - entry : gate(2, unit, extra(2, unit) * cell);
    cell = cells[unit] = fma(forget, cell, entry * apply(1, x_of(3, unit) + sum_of(3, unit)));
    return gate(1, unit, extra(1, unit) * cell) * apply(2, cell);
}

float next_of_gru(int unit) {
    bool late = FORM == AB_CELL_GRU_LATE_RESET;
    float kept = late ? gate(0, unit, 0) : cells[unit];
    float share = late ? gate(1, unit, 0) * (sum_of(2, unit) + extra(0, unit)) : sum_of(2, unit);
    return fma(kept, hidden[unit], (1 - kept) * apply(1, x_of(2, unit) + share));
}

void advance(int output_offset) {
    project(0, FORM == AB_CELL_LSTM ? 4 : FORM == AB_CELL_GRU_LATE_RESET ? 3 : FORM == AB_CELL_GRU ? 2 : 1);
    if (FORM == AB_CELL_GRU) {
        FOR_OWN_UNITS(unit) {
            cells[unit] = gate(0, unit, 0);
            factors[unit] = gate(1, unit, 0) * hidden[unit];
        }
        project(2, 3);
    }
    FOR_OWN_UNITS(unit) {
        float next = FORM == AB_CELL_LSTM ? next_of_lstm(unit) : FORM == AB_CELL_PLAIN ? gate(0, unit, 0) : next_of_gru(unit);
        hidden[unit] = factors[unit] = next;
        store_real(AB_FLOAT32, output_offset + unit, next);
    }
}

int length_of(int row) {
    if (!is_present(AB_RECURRENT_LENGTHS))
        return params.times;
    int given = int(load_bytes(AB_RECURRENT_LENGTHS, address_of(AB_RECURRENT_LENGTHS, row, 4)));
    if (given >= 0 && given <= params.times)
        return given;
    int flag = params.fault_axis < 0 ? 0 : row;
    if (flags[flag] == 0) // the threads that race here all store the same tag
        flags[flag] = params.fault_tag;
    return 0;
}

float initial(int binding, int row, int unit, bool exists) {
    return exists && is_present(binding) ? load_real(binding, AB_FLOAT32, offset_of(binding, row) + unit) : 0;
}

void main() {
    int row = group_number();
    if (row >= frame.count)
        return;
    int count = length_of(row), start = row * (params.times + 2) * params.units;
    for (int unit = thread_in_group(); unit < ceil_div(params.units, IN_FLIGHT) * IN_FLIGHT; unit += THREADS) {
        hidden[unit] = factors[unit] = initial(AB_RECURRENT_STATE, row, unit, count > 0 && unit < params.units);
        cells[unit] = initial(AB_RECURRENT_CELLS, row, unit, count > 0 && unit < params.units);
    }
    for (int number = params.first_step; number < params.end_step; number++) {
        int time = params.reverse != 0 && number < count ? count - 1 - number : number;
        x_offset = offset_of(AB_RECURRENT_X, row) + time * params.time_pitch;
        if (number < count)
            advance(start + time * params.units);
        else
            FOR_OWN_UNITS(unit) store_real(AB_FLOAT32, start + time * params.units + unit, 0);
    }
    FOR_OWN_UNITS(unit) {
        store_real(AB_FLOAT32, start + params.times * params.units + unit, hidden[unit]);
        store_real(AB_FLOAT32, start + (params.times + 1) * params.units + unit, FORM == AB_CELL_LSTM ? cells[unit] : 0);
    }
}
