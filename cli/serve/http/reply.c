#include "serve/http/reply.h"

#include <stdio.h>
#include <stdlib.h>

#include "serve/http/answer.h"
#include "serve/http/metrics.h"
#include "serve/http/request_log.h"

#define JSON_TYPE "application/json"

static bool add_header(struct MHD_Response *response, const char *name, const char *value) {
    return MHD_add_response_header(response, name, value) == MHD_YES;
}

static bool add_status_headers(struct MHD_Response *response, serve_status status, serve_action action) {
    switch (status) {
    case SERVE_UNAUTHORIZED: return add_header(response, "WWW-Authenticate", "Bearer");
    case SERVE_WRONG_METHOD:
        return add_header(response, "Allow", ab_serve_is_posted(action) ? "POST" : "GET, HEAD");
    case SERVE_WRONG_ENCODING: return add_header(response, "Accept-Encoding", "identity");
    case SERVE_UNAVAILABLE: return add_header(response, "Retry-After", "1");
    default: return true;
    }
}

// Takes over `response`, which is NULL if it could not be made. The status is that of the exchange's error,
// if it has one.
static bool send_reply(serve_connection *connection, const char *type, struct MHD_Response *response) {
    serve_status status = connection->exchange.error.status ? connection->exchange.error.status : SERVE_OK;
    connection->phase = SERVE_REPLYING;
    ab_serve_allow_time(connection);
    ab_serve_log_request(connection);
    if (!response)
        return false;
    atomic_fetch_add_explicit(&connection->server->replies[status], 1, memory_order_relaxed);
    bool is_last = connection->is_surplus || ab_serve_is_draining(connection->server);
    bool queued = add_header(response, "Content-Type", type) &&
                  add_status_headers(response, status, connection->exchange.route.action) &&
                  (!is_last || add_header(response, "Connection", "close")) &&
                  MHD_queue_response(connection->http, status, response) == MHD_YES;
    MHD_destroy_response(response);
    return queued;
}

// Takes over `text`, which is NULL if it could not be made.
static bool send_text(serve_connection *connection, const char *type, char *text) {
    struct MHD_Response *response =
        text ? MHD_create_response_from_buffer(strlen(text), text, MHD_RESPMEM_MUST_COPY) : NULL;
    free(text);
    return send_reply(connection, type, response);
}

bool ab_serve_reply_error(serve_connection *connection) {
    return send_text(connection, JSON_TYPE, ab_serve_explain(&connection->exchange.error));
}

bool ab_serve_reply_answer(serve_connection *connection) {
    serve_exchange *exchange = &connection->exchange;
    char *text =
        ab_serve_answer(connection->server, &exchange->route, ab_serve_body(exchange), &exchange->error);
    return send_text(connection, exchange->route.action == SERVE_METRICS ? SERVE_METRICS_TYPE : JSON_TYPE,
                     text);
}

// The response only points into the result, which lives until the exchange ends.
static struct MHD_Response *refer_to(const serve_result *result) {
    struct MHD_IoVec *pieces = calloc(result->tensor_count + 1, sizeof *pieces);
    if (!pieces)
        return NULL;
    pieces[0] = (struct MHD_IoVec){result->json, result->json_size};
    for (size_t i = 0; i < result->tensor_count; i++)
        pieces[i + 1] =
            (struct MHD_IoVec){ab_tensor_data(result->tensors[i]), ab_tensor_bytes(result->tensors[i])};
    struct MHD_Response *response =
        MHD_create_response_from_iovec(pieces, result->tensor_count + 1, NULL, NULL);
    free(pieces);
    return response;
}

bool ab_serve_reply_result(serve_connection *connection) {
    const serve_result *result = &connection->exchange.result;
    bool is_binary = result->tensor_count > 0;
    struct MHD_Response *response = refer_to(result);
    char json_size[24];
    snprintf(json_size, sizeof json_size, "%zu", result->json_size);
    if (response && is_binary && !add_header(response, SERVE_JSON_SIZE_HEADER, json_size)) {
        MHD_destroy_response(response);
        response = NULL;
    }
    return send_reply(connection, is_binary ? "application/octet-stream" : JSON_TYPE, response);
}
