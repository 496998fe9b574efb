// Kernel selection for small products of two activations.
#ifndef AB_CUDA_STRIDED_MATMUL_H
#define AB_CUDA_STRIDED_MATMUL_H

#include "backends/cuda/select/selector.h"

bool ab_cuda_suits_strided_matmul(const ab_cuda_selector *selector, const ab_step *step);
ab_cuda_select ab_cuda_select_strided_matmul;

#endif
