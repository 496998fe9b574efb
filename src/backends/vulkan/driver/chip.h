// Choosing a physical device, learning what it can do, and making a logical one of it.
#ifndef AB_VULKAN_CHIP_H
#define AB_VULKAN_CHIP_H

#include "backends/vulkan/driver/api.h"

enum { AB_VULKAN_MOST_QUEUES = 4 };
// The most that a workgroup uses. The threads are those of a shader without cooperative matrices.
enum { AB_COOPERATIVE_SUBGROUPS = 8, AB_VULKAN_MOST_THREADS = 256, AB_VULKAN_SHARED_BYTES = 32768 };

// The device's cooperative-matrix shape for float16 with float32 accumulators. It is all 0 if there is no
// usable one.
typedef struct ab_vulkan_matrices {
    uint32_t m, n, k, subgroup_size;
} ab_vulkan_matrices;

// What tells one driver's compiled pipelines from another's.
typedef struct ab_vulkan_driver_id {
    uint32_t vendor, device, version;
    uint8_t cache_uuid[VK_UUID_SIZE];
} ab_vulkan_driver_id;

typedef struct ab_vulkan_chip {
    VkPhysicalDevice physical;
    char name[VK_MAX_PHYSICAL_DEVICE_NAME_SIZE];
    ab_vulkan_driver_id driver;
    bool is_cpu;             // the driver computes on the CPU
    bool is_portability;     // it has VK_KHR_portability_subset, as MoltenVK does
    uint32_t family, queues; // one family serves for everything, so that buffers never change owners
    uint64_t tick_mask;      // the bits of a timestamp that count
    double tick_nanoseconds;
    size_t widest_binding, largest_buffer; // in bytes
    uint32_t multiprocessors;              // the SMs or compute units; a guess if the driver does not say
    int64_t most_iterations;               // the limit on one thread's loop iterations, over all its loops
    VkPhysicalDeviceMemoryProperties memory;
    size_t device_bytes;     // of its largest local heap
    bool maps_device_memory; // device memory is mapped if its type is host-visible
    bool imports_pages;      // it can import any whole pages of the host
    bool unmaps_at_exit;     // its destructors unmap memory that other threads may still be using
    ab_vulkan_matrices matrices;
} ab_vulkan_chip;

// Devices are numbered from the most capable kind on: separate GPUs, built-in ones, and last the CPU. One
// that is missing or lacks something is AB_UNAVAILABLE, as "cause. Remedy."
ab_status ab_vulkan_find_chip(const ab_vulkan_api *api, int ordinal, ab_vulkan_chip *chip);
ab_status ab_vulkan_create_device(const ab_vulkan_api *api, const ab_vulkan_chip *chip, VkDevice *device);

#endif
