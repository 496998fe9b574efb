// Turns a request's outputs into the body of its reply.
#ifndef ABREAST_SERVE_ENCODE_H
#define ABREAST_SERVE_ENCODE_H

#include "decode.h"

// The JSON, and then the bytes of each tensor, which are sent from where they lie. It owns both.
typedef struct serve_result {
    char *json;
    size_t json_size;
    ab_tensor **tensors;
    size_t tensor_count;
} serve_result;

// Fills in a zeroed result, which needs `deinit` even after a failure. `future` has succeeded.
bool ab_serve_encode(const serve_model *model, const serve_request *request, const ab_future *future,
                     serve_account *account, serve_result *result, serve_problem *problem);

// Leaves it zeroed.
void ab_serve_result_deinit(serve_result *result);

#endif
