#include "backends/vulkan/driver/registry.h"

#include <assert.h>
#include <stdlib.h>

#include "os/exit.h"
#include "os/fork.h"
#include "os/thread.h"

static ab_mutex lock = AB_MUTEX_INIT(AB_LOCK_LEAF);
static ab_list devices = {&devices, &devices}; // guarded by `lock`, until calls have stopped

ab_vulkan *ab_vulkan_registry_acquire(int ordinal) {
    ab_vulkan *found = NULL;
    ab_mutex_lock(&lock);
    AB_LIST_FOR_EACH (link, &devices) {
        ab_vulkan *vk = AB_CONTAINER_OF(link, ab_vulkan, entry.link);
        if (vk->entry.ordinal == ordinal && !atomic_load_explicit(&vk->lost, memory_order_relaxed))
            found = vk;
    }
    if (found)
        found->entry.holders++;
    ab_mutex_unlock(&lock);
    return found;
}

void ab_vulkan_registry_add(ab_vulkan *vk, int ordinal) {
    ab_mutex_lock(&lock);
    vk->entry = (ab_vulkan_entry){.ordinal = ordinal, .holders = 1};
    ab_list_append(&devices, &vk->entry.link);
    ab_mutex_unlock(&lock);
    ab_vulkan_watch_exit();
}

bool ab_vulkan_registry_release(ab_vulkan *vk) {
    ab_mutex_lock(&lock);
    assert(vk->entry.holders > 0);
    bool last = --vk->entry.holders == 0;
    if (last)
        ab_list_remove(&vk->entry.link);
    ab_mutex_unlock(&lock);
    return last;
}

static void shut_down(void) {
    if (!ab_vulkan_stop_calls())
        return;
    AB_LIST_FOR_EACH (link, &devices) {
        ab_vulkan *vk = AB_CONTAINER_OF(link, ab_vulkan, entry.link);
        vk->api.DeviceWaitIdle(vk->device);
    }
}

static void shut_down_early(void *unused) {
    (void)unused;
    shut_down();
}

// The number of handlers is bounded because each leaks a little memory. By then the driver has long
// registered all its destructors.
void ab_vulkan_watch_exit(void) {
    enum { MOST_HANDLERS = 256 };
    static atomic_int handlers; // relaxed: only a count
    if (atomic_load_explicit(&handlers, memory_order_relaxed) < MOST_HANDLERS && atexit(shut_down) == 0)
        atomic_fetch_add_explicit(&handlers, 1, memory_order_relaxed);
}

void ab_vulkan_watch_drivers(void) {
    static const ab_early_exit_hook hook = {shut_down_early, ab_vulkan_is_in_call};
    ab_before_exit_handlers_of("vk_icdGetInstanceProcAddr", &hook);
    ab_before_exit_handlers_of("vkGetInstanceProcAddr", &hook); // the loader's and the layers'
}

// A forked child must leave its parent's devices alone.
static void start_afresh(void) {
    ab_mutex_init(&lock, AB_LOCK_LEAF);
    ab_list_init(&devices);
}

__attribute__((constructor)) static void watch_process(void) {
    ab_fork_watch(NULL, NULL, start_afresh);
    ab_before_exit_handlers(shut_down_early);
}
