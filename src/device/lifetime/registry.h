// The shared devices of the process. Callers that open a device with default options all get the same one.
#ifndef AB_DEVICE_LIFETIME_REGISTRY_H
#define AB_DEVICE_LIFETIME_REGISTRY_H

#include "device/device.h"

// Returns the shared device with a new reference, or NULL if there is none or it is being destroyed. A name
// that a list repeats has one for each repetition.
ab_device *ab_registry_find(const ab_backend *backend, int ordinal, int repetition);
// Shares a device that no other thread has seen yet. The registry holds no reference to it.
void ab_registry_add(ab_device *device, int repetition);
// Removes a device that is being destroyed. It does nothing to one that was never shared.
void ab_registry_remove(ab_device *device);

#endif
