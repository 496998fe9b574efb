// The packed form of an integer GEMM's weights: their vectorized rows, and then the total of each as int32.
#ifndef AB_CUDA_INTEGER_GEMM_H
#define AB_CUDA_INTEGER_GEMM_H

#include "primitives/step.h"

size_t ab_cuda_integer_weights_size(const ab_primitive *primitive, const ab_layout *weights);
void ab_cuda_pack_integers(const ab_primitive *primitive, const ab_layout *weights, const void *data,
                           void *packed);

#endif
