// What the three GEMM shaders share: the loading of operands, with implicit im2col for convolutions, and the epilogue.
#include "vectors.glsl"
#include "functions.glsl"

const bool IS_CONVOLUTION = FORM == AB_GEMM_CONVOLUTION;

// A row of A or a column of B. One past the matrix's edge holds zeros.
struct line {
    bool exists;
    int offset, number;
    ivec2 corner; // a convolution's row is a window, which starts at this pixel
};

// A workgroup's tile of the output.
struct tile {
    int first_row, first_column, rows; // there are no rows in a spare workgroup's
};

// Neighbouring workgroups share their rows of A.
tile own_tile(int height, int width) {
    uint across = ceil_div(params.columns, width), down = ceil_div(params.rows, height);
    uint band = uint(group_number()) / across, matrix = band / down;
    int start = int(matrix) * params.rows, row = int(band - matrix * down) * height;
    int rows = start < frame.count ? min(params.rows - row, height) : 0;
    return tile(start + row, int(group_number() - band * across) * width, rows);
}

// `row` is a position in the frame.
line row_of_a(int row, bool exists) {
    ivec2 corner = ivec2(0);
    if (IS_CONVOLUTION)
        corner = ivec2(coordinate(row, 1) * params.down.stride - params.down.pad_before,
                       coordinate(row, 2) * params.across.stride - params.across.pad_before);
    return line(exists, offset_of(AB_MATMUL_A, row), row, corner);
}

line column_of_b(int row, int column) {
    return line(column < params.columns, offset_of(AB_MATMUL_B, row) + column * params.b_pitch, column, ivec2(0));
}

uvec4 vector_of_a(line a, int vector) {
    bool exists = a.exists && vector < params.vectors;
    if (IS_CONVOLUTION && exists) {
        int tap = vector / params.pixel_vectors;
        int y = a.corner.x + tap / params.across.size * params.down.dilation;
        int x = a.corner.y + tap % params.across.size * params.across.dilation;
        exists = y >= 0 && y < params.down.image && x >= 0 && x < params.across.image;
        a.offset += y * params.down.pitch + x * params.across.pitch;
        vector -= tap * params.pixel_vectors;
    }
    return exists ? load_vector(AB_MATMUL_A, a.offset, vector) : uvec4(0);
}

// Widens four weights of a few bits each. They share a scale, since a block's size is a multiple of four.
vec4 widened_quad(line b, int first) {
    int parameter = first / params.block * params.columns + b.number, zero = 1 << params.bits - 1;
    float scale = load_real(AB_WEIGHT_ONLY_SCALES, AB_FLOAT32, parameter);
    if (is_present(AB_WEIGHT_ONLY_ZEROS))
        zero = int(load_bytes(AB_WEIGHT_ONLY_ZEROS, address_of(AB_WEIGHT_ONLY_ZEROS, parameter, 1)) & 0xff);
    precise vec4 weights = vec4(0);
    [[unroll]] for (int i = 0; i < 4; i++) {
        if (first + i < params.depth) {
            uint bit = uint(first + i) * uint(params.bits);
            uint word = load_bytes(AB_MATMUL_B, address_of(AB_MATMUL_B, b.offset + int(bit / 8) * params.b_step, 1));
            weights[i] = float(int(bitfieldExtract(word, int(bit % 8), params.bits)) - zero) * scale;
        }
    }
    return weights;
}

uvec4 vector_of_b(line b, int vector) {
    if (!b.exists || vector >= params.vectors)
        return uvec4(0);
    return FORM == AB_GEMM_WEIGHT_ONLY ? floatBitsToUint(widened_quad(b, 4 * vector))
                                       : load_vector(AB_MATMUL_B, b.offset, vector);
}

void finish_element(int row, int column, float sum) {
    precise float y = sum * params.scale;
    if (is_present(AB_MATMUL_BIAS))
        y += load_real(AB_MATMUL_BIAS, DTYPE, column);
    float residual = 0;
    if (is_present(AB_MATMUL_RESIDUAL))
        residual = load_real(AB_MATMUL_RESIDUAL, DTYPE, offset_of(AB_MATMUL_RESIDUAL, row) + column);
    precise float result = apply_epilogue(params.epilogue, y, residual);
    store_real(DTYPE, row * params.columns + column, result);
}
