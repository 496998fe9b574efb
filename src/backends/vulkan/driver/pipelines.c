#include "backends/vulkan/driver/pipelines.h"

#include <string.h>

#include "backends/vulkan/driver/registry.h"
#include "base/checked.h"

enum { CONSTANTS = AB_CONSTANT_TILING + sizeof(ab_vulkan_tiling) / sizeof(uint32_t) };

typedef struct ab_vulkan_compiled {
    ab_vulkan_variant variant;
    VkPipeline pipeline;
} compiled;

ab_status ab_vulkan_pipelines_init(ab_vulkan *vk) {
    ab_vulkan_pipelines *all = vk->pipelines;
    ab_mutex_init(&all->lock, AB_LOCK_LEAF);
    VkDescriptorSetLayoutBinding bindings[AB_VULKAN_BINDINGS];
    for (uint32_t i = 0; i < AB_VULKAN_BINDINGS; i++)
        bindings[i] = (VkDescriptorSetLayoutBinding){i, ab_vulkan_binding_type(i), 1,
                                                     VK_SHADER_STAGE_COMPUTE_BIT, NULL};
    VkDescriptorSetLayoutCreateInfo set = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                           .flags = VK_DESCRIPTOR_SET_LAYOUT_CREATE_PUSH_DESCRIPTOR_BIT_KHR,
                                           .bindingCount = AB_VULKAN_BINDINGS,
                                           .pBindings = bindings};
    AB_TRY(AB_VULKAN_CREATE(vk, DescriptorSetLayout, &set, &all->bindings));
    VkPipelineLayoutCreateInfo layout = {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                         .setLayoutCount = 1,
                                         .pSetLayouts = &all->bindings};
    AB_TRY(AB_VULKAN_CREATE(vk, PipelineLayout, &layout, &all->layout));
    return ab_vulkan_disk_cache_init(vk, &all->kept);
}

void ab_vulkan_pipelines_deinit(ab_vulkan *vk) {
    ab_vulkan_pipelines *all = vk->pipelines;
    for (size_t i = 0; i < all->made.count; i++)
        vk->api.DestroyPipeline(vk->device, all->made.items[i].pipeline, NULL);
    ab_free(all->made.items);
    ab_vulkan_disk_cache_deinit(vk, &all->kept);
    vk->api.DestroyPipelineLayout(vk->device, all->layout, NULL);
    vk->api.DestroyDescriptorSetLayout(vk->device, all->bindings, NULL);
    ab_mutex_deinit(&all->lock);
}

static ab_status specialise(ab_vulkan *vk, VkShaderModule module, ab_vulkan_variant variant,
                            VkPipeline *pipeline) {
    ab_vulkan_matrices matrices = vk->chip.matrices;
    uint32_t values[CONSTANTS] = {
        [AB_CONSTANT_DTYPE] = variant.dtype,
        [AB_CONSTANT_FORM] = (uint32_t)variant.form,
        [AB_CONSTANT_THREADS] = variant.threads ? variant.threads : AB_GROUP,
        [AB_CONSTANT_M] = matrices.m,
        [AB_CONSTANT_N] = matrices.n,
        [AB_CONSTANT_K] = matrices.k,
    };
    memcpy(values + AB_CONSTANT_TILING, &variant.tiling, sizeof variant.tiling);
    VkSpecializationMapEntry entries[CONSTANTS];
    for (uint32_t i = 0; i < CONSTANTS; i++)
        entries[i] = (VkSpecializationMapEntry){i, i * sizeof *values, sizeof *values};
    VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .flags = ab_vulkan_is_cooperative(variant.kernel)
                               ? VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT
                               : 0,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .module = module,
                  .pName = "main",
                  .pSpecializationInfo = &(VkSpecializationInfo){CONSTANTS, entries, sizeof values, values}},
        .layout = vk->pipelines->layout};
    return AB_VULKAN_CALL(vk, CreateComputePipelines, vk->device, vk->pipelines->kept.cache, 1, &info, NULL,
                          pipeline);
}

static ab_status compile(ab_vulkan *vk, ab_vulkan_variant variant, VkPipeline *pipeline) {
    if (ab_vulkan_calls_have_stopped()) // the exit should not wait for the rest of a program's kernels
        return AB_VULKAN_FAIL_EXITING();
    VkShaderModule module;
    AB_TRY(AB_VULKAN_CREATE(vk, ShaderModule, &ab_vulkan_catalog[variant.kernel], &module));
    ab_status status = specialise(vk, module, variant, pipeline);
    vk->api.DestroyShaderModule(vk->device, module, NULL);
    ab_vulkan_watch_exit();
    if (status == AB_OK)
        ab_vulkan_disk_cache_save(vk, &vk->pipelines->kept);
    return status;
}

static VkPipeline find_locked(const ab_vulkan_pipelines *all, ab_vulkan_variant variant) {
    AB_ASSERT_LOCKED(&all->lock);
    for (size_t i = 0; i < all->made.count; i++)
        if (memcmp(&all->made.items[i].variant, &variant, sizeof variant) == 0)
            return all->made.items[i].pipeline;
    return VK_NULL_HANDLE;
}

// No lock is held during the slow compilation. If two threads compile the same variant, the later result is
// dropped.
ab_status ab_vulkan_pipeline(ab_vulkan *vk, ab_vulkan_variant variant, VkPipeline *pipeline) {
    ab_vulkan_pipelines *all = vk->pipelines;
    ab_mutex_lock(&all->lock);
    *pipeline = find_locked(all, variant);
    ab_mutex_unlock(&all->lock);
    if (*pipeline)
        return AB_OK;
    compiled made = {variant, VK_NULL_HANDLE};
    AB_TRY(compile(vk, variant, &made.pipeline));
    ab_mutex_lock(&all->lock);
    ab_status status = find_locked(all, variant) ? AB_OK : AB_ARRAY_PUSH(&all->made, made);
    *pipeline = find_locked(all, variant);
    ab_mutex_unlock(&all->lock);
    if (*pipeline != made.pipeline)
        vk->api.DestroyPipeline(vk->device, made.pipeline, NULL);
    return status;
}
