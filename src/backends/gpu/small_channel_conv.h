// Convolutions over so few channels, as in the first layer of most vision models, that a vector for each
// pixel would be mostly padding. An im2row kernel first joins the taps of each window row into one wide
// pixel. What remains is a convolution whose window is one column of such pixels.
#ifndef AB_GPU_SMALL_CHANNEL_CONV_H
#define AB_GPU_SMALL_CHANNEL_CONV_H

#include "backends/gpu/selector.h"

// This depends on the weights alone, because it decides their packed form.
bool ab_gpu_is_small_channel_conv(const ab_primitive *primitive, const ab_layout *weights);

// These give the layout of the weights after im2row, and write their packed form.
ab_layout ab_gpu_im2row_weights(const ab_layout *weights);
void ab_gpu_pack_im2row(const ab_layout *weights, const void *data, void *packed);

// Rewrites `conv` as the convolution that remains. Returns the im2row kernel's operands, with the original
// window.
ab_step ab_gpu_split_off_im2row(ab_gpu_selector *selector, ab_step *conv);

#endif
