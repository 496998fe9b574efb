// Opens devices by name: `ab_device_open` of the public API, and the choice that "auto" makes.
#ifndef AB_DEVICE_LIFETIME_OPEN_H
#define AB_DEVICE_LIFETIME_OPEN_H

#include "device/device.h"

// In a forked child, opens anew the device or group that the parent had, if its back end survives a fork.
ab_status ab_device_reopen(ab_device *inherited, ab_device **device);

#endif
