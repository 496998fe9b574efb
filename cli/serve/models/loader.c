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

static bool load(serve_loader *loader, const serve_source *source, serve_http_error *error) {
    serve_entry *entry = ab_serve_begin_load(loader->catalog, source->name);
    if (!entry)
        return AB_SERVE_NO_MEMORY(error);
    const serve_placement *placement = ab_serve_placement_of(loader->placements, source->name);
    json_t *details = json_pack("{ss,so,ss}", "model", source->name, "path", ab_serve_text(source->path),
                                "device", ab_device_name(placement->device));
    int64_t start = ab_cli_now();
    serve_model *models =
        ab_serve_load(source, placement, (ab_interrupt){is_draining, loader}, details, error);
    ab_serve_end_load(loader->catalog, entry, models, error->message);
    if (models)
        error->status = 0; // which an attempt with other pads may have set
    else
        json_object_set_new(details, "error", ab_serve_text(error->message));
    atomic_fetch_add_explicit(models ? &loader->loads : &loader->failed_loads, 1, memory_order_relaxed);
    json_object_set_new(details, "seconds", ab_serve_seconds(ab_cli_now() - start));
    ab_serve_log("load", details);
    destroy_unused(loader);
    return models != NULL;
}

static void unload(const serve_loader *loader, serve_entry *entry) {
    if (ab_serve_withdraw(loader->catalog, entry))
        ab_serve_log("unload", json_pack("{ss}", "model", entry->name));
    ab_serve_end_sequences_of(loader->sequences, entry);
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
        if (!(entry && entry->is_barred))
            failures += !load(loader, &sources.items[i], &error) && error.status != SERVE_NOT_IMPLEMENTED;
    }
    ab_serve_log("reload", is_listed ? json_pack("{si}", "failures", failures)
                                     : json_pack("{so}", "error", ab_serve_text(error.message)));
    ab_serve_sources_deinit(&sources);
}

static bool carry_out(serve_loader *loader, const serve_order *order, serve_sources *sources) {
    serve_entry *entry = ab_serve_find_entry(loader->catalog, order->name);
    if (entry)
        entry->is_barred = order->unloads;
    if (entry && order->unloads) {
        unload(loader, entry);
        return true;
    }
    if (!ab_serve_list_sources(sources, loader->roots, order->error))
        return false;
    const serve_source *source = ab_serve_find_source(sources, order->name);
    if (!source)
        return AB_SERVE_FAIL(order->error, SERVE_NOT_FOUND, "there is no model '%.100s'", order->name);
    return order->unloads || load(loader, source, order->error);
}

// Returns false once the mailbox is closed.
static bool take_orders(serve_loader *loader) {
    bool is_closed;
    for (serve_message *message = ab_serve_collect(&loader->orders, &is_closed); message;) {
        serve_order *order = (serve_order *)message;
        serve_sources sources = {0};
        message = message->next;
        if (is_draining(loader) || (!carry_out(loader, order, &sources) && is_draining(loader)))
            ab_serve_report(order->error, SERVE_UNAVAILABLE, "the server is shutting down");
        ab_serve_sources_deinit(&sources);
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

// A repository may hold other servers' models too, and folders that are none.
static bool load_at_start(serve_loader *loader, const serve_source *source) {
    serve_http_error error = {0};
    if (load(loader, source, &error) ||
        (source->kind == SERVE_REPOSITORY_FOLDER && error.status == SERVE_NOT_IMPLEMENTED))
        return true;
    ab_serve_log_flush();
    return AB_CLI_FAIL("cannot serve %s: %s", source->path, error.message);
}

static bool is_an_input(const serve_catalog *catalog, const char *name) {
    for (const serve_entry *entry = catalog->entries; entry; entry = entry->next) {
        for (const serve_model *model = entry->models; model; model = model->next) {
            if (ab_serve_has_input(model->model, name))
                return true;
        }
    }
    return false;
}

// Catches the slips in the options that loading alone would pass over.
static bool check_options(const serve_loader *loader, const cli_load_options *options) {
    if (options->model_name && !ab_serve_find_entry(loader->catalog, options->model_name))
        return AB_CLI_FAIL("--for names '%s', which is none of the models", options->model_name);
    for (size_t i = 0; i < options->model_options.pad_count; i++) {
        if (!is_an_input(loader->catalog, options->pad[i].name))
            return AB_CLI_FAIL("--pad names '%s', which is an input of none of the models",
                               options->pad[i].name);
    }
    return true;
}

static bool load_all_at_start(serve_loader *loader, bool may_be_empty) {
    serve_sources sources = {0};
    serve_http_error error;
    bool succeeded =
        ab_serve_list_sources(&sources, loader->roots, &error) || AB_CLI_FAIL("%s", error.message);
    for (size_t i = 0; succeeded && i < sources.count; i++)
        succeeded = load_at_start(loader, &sources.items[i]);
    ab_serve_sources_deinit(&sources);
    ab_serve_log_flush();
    for (size_t i = 0; succeeded && i < loader->placements->count; i++)
        succeeded = check_options(loader, loader->placements->items[i].options);
    return succeeded &&
           (may_be_empty || atomic_load_explicit(&loader->loads, memory_order_relaxed) > 0 ||
            AB_CLI_FAIL("there is no ONNX model to serve: a folder must hold NAME/VERSION/model.onnx"));
}

bool ab_serve_loader_start(serve_loader *loader, bool may_be_empty) {
    if (!load_all_at_start(loader, may_be_empty))
        return false;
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
