// The first stage of decoding an inference request, which needs no model. It tells the request's sequence,
// and so which version of the model decodes the rest.
#ifndef ABREAST_SERVE_HEAD_H
#define ABREAST_SERVE_HEAD_H

#include "serve/models/sequences.h"

typedef struct serve_head {
    serve_span json, binary; // the two parts of the body, which they borrow
    json_t *root;            // NULL for a body that is only a tensor's bytes
    char id[128];            // the start of the request's, for the log
    serve_step step;
} serve_head;

// Fills in a zeroed head, whose `root` the caller owns even after a failure. `json_size` is the value of
// SERVE_JSON_SIZE_HEADER, or NULL.
bool ab_serve_read_head(serve_span body, const char *json_size, serve_head *head, serve_http_error *error);

#endif
