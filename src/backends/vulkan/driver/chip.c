#include "backends/vulkan/driver/chip.h"

#include <stdio.h>
#include <string.h>

#include "backends/vulkan/shaders/params.h"
#include "base/checked.h"
#include "os/system.h"

#define PORTABILITY_SUBSET "VK_KHR_portability_subset"
#define COOPERATIVE_MATRIX "VK_KHR_cooperative_matrix"

enum {
    MOST_DEVICES = 64,
    MOST_FAMILIES = 16,
    LLVMPIPE_ITERATIONS = 65535, // after this many, llvmpipe silently leaves every loop
    USUAL_MULTIPROCESSORS = 32,
    LEAST_SUBGROUP = 8, // for the cooperative kernels
    LARGEST_SUBGROUP = 64,
};

// The features that are asked for, in the chain that Vulkan takes. The last two are for cooperative matrices.
typedef struct features {
    VkPhysicalDeviceFeatures2 core;
    VkPhysicalDeviceVulkan11Features v11;
    VkPhysicalDeviceVulkan12Features v12;
#ifdef AB_VULKAN_COOPERATIVE
    VkPhysicalDeviceVulkan13Features v13;
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices;
#endif
} features;

#define REQUIRED_FEATURES(X)                                                                                 \
    X(core.features, shaderInt64)                                                                            \
    X(v11, storageBuffer16BitAccess)                                                                         \
    X(v12, storageBuffer8BitAccess) X(v12, uniformBufferStandardLayout) X(v12, timelineSemaphore)
#define COOPERATIVE_FEATURES(X)                                                                              \
    X(v12, shaderFloat16)                                                                                    \
    X(v12, vulkanMemoryModel) X(v13, computeFullSubgroups) X(matrices, cooperativeMatrix)
#define ENABLE(group, name) chain->group.name = VK_TRUE;

static void link_features(features *chain, bool cooperative) {
    *chain = (features){
        .core = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, .pNext = &chain->v11},
        .v11 = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES, .pNext = &chain->v12},
        .v12 = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES}};
    REQUIRED_FEATURES(ENABLE)
    if (!cooperative)
        return;
#ifdef AB_VULKAN_COOPERATIVE
    chain->v12.pNext = &chain->v13;
    chain->v13.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES;
    chain->v13.pNext = &chain->matrices;
    chain->matrices.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR;
    COOPERATIVE_FEATURES(ENABLE)
#endif
}

static VkPhysicalDeviceProperties properties_of(const ab_vulkan_api *api, VkPhysicalDevice device,
                                                void *more) {
    VkPhysicalDeviceProperties2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                       .pNext = more};
    api->GetPhysicalDeviceProperties2(device, &all);
    return all.properties;
}

static ab_status pick_device(const ab_vulkan_api *api, int ordinal, VkPhysicalDevice *picked) {
    static const VkPhysicalDeviceType kinds[] = {
        VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
        VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU, VK_PHYSICAL_DEVICE_TYPE_OTHER, VK_PHYSICAL_DEVICE_TYPE_CPU};
    VkPhysicalDevice devices[MOST_DEVICES];
    uint32_t count = MOST_DEVICES;
    if (api->EnumeratePhysicalDevices(api->instance, &count, devices) < VK_SUCCESS || count == 0)
        return AB_FAIL(AB_UNAVAILABLE,
                       "the Vulkan drivers find no device. Check that vulkaninfo lists one; a "
                       "container needs /dev/dri, or NVIDIA's \"graphics\" capability.");
    int number = 0;
    for (size_t kind = 0; kind < AB_COUNT_OF(kinds); kind++)
        for (uint32_t i = 0; i < count; i++)
            if (properties_of(api, devices[i], NULL).deviceType == kinds[kind] && number++ == ordinal) {
                *picked = devices[i];
                return AB_OK;
            }
    return AB_FAIL(
        AB_UNAVAILABLE,
        "there is no vulkan:%d, as the machine has %d and numbers them from 0. Use a lower number.", ordinal,
        number);
}

static ab_status lacks(const ab_vulkan_chip *chip, const char *what) {
    return AB_FAIL(AB_UNAVAILABLE, "the %s lacks %s. Update its driver, or use the device \"cpu\".",
                   chip->name, what);
}

static ab_status check_features(const ab_vulkan_api *api, ab_vulkan_chip *chip) {
    features chain;
    link_features(&chain, false);
    api->GetPhysicalDeviceFeatures2(chip->physical, &chain.core);
#define REQUIRE(group, name)                                                                                 \
    if (!chain.group.name)                                                                                   \
        return lacks(chip, #name);
    REQUIRED_FEATURES(REQUIRE)
    bool pushes = false;
    AB_TRY(ab_vulkan_offers(api, chip->physical, VK_KHR_PUSH_DESCRIPTOR_EXTENSION_NAME, &pushes));
    if (!pushes)
        return lacks(chip, VK_KHR_PUSH_DESCRIPTOR_EXTENSION_NAME);
    return ab_vulkan_offers(api, chip->physical, PORTABILITY_SUBSET, &chip->is_portability);
}

static bool is_switched_off(const char *part) {
    const char *parts = ab_environment("ABREAST_VULKAN_WITHOUT");
    return parts && strstr(parts, part);
}

// Scores a queue family. One without graphics is best, because on NVIDIA's chips only its queues run
// concurrently.
static uint32_t merit_of(VkQueueFamilyProperties family) {
    if (!(family.queueFlags & VK_QUEUE_COMPUTE_BIT) || family.timestampValidBits == 0)
        return 0;
    uint32_t queues = (uint32_t)ab_min(family.queueCount, AB_VULKAN_MOST_QUEUES);
    return 2 * queues + !(family.queueFlags & VK_QUEUE_GRAPHICS_BIT);
}

static ab_status choose_family(const ab_vulkan_api *api, ab_vulkan_chip *chip) {
    VkQueueFamilyProperties families[MOST_FAMILIES];
    uint32_t count = MOST_FAMILIES, most = is_switched_off("queues") ? 1 : AB_VULKAN_MOST_QUEUES, best = 0;
    api->GetPhysicalDeviceQueueFamilyProperties(chip->physical, &count, families);
    for (uint32_t i = 0; i < count; i++) {
        if (merit_of(families[i]) > best) {
            best = merit_of(families[i]);
            chip->family = i;
            chip->queues = (uint32_t)ab_min(families[i].queueCount, most);
            chip->tick_mask = UINT64_MAX >> (64 - families[i].timestampValidBits);
        }
    }
    return chip->queues > 0 ? AB_OK : lacks(chip, "a compute queue with timestamps");
}

#ifdef AB_VULKAN_COOPERATIVE
static bool divides_tile(uint32_t size) {
    return size == 8 || size == 16;
}

static bool will_do(const VkCooperativeMatrixPropertiesKHR *form) {
    return form->AType == VK_COMPONENT_TYPE_FLOAT16_KHR && form->BType == VK_COMPONENT_TYPE_FLOAT16_KHR &&
           form->CType == VK_COMPONENT_TYPE_FLOAT32_KHR &&
           form->ResultType == VK_COMPONENT_TYPE_FLOAT32_KHR && form->scope == VK_SCOPE_SUBGROUP_KHR &&
           !form->saturatingAccumulation && divides_tile(form->MSize) && divides_tile(form->NSize) &&
           divides_tile(form->KSize);
}

// Drivers list their fastest forms first.
static ab_status find_matrices(const ab_vulkan_api *api, ab_vulkan_chip *chip, uint32_t subgroup_size) {
    enum { MOST_FORMS = 128 };
    bool offered = false;
    AB_TRY(ab_vulkan_offers(api, chip->physical, COOPERATIVE_MATRIX, &offered));
    PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR list =
        (PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR)api->GetInstanceProcAddr(
            api->instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
    if (!offered || !list)
        return AB_OK;
    features chain;
    link_features(&chain, true);
    api->GetPhysicalDeviceFeatures2(chip->physical, &chain.core);
#define HAS(group, name) &&chain.group.name
    VkCooperativeMatrixPropertiesKHR forms[MOST_FORMS];
    uint32_t count = MOST_FORMS;
    for (uint32_t i = 0; i < count; i++)
        forms[i] =
            (VkCooperativeMatrixPropertiesKHR){.sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR};
    bool usable = list(chip->physical, &count, forms) >= VK_SUCCESS COOPERATIVE_FEATURES(HAS);
    for (uint32_t i = 0; usable && i < count && !chip->matrices.m; i++)
        if (will_do(&forms[i]))
            chip->matrices =
                (ab_vulkan_matrices){forms[i].MSize, forms[i].NSize, forms[i].KSize, subgroup_size};
    return AB_OK;
}
#else
static ab_status find_matrices(const ab_vulkan_api *api, ab_vulkan_chip *chip, uint32_t subgroup_size) {
    (void)api, (void)chip, (void)subgroup_size;
    return AB_OK;
}
#endif

static bool suits_cooperative_kernels(const VkPhysicalDeviceProperties *core,
                                      const VkPhysicalDeviceVulkan11Properties *v11,
                                      const VkPhysicalDeviceVulkan12Properties *v12) {
    uint32_t threads = AB_COOPERATIVE_SUBGROUPS * v11->subgroupSize;
    return core->apiVersion >= VK_API_VERSION_1_3 && v11->subgroupSize >= LEAST_SUBGROUP &&
           v11->subgroupSize <= LARGEST_SUBGROUP &&
           v11->subgroupSupportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT &&
           core->limits.maxComputeWorkGroupInvocations >= threads &&
           core->limits.maxComputeWorkGroupSize[0] >= threads && v12->shaderRoundingModeRTEFloat16;
}

static ab_status count_multiprocessors(const ab_vulkan_api *api, ab_vulkan_chip *chip) {
    VkPhysicalDeviceShaderSMBuiltinsPropertiesNV told = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV};
    bool tells = false;
    AB_TRY(ab_vulkan_offers(api, chip->physical, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME, &tells));
    if (tells)
        properties_of(api, chip->physical, &told);
    chip->multiprocessors = told.shaderSMCount ? told.shaderSMCount : USUAL_MULTIPROCESSORS;
    return AB_OK;
}

static ab_status check_imports(const ab_vulkan_api *api, ab_vulkan_chip *chip) {
    VkPhysicalDeviceExternalMemoryHostPropertiesEXT told = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_MEMORY_HOST_PROPERTIES_EXT};
    bool offered = false;
    AB_TRY(ab_vulkan_offers(api, chip->physical, VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME, &offered));
    if (offered)
        properties_of(api, chip->physical, &told);
    chip->imports_pages =
        offered && told.minImportedHostPointerAlignment <= ab_page_size() && !is_switched_off("pages");
    return AB_OK;
}

static ab_status read_limits(const ab_vulkan_api *api, ab_vulkan_chip *chip) {
    VkPhysicalDeviceVulkan12Properties v12 = {.sType =
                                                  VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
    VkPhysicalDeviceVulkan11Properties v11 = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES, .pNext = &v12};
    VkPhysicalDeviceProperties core = properties_of(api, chip->physical, &v11);
    if (!v12.shaderSignedZeroInfNanPreserveFloat32)
        return lacks(chip, "shaderSignedZeroInfNanPreserveFloat32");
    if (core.limits.maxPerStageDescriptorStorageBuffers < AB_BINDING_PARAMS)
        return lacks(chip, "ten storage buffers for a kernel");
    if (core.limits.maxComputeSharedMemorySize < AB_VULKAN_SHARED_BYTES ||
        ab_min(core.limits.maxComputeWorkGroupInvocations, core.limits.maxComputeWorkGroupSize[0]) <
            AB_VULKAN_MOST_THREADS)
        return lacks(chip, "workgroups of 256 threads with 32 KB of shared memory");
    chip->is_cpu = core.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
    chip->tick_nanoseconds = core.limits.timestampPeriod;
    chip->widest_binding =
        (size_t)ab_min(core.limits.maxStorageBufferRange, INT32_MAX); // kernels count in 32 bits
    chip->largest_buffer =
        v11.maxMemoryAllocationSize - 2 * ab_page_size(); // pinned memory is rounded to pages
    chip->driver = (ab_vulkan_driver_id){core.vendorID, core.deviceID, core.driverVersion, {0}};
    memcpy(chip->driver.cache_uuid, core.pipelineCacheUUID, VK_UUID_SIZE);
    chip->most_iterations = v12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE ? LLVMPIPE_ITERATIONS : INT64_MAX;
    chip->unmaps_at_exit = v12.driverID == VK_DRIVER_ID_NVIDIA_PROPRIETARY;
    AB_TRY(check_imports(api, chip));
    AB_TRY(count_multiprocessors(api, chip));
    // Metal's matrices have a size fixed in the source, so these kernels would not translate.
    bool fits = !chip->is_portability && suits_cooperative_kernels(&core, &v11, &v12);
    return fits && !is_switched_off("matrices") ? find_matrices(api, chip, v11.subgroupSize) : AB_OK;
}

static size_t largest_heap(const VkPhysicalDeviceMemoryProperties *memory) {
    VkDeviceSize bytes = 0;
    for (const VkMemoryHeap *heap = memory->memoryHeaps; heap < memory->memoryHeaps + memory->memoryHeapCount;
         heap++)
        if (heap->flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT && heap->size > bytes)
            bytes = heap->size;
    return bytes;
}

ab_status ab_vulkan_find_chip(const ab_vulkan_api *api, int ordinal, ab_vulkan_chip *chip) {
    AB_TRY(pick_device(api, ordinal, &chip->physical));
    VkPhysicalDeviceProperties core = properties_of(api, chip->physical, NULL);
    snprintf(chip->name, sizeof chip->name, "%.200s%s", core.deviceName, // abreast doctor reads the suffix
             core.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU ? " software driver" : "");
    if (core.apiVersion < VK_API_VERSION_1_2)
        return lacks(chip, "Vulkan 1.2");
    AB_TRY(check_features(api, chip));
    AB_TRY(choose_family(api, chip));
    api->GetPhysicalDeviceMemoryProperties(chip->physical, &chip->memory);
    chip->device_bytes = largest_heap(&chip->memory);
    chip->maps_device_memory = !is_switched_off("mapping");
    return read_limits(api, chip);
}

ab_status ab_vulkan_create_device(const ab_vulkan_api *api, const ab_vulkan_chip *chip, VkDevice *device) {
    static const float priorities[AB_VULKAN_MOST_QUEUES] = {0.5F, 0.5F, 0.5F, 0.5F};
    const char *extensions[4] = {VK_KHR_PUSH_DESCRIPTOR_EXTENSION_NAME};
    uint32_t extension_count = 1;
    if (chip->is_portability)
        extensions[extension_count++] = PORTABILITY_SUBSET;
    if (chip->imports_pages)
        extensions[extension_count++] = VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME;
    if (chip->matrices.m)
        extensions[extension_count++] = COOPERATIVE_MATRIX;
    features chain;
    link_features(&chain, chip->matrices.m > 0);
    VkDeviceQueueCreateInfo queues = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = chip->family,
                                      .queueCount = chip->queues,
                                      .pQueuePriorities = priorities};
    VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                               .pNext = &chain.core,
                               .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queues,
                               .enabledExtensionCount = extension_count,
                               .ppEnabledExtensionNames = extensions};
    VkDevice made = VK_NULL_HANDLE;
    VkResult result = api->CreateDevice(chip->physical, &info, NULL, &made);
    if (result == VK_SUCCESS)
        *device = made;
    if (result == VK_SUCCESS || result == VK_ERROR_OUT_OF_HOST_MEMORY)
        return ab_vulkan_status("vkCreateDevice", result);
    return AB_FAIL(
        AB_UNAVAILABLE,
        "the %s cannot be used (Vulkan error %d). See whether other processes hold it or its memory.",
        chip->name, (int)result);
}
