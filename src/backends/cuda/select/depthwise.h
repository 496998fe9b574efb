// Kernel selection for depthwise convolution. Every tile adds an output's taps in the same order, so the
// choice does not change its bits.
#ifndef AB_CUDA_DEPTHWISE_H
#define AB_CUDA_DEPTHWISE_H

#include "backends/cuda/select/selector.h"

// Whether the primitive is a convolution that the depthwise kernels run. That depends on the weights alone,
// because it decides their packed form, which has a row of channels for each tap.
bool ab_cuda_is_depthwise(const ab_primitive *primitive, const ab_layout *weights);

size_t ab_cuda_depthwise_weights_size(const ab_layout *weights);
void ab_cuda_pack_depthwise(const ab_layout *weights, const void *data, void *packed);

ab_cuda_select ab_cuda_select_depthwise;

#endif
