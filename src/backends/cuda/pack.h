// The form in which products take their weights: a row for each output column or channel, along the summed
// axis. A matrix's rows, and each pixel of a filter, are padded with zeros to whole chunks.
#ifndef AB_CUDA_PACK_H
#define AB_CUDA_PACK_H

#include "device/backend.h"

size_t ab_cuda_packed_size(ab_driver *driver, const ab_primitive *primitive, int input,
                           const ab_layout *layout);
void ab_cuda_pack(ab_driver *driver, const ab_primitive *primitive, int input, const ab_layout *layout,
                  const void *data, void *packed);

// A product's B or a convolution's weights, with the summed axis last. If they are packed, the strides and
// the padded width are those of that form.
ab_operand ab_cuda_weight_rows(ab_primitive_kind kind, const ab_operand *weights);

#endif
