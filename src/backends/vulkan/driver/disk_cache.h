// Keeps the driver's compiled pipelines between runs, in a file for each device and version of the library.
// A file that is missing, stale, damaged or cannot be written costs only the time to compile.
#ifndef AB_VULKAN_DISK_CACHE_H
#define AB_VULKAN_DISK_CACHE_H

#include "backends/vulkan/driver/context.h"

typedef struct ab_vulkan_disk_cache {
    VkPipelineCache cache; // the driver does its locking
    char path[1024];       // empty if there is no folder for caches
    atomic_size_t
        known_bytes; // the size of its data when last read or written; relaxed, as it is only a hint
} ab_vulkan_disk_cache;

// `self` must be all zero. `deinit` may follow even if `init` failed, or never ran.
ab_status ab_vulkan_disk_cache_init(ab_vulkan *vk, ab_vulkan_disk_cache *self);
void ab_vulkan_disk_cache_deinit(ab_vulkan *vk, ab_vulkan_disk_cache *self);

// Rewrites the file if the cache has grown. Any thread may call it.
void ab_vulkan_disk_cache_save(ab_vulkan *vk, ab_vulkan_disk_cache *self);

#endif
