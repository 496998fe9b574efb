// One loaded version of a model, as clients see it.
#ifndef ABREAST_SERVE_MODEL_H
#define ABREAST_SERVE_MODEL_H

#include <stdatomic.h>

#include "serve/repository/folder.h"
#include "serve/support/mailbox.h"

typedef struct serve_name {
    char *text;   // UTF-8, as `ab_serve_text` spells it
    char *quoted; // the same as JSON
} serve_name;

typedef struct serve_port {
    serve_name name;
    bool is_reshaped, has_initial_state;
    serve_reshape reshape;
    serve_shape initial_state;
} serve_port;

typedef struct serve_ports {
    serve_port *items; // in the model's order
    size_t count;
} serve_ports;

typedef struct serve_model {
    // These are the catalog's.
    serve_message message;    // first, so that it can be cast to the model; guarded by the mailbox's lock
    struct serve_model *next; // the catalog's lock
    bool is_serving;          // the catalog's lock
    atomic_int references;
    atomic_bool is_unloaded; // which ends its sequences; relaxed: their table's lock orders it

    // The rest is immutable once published. It holds no Jansson values, so that threads can share it.
    struct serve_entry *entry;
    ab_model *model;
    serve_name name;
    char version[24];
    serve_ports inputs, outputs;
    bool carries_state;
    char *metadata, *config;  // JSON
    int64_t sequence_timeout; // nanoseconds, or 0 for --sequence-timeout
} serve_model;

// What the versions of a model that are loaded together have in common.
typedef struct serve_model_spec {
    const char *name; // spelled already
    serve_versions versions;
    serve_config config;
} serve_model_spec;

// Takes over `loaded`, even if it fails.
serve_model *ab_serve_model_create(const serve_model_spec *spec, int64_t version, ab_model *loaded,
                                   serve_http_error *error);
void ab_serve_model_destroy(serve_model *model);

// The port's index, or `ports->count`.
size_t ab_serve_find_port(const serve_ports *ports, serve_span name);

// The shape that clients see, with -1 for each dynamic size. `own` is the library's port.
serve_shape ab_serve_outer_shape(const serve_port *port, const ab_port *own);

#endif
