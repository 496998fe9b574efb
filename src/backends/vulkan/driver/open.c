#include "backends/vulkan/driver/open.h"

#include <stdio.h>

#include "backends/vulkan/driver/memory.h"
#include "backends/vulkan/driver/pipelines.h"
#include "backends/vulkan/driver/registry.h"
#include "backends/vulkan/driver/timeline.h"

enum { GPU_LANES = 4, CPU_LANES = 2 };

// One allocation holds the context and the parts that it points to.
typedef struct opened_device {
    ab_vulkan vk;
    ab_vulkan_buffers buffers;
    ab_vulkan_pipelines pipelines;
    ab_vulkan_timelines timelines;
} opened_device;

// Where the system lets a driver's exit handlers get ahead of this library's, an exit may have destroyed its
// static objects by now. So the opening must then go no further.
static ab_status keep_ahead_of_drivers(void) {
    ab_vulkan_watch_exit();
    ab_vulkan_watch_drivers();
    return ab_vulkan_calls_have_stopped() ? AB_VULKAN_FAIL_EXITING() : AB_OK;
}

static ab_status start(ab_vulkan *vk, int ordinal) {
    AB_TRY(keep_ahead_of_drivers());
    AB_TRY(ab_vulkan_load(&vk->api));
    AB_TRY(keep_ahead_of_drivers());
    AB_TRY(ab_vulkan_create_instance(&vk->api));
    AB_TRY(keep_ahead_of_drivers());
    AB_TRY(ab_vulkan_find_chip(&vk->api, ordinal, &vk->chip));
    AB_TRY(ab_vulkan_create_device(&vk->api, &vk->chip, &vk->device));
    AB_TRY(ab_vulkan_find_device_functions(&vk->api, vk->device));
    ab_vulkan_timelines_init(vk);
    return ab_vulkan_pipelines_init(vk);
}

// Also undoes a `start` that failed part of the way. The caller holds a call guard.
static void stop(ab_vulkan *vk) {
    if (vk->timelines->queues[0].queue) {
        ab_vulkan_pipelines_deinit(vk);
        ab_vulkan_timelines_deinit(vk);
    }
    if (vk->device)
        vk->api.DestroyDevice(vk->device, NULL);
    if (vk->api.DestroyInstance)
        vk->api.DestroyInstance(vk->api.instance, NULL);
    ab_vulkan_buffers_deinit(vk->buffers);
    ab_free((opened_device *)vk);
}

static ab_status create(int ordinal, ab_vulkan **vk) {
    opened_device *whole = AB_NEW(opened_device);
    if (!whole)
        return AB_FAIL_NO_MEMORY();
    ab_vulkan *made = &whole->vk;
    made->buffers = &whole->buffers;
    made->pipelines = &whole->pipelines;
    made->timelines = &whole->timelines;
    atomic_init(&made->lost, false);
    ab_vulkan_buffers_init(made->buffers);
    ab_status status = start(made, ordinal);
    if (status != AB_OK) {
        if (!ab_vulkan_calls_have_stopped()) // the driver's or a layer's static objects may be gone
            stop(made);
        return status;
    }
    ab_vulkan_registry_add(made, ordinal);
    *vk = made;
    return AB_OK;
}

ab_status ab_vulkan_open(int ordinal, ab_driver_info *info, ab_driver **driver) {
    ab_vulkan *vk = ab_vulkan_registry_acquire(ordinal);
    if (!vk)
        AB_TRY(create(ordinal, &vk));
    *info = ab_gpu_info(vk->chip.is_cpu ? CPU_LANES : GPU_LANES, vk->chip.device_bytes);
    info->largest_buffer = vk->chip.largest_buffer;
    snprintf(info->description, sizeof info->description, "%.96s%s", vk->chip.name,
             vk->chip.matrices.m ? ", cooperative matrices" : "");
    *driver = (ab_driver *)vk;
    return AB_OK;
}

void ab_vulkan_close(ab_driver *driver) {
    ab_vulkan_call_guard guard;
    if (!ab_vulkan_call_enter(&guard))
        return;
    if (ab_vulkan_registry_release((ab_vulkan *)driver))
        stop((ab_vulkan *)driver);
    ab_vulkan_call_leave(&guard);
}
