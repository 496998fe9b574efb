#include "serve/http/inference.h"

#include "serve/http/admit.h"

// The future's callback. It runs on a thread of the library's, perhaps before `ab_model_submit` has returned.
static void post_back(ab_future *future, void *connection) {
    (void)future;
    ab_serve_post_back(connection);
}

static bool is_still_wanted(serve_connection *connection) {
    return !connection->has_left || AB_SERVE_FAIL(&connection->exchange.error, SERVE_CLIENT_LEFT,
                                                  "the client closed its side of the connection");
}

// The request goes on with its sequence's model, which a reload may have replaced. As in Triton, a step for a
// model with no state is an ordinary request.
static bool join_sequence(serve_connection *connection) {
    serve_exchange *exchange = &connection->exchange;
    serve_route *route = &exchange->route;
    serve_step *step = &exchange->head.step;
    if (route->model->carries_state || !step->starts)
        exchange->sequence =
            ab_serve_join_sequence(&connection->server->sequences, route->model, step, &exchange->error);
    if (!exchange->sequence && route->model->carries_state)
        return false;
    if (!exchange->sequence) {
        exchange->error.status = 0;
        *step = (serve_step){0};
        return true;
    }
    serve_model *own = exchange->sequence->model;
    ab_serve_retain_model(own);
    ab_serve_release_model(&connection->server->catalog, route->model);
    route->model = own;
    return true;
}

// A step that failed has left its state alone, and may be sent again. One that ran but has no reply ends its
// sequence, since sending that again would silently apply it twice.
static void leave_sequence(serve_connection *connection, bool has_run, bool has_reply) {
    serve_exchange *exchange = &connection->exchange;
    const serve_step *step = &exchange->head.step;
    if (exchange->sequence)
        ab_serve_leave_sequence(&connection->server->sequences, exchange->sequence,
                                has_run ? step->ends || !has_reply : step->starts);
    exchange->sequence = NULL;
}

static bool check_version(serve_exchange *exchange) {
    const char *asked = exchange->route.version, *own = exchange->route.model->version;
    if (!*asked || strcmp(asked, own) == 0)
        return true;
    if (exchange->sequence && !exchange->head.step.starts)
        return AB_SERVE_REFUSE(&exchange->error, "the sequence began on version %s of the model", own);
    return ab_serve_refuse_version(ab_serve_span_of(asked), exchange->route.model, &exchange->error);
}

static bool decode(serve_connection *connection) {
    serve_exchange *exchange = &connection->exchange;
    serve_head *head = &exchange->head;
    bool is_decoded =
        ab_serve_read_head(ab_serve_body(exchange), ab_serve_header(connection, SERVE_JSON_SIZE_HEADER), head,
                           &exchange->error) &&
        (!*head->step.id || join_sequence(connection)) && check_version(exchange) &&
        ab_serve_decode(exchange->route.model, head, &exchange->account, &exchange->request,
                        &exchange->error);
    json_decref(head->root);
    head->root = NULL;
    ab_serve_drop_body(exchange);
    return is_decoded;
}

static bool submit(serve_connection *connection) {
    serve_exchange *exchange = &connection->exchange;
    const serve_model *model = exchange->route.model;
    const serve_request *request = &exchange->request;
    if (!ab_serve_reserve_reply(model, request, &exchange->account, &exchange->error))
        return false;
    ab_submit_options options = AB_SUBMIT_OPTIONS_INIT;
    options.start_within = request->start_within;
    options.priority = request->priority;
    options.callback = post_back;
    options.context = connection;
    options.state = exchange->sequence ? exchange->sequence->state : NULL;
    return ab_serve_check(&exchange->error,
                          ab_model_submit(model->model, request->inputs, request->input_count, NULL, 0,
                                          &options, &exchange->future));
}

bool ab_serve_start_inference(serve_connection *connection) {
    if (!is_still_wanted(connection) || !ab_serve_take_place(connection))
        return false;
    if (decode(connection) && submit(connection)) {
        if (connection->exchange.head.step.starts)
            ab_serve_list_sequence(&connection->server->sequences, connection->exchange.sequence);
        return true;
    }
    leave_sequence(connection, false, false);
    ab_serve_leave_place(connection);
    return false;
}

// Apart from its client's leaving, only the end of a drain cancels a request.
static bool check_outcome(serve_connection *connection, ab_status status) {
    serve_http_error *error = &connection->exchange.error;
    return is_still_wanted(connection) &&
           (status == AB_CANCELLED
                ? AB_SERVE_FAIL(error, SERVE_UNAVAILABLE, "the server shut down first (--drain-timeout)")
                : ab_serve_check(error, status));
}

bool ab_serve_finish_inference(serve_connection *connection) {
    serve_exchange *exchange = &connection->exchange;
    ab_serve_leave_place(connection);
    ab_status status = ab_future_status(exchange->future);
    bool succeeded = check_outcome(connection, status) &&
                     ab_serve_encode(exchange->route.model, &exchange->request, exchange->future,
                                     &exchange->account, &exchange->result, &exchange->error);
    leave_sequence(connection, status == AB_OK, succeeded);
    ab_future_release(exchange->future);
    exchange->future = NULL;
    ab_serve_request_deinit(&exchange->request);
    return succeeded;
}
