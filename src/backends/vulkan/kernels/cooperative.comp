// A tiled product of float16 on the device's matrix units, with float32 sums. Each of four subgroups has a quarter of
// the tile. The next step's chunks are on their way while this one's are multiplied.
#version 450
#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#pragma use_vulkan_memory_model
#define PARAMS ab_vulkan_product
#include "prelude.glsl"

#include "tiles.glsl"

layout(constant_id = AB_CONSTANT_M) const int M = 16;
layout(constant_id = AB_CONSTANT_N) const int N = 16;
layout(constant_id = AB_CONSTANT_K) const int K = 16;

#define ROWS coopmat<float16_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define COLUMNS coopmat<float16_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define SUMS coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>

const int QUARTER = AB_TILE / 2, DOWN = QUARTER / M, ACROSS = QUARTER / N, CHUNK_ELEMENTS = 8;
const int STEP_CHUNKS = 4, PITCH = STEP_CHUNKS + 1; // odd, so that neighbouring lines fall in different banks
const int LINES_AT_ONCE = int(gl_WorkGroupSize.x) / STEP_CHUNKS, FETCHES = AB_TILE / LINES_AT_ONCE;

shared uvec4 rows[AB_TILE * PITCH], columns[AB_TILE * PITCH];
shared float results[AB_TILE * AB_TILE];
SUMS sums[DOWN * ACROSS];

// The thread's lines, and its chunk of each.
line a[FETCHES], b[FETCHES];
uvec4 left[FETCHES], right[FETCHES];

int line_number(int fetch) {
    return fetch * LINES_AT_ONCE + thread_in_group() / STEP_CHUNKS;
}

void fetch_step(int first_chunk) {
    int chunk = first_chunk + thread_in_group() % STEP_CHUNKS;
    [[unroll]] for (int i = 0; i < FETCHES; i++) {
        left[i] = chunk_of_a(a[i], chunk);
        right[i] = chunk_of_b(b[i], chunk);
    }
}

void share_step() {
    [[unroll]] for (int i = 0; i < FETCHES; i++) {
        int at = line_number(i) * PITCH + thread_in_group() % STEP_CHUNKS;
        rows[at] = left[i];
        columns[at] = right[i];
    }
}

void multiply(ivec2 corner, int chunk) {
    COLUMNS factors[ACROSS];
    [[unroll]] for (int j = 0; j < ACROSS; j++)
        coopMatLoad(factors[j], columns, (corner.y + j * N) * PITCH + chunk, PITCH,
                    gl_CooperativeMatrixLayoutColumnMajor);
    [[unroll]] for (int i = 0; i < DOWN; i++) {
        ROWS factor;
        coopMatLoad(factor, rows, (corner.x + i * M) * PITCH + chunk, PITCH, gl_CooperativeMatrixLayoutRowMajor);
        [[unroll]] for (int j = 0; j < ACROSS; j++)
            sums[i * ACROSS + j] = coopMatMulAdd(factor, factors[j], sums[i * ACROSS + j]);
    }
}

float sum_at(int row, int column) {
    return results[row * AB_TILE + column];
}

void main() {
    tile own = own_tile();
    if (own.rows == 0)
        return;
    ivec2 corner = ivec2(gl_SubgroupID / 2, gl_SubgroupID % 2) * QUARTER;
    [[unroll]] for (int i = 0; i < FETCHES; i++) {
        a[i] = row_of_a(own.first_row + line_number(i), line_number(i) < own.rows);
        b[i] = column_of_b(own.first_row, own.first_column + line_number(i));
    }
    [[unroll]] for (int i = 0; i < DOWN * ACROSS; i++)
        sums[i] = SUMS(0);
    fetch_step(0);
    for (int first_chunk = 0; first_chunk < params.chunks; first_chunk += STEP_CHUNKS) {
        share_step();
        barrier();
        fetch_step(first_chunk + STEP_CHUNKS);
        for (int chunk = 0; chunk < STEP_CHUNKS; chunk += K / CHUNK_ELEMENTS)
            multiply(corner, chunk);
        barrier();
    }
    [[unroll]] for (int i = 0; i < DOWN * ACROSS; i++)
        coopMatStore(sums[i], results, (corner.x + i / ACROSS * M) * AB_TILE + corner.y + i % ACROSS * N, AB_TILE,
                     gl_CooperativeMatrixLayoutRowMajor);
    barrier();
    finish_tile(own);
}
