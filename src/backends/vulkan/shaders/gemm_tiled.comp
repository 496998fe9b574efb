// A tiled GEMM in float32 arithmetic. The threads divide the tile along M (bands), N (strips) and K (slices). A thread
// has every BANDS-th row, and every STRIPS-th quad of columns.
#version 450
#extension GL_GOOGLE_include_directive : require
#define PARAMS ab_vulkan_gemm
#define FINE_FOR_FLOAT16
#include "prelude.glsl"

#include "tiling.glsl"

#include "gemm.glsl"
#include "epilogue.glsl"

// No array's length depends on the tiling, because MoltenVK before 1.3 would silently keep the default's.
#define LENGTH(exact, most) most

const int M = 4, DOWN = ROWS / BANDS, ACROSS = COLUMNS / STRIPS / QUAD, STEP_QUADS = STEP * VECTOR_QUADS;
// Pitches are odd, so that neighbouring lines fall in different banks.
const int PITCH = STEP_QUADS + 1, SUM_PITCH = COLUMNS / QUAD + 1, PASS_ROWS = BANDS * M;

shared uvec4 room[AB_PLAIN_TILE_QUADS];
vec4 accumulators[8][2];

#include "gemm_tile.glsl"

// The thread's strip, band and slice.
ivec3 own_share() {
    uint thread = gl_LocalInvocationID.x;
    return ivec3(thread % STRIPS, thread / STRIPS % BANDS, thread / (STRIPS * BANDS));
}

// The first column of every quad comes first, so that neighbouring strips read neighbouring lines.
int column_in_line(int line) {
    return int(uint(line) % (COLUMNS / QUAD) * QUAD + uint(line) / (COLUMNS / QUAD));
}

// The two quads of a half type's vector lie apart, so that neighbouring threads write neighbours.
void share_vector(int line, int vector, uvec4 bits) {
    [[unroll]] for (int quad = 0; quad < VECTOR_QUADS; quad++)
        room[line * PITCH + quad * STEP + vector] = floatBitsToUint(quad_of(bits, quad));
}

void clear_accumulators() {
    [[unroll]] for (int i = 0; i < DOWN; i++)
        accumulators[i][0] = accumulators[i][1] = vec4(0);
}

void multiply_step() {
    ivec3 own = own_share();
    int a_at = own.y * PITCH + own.z * (STEP_QUADS / SLICES), b_at = (ROWS + own.x) * PITCH + own.z * (STEP_QUADS / SLICES);
    [[unroll]] for (int quad = 0; quad < STEP_QUADS / SLICES; quad++) {
        vec4 columns[8];
        [[unroll]] for (int j = 0; j < ACROSS * QUAD; j++)
            columns[j] = uintBitsToFloat(room[b_at + (j % QUAD * (COLUMNS / QUAD) + j / QUAD * STRIPS) * PITCH + quad]);
        [[unroll]] for (int i = 0; i < DOWN; i++) {
            vec4 row = uintBitsToFloat(room[a_at + i * BANDS * PITCH + quad]);
            [[unroll]] for (int j = 0; j < ACROSS * QUAD; j++)
                accumulators[i][j / QUAD][j % QUAD] = add_products(accumulators[i][j / QUAD][j % QUAD], row, columns[j]);
        }
    }
}

// The accumulators are indexed by constants, since a dynamic index would spill them all from registers.
void share_accumulators(int pass) {
    ivec3 own = own_share();
    int at = (own.z * PASS_ROWS + own.y) * SUM_PITCH + own.x;
    [[unroll]] for (int i = 0; i < DOWN; i++)
        if (i / M == pass)
            [[unroll]] for (int j = 0; j < ACROSS; j++)
                room[at + i % M * BANDS * SUM_PITCH + j * STRIPS] = floatBitsToUint(accumulators[i][j]);
}
