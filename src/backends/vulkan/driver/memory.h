// Buffers. Core Vulkan gives them no addresses, so each gets a range of handle values, and a place is looked
// up by its handle plus its offset. A place that lies in no buffer is an error, and never reaches the driver.
#ifndef AB_VULKAN_MEMORY_H
#define AB_VULKAN_MEMORY_H

#include "backends/vulkan/driver/context.h"
#include "base/array.h"
#include "os/thread.h"

typedef struct ab_vulkan_buffers {
    ab_mutex lock;
    AB_ARRAY(struct ab_vulkan_buffer) sorted; // guarded by `lock`
    uint64_t next_handle;                     // guarded by `lock`
} ab_vulkan_buffers;

// An ab_place, resolved to a Vulkan buffer.
typedef struct ab_vulkan_location {
    VkBuffer buffer;
    size_t offset, room; // bytes before it, and from it on
    char *mapped;        // where the host can write it; NULL if it cannot
    bool is_cached;      // the host can also read it there, at a good speed
} ab_vulkan_location;

void ab_vulkan_buffers_init(ab_vulkan_buffers *buffers);
void ab_vulkan_buffers_deinit(ab_vulkan_buffers *buffers);

// Returns the best of the `allowed` memory types. Device memory comes from the largest local heap, and so
// never from the 256 MB window (BAR) that the host can see. Vulkan guarantees a type of each kind.
uint32_t ab_vulkan_memory_type(const ab_vulkan_chip *chip, ab_memory memory, uint32_t allowed);

// Fails unless `bytes` from `place` on lie in one buffer.
ab_status ab_vulkan_locate(ab_vulkan *vk, ab_place place, size_t bytes, ab_vulkan_location *location);

ab_status ab_vulkan_buffer_create(ab_vulkan *vk, ab_memory memory, size_t size, ab_buffer *buffer);
// Each part is a Vulkan buffer, and their ranges of handles adjoin.
ab_status ab_vulkan_buffer_create_in_parts(ab_vulkan *vk, size_t size, const size_t *part_ends,
                                           ab_buffer *buffer);
void ab_vulkan_buffer_destroy(ab_driver *driver, ab_memory memory, const ab_buffer *buffer);

#endif
