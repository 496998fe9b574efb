#include "serve/http/route.h"

#include <microhttpd.h>
#include <stdio.h>

typedef struct path_entry {
    const char *path;
    serve_action action;
} path_entry;

static const path_entry server_paths[] = {
    {"/v2/health/live", SERVE_LIVE}, {"/v2/health/ready", SERVE_READY}, {"/v2", SERVE_DESCRIBE_SERVER},
    {"/v2/", SERVE_DESCRIBE_SERVER}, {"/metrics", SERVE_METRICS},       {"/v2/repository/index", SERVE_INDEX},
    {NULL, SERVE_NOTHING},
};

// These paths follow /v2/models/NAME, or /v2/models/NAME/versions/N.
static const path_entry model_paths[] = {
    {"/infer", SERVE_INFER},    {"/ready", SERVE_MODEL_READY}, {"/config", SERVE_MODEL_CONFIG},
    {"", SERVE_DESCRIBE_MODEL}, {NULL, SERVE_NOTHING},
};

// These follow /v2/repository/models/NAME.
static const path_entry repository_paths[] = {
    {"/load", SERVE_LOAD}, {"/unload", SERVE_UNLOAD}, {NULL, SERVE_NOTHING}};

static serve_action look_up(const path_entry *entry, const char *path) {
    while (entry->path && strcmp(entry->path, path) != 0)
        entry++;
    return entry->action;
}

// If the path begins with `prefix`, moves past that and the segment that follows.
static bool take_segment(const char **path, const char *prefix, serve_span *segment) {
    if (strncmp(*path, prefix, strlen(prefix)) != 0)
        return false;
    segment->bytes = *path + strlen(prefix);
    segment->size = strcspn(segment->bytes, "/");
    *path = segment->bytes + segment->size;
    return true;
}

// False if no model could have such a name.
static bool read_name(serve_span escaped, serve_route *route) {
    char name[sizeof route->name * (sizeof "%NN" - 1)];
    if (escaped.size >= sizeof name)
        return false;
    memcpy(name, escaped.bytes, escaped.size);
    name[escaped.size] = '\0';
    size_t size = MHD_http_unescape(name);
    if (size >= sizeof route->name || size != strlen(name))
        return false;
    memcpy(route->name, name, size + 1);
    return true;
}

// A sequence may go on with a version that is no longer served, which only the body can tell. Until then,
// such a request has the latest.
static bool find_model(serve_catalog *catalog, serve_span version, serve_route *route,
                       serve_http_error *error) {
    route->model = ab_serve_acquire_model(catalog, route->name, version, error);
    bool may_be_one = version.size > 0 && version.size < sizeof route->version;
    snprintf(route->version, sizeof route->version, "%.*s", may_be_one ? (int)version.size : 0,
             may_be_one ? version.bytes : "");
    if (!route->model && may_be_one && route->action == SERVE_INFER) {
        error->status = 0;
        route->model = ab_serve_acquire_model(catalog, route->name, (serve_span){0}, error);
    }
    return route->model != NULL;
}

bool ab_serve_find_route(serve_catalog *catalog, const char *path, serve_route *route,
                         serve_http_error *error) {
    const char *rest = path;
    serve_span host, name = {0}, version = {0};
    take_segment(&rest, "http://", &host); // the form that is sent to proxies, and that some pass on
    const path_entry *paths = take_segment(&rest, "/v2/models/", &name)              ? model_paths
                              : take_segment(&rest, "/v2/repository/models/", &name) ? repository_paths
                                                                                     : server_paths;
    if (paths == model_paths)
        take_segment(&rest, "/versions/", &version);
    route->action = look_up(paths, rest);
    if (route->action == SERVE_NOTHING)
        return AB_SERVE_FAIL(error, SERVE_NOT_FOUND, "there is no route %.200s", path);
    if (name.bytes && !read_name(name, route))
        return AB_SERVE_FAIL(error, SERVE_NOT_FOUND, "there is no model '%.*s'", ab_serve_quoted_size(name),
                             name.bytes);
    return paths != model_paths || find_model(catalog, version, route, error);
}
