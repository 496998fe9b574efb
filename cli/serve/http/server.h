// What the server's threads share.
//
// The main thread accepts connections and deals them to a few loops. From then on, all that happens to a
// connection happens on its loop's thread, so completions, departures, deadlines and the drain cannot race.
// The library's thread and the loader only post a finished connection to its loop's mailbox.
#ifndef ABREAST_SERVE_SERVER_H
#define ABREAST_SERVE_SERVER_H

#include "serve/http/token.h"
#include "serve/models/loader.h"
#include "serve/protocol/budget.h"

typedef struct serve_server {
    // Immutable once the loops have started.
    cli_serve_options options;
    serve_token token;
    serve_sources roots;
    serve_placements placements;

    // Each of these guards itself.
    serve_catalog catalog;
    serve_sequences sequences;
    serve_loader loader;

    // Relaxed, all of them: none guards other data.
    serve_budget budget;
    atomic_bool draining, overdue;               // `overdue` is set when the drain has run out of time
    atomic_int connections, surplus_connections; // within --max-connections, and past it
    atomic_ulong replies[SERVE_STATUS_END];      // by status
} serve_server;

static inline bool ab_serve_is_draining(const serve_server *server) {
    return atomic_load_explicit(&server->draining, memory_order_relaxed);
}

static inline bool ab_serve_is_overdue(const serve_server *server) {
    return atomic_load_explicit(&server->overdue, memory_order_relaxed);
}

#endif
