// Bringing the operands of GEMMs, convolutions and attention into the form that GPU kernels read.
#ifndef AB_GPU_OPERANDS_H
#define AB_GPU_OPERANDS_H

#include "backends/gpu/selector.h"

// Makes an operand vectorized (vectors.h). One that is not so already is copied to scratch memory by an
// extra launch, and `*operand` then names the copy. Afterwards no stride is negative, and every axis of size
// 1 but the last has stride 0.
ab_status ab_gpu_vectorize(ab_gpu_selector *selector, ab_operand *operand);

// Makes both factors of a matmul or an ungrouped convolution K-major and vectorized.
ab_status ab_gpu_vectorize_gemm(ab_gpu_selector *selector, ab_step *step);
// Makes Q, K and V vectorized.
ab_status ab_gpu_vectorize_attention(ab_gpu_selector *selector, ab_step *step);

// Whether every window of a convolution is a single pixel inside the image, which makes it a plain GEMM. If
// so, `*pixels` gets the output's N, H and W, with the strides at which those pixels lie in the input.
bool ab_gpu_is_pointwise(const ab_step *step, ab_layout *pixels);

#endif
