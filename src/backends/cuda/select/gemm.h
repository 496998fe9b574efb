// The steps in selecting a GEMM's kernel, for the primitives that add to a plain matmul or convolution.
#ifndef AB_CUDA_GEMM_H
#define AB_CUDA_GEMM_H

#include "backends/cuda/select/selector.h"

// A GEMM whose kernel is being selected. Both factors in `step` are K-major and vectorized.
typedef struct ab_cuda_gemm_draft {
    ab_step step;
    ab_gemm_args args;
    int64_t batch, rows, columns, vectors;
    bool convolution;
} ab_cuda_gemm_draft;

// These take an AB_MATMUL and an AB_CONV, whose factors may also be bytes. They add any calls that vectorize
// the factors. Each group of a convolution must have whole vectors of the input's channels.
ab_status ab_cuda_draft_matmul(ab_cuda_selector *selector, const ab_step *step, ab_cuda_gemm_draft *made);
ab_status ab_cuda_draft_conv(ab_cuda_selector *selector, const ab_step *step, ab_cuda_gemm_draft *made);

// Chooses the kernel. The caller may give the call further inputs, and then adds it.
ab_status ab_cuda_gemm_call(const ab_cuda_selector *selector, ab_cuda_gemm_draft *made, ab_cuda_call *call);

#endif
