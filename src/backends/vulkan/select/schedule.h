// Orders a program's dispatches so that independent ones, such as the two directions of a recurrent layer,
// run side by side with no barrier between them.
#ifndef AB_VULKAN_SCHEDULE_H
#define AB_VULKAN_SCHEDULE_H

#include "backends/vulkan/select/program.h"

// Moves each dispatch up to the first barrier that it needs, and sets `follows_barrier`.
void ab_vulkan_schedule(ab_vulkan_dispatch *dispatches, size_t count);

#endif
