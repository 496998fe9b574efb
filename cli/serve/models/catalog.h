// The models by name. A request holds a reference to its model from its headers to its reply, so a reload
// only changes which model later requests find. A replaced model is destroyed after its last reference, by
// the loader, since freeing weights would stall a loop.
//
// Only the loader changes the catalog: the main thread at first, and then the loader's own.
#ifndef ABREAST_SERVE_CATALOG_H
#define ABREAST_SERVE_CATALOG_H

#include "serve/models/model.h"

// What belongs to a name, across reloads. It outlives its models.
typedef struct serve_entry {
    char *name;            // immutable
    atomic_int unfinished; // requests that are queued or running; relaxed: a count that guards no data

    // The catalog's lock.
    struct serve_entry *next;
    serve_model *models; // those that serve, the latest version first, and then those that are still held
    char *reason;        // why the last load failed, or "unloaded"; or NULL
    bool is_loading;
    ab_stats totals; // of its models that are gone, so that counters never go back

    bool stays_unloaded; // the loader's own: a client has unloaded it, so SIGHUP leaves it alone
} serve_entry;

typedef struct serve_catalog {
    pthread_mutex_t lock; // only the library's own locks are taken under it
    serve_entry *entries; // `lock`
    serve_mailbox unused; // models whose last reference has gone
} serve_catalog;

// It says why it failed, and `deinit` is needed even then. By `deinit`, no reference may be left.
bool ab_serve_catalog_init(serve_catalog *catalog);
void ab_serve_catalog_deinit(serve_catalog *catalog);

// Any thread. The caller owns a reference to the result. With no bytes in `version`, it is the latest.
serve_model *ab_serve_acquire_model(serve_catalog *catalog, const char *name, serve_span version,
                                    serve_http_error *error);
void ab_serve_retain_model(serve_model *model);
void ab_serve_release_model(serve_catalog *catalog, serve_model *model); // accepts NULL

// Sets the error, and returns false.
bool ab_serve_refuse_version(serve_span version, const serve_model *latest, serve_http_error *error);

// For the lock's holder. It accepts NULL, which ends an entry's list.
static inline bool ab_serve_is_serving(const serve_model *model) {
    return model && model->is_serving;
}

void ab_serve_add_stats(ab_stats *totals, const serve_model *model);

// The rest is for the loader alone, which may also read the entries without the lock.

serve_entry *ab_serve_find_entry(const serve_catalog *catalog, const char *name);

// Finds or makes the entry, and marks it as loading. NULL if memory ran out.
serve_entry *ab_serve_begin_load(serve_catalog *catalog, const char *name);

// Ends a load. `models` is a list, which takes the place of those that serve; or NULL, for a `reason`.
void ab_serve_end_load(serve_catalog *catalog, serve_entry *entry, serve_model *models, const char *reason);

// Unloads the entry, and returns whether any model was serving.
bool ab_serve_withdraw(serve_catalog *catalog, serve_entry *entry);

// Destroys the unused models, and returns whether there were any.
bool ab_serve_destroy_unused(serve_catalog *catalog);

// Removes an entry that has no models.
void ab_serve_forget_entry(serve_catalog *catalog, serve_entry *entry);

#endif
