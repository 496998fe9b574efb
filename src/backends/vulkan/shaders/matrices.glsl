// What the kernels on a device's matrix units share. Their operands are float16, and their sums float32.
// Shared memory is declared as uvec4, whatever it holds, so that one array can be reused for several purposes.
#define FINE_FOR_FLOAT16
#define CONVERTS_TO_FLOAT16

// RoundingModeRTE for float16, so that the device's own conversion will do.
spirv_execution_mode(capabilities = [4467], 4462, 16);

layout(constant_id = AB_CONSTANT_M) const int M = 16;
layout(constant_id = AB_CONSTANT_N) const int N = 16;
layout(constant_id = AB_CONSTANT_K) const int K = 16;

#include "tiling.glsl"

#define LEFT coopmat<float16_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define RIGHT coopmat<float16_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define ACCUMULATOR coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor
