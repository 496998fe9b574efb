// What a model's config.pbtxt says that bears on its answers. docs/operating.md lists the fields.
#ifndef ABREAST_SERVE_CONFIG_H
#define ABREAST_SERVE_CONFIG_H

#include "serve/protocol/http_error.h"
#include "serve/protocol/reshape.h"
#include "serve/protocol/text.h"

#define SERVE_CONFIG_NAME "config.pbtxt"

typedef struct serve_port_reshape {
    const char *name;
    bool is_output;
    serve_reshape reshape;
} serve_port_reshape;

// The zeros that a state's input holds in a sequence's first step.
typedef struct serve_initial_state {
    const char *name;
    serve_shape shape;
} serve_initial_state;

// All zero is a model without the file. It is for one thread, as Jansson's values are.
typedef struct serve_config {
    json_t *root;              // owns the strings below
    const char *other_backend; // NULL for an ONNX model; otherwise nothing else has been read
    bool names_onnx;           // as its platform or back end
    bool has_batch;            // whether its shapes leave out a first axis
    const char *file_name;     // or NULL
    int64_t *versions;         // those that it lists; or NULL, for the latest
    size_t version_count;
    int64_t latest_count;     // 0 stands for 1
    int64_t sequence_timeout; // nanoseconds, or 0
    ab_carry *carry;
    size_t carry_count;
    serve_initial_state *initial_states;
    size_t initial_state_count;
    serve_port_reshape *reshapes;
    size_t reshape_count;
    json_t *ignored; // an array of the other fields' names, or NULL
} serve_config;

// Fills in a zeroed config, which needs `deinit` even after a failure.
bool ab_serve_config_init(serve_config *config, serve_span text, serve_http_error *error);
void ab_serve_config_deinit(serve_config *config);

#endif
