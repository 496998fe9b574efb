// What a request's path asks for.
#ifndef ABREAST_SERVE_ROUTE_H
#define ABREAST_SERVE_ROUTE_H

#include "serve/models/catalog.h"

typedef enum serve_action {
    SERVE_NOTHING,
    SERVE_LIVE,
    SERVE_READY,
    SERVE_DESCRIBE_SERVER,
    SERVE_METRICS,
    SERVE_DESCRIBE_MODEL,
    SERVE_MODEL_CONFIG,
    SERVE_MODEL_READY,
    SERVE_INFER, // this and the rest are POSTed
    SERVE_INDEX,
    SERVE_LOAD,
    SERVE_UNLOAD,
} serve_action;

typedef struct serve_route {
    serve_action action;
    serve_model *model;                                 // retained, for the actions that need a loaded one
    char version[sizeof((serve_model *)NULL)->version]; // empty unless the path has one
    char name[NAME_MAX * (sizeof "\\xNN" - 1) + 1];     // of the model, if the path has one
} serve_route;

// `path` is still percent-encoded, since a name's escapes must not be taken for the path's own structure.
bool ab_serve_find_route(serve_catalog *catalog, const char *path, serve_route *route,
                         serve_http_error *error);

// Health probes are always answered: they carry no token, and a server that is full must not look dead.
static inline bool ab_serve_is_probe(serve_action action) {
    return action == SERVE_LIVE || action == SERVE_READY;
}

static inline bool ab_serve_is_posted(serve_action action) {
    return action >= SERVE_INFER;
}

static inline bool ab_serve_is_order(serve_action action) {
    return action == SERVE_LOAD || action == SERVE_UNLOAD;
}

#endif
