#include "serve/models/inventory.h"

#include <stdlib.h>

static json_t *index_line(const serve_entry *entry, const char *version, const char *state) {
    return json_pack("{ss,ss*,ss,so*}", "name", entry->name, "version", version, "state", state, "reason",
                     entry->reason ? ab_serve_text(entry->reason) : NULL);
}

static json_t *index_entry(json_t *index, const serve_entry *entry, bool only_ready) {
    for (const serve_model *model = entry->models; ab_serve_is_serving(model); model = model->next)
        index = ab_serve_append(index, index_line(entry, model->version, "READY"));
    if (only_ready || ab_serve_is_serving(entry->models))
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
        ab_serve_add_stats(&tally->stats, model);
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
    for (const serve_entry *entry = catalog->entries; succeeded && entry; entry = entry->next) {
        if (entry->models || entry->totals.requests > 0)
            succeeded = tally_init(next++, entry);
    }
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
