#include "backends/vulkan/driver.h"

enum { BINDINGS = AB_BINDING_PARAMS + 1, CONSTANTS = AB_CONSTANT_K + 1 };

ab_status ab_vulkan_pipelines_init(ab_vulkan *vk) {
    ab_vulkan_pipelines *all = &vk->pipelines;
    ab_mutex_init(&all->lock, AB_LOCK_LEAF);
    VkDescriptorSetLayoutBinding bindings[BINDINGS];
    for (uint32_t i = 0; i < BINDINGS; i++)
        bindings[i] = (VkDescriptorSetLayoutBinding){i, ab_vulkan_binding_type(i), 1,
                                                     VK_SHADER_STAGE_COMPUTE_BIT, NULL};
    VkDescriptorSetLayoutCreateInfo set = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                           .flags = VK_DESCRIPTOR_SET_LAYOUT_CREATE_PUSH_DESCRIPTOR_BIT_KHR,
                                           .bindingCount = BINDINGS,
                                           .pBindings = bindings};
    AB_TRY(AB_VULKAN_CREATE(vk, DescriptorSetLayout, &set, &all->bindings));
    VkPipelineLayoutCreateInfo layout = {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                         .setLayoutCount = 1,
                                         .pSetLayouts = &all->bindings};
    return AB_VULKAN_CREATE(vk, PipelineLayout, &layout, &all->layout);
}

void ab_vulkan_pipelines_deinit(ab_vulkan *vk) {
    ab_vulkan_pipelines *all = &vk->pipelines;
    for (int kernel = 0; kernel < AB_SHADER_COUNT; kernel++)
        for (int type = 0; type < AB_SHADER_TYPES; type++)
            for (int form = 0; form < AB_SHADER_FORMS; form++)
                vk->api.DestroyPipeline(vk->device, all->made[kernel][type][form], NULL);
    vk->api.DestroyPipelineLayout(vk->device, all->layout, NULL);
    vk->api.DestroyDescriptorSetLayout(vk->device, all->bindings, NULL);
    ab_mutex_deinit(&all->lock);
}

static ab_status specialise(ab_vulkan *vk, VkShaderModule module, ab_vulkan_variant variant,
                            VkPipeline *pipeline) {
    ab_vulkan_matrices matrices = vk->chip.matrices;
    bool cooperative = variant.kernel == AB_SHADER_COOPERATIVE;
    const uint32_t values[CONSTANTS] = {
        [AB_CONSTANT_DTYPE] = variant.dtype,
        [AB_CONSTANT_FORM] = (uint32_t)variant.form,
        [AB_CONSTANT_THREADS] = cooperative ? AB_TILE_SUBGROUPS * matrices.subgroup_size : AB_GROUP,
        [AB_CONSTANT_M] = matrices.m,
        [AB_CONSTANT_N] = matrices.n,
        [AB_CONSTANT_K] = matrices.k,
    };
    VkSpecializationMapEntry entries[CONSTANTS];
    for (uint32_t i = 0; i < CONSTANTS; i++)
        entries[i] = (VkSpecializationMapEntry){i, i * sizeof *values, sizeof *values};
    VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .flags = cooperative ? VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT : 0,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .module = module,
                  .pName = "main",
                  .pSpecializationInfo = &(VkSpecializationInfo){CONSTANTS, entries, sizeof values, values}},
        .layout = vk->pipelines.layout};
    return AB_VULKAN_CALL(vk, CreateComputePipelines, vk->device, VK_NULL_HANDLE, 1, &info, NULL, pipeline);
}

static ab_status compile(ab_vulkan *vk, ab_vulkan_variant variant, VkPipeline *pipeline) {
    VkShaderModule module;
    AB_TRY(AB_VULKAN_CREATE(vk, ShaderModule, &ab_vulkan_catalog[variant.kernel], &module));
    ab_status status = specialise(vk, module, variant, pipeline);
    vk->api.DestroyShaderModule(vk->device, module, NULL);
    ab_vulkan_watch_exit();
    return status;
}

// Puts `offered` in the variant's place if that is empty, and returns what is there.
static VkPipeline settle(ab_vulkan_pipelines *all, ab_vulkan_variant variant, VkPipeline offered) {
    int type = variant.dtype == AB_FLOAT16 ? 1 : variant.dtype == AB_BFLOAT16 ? 2 : 0;
    ab_mutex_lock(&all->lock);
    VkPipeline *place = &all->made[variant.kernel][type][variant.form];
    VkPipeline settled = *place = *place ? *place : offered;
    ab_mutex_unlock(&all->lock);
    return settled;
}

// Compiling is too slow to hold a lock for. If two threads do it at once, the later one's work is dropped.
ab_status ab_vulkan_pipeline(ab_vulkan *vk, ab_vulkan_variant variant, VkPipeline *pipeline) {
    VkPipeline made = VK_NULL_HANDLE;
    if ((*pipeline = settle(&vk->pipelines, variant, VK_NULL_HANDLE)))
        return AB_OK;
    AB_TRY(compile(vk, variant, &made));
    if ((*pipeline = settle(&vk->pipelines, variant, made)) != made)
        vk->api.DestroyPipeline(vk->device, made, NULL);
    return AB_OK;
}
