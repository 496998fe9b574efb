#include "serve/http/exchange.h"

#include <stdio.h>
#include <stdlib.h>

#include "serve/http/admit.h"
#include "serve/http/inference.h"
#include "serve/http/reply.h"
#include "serve/http/request_log.h"
#include "serve/protocol/control.h"

// A reply that comes before the body makes libmicrohttpd close the connection.
bool ab_serve_on_headers(serve_connection *connection, const char *method, const char *path) {
    serve_exchange *exchange = &connection->exchange;
    exchange->start = ab_cli_now();
    snprintf(exchange->method, sizeof exchange->method, "%s", method);
    snprintf(exchange->path, sizeof exchange->path, "%s", path);
    connection->phase = SERVE_RECEIVING;
    ab_serve_allow_time(connection);
    bool can_go_on;
    return ab_serve_admit(connection, method, path, &can_go_on) || can_go_on ||
           ab_serve_reply_error(connection);
}

static bool grow_body(serve_exchange *exchange, size_t needed) {
    size_t capacity = 2 * needed < exchange->body_limit ? 2 * needed : exchange->body_limit;
    size_t growth = capacity - exchange->body_capacity;
    if (!ab_serve_charge(&exchange->account, growth, &exchange->error))
        return false;
    char *body = realloc(exchange->body, capacity);
    if (!body) {
        ab_serve_refund(&exchange->account, growth);
        return AB_SERVE_NO_MEMORY(&exchange->error);
    }
    exchange->body = body;
    exchange->body_capacity = capacity;
    return true;
}

static bool append(serve_connection *connection, serve_span piece) {
    serve_exchange *exchange = &connection->exchange;
    size_t needed = exchange->body_size + piece.size;
    if (needed > exchange->body_limit)
        return ab_serve_refuse_large_body(connection);
    if (needed > exchange->body_capacity && !grow_body(exchange, needed))
        return false;
    memcpy(exchange->body + exchange->body_size, piece.bytes, piece.size);
    exchange->body_size = needed;
    return true;
}

// libmicrohttpd cannot reply in the middle of a body. So the rest of a refused body is skipped, and does not
// extend the connection's deadline.
void ab_serve_on_piece(serve_connection *connection, serve_span piece) {
    serve_exchange *exchange = &connection->exchange;
    if (exchange->error.status || !ab_serve_is_posted(exchange->route.action))
        return;
    if (append(connection, piece))
        ab_serve_earn_time(connection, piece.size);
    else
        ab_serve_drop_body(exchange);
}

static bool start_order(serve_connection *connection) {
    serve_exchange *exchange = &connection->exchange;
    if (!ab_serve_check_order(ab_serve_body(exchange), &exchange->error))
        return false;
    exchange->order = (serve_order){.name = exchange->route.name,
                                    .unloads = exchange->route.action == SERVE_UNLOAD,
                                    .error = &exchange->error,
                                    .done = ab_serve_post_back,
                                    .context = connection};
    ab_serve_order(&connection->server->loader, &exchange->order);
    return true;
}

static void release_memory(serve_exchange *exchange) {
    ab_serve_drop_body(exchange);
    ab_serve_request_deinit(&exchange->request);
    ab_serve_result_deinit(&exchange->result);
    ab_serve_refund(&exchange->account, exchange->account.held);
}

static bool refuse(serve_connection *connection) {
    release_memory(&connection->exchange);
    return ab_serve_reply_error(connection);
}

bool ab_serve_on_body(serve_connection *connection) {
    serve_action action = connection->exchange.route.action;
    if (connection->exchange.error.status)
        return refuse(connection);
    if (action != SERVE_INFER && !ab_serve_is_order(action))
        return ab_serve_reply_answer(connection);
    if (!(action == SERVE_INFER ? ab_serve_start_inference : start_order)(connection))
        return refuse(connection);
    connection->phase = SERVE_RUNNING;
    connection->deadline = SERVE_NEVER;
    MHD_suspend_connection(connection->http);
    return true;
}

// If no reply can be queued, libmicrohttpd asks for one again, and the loop then has it close the connection.
void ab_serve_on_completion(serve_connection *connection) {
    bool is_inference = connection->exchange.route.action == SERVE_INFER;
    if (is_inference && ab_serve_finish_inference(connection))
        ab_serve_reply_result(connection);
    else if (connection->exchange.error.status)
        refuse(connection);
    else
        ab_serve_reply_answer(connection);
    MHD_resume_connection(connection->http);
}

void ab_serve_on_end(serve_connection *connection) {
    serve_exchange *exchange = &connection->exchange;
    if (connection->phase == SERVE_RECEIVING) {
        if (!exchange->error.status)
            ab_serve_report(&exchange->error, SERVE_CLIENT_LEFT,
                            "the connection ended before the whole body had come");
        ab_serve_log_request(connection);
    }
    release_memory(exchange);
    ab_serve_release_model(&connection->server->catalog, exchange->route.model);
    exchange->route.model = NULL;
    exchange->route.action = SERVE_NOTHING;
    exchange->head = (serve_head){0};
    exchange->error.status = 0;
    connection->phase = SERVE_WAITING;
    ab_serve_allow_time(connection);
}
