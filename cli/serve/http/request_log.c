#include "serve/http/request_log.h"

#include <netdb.h>

#include "serve/support/log.h"

static json_t *text_unless_empty(const char *bytes) {
    return *bytes ? ab_serve_text(bytes) : NULL;
}

void ab_serve_log_request(const serve_connection *connection) {
    const serve_exchange *exchange = &connection->exchange;
    const serve_http_error *error = &exchange->error;
    if (!error->status && !connection->server->options.log_requests)
        return;
    char client[64] = "";
    getnameinfo((const struct sockaddr *)&connection->client, sizeof connection->client, client,
                sizeof client, NULL, 0, NI_NUMERICHOST);
    const serve_model *model = exchange->route.model;
    // clang-format off
    ab_serve_log("request", json_pack("{si,ss,so,so,ss*,ss*,so*,so*,so,so*}",
        "status", (int)(error->status ? error->status : SERVE_OK),
        "client", client,
        "method", ab_serve_text(exchange->method),
        "path", ab_serve_text(exchange->path),
        "model", model ? model->name.text : NULL,
        "version", model ? model->version : NULL,
        "id", text_unless_empty(exchange->head.id),
        "sequence", text_unless_empty(exchange->head.step.id),
        "seconds", ab_serve_seconds(ab_cli_now() - exchange->start),
        "error", error->status ? ab_serve_text(error->message) : NULL));
    // clang-format on
}
