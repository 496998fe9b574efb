// Groups: several devices of one back end behind one handle. A group has no driver, streams or memory of its
// own, and the engine gives a model a replica on each of its members.
#ifndef AB_DEVICE_LIFETIME_GROUP_H
#define AB_DEVICE_LIFETIME_GROUP_H

#include "device/device.h"

// The members are from 1 to AB_MAX_MEMBERS different single devices of one back end, and are retained.
ab_status ab_device_group_create(ab_device *const *members, size_t count, ab_device **device);

#endif
