// Norm and softmax, in three passes over a row. A thread takes a run at a time.
#version 450
#extension GL_GOOGLE_include_directive : require
#define PARAMS ab_vulkan_rows
#include "prelude.glsl"

const bool IS_NORM = FORM != AB_ROWS_SOFTMAX, IS_SHORT = FORM == AB_ROWS_SHORT_NORM;
#define IN_VECTORS (IS_SHORT || params.in_vectors != 0)

#include "vectors.glsl"
#include "functions.glsl"
#include "runs.glsl"

#include "exact.glsl"

#define TERM float
float combine(int reduction, float a, float b) {
    return reduction == AB_MAX ? greatest(a, b) : a + b;
}
#include "parts.glsl"

int x_offset, residual_offset;
float run[AB_RUN];
packed_run kept_x[AB_SHORT_RUNS], kept_residual[AB_SHORT_RUNS];

// The loop of a short norm is unrolled, so that its runs can stay in registers.
#define FOR_OWN_RUNS(at, body)                                                                               \
    if (IS_SHORT) {                                                                                          \
        [[unroll]] for (int trip = 0; trip < AB_SHORT_RUNS; trip++) {                                        \
            int at = place_of(trip);                                                                         \
            unpack_run(kept_x[trip], kept_residual[trip]);                                                   \
            if (at < params.width)                                                                           \
                body;                                                                                        \
        }                                                                                                    \
    } else {                                                                                                 \
        for (int at = place_of(0); at < params.width; at += params.parts * AB_RUN) {                         \
            unpack_run(fetch_run(AB_NORM_X, x_offset + at, params.width - at),                               \
                       fetch_optional_run(AB_NORM_RESIDUAL, residual_offset + at, params.width - at));       \
            body;                                                                                            \
        }                                                                                                    \
    }
#define FOR_ELEMENTS(i) [[unroll]] for (int i = 0; i < AB_RUN; i++)

int place_of(int trip) {
    return (trip * params.parts + own_part()) * AB_RUN;
}

void unpack_run(packed_run x, packed_run residual) {
    FOR_ELEMENTS(i) {
        run[i] = IS_NORM ? element_of(x, i) + element_of(residual, i) : element_of(x, i);
    }
}

void keep_runs() {
    [[unroll]] for (int trip = 0; trip < AB_SHORT_RUNS; trip++) {
        int at = min(place_of(trip), params.width - AB_RUN);
        kept_x[trip] = fetch_run(AB_NORM_X, x_offset + at, AB_RUN);
        kept_residual[trip] = fetch_optional_run(AB_NORM_RESIDUAL, residual_offset + at, AB_RUN);
    }
}

bool exists(int column) {
    return IS_SHORT || column < params.width;
}

void write_run(int at) {
    if (!is_spare())
        store_run(own_position() * params.width + at, params.width - at, pack_run(run));
}

// Nothing in a norm may be fused, so that both forms give the same bits.
void add_terms(int at, inout float total) {
    precise float sum = total;
    FOR_ELEMENTS(i) {
        sum += exists(at + i) ? run[i] : 0;
    }
    total = sum;
}

void add_squares(int at, float mean, inout float total) {
    precise float sum = total;
    FOR_ELEMENTS(i) {
        float deviation = exists(at + i) ? run[i] - mean : 0;
        sum += deviation * deviation;
    }
    total = sum;
}

void write_normalized(int at, float mean, float factor) {
    packed_run scale = fetch_optional_run(AB_NORM_SCALE, at, params.width - at);
    packed_run bias = fetch_optional_run(AB_NORM_BIAS, at, params.width - at);
    FOR_ELEMENTS(i) {
        float weight = is_present(AB_NORM_SCALE) ? element_of(scale, i) : 1;
        precise float y = (run[i] - mean) * factor * weight + element_of(bias, i);
        run[i] = y;
    }
    write_run(at);
}

void norm() {
    float sum = 0, squares = 0, mean = 0;
    if (IS_SHORT)
        keep_runs();
    if (params.root_mean_square == 0) {
        FOR_OWN_RUNS(at, add_terms(at, sum))
        mean = quotient(reduce_parts(AB_SUM, sum), params.width);
    }
    FOR_OWN_RUNS(at, add_squares(at, mean, squares))
    precise float variance = reduce_parts(AB_SUM, squares) / params.width + params.epsilon;
    float factor = inversesqrt(variance);
    FOR_OWN_RUNS(at, write_normalized(at, mean, factor))
}

void write_probabilities(int at, float top, float factor) {
    FOR_ELEMENTS(i) {
        precise float below = run[i] - top;
        run[i] = params.logarithm != 0 ? below - factor : exponential(below) * factor;
    }
    write_run(at);
}

// The maximum is kept finite even if the whole row is -infinity, which then shows as a sum of 0.
void softmax() {
    float top = -GREATEST, sum = 0;
    FOR_OWN_RUNS(at, FOR_ELEMENTS(i) top = greatest(top, run[i]))
    top = reduce_parts(AB_MAX, top);
    FOR_OWN_RUNS(at, FOR_ELEMENTS(i) sum += exists(at + i) ? exponential(run[i] - top) : 0)
    sum = reduce_parts(AB_SUM, sum);
    float factor = sum == 0 ? not_a_number() : params.logarithm != 0 ? logarithm(sum) : 1 / sum;
    FOR_OWN_RUNS(at, write_probabilities(at, top, factor))
}

void main() {
    x_offset = offset_of(AB_NORM_X, own_position());
    residual_offset = offset_of(AB_NORM_RESIDUAL, own_position());
    if (IS_NORM)
        norm();
    else
        softmax();
}
