// The weights of a depthwise convolution, whose packed form has a vectorized row of channels for each tap.
#ifndef AB_GPU_DEPTHWISE_H
#define AB_GPU_DEPTHWISE_H

#include "backends/gpu/selector.h"

// Whether the primitive is a convolution in which each channel is a group of its own.
bool ab_gpu_is_depthwise(const ab_primitive *primitive, const ab_layout *weights);

size_t ab_gpu_depthwise_weights_size(const ab_layout *weights);
void ab_gpu_pack_depthwise(const ab_layout *weights, const void *data, void *packed);

// Vectorizes the image and the weights, and leaves the latter as a matrix of taps by channels.
ab_status ab_gpu_vectorize_depthwise(ab_gpu_selector *selector, ab_step *step);

#endif
