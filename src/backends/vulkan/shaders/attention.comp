// Attention in one pass over the keys, with an online softmax. A thread has one query and its accumulators, and a
// workgroup shares a block of one head's keys and values at a time.
#version 450
#extension GL_GOOGLE_include_directive : require
#define PARAMS ab_vulkan_attention
#include "prelude.glsl"

#include "vectors.glsl"
#include "functions.glsl"
#include "scores.glsl"

// No array's length depends on the form, because MoltenVK before 1.3 would silently keep the default's.
const int MOST_QUADS = AB_WIDEST_HEAD / 4, BLOCK_QUADS = 256;
const int QUADS = (AB_NARROWEST_HEAD << FORM) / 4, VECTORS_IN_HEAD = QUADS / VECTOR_QUADS, BLOCK = BLOCK_QUADS / QUADS;

shared vec4 keys[BLOCK_QUADS], values[BLOCK_QUADS];

vec4 query[MOST_QUADS], accumulators[MOST_QUADS];
float top = -GREATEST, total = 0; // the greatest score so far, and the weights' sum; the sums are relative to it too

void fetch_query(int offset) {
    [[unroll]] for (int vector = 0; vector < VECTORS_IN_HEAD; vector++) {
        uvec4 bits = vector < params.key_vectors ? load_vector(AB_ATTENTION_Q, offset, vector) : uvec4(0);
        [[unroll]] for (int quad = 0; quad < VECTOR_QUADS; quad++) {
            query[vector * VECTOR_QUADS + quad] = quad_of(bits, quad);
            accumulators[vector * VECTOR_QUADS + quad] = vec4(0);
        }
    }
}

void share_block(int key_offset, int value_offset, int count) {
    for (int i = thread_in_group(); i < count * VECTORS_IN_HEAD; i += AB_TILE) {
        int key = i / VECTORS_IN_HEAD, vector = i % VECTORS_IN_HEAD;
        uvec4 k = uvec4(0), v = uvec4(0);
        if (vector < params.key_vectors)
            k = load_vector(AB_ATTENTION_K, key_offset + key * params.key_pitch, vector);
        if (vector < params.value_vectors)
            v = load_vector(AB_ATTENTION_V, value_offset + key * params.value_pitch, vector);
        [[unroll]] for (int quad = 0; quad < VECTOR_QUADS; quad++) {
            keys[i * VECTOR_QUADS + quad] = quad_of(k, quad);
            values[i * VECTOR_QUADS + quad] = quad_of(v, quad);
        }
    }
}

float dot_with_key(int key) {
    vec4 gemms = vec4(0);
    [[unroll]] for (int i = 0; i < QUADS; i++)
        gemms = fma(query[i], keys[key * QUADS + i], gemms);
    return gemms.x + gemms.y + (gemms.z + gemms.w);
}

void attend(int key, float score) {
    float weight = exponential(-abs(score - top));
    if (score > top) {
        [[unroll]] for (int i = 0; i < QUADS; i++)
            accumulators[i] *= weight;
        total *= weight;
        top = score;
        weight = 1;
    }
    total += weight;
    [[unroll]] for (int i = 0; i < QUADS; i++)
        accumulators[i] = fma(vec4(weight), values[key * QUADS + i], accumulators[i]);
}

void store_results(int offset) {
    float factor = normalizer(total);
    for (int i = 0; i < params.value_width; i++) {
        vec4 quad = accumulators[0]; // chosen without an index, which would take the sums out of their registers
        [[unroll]] for (int j = 1; j < QUADS; j++)
            quad = j == i / 4 ? accumulators[j] : quad;
        store_real(DTYPE, offset + i, quad[i % 4] * factor);
    }
}

void main() {
    int queries = frame.dims[2], bands = ceil_div(queries, AB_TILE), head = group_number() / bands;
    if (head >= frame.count / queries)
        return;
    enter_sequence(head / frame.dims[1]);
    int first_query = group_number() % bands * AB_TILE, own = first_query + thread_in_group();
    if (first_query >= query_count)
        return;
    int index = head * queries + min(own, query_count - 1);
    int own_head = head % frame.dims[1], key_index = (head - own_head + own_head / params.group_size) * queries;
    int key_offset = offset_of(AB_ATTENTION_K, key_index) + keys_before * params.key_pitch;
    int value_offset = offset_of(AB_ATTENTION_V, key_index) + keys_before * params.value_pitch;
    int mask_offset = offset_of(AB_ATTENTION_MASK, index), mask_type = frame.operands[AB_ATTENTION_MASK].dtype;
    int keep_offset = offset_of(AB_ATTENTION_KEEP, index);
    fetch_query(offset_of(AB_ATTENTION_Q, index) + queries_before * params.query_pitch);
    for (int first = 0; first < key_count; first += BLOCK) {
        int count = min(key_count - first, BLOCK);
        share_block(key_offset + first * params.key_pitch, value_offset + first * params.value_pitch, count);
        barrier();
        for (int key = 0; key < count && own < query_count; key++) {
            int at = mask_offset + (first + key) * params.mask_pitch;
            float mask = is_present(AB_ATTENTION_MASK) ? load_real(AB_ATTENTION_MASK, mask_type, at) : 0;
            attend(key, score_of(dot_with_key(key), mask, keep_offset, first + key));
        }
        barrier();
    }
    if (own < query_count)
        store_results(offset_of(AB_BINDING_OUTPUT, index) + queries_before * params.output_pitch);
}
