// Recognising the elementwise programs that kernels/elementwise/affine.cu computes.
#ifndef AB_CUDA_AFFINE_H
#define AB_CUDA_AFFINE_H

#include "backends/cuda/kernels/params.h"

// `layouts` are those of `ab_walk_of_elementwise`, and must suit vector code. Returns false if the step has
// another form.
bool ab_cuda_match_affine(const ab_step *step, const ab_layout *layouts, ab_affine_args *args);

#endif
