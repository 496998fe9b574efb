// How the three GEMM shaders find their operands: with implicit im2col for convolutions, and with weights of a few
// bits widened as they are loaded. Places count vectors from the start of a binding.
#include "vectors.glsl"
#include "functions.glsl"
#include "runs.glsl"

const bool IS_CONVOLUTION = FORM == AB_GEMM_CONVOLUTION;

int vectors_to_pixel(ivec2 pixel) {
    return (pixel.x * params.down.pitch + pixel.y * params.across.pitch) >> VECTOR_QUADS + 1;
}

// Returns the place of a row of A, and for a convolution the pixel at which that window starts. `row` is a position
// in the frame.
ivec3 row_of_a(int row) {
    ivec2 corner = ivec2(0);
    if (IS_CONVOLUTION)
        corner = ivec2(coordinate(row, frame.rank - 2) * params.down.stride - params.down.pad_before,
                       coordinate(row, frame.rank - 1) * params.across.stride - params.across.pad_before);
    int start = address_of(AB_MATMUL_A, offset_of(AB_MATMUL_A, row), size_of(DTYPE)) >> 4;
    return ivec3(start + vectors_to_pixel(corner), corner);
}

// `matrix` is B's offset for the row.
int column_of_b(int matrix, int column) {
    return address_of(AB_MATMUL_B, matrix + column * params.b_pitch, FORM == AB_GEMM_WEIGHT_ONLY ? 1 : size_of(DTYPE)) >> 4;
}

// Finds where a vector along K lies in a row of A: its place from the row's, and its pixel within a window.
ivec3 place_in_row(uint vector) {
    if (!IS_CONVOLUTION)
        return ivec3(vector, 0, 0);
    uint tap = vector / uint(params.pixel_vectors), tap_row = tap / uint(params.across.size);
    ivec2 shift = ivec2(tap_row * params.down.dilation, (tap - tap_row * params.across.size) * params.across.dilation);
    return ivec3(vectors_to_pixel(shift) + int(vector - tap * params.pixel_vectors), shift);
}

// `place` is the sum of the last function's result and the row's.
uvec4 vector_of_a(bool exists, ivec3 place) {
    uvec4 vector = uvec4(0);
    if (exists && (!IS_CONVOLUTION || all(lessThan(uvec2(place.yz), uvec2(params.down.image, params.across.image)))))
        vector = vectorized0.vectors[place.x];
    return vector;
}

// A vector's weights share a scale, since a block's size is a multiple of theirs.
uvec4 widened_vector(int place, int column, int vector) {
    int first = vector * VECTOR_QUADS * 4, parameter = int(uint(first) / uint(params.block)) * params.columns + column;
    int address = place * AB_VECTOR_BYTES + vector * VECTOR_QUADS * params.bits / 2, zero = 1 << params.bits - 1;
    uint low = load_bytes(AB_MATMUL_B, address);
    uint high = VECTOR_QUADS == 2 && params.bits == 8 ? load_bytes(AB_MATMUL_B, address + 4) : low >> (4 * params.bits & 31);
    float scale = load_real(AB_WEIGHT_ONLY_SCALES, AB_FLOAT32, parameter);
    if (is_present(AB_WEIGHT_ONLY_ZEROS))
        zero = int(load_bytes(AB_WEIGHT_ONLY_ZEROS, address_of(AB_WEIGHT_ONLY_ZEROS, parameter, 1)) & 0xff);
    precise float weights[AB_RUN];
    [[unroll]] for (int i = 0; i < AB_RUN; i++)
        weights[i] = float(int(bitfieldExtract(i < 4 ? low : high, i % 4 * params.bits, params.bits)) - zero) * scale;
    return pack_run(weights).first;
}

// `place` is that of the column.
uvec4 vector_of_b(int place, int column, int vector) {
    uvec4 loaded = uvec4(0);
    if (vector < params.vectors)
        loaded = FORM == AB_GEMM_WEIGHT_ONLY ? widened_vector(place, column, vector) : vectorized1.vectors[place + vector];
    return loaded;
}
