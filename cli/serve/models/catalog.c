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

static bool serves(const serve_model *model) {
    return model && model->is_serving;
}

static serve_model *find_version(const serve_entry *entry, serve_span version, serve_http_error *error) {
    serve_model *model = entry->models;
    while (serves(model) && version.bytes && !ab_serve_span_is(version, model->version))
        model = model->next;
    if (serves(model))
        return model;
    if (serves(entry->models))
        ab_serve_report(error, SERVE_NOT_FOUND, "version '%.*s' of the model is not served; its latest is %s",
                        ab_serve_quoted_size(version), version.bytes, entry->models->version);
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
    for (serve_model *old = *end = entry->models; serves(old); old = old->next, count++)
        old->is_serving = false;
    entry->models = models;
    entry->is_unloaded = !serves(models);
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
    entry->is_loading = entry->is_unloaded = false;
    pthread_mutex_unlock(&catalog->lock);
}

bool ab_serve_withdraw(serve_catalog *catalog, serve_entry *entry) {
    return replace(catalog, entry, NULL) > 0;
}

// All that follows `size` is counters.
static void add_stats(ab_stats *totals, const serve_model *model) {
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
        add_stats(&model->entry->totals, model);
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

static json_t *index_line(const serve_entry *entry, const char *version, const char *state) {
    const char *reason = entry->is_unloaded ? "unloaded" : entry->reason;
    return json_pack("{ss,ss*,ss,so*}", "name", entry->name, "version", version, "state", state, "reason",
                     reason ? ab_serve_text(reason) : NULL);
}

static json_t *index_entry(json_t *index, const serve_entry *entry, bool only_ready) {
    for (const serve_model *model = entry->models; serves(model); model = model->next)
        index = ab_serve_append(index, index_line(entry, model->version, "READY"));
    if (only_ready || serves(entry->models))
        return index;
    const char *state = entry->is_loading ? "LOADING" : entry->models ? "UNLOADING" : "UNAVAILABLE";
    return ab_serve_append(index, index_line(entry, NULL, state));
}

json_t *ab_serve_index(serve_catalog *catalog, const serve_sources *sources, bool only_ready) {
    json_t *index = json_array();
    pthread_mutex_lock(&catalog->lock);
    for (const serve_entry *entry = catalog->entries; entry; entry = entry->next)
        index = index_entry(index, entry, only_ready);
    for (size_t i = 0; !only_ready && i < sources->count; i++) {
        if (!ab_serve_find_entry(catalog, sources->items[i].name))
            index = ab_serve_append(index, json_pack("{ss}", "name", sources->items[i].name));
    }
    pthread_mutex_unlock(&catalog->lock);
    return index;
}

static bool tally_init(serve_tally *tally, const serve_entry *entry) {
    *tally = (serve_tally){.name = strdup(entry->name), .stats = entry->totals};
    for (const serve_model *model = entry->models; model; model = model->next) {
        add_stats(&tally->stats, model);
        ++*(model->is_serving ? &tally->serving : &tally->replaced);
    }
    return tally->name != NULL;
}

serve_tally *ab_serve_tallies_create(serve_catalog *catalog) {
    size_t count = 0;
    pthread_mutex_lock(&catalog->lock);
    for (const serve_entry *entry = catalog->entries; entry; entry = entry->next)
        count++;
    serve_tally *tallies = calloc(count + 1, sizeof *tallies), *next = tallies;
    bool succeeded = tallies != NULL;
    for (const serve_entry *entry = catalog->entries; succeeded && entry; entry = entry->next)
        succeeded = tally_init(next++, entry);
    pthread_mutex_unlock(&catalog->lock);
    if (succeeded)
        return tallies;
    ab_serve_tallies_destroy(tallies);
    return NULL;
}

void ab_serve_tallies_destroy(serve_tally *tallies) {
    for (serve_tally *tally = tallies; tally && tally->name; tally++)
        free(tally->name);
    free(tallies);
}
