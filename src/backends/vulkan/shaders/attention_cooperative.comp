// Attention of float16 on the device's matrix units. A workgroup has some queries of one head, and goes through the
// keys a block at a time. Scores pass through shared memory, since no thread knows which of a matrix's elements it has.
#version 450
#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#pragma use_vulkan_memory_model
#define PARAMS ab_vulkan_attention
#include "prelude.glsl"

#include "matrices.glsl"

#include "vectors.glsl"
#include "functions.glsl"
#include "runs.glsl"
#include "scores.glsl"

const int QUERIES = ROWS, KEYS = COLUMNS;
const int WIDTH = AB_NARROWEST_HEAD << FORM, VECTORS_IN_HEAD = WIDTH / AB_RUN;
const int LINES_AT_ONCE = THREADS / VECTORS_IN_HEAD, FETCHES = KEYS / LINES_AT_ONCE;

// A subgroup has one band of M queries, and every STRIPS-th matrix across it.
const int SUBGROUPS = BANDS * STRIPS, ACROSS = (WIDTH / N + STRIPS - 1) / STRIPS;
// For the softmax, PARTS neighbouring threads of a subgroup share a query.
const int PARTS = THREADS / QUERIES, OWN_RUNS = KEYS / AB_RUN / PARTS;

// Pitches are odd, so that neighbouring lines fall in different banks.
const int PITCH = VECTORS_IN_HEAD + 1, SUM_PITCH = WIDTH / QUAD + 1;
const int SCORE_PITCH = KEYS / QUAD + 1, WEIGHT_PITCH = KEYS / AB_RUN + 1;
const int FOR_SCORES = QUERIES * (PITCH > SCORE_PITCH ? PITCH : SCORE_PITCH);
shared uvec4 lines[KEYS * PITCH]; // keys and values in turn, and in the end the sums
shared uvec4 scores[FOR_SCORES];  // at first the queries; then scores, and factors for the sums, in turn
shared uvec4 weights[QUERIES * WEIGHT_PITCH];

LEFT queries[WIDTH / K];
ACCUMULATOR accumulators[ACROSS];
uvec4 keys[FETCHES], values[FETCHES]; // the next block's
uint masks[OWN_RUNS * AB_RUN];
float top = -GREATEST, total = 0; // the greatest score so far, and the sum of this thread's weights relative to it

int thread() {
    return int(gl_SubgroupID * (THREADS / SUBGROUPS) + gl_SubgroupInvocationID);
}

int own_query() {
    return int(uint(thread()) / PARTS);
}

int own_run(int number) {
    return number * PARTS + int(uint(thread()) % PARTS);
}

int own_line(int fetch) {
    return fetch * LINES_AT_ONCE + int(uint(thread()) / VECTORS_IN_HEAD);
}

int own_vector() {
    return int(uint(thread()) % VECTORS_IN_HEAD);
}

int first_of_band() {
    return int(gl_SubgroupID % BANDS) * M;
}

int first_of_strip(int number) {
    return (number * STRIPS + int(gl_SubgroupID / BANDS)) * N;
}

// A head's first element. The frame's axes are batch, head and query.
int start_of(int binding, ivec2 head) {
    return head.x * frame.operands[binding].strides[0] + head.y * frame.operands[binding].strides[1];
}

int query_of(int binding, ivec2 head, int query) {
    return start_of(binding, head) + min(query, query_count - 1) * frame.operands[binding].strides[2];
}

void fetch_lines(out uvec4 vectors[FETCHES], int binding, ivec2 head, int first_key, int pitch, int width) {
    [[unroll]] for (int i = 0; i < FETCHES; i++) {
        int key = first_key + own_line(i);
        vectors[i] = uvec4(0);
        if (key < key_count && own_vector() < width)
            vectors[i] = load_vector(binding, start_of(binding, head) + (keys_before + key) * pitch, own_vector());
    }
}

void share_lines(uvec4 vectors[FETCHES]) {
    [[unroll]] for (int i = 0; i < FETCHES; i++)
        lines[own_line(i) * PITCH + own_vector()] = vectors[i];
}

void fetch_masks(int offset, int first_key) {
    int size = frame.operands[AB_ATTENTION_MASK].dtype == AB_FLOAT32 ? 4 : 2;
    [[unroll]] for (int i = 0; i < OWN_RUNS * AB_RUN; i++) {
        int key = min(first_key + own_run(i / AB_RUN) * AB_RUN + i % AB_RUN, key_count - 1);
        masks[i] = load_bytes(AB_ATTENTION_MASK, address_of(AB_ATTENTION_MASK, offset + key * params.mask_pitch, size));
    }
}

void load_queries(ivec2 head, int first_query) {
    [[unroll]] for (int i = 0; i < (QUERIES + LINES_AT_ONCE - 1) / LINES_AT_ONCE; i++) {
        int offset = query_of(AB_ATTENTION_Q, head, first_query + own_line(i)) + queries_before * params.query_pitch;
        if (own_line(i) < QUERIES)
            scores[own_line(i) * PITCH + own_vector()] =
                own_vector() < params.key_vectors ? load_vector(AB_ATTENTION_Q, offset, own_vector()) : uvec4(0);
    }
    barrier();
    [[unroll]] for (int k = 0; k < WIDTH / K; k++)
        coopMatLoad(queries[k], scores, first_of_band() * PITCH + k * K / AB_RUN, PITCH, BY_ROWS);
}

void score() {
    [[unroll]] for (int j = 0; j < KEYS / N / STRIPS; j++) {
        ACCUMULATOR gemms = ACCUMULATOR(0);
        [[unroll]] for (int k = 0; k < WIDTH / K; k++) {
            RIGHT block;
            coopMatLoad(block, lines, first_of_strip(j) * PITCH + k * K / AB_RUN, PITCH, BY_COLUMNS);
            gemms = coopMatMulAdd(queries[k], block, gemms);
        }
        coopMatStore(gemms, scores, first_of_band() * SCORE_PITCH + first_of_strip(j) / QUAD, SCORE_PITCH, BY_ROWS);
    }
}

// Turns the query's scores into weights. The first N scores are replaced by the factor that rescales its accumulators
// to the new maximum.
void weigh(int first_key, int keep_offset) {
    float own[OWN_RUNS * AB_RUN], old_top = top;
    bool is_wide = frame.operands[AB_ATTENTION_MASK].dtype == AB_FLOAT32;
    int row = own_query() * SCORE_PITCH;
    [[unroll]] for (int quad = 0; quad < 2 * OWN_RUNS; quad++) {
        int place = 2 * own_run(quad / 2) + quad % 2;
        vec4 gemms = uintBitsToFloat(scores[row + place]);
        [[unroll]] for (int j = 0, i = quad * QUAD; j < QUAD; j++, i++) {
            float mask = is_wide ? uintBitsToFloat(masks[i]) : unpackHalf2x16(masks[i]).x;
            int key = first_key + place * QUAD + j;
            own[i] = key < key_count ? score_of(gemms[j], mask, keep_offset, key) : -infinity();
            top = own[i] > top ? own[i] : top;
        }
    }
    [[unroll]] for (int apart = 1; apart < PARTS; apart *= 2)
        top = max(top, subgroupShuffleXor(top, apart));
    float factor = exponential(old_top - top);
    total *= factor;
    [[unroll]] for (int number = 0; number < OWN_RUNS; number++) {
        float run[AB_RUN];
        [[unroll]] for (int i = 0; i < AB_RUN; i++)
            total += run[i] = exponential(own[number * AB_RUN + i] - top);
        weights[own_query() * WEIGHT_PITCH + own_run(number)] = pack_run(run).first;
        if (own_run(number) * AB_RUN < N)
            [[unroll]] for (int i = 0; i < 2; i++)
                scores[row + 2 * own_run(number) + i] = uvec4(floatBitsToUint(factor));
    }
}

void add_values() {
    ACCUMULATOR factors;
    coopMatLoad(factors, scores, first_of_band() * SCORE_PITCH, SCORE_PITCH, BY_ROWS);
    [[unroll]] for (int j = 0; j < ACROSS; j++)
        accumulators[j] = accumulators[j] * factors;
    [[unroll]] for (int key = 0; key < KEYS; key += K) {
        LEFT band;
        coopMatLoad(band, weights, first_of_band() * WEIGHT_PITCH + key / AB_RUN, WEIGHT_PITCH, BY_ROWS);
        [[unroll]] for (int j = 0; j < ACROSS; j++) {
            RIGHT block; // a strip past a narrow head's end repeats an earlier one
            coopMatLoad(block, lines, key * PITCH + (first_of_strip(j) & WIDTH - 1) / AB_RUN, PITCH, BY_ROWS);
            accumulators[j] = coopMatMulAdd(band, block, accumulators[j]);
        }
    }
}

void store_results(ivec2 head, int query) {
    [[unroll]] for (int j = 0; j < ACROSS; j++)
        if (first_of_strip(j) < WIDTH)
            coopMatStore(accumulators[j], lines, first_of_band() * SUM_PITCH + first_of_strip(j) / QUAD, SUM_PITCH,
                BY_ROWS);
    [[unroll]] for (int apart = 1; apart < PARTS; apart *= 2) {
        total += subgroupShuffleXor(total, apart);
        is_nan_row = subgroupShuffleXor(is_nan_row, apart) || is_nan_row;
    }
    barrier();
    float factor = normalizer(total);
    int offset = query_of(AB_BINDING_OUTPUT, head, query) + queries_before * params.output_pitch;
    for (int number = own_run(0); number < params.value_vectors && query < query_count; number += PARTS) {
        int at = own_query() * SUM_PITCH + 2 * number;
        vec4 low = uintBitsToFloat(lines[at]) * factor, high = uintBitsToFloat(lines[at + 1]) * factor;
        store_run(offset + number * AB_RUN, params.value_width - number * AB_RUN, pack_run(run_of(low, high)));
    }
}

void main() {
    int blocks = ceil_div(frame.dims[2], QUERIES), number = group_number() / blocks;
    ivec2 head = ivec2(number / frame.dims[1], number % frame.dims[1]);
    ivec2 key_head = ivec2(head.x, head.y / params.group_size);
    if (head.x >= frame.dims[0])
        return;
    int first_query = (group_number() - number * blocks) * QUERIES, query = first_query + own_query();
    enter_sequence(head.x);
    if (first_query >= query_count)
        return;
    int mask_offset = query_of(AB_ATTENTION_MASK, head, query), keep_offset = query_of(AB_ATTENTION_KEEP, head, query);
    [[unroll]] for (int i = 0; i < OWN_RUNS * AB_RUN; i++)
        masks[i] = 0;
    [[unroll]] for (int j = 0; j < ACROSS; j++)
        accumulators[j] = ACCUMULATOR(0);
    fetch_lines(keys, AB_ATTENTION_K, key_head, 0, params.key_pitch, params.key_vectors);
    fetch_lines(values, AB_ATTENTION_V, key_head, 0, params.value_pitch, params.value_vectors);
    load_queries(head, first_query);
    [[dont_unroll]] for (int first = 0; first < key_count; first += KEYS) {
        share_lines(keys);
        barrier();
        fetch_lines(keys, AB_ATTENTION_K, key_head, first + KEYS, params.key_pitch, params.key_vectors);
        if (is_present(AB_ATTENTION_MASK))
            fetch_masks(mask_offset, first);
        score();
        barrier();
        share_lines(values);
        fetch_lines(values, AB_ATTENTION_V, key_head, first + KEYS, params.value_pitch, params.value_vectors);
        weigh(first, keep_offset);
        barrier();
        add_values();
        barrier();
    }
    store_results(head, query);
}
