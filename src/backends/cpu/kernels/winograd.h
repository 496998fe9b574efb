// 3 x 3 convolution by Winograd's F(2x2, 3x3): 16 multiplications for a tile of four outputs, in place of 36.
// Its constants are 1 and 1/2, so it rounds about as well as the direct sum, which larger tiles do not.
#ifndef AB_CPU_WINOGRAD_H
#define AB_CPU_WINOGRAD_H

#include "backends/cpu/kernels/window.h"

// Depends on the weights and the window alone, so the method never changes with the batch or the image.
bool ab_winograd_suits(const ab_conv_params *conv, const ab_layout *weights);

size_t ab_winograd_packed_size(const ab_simd *simd, const ab_layout *weights);
void ab_winograd_pack(const ab_simd *simd, const ab_layout *weights, const void *data, float *packed);

// For a step whose weights are in that form, and whose image has dense channels.
ab_kernel ab_plan_winograd;

#endif
