// The process's open devices. All who open the same device share one context, and so its compiled shaders.
//
// Drivers and layers have destructors that run at exit, and crash any thread that is still inside them. So
// this file also stops all calls, and waits for the devices to go idle, before those destructors run.
#ifndef AB_VULKAN_REGISTRY_H
#define AB_VULKAN_REGISTRY_H

#include "backends/vulkan/driver/context.h"

// These three are called under a call guard. `acquire` returns NULL unless that device is open and not lost.
// `release` returns true to the last holder, who must then close the device.
ab_vulkan *ab_vulkan_registry_acquire(int ordinal);
void ab_vulkan_registry_add(ab_vulkan *vk, int ordinal);
bool ab_vulkan_registry_release(ab_vulkan *vk);

// These are for the exits that `ab_before_exit_handlers` does not see. The first registers an exit handler,
// which runs before those that exist by now, so call it after anything that may load a part of the driver.
void ab_vulkan_watch_exit(void);
// The second covers those that the loaded drivers and layers register later, as a compiler does in the midst
// of its first kernel, and those of any library that a call into Vulkan loads.
void ab_vulkan_watch_drivers(void);

#endif
