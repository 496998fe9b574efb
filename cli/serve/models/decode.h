// Turns the body of an inference request into tensors.
#ifndef ABREAST_SERVE_DECODE_H
#define ABREAST_SERVE_DECODE_H

#include "serve/models/head.h"
#include "serve/protocol/budget.h"
#include "serve/protocol/json_skeleton.h"

typedef struct serve_output {
    size_t index; // among the model's
    bool is_binary;
} serve_output;

// Owns all that it points to, but for the inputs' names.
typedef struct serve_request {
    char *quoted_id; // JSON, or NULL
    ab_input *inputs;
    serve_output *outputs;
    size_t input_count, output_count;
    ab_timeout start_within;
    int64_t priority;
    bool is_step; // of a sequence
} serve_request;

// Fills in a zeroed request, which needs `deinit` even after a failure. The library checks the shapes, and
// that no input is missing.
bool ab_serve_decode(const serve_model *model, const serve_head *head, serve_account *account,
                     serve_request *request, serve_http_error *error);

// Whether the output of that index goes to the request's state, and not to its client.
static inline bool ab_serve_is_kept(const serve_model *model, const serve_request *request, size_t index) {
    return request->is_step && ab_model_output_carried(model->model, index);
}

// What the request has for one of its model's inputs, or for the output of that index; or NULL.
const ab_tensor *ab_serve_given_input(const serve_request *request, const ab_port *port);
const serve_output *ab_serve_wanted_output(const serve_request *request, size_t index);

// Leaves it zeroed.
void ab_serve_request_deinit(serve_request *request);

#endif
