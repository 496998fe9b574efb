#include "device/lifetime/create.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "device/lifetime/registry.h"
#include "device/memory/cache.h"
#include "device/memory/copier.h"
#include "device/stream/pool.h"

enum { MAX_THREADS = 4096, MAX_LANES = 256, MAX_STREAMS = 1024, DEFAULT_STREAMS = 32 };

// The scheduler lends these to models that would otherwise wait behind another model's batches. A user who
// sets `lanes` gets exactly that many.
enum { SPARE_LANES = 4 };

static ab_status check_option(const char *name, int value, int most) {
    if (value < 0 || value > most)
        return AB_FAIL(AB_INVALID_ARGUMENT, "`%s` is %d, but must be from 1 to %d, or 0 for the default",
                       name, value, most);
    return AB_OK;
}

ab_status ab_device_options_read(const ab_device_options *given, ab_device_options *options) {
    AB_TRY(ab_options_read(given, options, sizeof(*options)));
    options->size = sizeof(*options);
    if (options->reserved)
        return AB_FAIL(AB_INVALID_ARGUMENT, "`reserved` must be 0: start from AB_DEVICE_OPTIONS_INIT");
    AB_TRY(check_option("threads", options->threads, MAX_THREADS));
    AB_TRY(check_option("lanes", options->lanes, MAX_LANES));
    return check_option("streams", options->streams, MAX_STREAMS);
}

static void destroy(ab_device *device) {
    int cancel = ab_thread_defer_cancel();
    ab_registry_remove(device);
    // Acquire: pairs with the release that set it.
    ab_engine_hooks *engine = atomic_load_explicit(&device->engine, memory_order_acquire);
    if (engine)
        engine->destroy(engine);
    ab_stream_pool_stop(&device->pool);
    ab_cache_deinit(device);
    ab_stream_pool_deinit(&device->pool);
    ab_copiers_deinit(device);
    device->backend->close(device->driver);
    ab_untrack(&device->tracked);
    ab_free(device);
    ab_thread_restore_cancel(cancel);
}

ab_status ab_device_create(const ab_backend *backend, int ordinal, const ab_device_options *options,
                           ab_device **device) {
    *device = NULL;
    ab_device_options known;
    AB_TRY(ab_device_options_read(options, &known));
    ab_device *made = AB_NEW(ab_device);
    if (!made)
        return AB_FAIL_NO_MEMORY();
    ab_status status = backend->open(ordinal, known.threads, &made->info, &made->driver);
    if (status != AB_OK) {
        ab_free(made);
        return status;
    }
    ab_ref_init(&made->ref);
    made->destroy = destroy;
    made->backend = backend;
    made->ordinal = ordinal;
    made->options = known;
    made->generation = ab_fork_generation();
    ab_stream_pool_init(&made->pool, known.streams ? known.streams : DEFAULT_STREAMS);
    if (known.lanes)
        made->info.lanes = known.lanes;
    made->lane_count = made->info.lanes + (known.lanes ? 0 : SPARE_LANES);
    ab_budget_init(&made->budget, known.memory_limit, &made->info);
    if (strcmp(backend->name, ab_cpu_backend.name) == 0) // there is only one, so it has no ordinal
        snprintf(made->name, sizeof(made->name), "%s", backend->name);
    else
        snprintf(made->name, sizeof(made->name), "%s:%d", backend->name, ordinal);
    *device = made;
    return AB_OK;
}

ab_status ab_device_close(ab_device *device, ab_timeout timeout) {
    if (!device || ab_device_inherited(device))
        return AB_OK;
    ab_status status = ab_device_synchronize(device, timeout);
    if (status == AB_OK) {
        ab_device_release(device);
        return AB_OK;
    }
    ab_memory_stats own = AB_MEMORY_STATS_INIT, pinned = AB_MEMORY_STATS_INIT;
    ab_device_memory_stats(device, AB_MEMORY_DEVICE, &own);
    ab_device_memory_stats(device, AB_MEMORY_PINNED, &pinned);
    return AB_FAIL_WITHIN(status,
                          "%s is left open, with %" PRIu64 " bytes of device memory and %" PRIu64 " pinned",
                          ab_device_name(device), own.reserved, pinned.reserved);
}
