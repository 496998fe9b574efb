#include "serve/models/loader.h"

#include <errno.h>
#include <malloc.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "common/clock.h"
#include "common/console.h"
#include "serve/models/load.h"
#include "serve/support/log.h"

static bool is_draining(void *context) {
    const serve_loader *loader = context;
    return atomic_load_explicit(loader->draining, memory_order_relaxed);
}

// glibc would keep what a model has freed, in whichever thread's arena it came from.
static void destroy_unused(const serve_loader *loader) {
    if (ab_serve_destroy_unused(loader->catalog))
        malloc_trim(0);
}

serve_load_outcome ab_serve_load_source(serve_loader *loader, const serve_source *source,
                                        serve_http_error *error) {
    serve_entry *entry = ab_serve_begin_load(loader->catalog, source->name);
    if (!entry) {
        (void)AB_SERVE_NO_MEMORY(error);
        return SERVE_LOAD_FAILED;
    }
    entry->stays_unloaded = false;
    const serve_placement *placement = ab_serve_placement_of(loader->placements, source->name);
    json_t *details = json_pack("{ss,so,ss}", "model", source->name, "path", ab_serve_text(source->path),
                                "device", ab_device_name(placement->device));
    int64_t start = ab_cli_now();
    bool is_foreign;
    serve_model *models =
        ab_serve_load(source, placement, (ab_interrupt){is_draining, loader}, details, &is_foreign, error);
    bool is_passed_over =
        is_foreign && source->kind == SERVE_REPOSITORY_FOLDER && !ab_serve_is_serving(entry->models);
    ab_serve_end_load(loader->catalog, entry, models, error->message);
    if (!is_passed_over)
        atomic_fetch_add_explicit(models ? &loader->loads : &loader->failed_loads, 1, memory_order_relaxed);
    if (!models)
        json_object_set_new(details, "error", ab_serve_text(error->message));
    json_object_set_new(details, "seconds", ab_serve_seconds(ab_cli_now() - start));
    ab_serve_log("load", details);
    destroy_unused(loader);
    return models ? SERVE_LOADED : is_passed_over ? SERVE_PASSED_OVER : SERVE_LOAD_FAILED;
}

static void unload(const serve_loader *loader, serve_entry *entry) {
    if (ab_serve_withdraw(loader->catalog, entry))
        ab_serve_log("unload", json_pack("{ss}", "model", entry->name));
    ab_serve_expire_sequences(loader->sequences);
    destroy_unused(loader);
}

// An entry goes once its models have, so that names which come and go do not pile up.
static void unload_removed(const serve_loader *loader, const serve_sources *sources) {
    for (serve_entry *entry = loader->catalog->entries, *next; entry; entry = next) {
        next = entry->next;
        if (ab_serve_find_source(sources, entry->name))
            continue;
        unload(loader, entry);
        if (!entry->models)
            ab_serve_forget_entry(loader->catalog, entry);
    }
}

// A model that a client has unloaded stays so.
static void reload_all(serve_loader *loader) {
    serve_sources sources = {0};
    serve_http_error error = {0};
    bool is_listed = ab_serve_list_sources(&sources, loader->roots, &error);
    int failures = 0;
    if (is_listed)
        unload_removed(loader, &sources);
    for (size_t i = 0; is_listed && i < sources.count && !is_draining(loader); i++) {
        const serve_entry *entry = ab_serve_find_entry(loader->catalog, sources.items[i].name);
        if (!(entry && entry->stays_unloaded))
            failures +=
                ab_serve_load_source(loader, &sources.items[i], &(serve_http_error){0}) == SERVE_LOAD_FAILED;
    }
    ab_serve_log("reload", is_listed ? json_pack("{si}", "failures", failures)
                                     : json_pack("{so}", "error", ab_serve_text(error.message)));
    ab_serve_sources_deinit(&sources);
}

static const serve_source *find_source(const serve_loader *loader, const serve_order *order,
                                       serve_sources *sources) {
    if (!ab_serve_list_sources(sources, loader->roots, order->error))
        return NULL;
    const serve_source *source = ab_serve_find_source(sources, order->name);
    if (!source)
        ab_serve_report(order->error, SERVE_NOT_FOUND, "there is no model '%.100s'", order->name);
    return source;
}

// A folder that has not been loaded gets an entry too, which keeps SIGHUP from loading it.
static void unload_by_order(const serve_loader *loader, const serve_order *order, serve_sources *sources) {
    serve_entry *entry = ab_serve_find_entry(loader->catalog, order->name);
    if (!entry && !find_source(loader, order, sources))
        return;
    entry = entry ? entry : ab_serve_begin_load(loader->catalog, order->name);
    if (!entry) {
        (void)AB_SERVE_NO_MEMORY(order->error);
        return;
    }
    entry->stays_unloaded = true;
    unload(loader, entry);
}

static void carry_out(serve_loader *loader, const serve_order *order) {
    serve_sources sources = {0};
    const serve_source *source = order->unloads ? NULL : find_source(loader, order, &sources);
    if (source)
        ab_serve_load_source(loader, source, order->error);
    if (order->unloads)
        unload_by_order(loader, order, &sources);
    ab_serve_sources_deinit(&sources);
}

// Orders that were waiting when an equal one began are answered by it, so that a client's retries cost
// nothing.
static void answer_repeats(const serve_order *first, serve_message **link) {
    while (*link) {
        serve_order *order = (serve_order *)*link;
        if (strcmp(order->name, first->name) != 0) {
            link = &(*link)->next;
            continue;
        }
        if (order->unloads != first->unloads)
            return;
        *link = (*link)->next;
        *order->error = *first->error;
        order->done(order->context);
    }
}

// Returns false once the mailbox is closed.
static bool take_orders(serve_loader *loader) {
    bool is_closed;
    for (serve_message *waiting = ab_serve_collect(&loader->orders, &is_closed); waiting;) {
        serve_order *order = (serve_order *)waiting;
        waiting = waiting->next;
        bool is_too_late = is_draining(loader);
        if (!is_too_late)
            carry_out(loader, order);
        if (is_too_late || (order->error->status && is_draining(loader)))
            ab_serve_report(order->error, SERVE_UNAVAILABLE, "the server is shutting down");
        answer_repeats(order, &waiting);
        order->done(order->context);
    }
    return !is_closed;
}

static void *run(void *context) {
    serve_loader *loader = context;
    struct pollfd watched[] = {{.fd = loader->orders.eventfd, .events = POLLIN},
                               {.fd = loader->catalog->unused.eventfd, .events = POLLIN},
                               {.fd = loader->hangups, .events = POLLIN}};
    do {
        poll(watched, sizeof watched / sizeof *watched, -1);
        destroy_unused(loader);
        if (eventfd_read(loader->hangups, &(eventfd_t){0}) == 0 && !is_draining(loader)) {
            atomic_store_explicit(&loader->is_reloading, true, memory_order_relaxed);
            reload_all(loader);
            atomic_store_explicit(&loader->is_reloading, false, memory_order_relaxed);
        }
    } while (take_orders(loader));
    return NULL;
}

bool ab_serve_loader_start(serve_loader *loader) {
    if (ab_serve_mailbox_init(&loader->orders)) {
        errno = pthread_create(&loader->thread, NULL, run, loader);
        if (errno == 0)
            return true;
    }
    ab_cli_system_error("start", "the server's threads");
    ab_serve_mailbox_deinit(&loader->orders);
    return false;
}

void ab_serve_loader_stop(serve_loader *loader) {
    ab_serve_mailbox_close(&loader->orders);
    pthread_join(loader->thread, NULL);
    ab_serve_mailbox_deinit(&loader->orders);
}

void ab_serve_order(serve_loader *loader, serve_order *order) {
    ab_serve_post(&loader->orders, &order->message);
}
