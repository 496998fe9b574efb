// The packed form of a weight-only matmul's B: a series of the panels that ab_packed_panel describes.
#ifndef AB_CPU_WEIGHT_ONLY_H
#define AB_CPU_WEIGHT_ONLY_H

#include "backends/cpu/kernels/kernel.h"

size_t ab_weight_only_packed_size(const ab_simd *simd, const ab_layout *b);
void ab_weight_only_pack(const ab_simd *simd, const ab_layout *b, const uint8_t *data, uint32_t *packed);

#endif
