// Choosing the tiles of the shaders that have them.
#ifndef AB_VULKAN_TILING_H
#define AB_VULKAN_TILING_H

#include "backends/vulkan/driver/pipelines.h"

typedef struct ab_vulkan_gemm_size {
    int64_t matrices, rows, columns;
    bool is_conv;   // the rows are windows of an image
    bool is_strict; // each sum must be one chain of FMAs
} ab_vulkan_gemm_size;

int64_t ab_vulkan_count_tiles(ab_vulkan_gemm_size size, ab_vulkan_tiling tiling);

// Gives a GEMM's variant the largest tile that leaves few multiprocessors idle, or else the smallest.
void ab_vulkan_choose_tiling(const ab_vulkan_chip *chip, ab_vulkan_gemm_size size,
                             ab_vulkan_variant *variant);

// The rows are a workgroup's queries, and the columns a block of keys.
ab_vulkan_tiling ab_vulkan_attention_tiling(const ab_vulkan_chip *chip);

#endif
