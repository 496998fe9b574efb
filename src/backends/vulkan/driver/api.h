// Vulkan's loader, opened at run time so that one build runs with or without it.
#ifndef AB_VULKAN_API_H
#define AB_VULKAN_API_H

#include <vulkan/vulkan_core.h>

#include "base/status.h"

// X(name without "vk")
// clang-format off
#define AB_VULKAN_INSTANCE_FUNCTIONS(X)                                                                      \
    X(DestroyInstance) X(EnumeratePhysicalDevices) X(EnumerateDeviceExtensionProperties)                     \
    X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceFeatures2) X(GetPhysicalDeviceMemoryProperties)       \
    X(GetPhysicalDeviceQueueFamilyProperties) X(CreateDevice) X(DestroyDevice) X(GetDeviceProcAddr)
#define AB_VULKAN_DEVICE_FUNCTIONS(X)                                                                        \
    X(DeviceWaitIdle) X(GetDeviceQueue) X(QueueSubmit)                                                       \
    X(CreateBuffer) X(DestroyBuffer) X(GetBufferMemoryRequirements) X(BindBufferMemory)                      \
    X(AllocateMemory) X(FreeMemory) X(MapMemory)                                                             \
    X(CreateSemaphore) X(DestroySemaphore) X(WaitSemaphores) X(GetSemaphoreCounterValue)                     \
    X(CreateQueryPool) X(DestroyQueryPool) X(GetQueryPoolResults)                                            \
    X(CreateShaderModule) X(DestroyShaderModule) X(CreateComputePipelines) X(DestroyPipeline)                \
    X(CreatePipelineCache) X(DestroyPipelineCache) X(GetPipelineCacheData)                                   \
    X(CreateDescriptorSetLayout) X(DestroyDescriptorSetLayout)                                               \
    X(CreatePipelineLayout) X(DestroyPipelineLayout)                                                         \
    X(CreateCommandPool) X(DestroyCommandPool) X(AllocateCommandBuffers)                                     \
    X(ResetCommandBuffer) X(BeginCommandBuffer) X(EndCommandBuffer)                                          \
    X(CmdBindPipeline) X(CmdPushDescriptorSetKHR) X(CmdDispatch) X(CmdPipelineBarrier)                       \
    X(CmdCopyBuffer) X(CmdUpdateBuffer) X(CmdResetQueryPool) X(CmdWriteTimestamp)
// clang-format on

typedef struct ab_vulkan_api {
    VkInstance instance;
    bool enumerates_portability;
    PFN_vkGetInstanceProcAddr GetInstanceProcAddr;
#define AB_VULKAN_FIELD(name) PFN_vk##name name;
    AB_VULKAN_INSTANCE_FUNCTIONS(AB_VULKAN_FIELD)
    AB_VULKAN_DEVICE_FUNCTIONS(AB_VULKAN_FIELD)
#undef AB_VULKAN_FIELD
} ab_vulkan_api;

// The first loads the loader and, through it, the drivers. The second makes the instance, which loads the
// layers, and finds its functions. Any obstacle gives AB_UNAVAILABLE, with a message of the form "cause.
// Remedy."
ab_status ab_vulkan_load(ab_vulkan_api *api);
ab_status ab_vulkan_create_instance(ab_vulkan_api *api);
ab_status ab_vulkan_find_device_functions(ab_vulkan_api *api, VkDevice device);

// Whether a device offers an extension; with VK_NULL_HANDLE, whether the loader does.
ab_status ab_vulkan_offers(const ab_vulkan_api *api, VkPhysicalDevice device, const char *extension,
                           bool *offered);

// Turns the result of `function` into a status.
ab_status ab_vulkan_status(const char *function, VkResult result);

#endif
