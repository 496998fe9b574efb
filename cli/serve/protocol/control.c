#include "serve/protocol/control.h"

#include "serve/protocol/json_skeleton.h"

// The caller owns `*root`, which is NULL for an empty body.
static bool read_object(serve_span body, json_t **root, serve_http_error *error) {
    *root = body.size > 0 ? ab_serve_json_skeleton(body, error) : NULL;
    return body.size == 0 ||
           (*root && (json_is_object(*root) || AB_SERVE_REFUSE(error, "the request must be an object")));
}

bool ab_serve_read_index_request(serve_span body, bool *only_ready, serve_http_error *error) {
    json_t *root;
    bool succeeded = read_object(body, &root, error);
    *only_ready = json_is_true(json_object_get(root, "ready"));
    json_decref(root);
    return succeeded;
}

static bool check_parameters(json_t *parameters, serve_http_error *error) {
    const char *key;
    json_t *value;
    json_object_foreach(parameters, key, value) {
        if (strcmp(key, "config") == 0 || strncmp(key, "file:", strlen("file:")) == 0)
            return AB_SERVE_REFUSE(
                error, "the parameter '%.100s' is refused: models come only from the server's own folders",
                key);
    }
    return true;
}

bool ab_serve_check_order(serve_span body, serve_http_error *error) {
    json_t *root;
    bool succeeded =
        read_object(body, &root, error) && check_parameters(json_object_get(root, "parameters"), error);
    json_decref(root);
    return succeeded;
}
