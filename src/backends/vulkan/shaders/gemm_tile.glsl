// What the two tiled GEMMs share. A workgroup walks along K a step at a time, and the next step's vectors wait in
// registers while this step's are multiplied. The sums then pass through shared memory, which adds up the slices of K
// and gives each thread whole runs to finish.
//
// The including shader first defines `room`, M as the rows that a band finishes in one pass, and LENGTH(exact, most)
// for the length of an array. It then defines these functions.

// A step has a line of shared memory for each row of A, and then for each column of B.
int column_in_line(int line);
void share_vector(int line, int vector, uvec4 bits);
void clear_accumulators();
void multiply_step();
// Writes a pass's sums as rows of SUM_PITCH quads, with PASS_ROWS rows for each slice.
void share_accumulators(int pass);

const int LINES_AT_ONCE = THREADS / STEP, A_FETCHES = ROWS / LINES_AT_ONCE, B_FETCHES = COLUMNS / LINES_AT_ONCE;
const int FETCHES = A_FETCHES + B_FETCHES;

// A thread keeps to the same AB_RUN columns throughout the epilogue.
const int PASSES = ROWS / PASS_ROWS, RUNS = COLUMNS / AB_RUN, ROWS_AT_ONCE = THREADS / RUNS;
const int ITERATIONS = (PASS_ROWS + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE;

// For each row: what `row_of_a` gives, and its offset in the residual.
shared ivec4 row_places[LENGTH(ROWS, 128)];

int first_row, first_column, rows; // of the tile
ivec3 a_lines[LENGTH(A_FETCHES, 8)];
int b_lines[LENGTH(B_FETCHES, 8)];
uvec4 fetched[LENGTH(FETCHES, 8)];

int line_number(int fetch) {
    return fetch * LINES_AT_ONCE + int(gl_LocalInvocationID.x / STEP);
}

int own_vector() {
    return int(gl_LocalInvocationID.x % STEP);
}

// A row of A or column of B past the matrix's edge repeats the last, and its results are dropped.
int fetched_column(int fetch) {
    return min(first_column + column_in_line(line_number(fetch)), params.columns - 1);
}

// Finding a row's offset takes divisions, so it is done only once.
void find_lines() {
    for (int row = thread_in_group(); row < ROWS; row += THREADS) {
        int position = first_row + min(row, rows - 1);
        row_places[row] = ivec4(row_of_a(position), offset_of(AB_MATMUL_RESIDUAL, position));
    }
    int matrix = offset_of(AB_MATMUL_B, first_row);
    [[unroll]] for (int i = 0; i < B_FETCHES; i++)
        b_lines[i] = column_of_b(matrix, fetched_column(i));
    barrier();
    [[unroll]] for (int i = 0; i < A_FETCHES; i++)
        a_lines[i] = row_places[line_number(i)].xyz;
}

void fetch_step(int first_vector) {
    int vector = first_vector + own_vector();
    [[unroll]] for (int i = 0; i < B_FETCHES; i++)
        fetched[A_FETCHES + i] = vector_of_b(b_lines[i], fetched_column(i), vector);
    ivec3 place = place_in_row(vector);
    [[unroll]] for (int i = 0; i < A_FETCHES; i++)
        fetched[i] = vector_of_a(vector < params.vectors, a_lines[i] + place);
}

void share_step() {
    [[unroll]] for (int i = 0; i < FETCHES; i++)
        share_vector(line_number(i), own_vector(), fetched[i]);
    barrier();
}

void multiply() {
    clear_accumulators();
    fetch_step(0);
    share_step();
    [[dont_unroll]] for (int next = STEP;; next += STEP) {
        fetch_step(next);
        multiply_step();
        barrier();
        if (next >= params.vectors)
            break;
        share_step();
    }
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

// `start` is the output's offset for the tile's first row and this thread's columns.
void finish_run(int start, int pass, int trip, packed_run bias, packed_run residual) {
    int at = row_in_pass(trip) * SUM_PITCH + (own_column() - first_column) / QUAD;
    vec4 low = uintBitsToFloat(room[at]), high = uintBitsToFloat(room[at + 1]);
    [[unroll]] for (int slice = 1; slice < SLICES; slice++) {
        low += uintBitsToFloat(room[at + slice * PASS_ROWS * SUM_PITCH]);
        high += uintBitsToFloat(room[at + slice * PASS_ROWS * SUM_PITCH + 1]);
    }
    store_run(start + (pass * PASS_ROWS + row_in_pass(trip)) * params.output_pitch, params.columns - own_column(),
              finished_run(params.epilogue, run_of(low, high), params.scale, bias, residual));
}

// A half type's residual is all loaded at once, and then shifts through an array. So the loops can stay rolled, and
// every row goes through the same code.
void finish(packed_run bias) {
    uvec4 residuals[LENGTH(PASSES * ITERATIONS, 8)];
    bool is_queued = DTYPE != AB_FLOAT32 && is_present(AB_MATMUL_RESIDUAL) && params.in_vectors != 0;
    [[unroll]] for (int i = 0; i < PASSES * ITERATIONS; i++) {
        residuals[i] = uvec4(0);
        if (is_queued && has_run(i / ITERATIONS, i % ITERATIONS))
            residuals[i] = load_vector(AB_MATMUL_RESIDUAL, place_in_residual(i / ITERATIONS, i % ITERATIONS), 0);
    }
    int start = offset_of(AB_BINDING_OUTPUT, first_row) + own_column();
    [[dont_unroll]] for (int pass = 0; pass < PASSES && pass * PASS_ROWS < rows; pass++) {
        share_accumulators(pass);
        barrier();
        [[dont_unroll]] for (int trip = 0; trip < ITERATIONS; trip++) {
            if (has_run(pass, trip)) {
                packed_run residual = packed_run(residuals[0], uvec4(0));
                if (!is_queued && is_present(AB_MATMUL_RESIDUAL))
                    residual =
                        fetch_run(AB_MATMUL_RESIDUAL, place_in_residual(pass, trip), params.columns - own_column());
                finish_run(start, pass, trip, bias, residual);
            }
            [[unroll]] for (int i = 1; i < PASSES * ITERATIONS; i++)
                residuals[i - 1] = residuals[i];
        }
        barrier();
    }
}

// Neighbouring workgroups share their rows of A.
void main() {
    uint across = ceil_div(params.columns, COLUMNS), down = ceil_div(params.rows, ROWS);
    uint band = uint(group_number()) / across, matrix = band / down;
    int start = int(matrix) * params.rows, row = int(band - matrix * down) * ROWS;
    if (start >= frame.count)
        return;
    first_row = start + row, first_column = int(group_number() - band * across) * COLUMNS;
    rows = min(params.rows - row, ROWS);
    packed_run bias = packed_run(uvec4(0), uvec4(0));
    if (own_column() < params.columns)
        bias = fetch_optional_run(AB_MATMUL_BIAS, int(matrix) * params.bias_pitch + own_column(), params.columns - own_column());
    find_lines();
    multiply();
    finish(bias);
}
