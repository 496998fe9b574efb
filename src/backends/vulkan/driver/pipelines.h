// The cache of compute pipelines. The driver compiles a variant of a shader when a program first needs it.
#ifndef AB_VULKAN_PIPELINES_H
#define AB_VULKAN_PIPELINES_H

#include "backends/vulkan/driver/disk_cache.h"
#include "backends/vulkan/shaders/params.h"
#include "base/array.h"
#include "os/thread.h"

typedef enum ab_vulkan_kernel {
    AB_SHADER_ATTENTION,
    AB_SHADER_PAD_ROWS,
    AB_SHADER_GEMM_COOPERATIVE,
    AB_SHADER_ATTENTION_COOPERATIVE,
    AB_SHADER_COPY,
    AB_SHADER_GEMM_SKINNY,
    AB_SHADER_ELEMENTWISE,
    AB_SHADER_GATHER,
    AB_SHADER_POOL,
    AB_SHADER_REDUCE,
    AB_SHADER_ROWWISE,
    AB_SHADER_SCAN,
    AB_SHADER_GEMM_TILED,
    AB_SHADER_GROUPED_CONV,
    AB_SHADER_DEPTHWISE,
    AB_SHADER_IM2ROW,
    AB_SHADER_ELEMENTWISE_RUNS,
    AB_SHADER_RECURRENT,
    AB_SHADER_COUNT
} ab_vulkan_kernel;

enum { AB_VULKAN_BINDINGS = AB_BINDING_PARAMS + 1 };

typedef struct ab_vulkan_tiling {
    uint32_t rows, columns;         // of a workgroup's tile
    uint32_t step;                  // the vectors along K that are in shared memory at once
    uint32_t bands, strips, slices; // how many subgroups divide M, N and K; threads, without matrix units
} ab_vulkan_tiling;

typedef struct ab_vulkan_variant {
    ab_vulkan_kernel kernel;
    ab_dtype dtype; // float32 or a half type; none for a kernel that takes its types from the frame
    int form;
    ab_vulkan_tiling tiling; // all 0 for a kernel without tiles
    uint32_t threads;        // in a workgroup, or 0 for AB_GROUP
} ab_vulkan_variant;

typedef struct ab_vulkan_pipelines {
    VkDescriptorSetLayout bindings;
    VkPipelineLayout layout;
    ab_vulkan_disk_cache kept;
    ab_mutex lock;
    AB_ARRAY(struct ab_vulkan_compiled) made; // guarded by `lock`
} ab_vulkan_pipelines;

extern const VkShaderModuleCreateInfo ab_vulkan_catalog[AB_SHADER_COUNT];

// `deinit` must follow `init`, even if that failed.
ab_status ab_vulkan_pipelines_init(ab_vulkan *vk);
void ab_vulkan_pipelines_deinit(ab_vulkan *vk);

// It lasts until the device closes.
ab_status ab_vulkan_pipeline(ab_vulkan *vk, ab_vulkan_variant variant, VkPipeline *pipeline);

static inline bool ab_vulkan_is_cooperative(ab_vulkan_kernel kernel) {
    return kernel == AB_SHADER_GEMM_COOPERATIVE || kernel == AB_SHADER_ATTENTION_COOPERATIVE;
}

static inline VkDescriptorType ab_vulkan_binding_type(uint32_t binding) {
    return binding == AB_BINDING_PARAMS ? VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER
                                        : VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
}

#endif
