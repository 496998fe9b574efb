// Matmuls in AB_MATH_MODE_FLOAT8. The weights are rounded when they are packed, and A by a kernel of its own,
// unless the one that makes A can do that too (fusion.c).
//
// The packed form has vectorized rows of E4M3, then the greatest Euclidean norm of any in a vector of its
// own, and then their scales as bfloat16.
#ifndef AB_CUDA_FLOAT8_GEMM_H
#define AB_CUDA_FLOAT8_GEMM_H

#include "backends/cuda/select/selector.h"

size_t ab_cuda_float8_weights_size(const ab_layout *weights);
void ab_cuda_pack_float8(const ab_layout *weights, const void *data, void *packed);

ab_cuda_select ab_cuda_select_float8_matmul;

#endif
