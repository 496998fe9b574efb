#include "serve/http/answer.h"

#include "serve/http/metrics.h"
#include "serve/models/inventory.h"
#include "serve/protocol/control.h"

// A health probe is answered in both the status and the body, since clients differ in which they read.
static char *describe_health(const serve_server *server, const serve_route *route, serve_http_error *error) {
    const serve_model *model = route->model;
    ab_status health =
        model ? ab_device_health(ab_model_device(model->model)) : ab_serve_health(&server->placements);
    if (health != AB_OK)
        ab_serve_report(error, SERVE_UNAVAILABLE, "%s", ab_error_message());
    else if (route->action != SERVE_LIVE && ab_serve_is_draining(server))
        ab_serve_report(error, SERVE_UNAVAILABLE, "the server is shutting down");
    return ab_serve_dump(json_pack("{ss*,sb,so*}", "name", model ? model->name.text : NULL,
                                   route->action == SERVE_LIVE ? "live" : "ready", !error->status, "error",
                                   error->status ? ab_serve_text(error->message) : NULL));
}

static char *describe_server(void) {
    return ab_serve_dump(json_pack("{ss,ss,s[ssss]}", "name", "abreast", "version", ab_version(),
                                   "extensions", "binary_tensor_data", "model_configuration",
                                   "model_repository", "sequence"));
}

// A repository that cannot be read only leaves out the folders that are not loaded.
static char *list_models(serve_server *server, serve_span body, serve_http_error *error) {
    serve_sources sources = {0};
    bool only_ready;
    if (!ab_serve_read_index_request(body, &only_ready, error))
        return ab_serve_explain(error);
    bool is_listed = !only_ready && ab_serve_list_sources(&sources, &server->roots, &(serve_http_error){0});
    char *text = ab_serve_dump(
        ab_serve_index(&server->catalog, is_listed ? &sources : &(serve_sources){0}, only_ready));
    ab_serve_sources_deinit(&sources);
    return text;
}

char *ab_serve_answer(serve_server *server, const serve_route *route, serve_span body,
                      serve_http_error *error) {
    switch (route->action) {
    case SERVE_DESCRIBE_SERVER: return describe_server();
    case SERVE_DESCRIBE_MODEL: return strdup(route->model->metadata);
    case SERVE_MODEL_CONFIG: return strdup(route->model->config);
    case SERVE_METRICS: return ab_serve_metrics(server);
    case SERVE_INDEX: return list_models(server, body, error);
    case SERVE_LOAD:
    case SERVE_UNLOAD: return strdup("{}"); // once the loader has done it
    default: return describe_health(server, route, error);
    }
}

char *ab_serve_explain(const serve_http_error *error) {
    return ab_serve_dump(json_pack("{so}", "error", ab_serve_text(error->message)));
}
