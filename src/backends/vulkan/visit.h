// Every call into Vulkan is part of a visit, which is a release scope and holds off the process's exit.
//
// Drivers and layers have destructors that run at exit, and crash any thread that is still inside them. So an
// exit handler of ours, which runs before those, waits for the visits and the work under way. It refuses all
// later ones.
#ifndef AB_VULKAN_VISIT_H
#define AB_VULKAN_VISIT_H

#include "backends/vulkan/api.h"
#include "base/list.h"
#include "base/scope.h"

typedef struct ab_vulkan_visit {
    ab_scope_frame scope;
    int cancel;
} ab_vulkan_visit;

// False once the process is exiting.
bool ab_vulkan_arrive(ab_vulkan_visit *visit);
void ab_vulkan_depart(ab_vulkan_visit *visit);

// A device whose work must end before the process does.
typedef struct ab_vulkan_resident {
    ab_list link; // guarded by the lock in visit.c
    const ab_vulkan_api *api;
    VkDevice device;
} ab_vulkan_resident;

// Both during a visit.
void ab_vulkan_enlist(ab_vulkan_resident *resident);
void ab_vulkan_delist(ab_vulkan_resident *resident);

// Exit handlers run newest first, so this follows whatever may make a driver add its own.
void ab_vulkan_watch_exit(void);

#endif
