#include "serve/models/catalog.h"

#include <stdlib.h>

#include "common/console.h"

bool ab_serve_catalog_init(serve_catalog *catalog) {
    pthread_mutex_init(&catalog->lock, NULL);
    catalog->entries = NULL;
    if (ab_serve_mailbox_init(&catalog->unused))
        return true;
    ab_cli_system_error("start", "the server");
    return false;
}

void ab_serve_catalog_deinit(serve_catalog *catalog) {
    for (serve_entry *entry = catalog->entries; entry; entry = entry->next)
        ab_serve_withdraw(catalog, entry);
    ab_serve_destroy_unused(catalog);
    while (catalog->entries)
        ab_serve_forget_entry(catalog, catalog->entries);
    ab_serve_mailbox_deinit(&catalog->unused);
    pthread_mutex_destroy(&catalog->lock);
}

serve_entry *ab_serve_find_entry(const serve_catalog *catalog, const char *name) {
    serve_entry *entry = catalog->entries;
    while (entry && strcmp(entry->name, name) != 0)
        entry = entry->next;
    return entry;
}

bool ab_serve_refuse_version(serve_span version, const serve_model *latest, serve_http_error *error) {
    return AB_SERVE_FAIL(error, SERVE_NOT_FOUND,
                         "version '%.*s' of the model is not served; its latest is %s",
                         ab_serve_quoted_size(version), version.bytes, latest->version);
}

static serve_model *find_version(const serve_entry *entry, serve_span version, serve_http_error *error) {
    serve_model *model = entry->models;
    while (ab_serve_is_serving(model) && version.bytes && !ab_serve_span_is(version, model->version))
        model = model->next;
    if (ab_serve_is_serving(model))
        return model;
    if (ab_serve_is_serving(entry->models))
        ab_serve_refuse_version(version, entry->models, error);
    else
        ab_serve_report(error, SERVE_NOT_FOUND, "the model '%s' is not loaded; the repository index says why",
                        entry->name);
    return NULL;
}

serve_model *ab_serve_acquire_model(serve_catalog *catalog, const char *name, serve_span version,
                                    serve_http_error *error) {
    pthread_mutex_lock(&catalog->lock);
    const serve_entry *entry = ab_serve_find_entry(catalog, name);
    serve_model *model = entry ? find_version(entry, version, error) : NULL;
    if (model)
        ab_serve_retain_model(model);
    pthread_mutex_unlock(&catalog->lock);
    if (!entry)
        ab_serve_report(error, SERVE_NOT_FOUND, "there is no model '%.100s'", name);
    return model;
}

// Relaxed: whoever retains can reach the model already, through a reference or under the lock.
void ab_serve_retain_model(serve_model *model) {
    atomic_fetch_add_explicit(&model->references, 1, memory_order_relaxed);
}

// Release and acquire put every holder's use of the model before its destruction.
void ab_serve_release_model(serve_catalog *catalog, serve_model *model) {
    if (model && atomic_fetch_sub_explicit(&model->references, 1, memory_order_acq_rel) == 1)
        ab_serve_post(&catalog->unused, &model->message);
}

serve_entry *ab_serve_begin_load(serve_catalog *catalog, const char *name) {
    serve_entry **link = &catalog->entries;
    while (*link && strcmp((*link)->name, name) != 0)
        link = &(*link)->next;
    serve_entry *entry = *link ? *link : calloc(1, sizeof *entry);
    if (entry && !entry->name)
        entry->name = strdup(name);
    if (!entry || !entry->name) {
        free(entry);
        return NULL;
    }
    pthread_mutex_lock(&catalog->lock);
    *link = entry;
    entry->is_loading = true;
    pthread_mutex_unlock(&catalog->lock);
    return entry;
}

// Serves `models` in place of the entry's, and returns how many that replaced. They follow the new ones in
// the list.
static int replace(serve_catalog *catalog, serve_entry *entry, serve_model *models) {
    serve_model **end = &models;
    for (; *end; end = &(*end)->next) {
        (*end)->entry = entry;
        (*end)->is_serving = true;
        atomic_init(&(*end)->references, 1);
    }
    int count = 0;
    pthread_mutex_lock(&catalog->lock);
    for (serve_model *old = *end = entry->models; ab_serve_is_serving(old); old = old->next, count++)
        old->is_serving = false;
    entry->models = models;

    pthread_mutex_unlock(&catalog->lock);
    serve_model *old = *end;
    for (int i = 0; i < count; i++, old = old->next)
        ab_serve_release_model(catalog, old);
    return count;
}

void ab_serve_end_load(serve_catalog *catalog, serve_entry *entry, serve_model *models, const char *reason) {
    if (models)
        replace(catalog, entry, models);
    char *copy = models ? NULL : strdup(reason);
    pthread_mutex_lock(&catalog->lock);
    free(entry->reason);
    entry->reason = copy;
    entry->is_loading = false;
    pthread_mutex_unlock(&catalog->lock);
}

bool ab_serve_withdraw(serve_catalog *catalog, serve_entry *entry) {
    for (serve_model *model = entry->models; model; model = model->next)
        atomic_store_explicit(&model->is_unloaded, true, memory_order_relaxed);
    int count = replace(catalog, entry, NULL);
    ab_serve_end_load(catalog, entry, NULL, "unloaded");
    return count > 0;
}

// All that follows `size` is counters.
void ab_serve_add_stats(ab_stats *totals, const serve_model *model) {
    ab_stats stats = AB_STATS_INIT;
    ab_model_stats(model->model, &stats);
    for (size_t at = offsetof(ab_stats, requests); at < sizeof stats; at += sizeof(uint64_t))
        *(uint64_t *)((char *)totals + at) += *(uint64_t *)((char *)&stats + at);
}

bool ab_serve_destroy_unused(serve_catalog *catalog) {
    serve_message *messages = ab_serve_collect(&catalog->unused, &(bool){0});
    for (serve_message *message = messages; message;) {
        serve_model *model = (serve_model *)message, **link = &model->entry->models;
        message = message->next;
        pthread_mutex_lock(&catalog->lock);
        while (*link != model)
            link = &(*link)->next;
        *link = model->next;
        ab_serve_add_stats(&model->entry->totals, model);
        pthread_mutex_unlock(&catalog->lock);
        ab_serve_model_destroy(model);
    }
    return messages != NULL;
}

void ab_serve_forget_entry(serve_catalog *catalog, serve_entry *entry) {
    serve_entry **link = &catalog->entries;
    while (*link != entry)
        link = &(*link)->next;
    pthread_mutex_lock(&catalog->lock);
    *link = entry->next;
    pthread_mutex_unlock(&catalog->lock);
    free(entry->reason);
    free(entry->name);
    free(entry);
}
