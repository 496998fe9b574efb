#include "device/lifetime/registry.h"

static ab_mutex registry_lock = AB_MUTEX_INIT(AB_LOCK_REGISTRY);
static ab_device *shared_devices; // guarded by `registry_lock`; holds no references

static void reset_in_child(void) {
    ab_mutex_init(&registry_lock, AB_LOCK_REGISTRY);
    shared_devices = NULL;
}

__attribute__((constructor)) static void watch_forks(void) {
    ab_fork_watch(NULL, NULL, reset_in_child);
}

ab_device *ab_registry_find(const ab_backend *backend, int ordinal, int repetition) {
    ab_mutex_lock(&registry_lock);
    ab_device *device = shared_devices;
    while (device && !(device->backend == backend && device->ordinal == ordinal &&
                       device->repetition == repetition && ab_ref_try_retain(&device->ref)))
        device = device->next_shared;
    ab_mutex_unlock(&registry_lock);
    return device;
}

void ab_registry_add(ab_device *device, int repetition) {
    device->repetition = repetition;
    device->shared = true;
    ab_mutex_lock(&registry_lock);
    device->next_shared = shared_devices;
    shared_devices = device;
    ab_mutex_unlock(&registry_lock);
}

void ab_registry_remove(ab_device *device) {
    if (!device->shared)
        return;
    ab_mutex_lock(&registry_lock);
    ab_device **link = &shared_devices;
    while (*link != device)
        link = &(*link)->next_shared;
    *link = device->next_shared;
    ab_mutex_unlock(&registry_lock);
}
