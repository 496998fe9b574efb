// A program is a list of dispatches, and their parameters, which each launch writes into its scratch memory.
// So a program owns nothing on the device.
#ifndef AB_VULKAN_PROGRAM_H
#define AB_VULKAN_PROGRAM_H

#include "backends/vulkan/driver/pipelines.h"

// The part of a slot that is bound to a shader. The size is 0 for an unused binding.
typedef struct ab_vulkan_range {
    int32_t slot;
    size_t offset, size;
} ab_vulkan_range;

typedef struct ab_vulkan_dispatch {
    VkPipeline pipeline;
    uint32_t groups;
    bool follows_barrier;
    ab_vulkan_range ranges[AB_VULKAN_BINDINGS];
} ab_vulkan_dispatch;

typedef struct ab_vulkan_program {
    AB_ARRAY(ab_vulkan_dispatch) dispatches;
    AB_ARRAY(char) params;
    size_t params_offset; // in scratch memory
} ab_vulkan_program;

bool ab_vulkan_supports(const ab_primitive *primitive, ab_dtype dtype, const int64_t *widths);
size_t ab_vulkan_packed_size(ab_driver *driver, const ab_primitive *primitive, int input,
                             const ab_layout *layout);
void ab_vulkan_pack(ab_driver *driver, const ab_primitive *primitive, int input, const ab_layout *layout,
                    const void *data, void *packed);
ab_status ab_vulkan_program_create(ab_vulkan *vk, const ab_step *steps, size_t step_count,
                                   const ab_program_options *options, size_t *scratch_bytes,
                                   ab_program **program);
void ab_vulkan_program_destroy(ab_driver *driver, ab_program *program);

#endif
