#include "device/lifetime/open.h"

#include <string.h>

#include "base/text.h"
#include "device/lifetime/create.h"
#include "device/lifetime/group.h"
#include "device/lifetime/names.h"
#include "device/lifetime/registry.h"
#include "os/nvidia.h"

enum { AUTO_ORDINALS = 8 };

// Each is held while its back end's shared device is opened, so that concurrent first callers open it once.
static ab_timed_mutex opening[AB_BACKEND_COUNT];

static ab_mutex fallback_lock = AB_MUTEX_INIT(AB_LOCK_REGISTRY);

// The reason why "auto" first fell back to the CPU. Both are guarded by `fallback_lock`, and are written
// once.
static bool fallback_examined;
static ab_error fallback; // Its status stays AB_OK if the machine has no GPU to miss.

// A GPU's driver does not work in the child of a process that has started it.
static atomic_int gpu_openings; // those under way, and those that succeeded. Relaxed: only a child reads it.
static bool gpu_inherited;      // written only in a new child

static void reset_in_child(void) {
    ab_mutex_init(&fallback_lock, AB_LOCK_REGISTRY);
    fallback_examined = fallback.status != AB_OK; // A child may lose a GPU that its parent had.
    memset(opening, 0, sizeof(opening));
    gpu_inherited = atomic_load_explicit(&gpu_openings, memory_order_relaxed) > 0;
}

__attribute__((constructor)) static void watch_forks(void) {
    ab_fork_watch(NULL, NULL, reset_in_child);
}

// The options of a call to `ab_device_open`, and its call site for the object tracker.
typedef struct request {
    ab_device_options options;
    const void *site;
} request;

static ab_status create(ab_device_id id, const request *wanted, ab_device **device) {
    int gpus = ab_backends[id.backend] != &ab_cpu_backend;
    if (gpus && gpu_inherited)
        return AB_FAIL_INHERITED();
    atomic_fetch_add_explicit(&gpu_openings, gpus, memory_order_relaxed);
    ab_status status = ab_device_create(ab_backends[id.backend], id.ordinal, &wanted->options, device);
    if (status != AB_OK) {
        atomic_fetch_sub_explicit(&gpu_openings, gpus, memory_order_relaxed);
        return status;
    }
    ab_track(&(*device)->tracked, "device", wanted->site);
    return AB_OK;
}

static ab_status open_on(ab_device_id id, const request *wanted, ab_device **device) {
    const ab_device_options *options = &wanted->options;
    if (options->memory_limit || options->threads || options->lanes || options->streams)
        return create(id, wanted, device);

    ab_status status = AB_OK;
    ab_timed_mutex_lock(&opening[id.backend], AB_NEVER);
    *device = ab_registry_find(ab_backends[id.backend], id.ordinal, id.repetition);
    if (!*device) {
        status = create(id, wanted, device);
        if (status == AB_OK)
            ab_registry_add(*device, id.repetition);
    }
    ab_timed_mutex_unlock(&opening[id.backend]);
    return status;
}

// Looking for a GPU reads many files, so a process does it once, and not under the lock.
static void note_fallback(const ab_error *cause) {
    ab_mutex_lock(&fallback_lock);
    bool examined = fallback_examined;
    ab_mutex_unlock(&fallback_lock);
    if (examined)
        return;
    bool missed = ab_nvidia_gpu_visible("");
    ab_mutex_lock(&fallback_lock);
    if (missed && !fallback_examined)
        fallback = *cause;
    fallback_examined = true;
    ab_mutex_unlock(&fallback_lock);
}

const char *ab_device_fallback_reason(void) {
    ab_mutex_lock(&fallback_lock);
    const char *reason = fallback.status == AB_OK ? NULL : fallback.message;
    ab_mutex_unlock(&fallback_lock);
    return reason;
}

static ab_status open_any(const request *wanted, ab_device **device) {
    ab_error first_failure = {AB_OK, ""}; // Later ones mostly say that there is no such ordinal.
    size_t backend = 0;
    for (; ab_backends[backend] != &ab_cpu_backend; backend++)
        for (int ordinal = 0; ordinal < AUTO_ORDINALS; ordinal++) {
            ab_status status = open_on((ab_device_id){backend, ordinal, 0}, wanted, device);
            if (status == AB_OK)
                return AB_OK;
            if (first_failure.status == AB_OK)
                ab_error_capture(status, &first_failure);
        }
    AB_TRY(open_on((ab_device_id){backend, 0, 0}, wanted, device));
    note_fallback(&first_failure);
    return AB_OK;
}

// Ends the opening of a group's members, of which some may be NULL after a failure. It drops the caller's
// references to them.
static ab_status form_group(ab_status status, ab_device **members, size_t count, const void *site,
                            ab_device **device) {
    if (status == AB_OK && (status = ab_device_group_create(members, count, device)) == AB_OK)
        ab_track(&(*device)->tracked, "device", site);
    for (size_t i = 0; i < count; i++)
        ab_device_release(members[i]);
    return status;
}

static ab_status open_group(const ab_device_id *ids, size_t count, const request *wanted,
                            ab_device **device) {
    ab_device *members[AB_MAX_MEMBERS] = {NULL};
    ab_status status = AB_OK;
    for (size_t i = 0; status == AB_OK && i < count; i++)
        if ((status = open_on(ids[i], wanted, &members[i])) != AB_OK)
            ab_error_prefix("entry %zu", i + 1);
    return form_group(status, members, count, wanted->site, device);
}

static ab_status open_named(const char *name, const request *wanted, ab_device **device) {
    ab_device_id ids[AB_MAX_MEMBERS];
    size_t count;
    AB_TRY(ab_parse_device_names(name, ids, &count));
    ab_status status = count == 1 ? open_on(ids[0], wanted, device) : open_group(ids, count, wanted, device);
    return status == AB_OK ? AB_OK
                           : AB_FAIL_WITHIN(status, "cannot open device \"%s\"", ab_short_name(name).text);
}

ab_status ab_device_open(const char *name, const ab_device_options *options, ab_device **device) {
    AB_TRY(AB_CHECK_GIVEN(device));
    *device = NULL;
    request wanted = {.site = AB_CALLER};
    AB_TRY(ab_device_options_read(options, &wanted.options));
    return !name || strcmp(name, "auto") == 0 ? open_any(&wanted, device) : open_named(name, &wanted, device);
}

static ab_status reopen_single(const ab_device *inherited, const void *site, ab_device **device) {
    if (!inherited->info.survives_fork)
        return AB_FAIL_INHERITED();
    if (!inherited->shared)
        return ab_device_create(inherited->backend, inherited->ordinal, &inherited->options, device);
    ab_device_id id = {0, inherited->ordinal, inherited->repetition};
    while (ab_backends[id.backend] != inherited->backend)
        id.backend++;
    return open_on(id, &(request){inherited->options, site}, device);
}

ab_status ab_device_reopen(ab_device *inherited, ab_device **device) {
    if (!inherited->group)
        return reopen_single(inherited, AB_CALLER, device);
    ab_device *members[AB_MAX_MEMBERS] = {NULL};
    ab_status status = AB_OK;
    for (size_t i = 0; status == AB_OK && i < inherited->group->count; i++)
        status = reopen_single(inherited->group->members[i], AB_CALLER, &members[i]);
    return form_group(status, members, inherited->group->count, AB_CALLER, device);
}
