// A tiled float16 GEMM on cooperative matrices. The subgroups divide the tile along M (bands), N (strips) and K
// (slices).
#version 450
#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#pragma use_vulkan_memory_model
#define PARAMS ab_vulkan_gemm
#include "prelude.glsl"

#include "matrices.glsl"

#include "gemm.glsl"
#include "epilogue.glsl"

#define LENGTH(exact, most) exact

const int DOWN = ROWS / BANDS / M, ACROSS = COLUMNS / STRIPS / N; // a subgroup's matrices
// Pitches are odd, so that neighbouring lines fall in different banks.
const int PITCH = STEP + 1, SUM_PITCH = COLUMNS / QUAD + 1, PASS_ROWS = BANDS * M, COLUMNS_AT = ROWS * PITCH;
const int FOR_LINES = (ROWS + COLUMNS) * PITCH, FOR_ACCUMULATORS = SLICES * PASS_ROWS * SUM_PITCH;

shared uvec4 room[FOR_LINES > FOR_ACCUMULATORS ? FOR_LINES : FOR_ACCUMULATORS];
ACCUMULATOR accumulators[DOWN * ACROSS];

#include "gemm_tile.glsl"

int column_in_line(int line) {
    return line;
}

void share_vector(int line, int vector, uvec4 bits) {
    room[line * PITCH + vector] = bits;
}

void clear_accumulators() {
    [[unroll]] for (int i = 0; i < DOWN * ACROSS; i++)
        accumulators[i] = ACCUMULATOR(0);
}

// The subgroup's band, strip and slice.
ivec3 own_share() {
    return ivec3(gl_SubgroupID % BANDS, gl_SubgroupID / BANDS % STRIPS, gl_SubgroupID / (BANDS * STRIPS));
}

// The bands are interleaved, one matrix each, so that an epilogue pass covers neighbouring rows.
void multiply_step() {
    ivec3 own = own_share();
    int a_at = own.x * M * PITCH + own.z * (STEP / SLICES);
    int b_at = COLUMNS_AT + own.y * ACROSS * N * PITCH + own.z * (STEP / SLICES);
    [[unroll]] for (int vector = 0; vector < STEP / SLICES; vector += K / AB_RUN) {
        RIGHT b[ACROSS];
        [[unroll]] for (int j = 0; j < ACROSS; j++)
            coopMatLoad(b[j], room, b_at + j * N * PITCH + vector, PITCH, BY_COLUMNS);
        [[unroll]] for (int i = 0; i < DOWN; i++) {
            LEFT a;
            coopMatLoad(a, room, a_at + i * PASS_ROWS * PITCH + vector, PITCH, BY_ROWS);
            [[unroll]] for (int j = 0; j < ACROSS; j++)
                accumulators[i * ACROSS + j] = coopMatMulAdd(a, b[j], accumulators[i * ACROSS + j]);
        }
    }
}

// Each matrix is indexed by a constant, since a dynamic index would spill them all from registers.
void share_accumulators(int pass) {
    ivec3 own = own_share();
    int at = (own.z * PASS_ROWS + own.x * M) * SUM_PITCH + own.y * ACROSS * N / QUAD;
    [[unroll]] for (int i = 0; i < DOWN; i++)
        if (i == pass)
            [[unroll]] for (int j = 0; j < ACROSS; j++)
                coopMatStore(accumulators[i * ACROSS + j], room, at + j * N / QUAD, SUM_PITCH, BY_ROWS);
}
