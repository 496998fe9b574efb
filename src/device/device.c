#include "device/device.h"

void ab_device_retain(ab_device *device) {
    ab_ref_retain(&device->ref);
}

void ab_device_release(ab_device *device) {
    if (device && !ab_device_inherited(device) && ab_ref_release(&device->ref))
        device->destroy(device);
}

ab_device *ab_device_member(const ab_device *device, size_t index) {
    if (index >= ab_device_member_count(device))
        return NULL;
    return device->group ? device->group->members[index] : (ab_device *)device;
}

ab_status ab_device_working_member(const ab_device *device, ab_device **member) {
    AB_TRY(ab_device_or_group_check(device));
    for (size_t i = 0; i < ab_device_member_count(device); i++)
        if (!ab_device_is_lost(*member = ab_device_member(device, i)))
            return AB_OK;
    *member = ab_device_member(device, 0);
    return device->backend->health((*member)->driver);
}

ab_status ab_device_health(ab_device *device) {
    ab_device *member;
    return ab_device_working_member(device, &member);
}

const char *ab_device_name(const ab_device *device) {
    return device->group ? device->group->name : device->name;
}

const char *ab_device_description(const ab_device *device) {
    return device->group ? device->group->description : device->info.description;
}

unsigned ab_thread_number(void) {
    static atomic_uint last;
    static _Thread_local unsigned number;
    if (!number) // relaxed: two threads with one number would only share a lock
        number = atomic_fetch_add_explicit(&last, 1, memory_order_relaxed) + 1;
    return number;
}
