// A marker is a point on a timeline. Recording one submits nothing, unless it is timed.
#ifndef AB_VULKAN_MARKER_H
#define AB_VULKAN_MARKER_H

#include "backends/vulkan/queue.h"

typedef struct ab_vulkan_marker {
    ab_mutex lock;
    ab_vulkan_point point; // guarded by `lock`
    VkQueryPool clock;     // null unless it is timed
} ab_vulkan_marker;

ab_status ab_vulkan_marker_create(ab_vulkan *vk, bool timed, ab_marker **marker);
void ab_vulkan_marker_destroy(ab_driver *driver, ab_marker *marker);
ab_status ab_vulkan_marker_record(ab_vulkan *vk, ab_vulkan_marker *marker, ab_vulkan_queue *queue);
ab_status ab_vulkan_marker_wait(ab_vulkan *vk, ab_vulkan_marker *marker, ab_time deadline);
ab_status ab_vulkan_marker_elapsed(ab_vulkan *vk, ab_vulkan_marker *from, ab_vulkan_marker *to,
                                   int64_t *nanoseconds);
ab_status ab_vulkan_queue_wait(ab_vulkan *vk, ab_vulkan_queue *queue, ab_vulkan_marker *marker);

#endif
