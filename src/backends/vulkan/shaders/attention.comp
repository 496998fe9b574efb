// Attention in one pass over the keys, with an online softmax. A workgroup shares a block of one head's keys and values
// at a time. Each of its queries has PARTS threads, which take the keys in turn, and in the end merge their sums.
#version 450
#extension GL_GOOGLE_include_directive : require
#define PARAMS ab_vulkan_attention
#define FINE_FOR_FLOAT16
#include "prelude.glsl"

#include "vectors.glsl"
#include "functions.glsl"
#include "runs.glsl"
#include "scores.glsl"

// No array's length depends on the form, because MoltenVK before 1.3 would silently keep the default's.
const int MOST_QUADS = AB_WIDEST_HEAD / 4, BLOCK_QUADS = 512;
const int QUADS = (AB_NARROWEST_HEAD << FORM) / 4, VECTORS_IN_HEAD = QUADS / VECTOR_QUADS, BLOCK = BLOCK_QUADS / QUADS;
const int PARTS = AB_GROUP / AB_PLAIN_QUERIES, AT_ONCE = 4; // keys, whose products are independent

shared vec4 room[2 * BLOCK_QUADS]; // the keys and then the values, and in the end some of each thread's sums
shared vec2 summaries[AB_GROUP];   // each thread's `top` and `total`

uvec4 query[MOST_QUADS];
vec4 accumulators[MOST_QUADS];
float top = -GREATEST, total = 0; // the greatest score so far, and the weights' sum; the sums are relative to it too

int own_query() {
    return int(gl_LocalInvocationID.x % AB_PLAIN_QUERIES);
}

int own_part() {
    return int(gl_LocalInvocationID.x / AB_PLAIN_QUERIES);
}

void fetch_query(int offset) {
    [[unroll]] for (int vector = 0; vector < VECTORS_IN_HEAD; vector++)
        query[vector] = vector < params.key_vectors ? load_vector(AB_ATTENTION_Q, offset, vector) : uvec4(0);
    [[unroll]] for (int i = 0; i < QUADS; i++)
        accumulators[i] = vec4(0);
}

// Keys from `count` on are 0.
void share_block(int key_offset, int value_offset, int count) {
    [[unroll]] for (int trip = 0; trip < BLOCK_QUADS / VECTOR_QUADS / AB_GROUP; trip++) {
        uint i = trip * AB_GROUP + gl_LocalInvocationID.x;
        int key = int(i / VECTORS_IN_HEAD), vector = int(i % VECTORS_IN_HEAD);
        uvec4 k = uvec4(0), v = uvec4(0);
        if (key < count && vector < params.key_vectors)
            k = load_vector(AB_ATTENTION_K, key_offset + key * params.key_pitch, vector);
        if (key < count && vector < params.value_vectors)
            v = load_vector(AB_ATTENTION_V, value_offset + key * params.value_pitch, vector);
        [[unroll]] for (int quad = 0; quad < VECTOR_QUADS; quad++) {
            room[i * VECTOR_QUADS + quad] = quad_of(k, quad);
            room[BLOCK_QUADS + i * VECTOR_QUADS + quad] = quad_of(v, quad);
        }
    }
}

// Takes AT_ONCE keys from number `key` of the block, which starts at key `first`.
void attend(int first, int key, int mask_offset, int keep_offset) {
    vec4 masks = vec4(0), scores = vec4(0);
    if (is_present(AB_ATTENTION_MASK))
        [[unroll]] for (int j = 0; j < AT_ONCE; j++)
            masks[j] = load_real(AB_ATTENTION_MASK, frame.operands[AB_ATTENTION_MASK].dtype,
                                 mask_offset + min(first + key + j, key_count - 1) * params.mask_pitch);
    [[unroll]] for (int i = 0; i < QUADS; i++)
        [[unroll]] for (int j = 0; j < AT_ONCE; j++)
            scores[j] = add_products(scores[j], quad_of(query[i / VECTOR_QUADS], i % VECTOR_QUADS), room[(key + j) * QUADS + i]);
    float greatest = top;
    [[unroll]] for (int j = 0; j < AT_ONCE; j++) {
        scores[j] = first + key + j < key_count ? score_of(scores[j], masks[j], keep_offset, first + key + j) : -infinity();
        greatest = scores[j] > greatest ? scores[j] : greatest;
    }
    if (greatest > top) {
        float factor = exponential(top - greatest);
        [[unroll]] for (int i = 0; i < QUADS; i++)
            accumulators[i] *= factor;
        total *= factor;
        top = greatest;
    }
    [[unroll]] for (int j = 0; j < AT_ONCE; j++) {
        float weight = exponential(scores[j] - top);
        total += weight;
        [[unroll]] for (int i = 0; i < QUADS; i++)
            accumulators[i] = fma(vec4(weight), room[BLOCK_QUADS + (key + j) * QUADS + i], accumulators[i]);
    }
}

// Returns the factor by which this thread's sums count in the query's result.
float merge_summaries() {
    summaries[thread_in_group()] = vec2(top, is_nan_row ? -1 : total);
    barrier();
    float greatest = top, sum = 0;
    [[unroll]] for (int part = 0; part < PARTS; part++)
        greatest = max(greatest, summaries[part * AB_PLAIN_QUERIES + own_query()].x);
    [[unroll]] for (int part = 0; part < PARTS; part++) {
        vec2 other = summaries[part * AB_PLAIN_QUERIES + own_query()];
        is_nan_row = is_nan_row || other.y < 0;
        sum += other.y * exponential(other.x - greatest);
    }
    return exponential(top - greatest) * normalizer(sum);
}

// In each round, every part finishes one run.
void store_results(int offset, bool exists) {
    float factor = merge_summaries();
    [[unroll]] for (int first = 0; first < QUADS; first += 2 * PARTS) {
        [[unroll]] for (int i = 0; i < 2 * PARTS; i++)
            room[i * AB_GROUP + thread_in_group()] = accumulators[first + i] * factor;
        barrier();
        int at = 2 * own_part() * AB_GROUP + own_query(), column = first * 4 + own_part() * AB_RUN;
        vec4 low = vec4(0), high = vec4(0);
        [[unroll]] for (int part = 0; part < PARTS; part++, at += AB_PLAIN_QUERIES)
            low += room[at], high += room[at + AB_GROUP];
        if (exists && column < params.value_width)
            store_run(offset + column, params.value_width - column, pack_run(run_of(low, high)));
        barrier();
    }
}

void main() {
    int queries = frame.dims[2], bands = ceil_div(queries, AB_PLAIN_QUERIES), head = group_number() / bands;
    if (head >= frame.count / queries)
        return;
    enter_sequence(head / frame.dims[1]);
    int first_query = group_number() % bands * AB_PLAIN_QUERIES, own = first_query + own_query();
    if (first_query >= query_count)
        return;
    int index = head * queries + min(own, query_count - 1);
    int own_head = head % frame.dims[1], key_index = (head - own_head + own_head / params.group_size) * queries;
    int key_offset = offset_of(AB_ATTENTION_K, key_index) + keys_before * params.key_pitch;
    int value_offset = offset_of(AB_ATTENTION_V, key_index) + keys_before * params.value_pitch;
    int mask_offset = offset_of(AB_ATTENTION_MASK, index), keep_offset = offset_of(AB_ATTENTION_KEEP, index);
    fetch_query(offset_of(AB_ATTENTION_Q, index) + queries_before * params.query_pitch);
    for (int first = 0; first < key_count; first += BLOCK) {
        int count = min(key_count - first, BLOCK);
        share_block(key_offset + first * params.key_pitch, value_offset + first * params.value_pitch, count);
        barrier();
        [[dont_unroll]] for (int key = own_part() * AT_ONCE; key < count && own < query_count; key += PARTS * AT_ONCE)
            attend(first, key, mask_offset, keep_offset);
        barrier();
    }
    store_results(offset_of(AB_BINDING_OUTPUT, index) + queries_before * params.output_pitch, own < query_count);
}
