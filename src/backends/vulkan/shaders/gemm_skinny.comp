// A GEMM with too few rows or columns for tiles, with a thread for each result.
#version 450
#extension GL_GOOGLE_include_directive : require
#define PARAMS ab_vulkan_gemm
#include "prelude.glsl"

#include "gemm.glsl"

void main() {
    int row = thread_number() / params.columns, column = thread_number() % params.columns;
    if (row >= frame.count)
        return;
    ivec3 a = row_of_a(row);
    int b = column_of_b(offset_of(AB_MATMUL_B, row), column);
    float sum = 0;
    for (int vector = 0; vector < params.vectors; vector++) {
        uvec4 left = vector_of_a(true, a + place_in_row(vector)), right = vector_of_b(b, column, vector);
        [[unroll]] for (int quad = 0; quad < VECTOR_QUADS; quad++)
            sum = add_products(sum, quad_of(left, quad), quad_of(right, quad));
    }
    precise float y = sum * params.scale;
    if (is_present(AB_MATMUL_BIAS))
        y += load_real(AB_MATMUL_BIAS, DTYPE, row / params.rows * params.bias_pitch + column);
    float residual = 0;
    if (is_present(AB_MATMUL_RESIDUAL))
        residual = load_real(AB_MATMUL_RESIDUAL, DTYPE, offset_of(AB_MATMUL_RESIDUAL, row) + column);
    store_real(DTYPE, offset_of(AB_BINDING_OUTPUT, row) + column, apply_epilogue(params.epilogue, y, residual));
}
