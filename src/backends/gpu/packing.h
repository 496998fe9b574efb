// Chooses among the packed forms that CUDA and Vulkan share, for the weights of a matmul or convolution.
#ifndef AB_GPU_PACKING_H
#define AB_GPU_PACKING_H

#include "primitives/step.h"

// `is_depthwise` says that the back end gives the primitive to its depthwise kernel. The size is 0 for an
// input that is not packed.
size_t ab_gpu_packed_size(const ab_primitive *primitive, int input, const ab_layout *layout,
                          bool is_depthwise);
void ab_gpu_pack(const ab_primitive *primitive, const ab_layout *layout, bool is_depthwise, const void *data,
                 void *packed);

#endif
