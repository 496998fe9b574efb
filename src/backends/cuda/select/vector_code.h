// Compiling an elementwise program to vector code, for kernels/elementwise/vectorized.cu.
#ifndef AB_CUDA_VECTOR_CODE_H
#define AB_CUDA_VECTOR_CODE_H

#include "backends/cuda/kernels/params.h"

// `layouts` are those of `ab_walk_of_elementwise`. It gives the code and the number of slots that it uses, or
// returns false if a value does not fit a float32, or the tensors do not fit 32-bit offsets.
bool ab_cuda_compile_vector_code(const ab_step *step, const ab_layout *layouts, ab_vector_code_args *code,
                                 int *slots);

#endif
