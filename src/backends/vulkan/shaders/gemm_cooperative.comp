// A tiled float16 GEMM on cooperative matrices. The subgroups divide the tile along M (bands), N (strips) and K
// (slices). The next step's vectors wait in registers while this step's are multiplied.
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
#include "runs.glsl"

const int DOWN = ROWS / BANDS / M, ACROSS = COLUMNS / STRIPS / N; // a subgroup's matrices
const int LINES_AT_ONCE = THREADS / STEP, A_FETCHES = ROWS / LINES_AT_ONCE, B_FETCHES = COLUMNS / LINES_AT_ONCE;
const int FETCHES = A_FETCHES + B_FETCHES;

// The epilogue makes DOWN passes, each over one row of every subgroup's matrices. A thread keeps to the same AB_RUN
// columns throughout.
const int PASS_ROWS = BANDS * M, RUNS = COLUMNS / AB_RUN, ROWS_AT_ONCE = THREADS / RUNS;
const int ITERATIONS = (PASS_ROWS + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE;

// Pitches are odd, so that neighbouring lines fall in different banks.
const int PITCH = STEP + 1, SUM_PITCH = COLUMNS / QUAD + 1, COLUMNS_AT = ROWS * PITCH;
const int FOR_LINES = (ROWS + COLUMNS) * PITCH, FOR_ACCUMULATORS = SLICES * PASS_ROWS * SUM_PITCH;
shared uvec4 room[FOR_LINES > FOR_ACCUMULATORS ? FOR_LINES : FOR_ACCUMULATORS];

// For each row: its vector of A, its window's corner, and its offset in the residual.
shared ivec4 row_places[ROWS];

int first_row, first_column, rows; // of the tile
ivec3 a_lines[A_FETCHES];
int b_lines[B_FETCHES];
ACCUMULATOR accumulators[DOWN * ACROSS];

int line_number(int fetch) {
    return fetch * LINES_AT_ONCE + int(gl_LocalInvocationID.x / STEP);
}

int own_vector() {
    return int(gl_LocalInvocationID.x % STEP);
}

int first_vector_of(int binding, int offset) {
    return address_of(binding, offset, 2) >> 4;
}

int vectors_to_pixel(ivec2 pixel) {
    return pixel.x * (params.down.pitch >> 3) + pixel.y * (params.across.pitch >> 3);
}

// A row of A or column of B past the matrix's edge repeats the last, and its results are dropped. Finding a row's
// offset takes divisions, so it is done only once.
void find_lines() {
    for (int row = thread_in_group(); row < ROWS; row += THREADS) {
        int position = first_row + min(row, rows - 1);
        line a = row_of_a(position, true);
        int corner = first_vector_of(AB_MATMUL_A, a.offset) + vectors_to_pixel(a.corner);
        row_places[row] = ivec4(corner, a.corner, offset_of(AB_MATMUL_RESIDUAL, position));
    }
    int matrix = offset_of(AB_MATMUL_B, first_row);
    [[unroll]] for (int i = 0; i < B_FETCHES; i++) {
        int column = min(first_column + line_number(i), params.columns - 1);
        b_lines[i] = first_vector_of(AB_MATMUL_B, matrix + column * params.b_pitch);
    }
    barrier();
    [[unroll]] for (int i = 0; i < A_FETCHES; i++)
        a_lines[i] = row_places[line_number(i)].xyz;
}

// Finds where a vector along K lies in a convolution's window: its pixel, and its offset from the window's corner.
ivec3 place_in_window(uint vector) {
    if (!IS_CONVOLUTION)
        return ivec3(0, 0, vector);
    uint tap = vector / uint(params.pixel_vectors), tap_row = tap / uint(params.across.size);
    ivec2 shift = ivec2(tap_row * params.down.dilation, (tap - tap_row * params.across.size) * params.across.dilation);
    return ivec3(shift, vectors_to_pixel(shift) + int(vector - tap * params.pixel_vectors));
}

bool is_in_image(ivec2 pixel) {
    return !IS_CONVOLUTION || all(lessThan(uvec2(pixel), uvec2(params.down.image, params.across.image)));
}

uvec4 vector_if(bool exists, int binding, int at) {
    uvec4 vector = uvec4(0);
    if (exists)
        vector = binding == AB_MATMUL_A ? vectorized0.vectors[at] : vectorized1.vectors[at];
    return vector;
}

void fetch_step(out uvec4 vectors[FETCHES], int first_vector) {
    int vector = first_vector + own_vector();
    bool exists = vector < params.vectors;
    [[unroll]] for (int i = 0; i < B_FETCHES; i++)
        vectors[A_FETCHES + i] = vector_if(exists, AB_MATMUL_B, b_lines[i] + vector);
    ivec3 place = place_in_window(vector);
    [[unroll]] for (int i = 0; i < A_FETCHES; i++)
        vectors[i] = vector_if(exists && is_in_image(a_lines[i].yz + place.xy), AB_MATMUL_A, a_lines[i].x + place.z);
}

void share_step(uvec4 vectors[FETCHES]) {
    [[unroll]] for (int i = 0; i < FETCHES; i++)
        room[line_number(i) * PITCH + own_vector()] = vectors[i];
    barrier();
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

void multiply() {
    [[unroll]] for (int i = 0; i < DOWN * ACROSS; i++)
        accumulators[i] = ACCUMULATOR(0);
    uvec4 vectors[FETCHES];
    fetch_step(vectors, 0);
    share_step(vectors);
    [[dont_unroll]] for (int next = STEP;; next += STEP) {
        fetch_step(vectors, next);
        multiply_step();
        barrier();
        if (next >= params.vectors)
            break;
        share_step(vectors);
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

int own_column() {
    return first_column + int(gl_LocalInvocationID.x % RUNS) * AB_RUN;
}

int row_in_pass(int trip) {
    return trip * ROWS_AT_ONCE + int(gl_LocalInvocationID.x / RUNS);
}

bool has_run(int pass, int trip) {
    return row_in_pass(trip) < min(PASS_ROWS, rows - pass * PASS_ROWS) && own_column() < params.columns;
}

int place_in_residual(int pass, int trip) {
    return row_places[pass * PASS_ROWS + row_in_pass(trip)].w + own_column();
}

void finish_run(int pass, int trip, packed_run bias, packed_run residual) {
    int at = row_in_pass(trip) * SUM_PITCH + (own_column() - first_column) / QUAD;
    vec4 quads[2] = {uintBitsToFloat(room[at]), uintBitsToFloat(room[at + 1])};
    [[unroll]] for (int slice = 1; slice < SLICES; slice++)
        [[unroll]] for (int i = 0; i < 2; i++)
            quads[i] += uintBitsToFloat(room[at + slice * PASS_ROWS * SUM_PITCH + i]);
    float run[AB_RUN];
    bool is_gated = params.epilogue.gated != 0;
    [[unroll]] for (int i = 0; i < AB_RUN; i++)
        run[i] = quads[i / QUAD][i % QUAD] * params.scale + element_of(bias, i) + (is_gated ? 0 : element_of(residual, i));
    // One branch for the whole run lets its elements' arithmetic overlap.
    [[unroll]] for (int activation = AB_ACTIVATION_RELU; activation < AB_ACTIVATION_COUNT; activation++)
        if (activation == params.epilogue.activation)
            [[unroll]] for (int i = 0; i < AB_RUN; i++)
                run[i] = activate(activation, params.epilogue, run[i]);
    if (is_gated)
        [[unroll]] for (int i = 0; i < AB_RUN; i++)
            run[i] *= element_of(residual, i);
    int row = first_row + pass * PASS_ROWS + row_in_pass(trip);
    store_run(row * params.columns + own_column(), params.columns - own_column(),
              packed_run(float16_vector(run), uvec4(0)));
}

// The residual's vectors are all loaded at once, and then shift through an array. So the loops can stay rolled, and
// every row goes through the same code.
void finish(packed_run bias) {
    uvec4 residuals[DOWN * ITERATIONS];
    bool is_queued = is_present(AB_MATMUL_RESIDUAL) && params.in_vectors != 0;
    [[unroll]] for (int i = 0; i < DOWN * ITERATIONS; i++) {
        residuals[i] = uvec4(0);
        if (is_queued && has_run(i / ITERATIONS, i % ITERATIONS))
            residuals[i] = load_vector(AB_MATMUL_RESIDUAL, place_in_residual(i / ITERATIONS, i % ITERATIONS), 0);
    }
    [[dont_unroll]] for (int pass = 0; pass < DOWN && pass * PASS_ROWS < rows; pass++) {
        share_accumulators(pass);
        barrier();
        [[dont_unroll]] for (int trip = 0; trip < ITERATIONS; trip++) {
            if (has_run(pass, trip)) {
                packed_run residual = packed_run(residuals[0], uvec4(0));
                if (!is_queued && is_present(AB_MATMUL_RESIDUAL))
                    residual =
                        fetch_run(AB_MATMUL_RESIDUAL, place_in_residual(pass, trip), params.columns - own_column());
                finish_run(pass, trip, bias, residual);
            }
            [[unroll]] for (int i = 1; i < DOWN * ITERATIONS; i++)
                residuals[i - 1] = residuals[i];
        }
        barrier();
    }
}

void main() {
    tile own = own_tile(ROWS, COLUMNS);
    if (own.rows == 0)
        return;
    first_row = own.first_row, first_column = own.first_column, rows = own.rows;
    packed_run bias = packed_run(uvec4(0), uvec4(0));
    if (own_column() < params.columns)
        bias = fetch_optional_run(AB_MATMUL_BIAS, own_column(), params.columns - own_column());
    find_lines();
    multiply();
    finish(bias);
}
