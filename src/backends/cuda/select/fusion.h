// With few rows, as in a decoder's step, each kernel takes little longer than its launch. So some neighbours
// share one. This is done on calls and not in the graph, since only here are the number of rows and the
// kernels known. Rounding to FP8 also moves into the kernel before it.
#ifndef AB_CUDA_FUSION_H
#define AB_CUDA_FUSION_H

#include "backends/cuda/select/selector.h"

// Merges those calls of the program, and has each skinny GEMM prefetch the next one's weights.
void ab_cuda_fuse_calls(ab_cuda_selector *selector);

#endif
