#include "serve/http/admit.h"

#include <strings.h>

enum { LARGEST_SKIPPED_BODY = 64 << 10 };

static enum MHD_Result count_framing(void *count, enum MHD_ValueKind kind, const char *name,
                                     const char *value) {
    (void)kind, (void)value;
    *(int *)count += strcasecmp(name, "Content-Length") == 0 || strcasecmp(name, "Transfer-Encoding") == 0;
    return MHD_YES;
}

// Finds the body's length, which is -1 for a chunked body. Headers from which a proxy could derive a
// different length are refused, which prevents request smuggling.
static bool read_length(serve_connection *connection, int64_t *length) {
    serve_http_error *error = &connection->exchange.error;
    int count = 0;
    MHD_get_connection_values(connection->http, MHD_HEADER_KIND, count_framing, &count);
    if (count > 1)
        return AB_SERVE_REFUSE(error, "a request may have only one Content-Length or Transfer-Encoding");
    const char *coding = ab_serve_header(connection, "Transfer-Encoding");
    const char *stated = ab_serve_header(connection, "Content-Length");
    if (coding && strcasecmp(coding, "chunked") != 0)
        return AB_SERVE_FAIL(error, SERVE_NOT_IMPLEMENTED, "Transfer-Encoding '%.100s' is not supported",
                             coding);
    *length = coding ? -1 : 0;
    return !stated || ab_cli_parse_numbers(stated, ',', length, 1) == 1 ||
           AB_SERVE_REFUSE(error, "Content-Length '%.100s' is not a size", stated);
}

// The token is checked before the route, so that an unauthorised client cannot learn which models there are.
static bool check_route(serve_connection *connection, const char *method, const char *path) {
    serve_server *server = connection->server;
    serve_route *route = &connection->exchange.route;
    serve_http_error *error = &connection->exchange.error;
    bool exists = ab_serve_find_route(&server->catalog, path, route, error);
    if (!ab_serve_is_probe(route->action)) {
        if (!ab_serve_token_admits(&server->token, ab_serve_header(connection, "Authorization")))
            return AB_SERVE_FAIL(error, SERVE_UNAUTHORIZED, "the bearer token is missing or wrong");
        if (connection->is_surplus)
            return AB_SERVE_FAIL(error, SERVE_UNAVAILABLE,
                                 "overloaded: the server has %d connections (--max-connections)",
                                 server->options.max_connections);
    }
    if (!exists)
        return false;
    if (ab_serve_is_order(route->action) && !server->options.allow_loading)
        return AB_SERVE_FAIL(error, SERVE_FORBIDDEN,
                             "clients may not load or unload models (--allow-loading)");
    const char *wanted = ab_serve_is_posted(route->action) ? "POST" : "GET";
    return strcmp(strcmp(method, "HEAD") == 0 ? "GET" : method, wanted) == 0 ||
           AB_SERVE_FAIL(error, SERVE_WRONG_METHOD, "this route takes %s, not %.20s", wanted, method);
}

static bool is_a_free_place(serve_connection *connection, int taken) {
    int most = connection->server->options.max_requests;
    return taken < most ||
           AB_SERVE_FAIL(&connection->exchange.error, SERVE_UNAVAILABLE,
                         "overloaded: the model has %d unfinished requests (--max-requests)", most);
}

bool ab_serve_take_place(serve_connection *connection) {
    atomic_int *unfinished = &connection->exchange.route.model->entry->unfinished;
    int taken = atomic_load_explicit(unfinished, memory_order_relaxed);
    do {
        if (!is_a_free_place(connection, taken))
            return false;
    } while (!atomic_compare_exchange_weak_explicit(unfinished, &taken, taken + 1, memory_order_relaxed,
                                                    memory_order_relaxed));
    return true;
}

void ab_serve_leave_place(serve_connection *connection) {
    atomic_fetch_sub_explicit(&connection->exchange.route.model->entry->unfinished, 1, memory_order_relaxed);
}

bool ab_serve_refuse_large_body(serve_connection *connection) {
    return AB_SERVE_FAIL(&connection->exchange.error, SERVE_TOO_LARGE,
                         "the body is larger than %zu bytes (--max-body)",
                         connection->server->options.max_body);
}

// This reserves nothing, so a client that announces a body and never sends it holds neither memory nor one of
// the --max-requests places.
static bool check_body(serve_connection *connection, int64_t length) {
    serve_exchange *exchange = &connection->exchange;
    const char *encoding = ab_serve_header(connection, "Content-Encoding");
    if (encoding && strcasecmp(encoding, "identity") != 0)
        return AB_SERVE_FAIL(&exchange->error, SERVE_WRONG_ENCODING,
                             "Content-Encoding '%.100s' is not supported: send the body uncompressed",
                             encoding);
    size_t most = connection->server->options.max_body;
    exchange->body_limit = length < 0 ? most : (size_t)length;
    if (exchange->body_limit > most)
        return ab_serve_refuse_large_body(connection);
    return ab_serve_can_afford(&exchange->account, length < 0 ? 0 : (size_t)length, &exchange->error);
}

static bool check_model(serve_connection *connection, const serve_model *model) {
    return ab_serve_check(&connection->exchange.error, ab_device_health(ab_model_device(model->model))) &&
           is_a_free_place(connection, atomic_load_explicit(&model->entry->unfinished, memory_order_relaxed));
}

bool ab_serve_admit(serve_connection *connection, const char *method, const char *path, bool *can_go_on) {
    int64_t length;
    *can_go_on = false;
    if (!read_length(connection, &length))
        return false;
    *can_go_on = length >= 0 && length <= LARGEST_SKIPPED_BODY && !ab_serve_header(connection, "Expect");
    const serve_route *route = &connection->exchange.route;
    return check_route(connection, method, path) &&
           (!ab_serve_is_posted(route->action) || check_body(connection, length)) &&
           (route->action != SERVE_INFER || check_model(connection, route->model));
}
