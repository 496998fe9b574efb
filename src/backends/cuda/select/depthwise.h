// Kernel selection for depthwise convolution. Every tile adds an output's taps in the same order, so the
// choice does not change its bits.
#ifndef AB_CUDA_DEPTHWISE_H
#define AB_CUDA_DEPTHWISE_H

#include "backends/cuda/select/selector.h"

// Whether the primitive is a convolution that the depthwise kernels run. That depends on the weights alone,
// because it decides their packed form.
bool ab_cuda_is_depthwise(const ab_primitive *primitive, const ab_layout *weights);

ab_cuda_select ab_cuda_select_depthwise;

#endif
