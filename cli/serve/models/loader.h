// Loads, reloads and unloads models, one at a time, on a thread of its own. A new model is loaded and warmed
// beside the old one, which keeps serving if that fails.
#ifndef ABREAST_SERVE_LOADER_H
#define ABREAST_SERVE_LOADER_H

#include "serve/models/placement.h"
#include "serve/models/sequences.h"
#include "serve/repository/sources.h"

// A client's request to load or unload. It is the loader's from `ab_serve_order` until `done` is called.
typedef struct serve_order {
    serve_message message; // first, so that it can be cast to the order; guarded by the mailbox's lock
    const char *name;
    bool unloads;
    serve_http_error *error;     // gets a status if the order fails
    void (*done)(void *context); // runs on the loader's thread
    void *context;
} serve_order;

typedef struct serve_loader {
    // Immutable once started.
    serve_catalog *catalog;
    serve_sequences *sequences;
    const serve_placements *placements;
    const serve_sources *roots;
    const atomic_bool *draining; // which stops a load
    int hangups;                 // an eventfd that asks to reload everything

    serve_mailbox orders;
    pthread_t thread;
    // Relaxed, since they guard no data.
    atomic_bool is_reloading; // after SIGHUP
    atomic_ulong loads, failed_loads;
} serve_loader;

typedef enum serve_load_outcome {
    SERVE_LOADED,
    SERVE_PASSED_OVER, // a repository may hold other servers' models too, and folders that are none
    SERVE_LOAD_FAILED,
} serve_load_outcome;

// Loads, publishes and logs one model. The fields before `orders` must be set, and `error` has no status yet.
// It is for the main thread until the loader has started, and then for the loader's alone.
serve_load_outcome ab_serve_load_source(serve_loader *loader, const serve_source *source,
                                        serve_http_error *error);

// It says why it failed. Main thread only, as is `stop`.
bool ab_serve_loader_start(serve_loader *loader);

// For a loader that has started, when no more orders can come.
void ab_serve_loader_stop(serve_loader *loader);

// Any thread, both.
void ab_serve_order(serve_loader *loader, serve_order *order);

static inline bool ab_serve_is_reloading(const serve_loader *loader) {
    return atomic_load_explicit(&loader->is_reloading, memory_order_relaxed);
}

#endif
