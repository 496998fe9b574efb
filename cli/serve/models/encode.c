// Jansson has quoted every string beforehand, so the reply is put together in one pass, in a buffer that is
// known to be large enough.
#include "serve/models/encode.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/elements.h"
#include "serve/protocol/datatype.h"
#include "serve/protocol/print.h"

enum { FRAME_BOUND = 128 }; // for the keys and short values of the reply, or of one output

// Returns a bound on the size of the reply's JSON, apart from the outputs' data.
static size_t frame_bound(const serve_model *model, const serve_request *request) {
    size_t bound = FRAME_BOUND + strlen(model->name.quoted);
    bound += request->quoted_id ? strlen(request->quoted_id) : 0;
    for (size_t i = 0; i < request->output_count; i++) {
        size_t index = request->outputs[i].index;
        bound += FRAME_BOUND + strlen(model->outputs.items[index].name.quoted) +
                 ab_serve_array_bound(AB_INT64, AB_MAX_RANK);
    }
    return bound;
}

// The library has yet to check the inputs' ranks.
static int64_t size_named(const serve_model *model, const serve_request *request, const char *name) {
    for (size_t i = 0; i < model->inputs.count; i++) {
        const ab_port *port = ab_model_input(model->model, i);
        const ab_tensor *tensor = ab_serve_given_input(request, port);
        for (int axis = 0; tensor && ab_tensor_rank(tensor) == port->rank && axis < port->rank; axis++) {
            if (port->shape[axis] < 0 && strcmp(port->axis_names[axis], name) == 0)
                return ab_tensor_shape(tensor)[axis];
        }
    }
    return 1;
}

static size_t foresee_count(const serve_model *model, const serve_request *request, const ab_port *output) {
    const size_t too_many = SIZE_MAX / 64; // and yet their text's size does not overflow
    size_t count = 1;
    for (int axis = 0; axis < output->rank; axis++) {
        int64_t size = output->shape[axis];
        size = size < 0 ? size_named(model, request, output->axis_names[axis]) : size;
        if (__builtin_mul_overflow(count, size, &count) || count > too_many)
            count = too_many;
    }
    return count;
}

// The library makes every output, whether or not it is wanted. A state's count against the device's memory.
bool ab_serve_reserve_reply(const serve_model *model, const serve_request *request, serve_account *account,
                            serve_http_error *error) {
    for (size_t i = 0; i < model->outputs.count; i++) {
        const ab_port *port = ab_model_output(model->model, i);
        const serve_output *wanted = ab_serve_wanted_output(request, i);
        size_t count = ab_serve_is_kept(model, request, i) ? 0 : foresee_count(model, request, port);
        size_t text = wanted && !wanted->is_binary ? ab_serve_array_bound(port->dtype, count) : 0;
        if (!ab_serve_charge(account, count * ab_dtype_size(port->dtype) + text, error))
            return false;
    }
    return ab_serve_charge(account, frame_bound(model, request), error);
}

static char *print_member(char *at, const char *key, const char *value) {
    return stpcpy(stpcpy(at, key), value);
}

static bool find_outer_shape(const serve_port *port, const ab_tensor *tensor, serve_shape *shape) {
    *shape = ab_serve_shape(ab_tensor_rank(tensor), ab_tensor_shape(tensor));
    return !port->is_reshaped || ab_serve_translate_shape(&port->reshape.inner, &port->reshape.outer, shape);
}

static char *print_output(char *at, const serve_port *port, const ab_tensor *tensor, bool is_binary) {
    ab_dtype dtype = ab_tensor_dtype(tensor);
    serve_shape shape;
    find_outer_shape(port, tensor, &shape);
    at = print_member(at, "{\"name\":", port->name.quoted);
    at = print_member(at, ",\"datatype\":\"", ab_serve_datatype(dtype));
    at = stpcpy(at, "\",\"shape\":");
    at = ab_serve_print_array(at, AB_INT64, shape.sizes, shape.rank);
    if (is_binary)
        return at + sprintf(at, ",\"parameters\":{\"binary_data_size\":%zu}}", ab_tensor_bytes(tensor));
    at = stpcpy(at, ",\"data\":");
    return stpcpy(ab_serve_print_array(at, dtype, ab_tensor_data(tensor), ab_cli_element_count(tensor)), "}");
}

static char *print_reply(char *at, const serve_model *model, const serve_request *request,
                         const ab_future *future) {
    at = print_member(at, "{\"model_version\":\"", model->version);
    at = print_member(at, "\",\"model_name\":", model->name.quoted);
    if (request->quoted_id)
        at = print_member(at, ",\"id\":", request->quoted_id);
    at = stpcpy(at, ",\"outputs\":[");
    for (size_t i = 0; i < request->output_count; i++) {
        serve_output output = request->outputs[i];
        at = print_output(stpcpy(at, i ? "," : ""), &model->outputs.items[output.index],
                          ab_future_output(future, output.index), output.is_binary);
    }
    return stpcpy(at, "]}");
}

bool ab_serve_encode(const serve_model *model, const serve_request *request, const ab_future *future,
                     serve_account *account, serve_result *result, serve_http_error *error) {
    result->tensors = calloc(request->output_count + 1, sizeof(ab_tensor *));
    if (!result->tensors)
        return AB_SERVE_NO_MEMORY(error);
    size_t bound = frame_bound(model, request), binary_size = 0;
    for (size_t i = 0; i < request->output_count; i++) {
        serve_output output = request->outputs[i];
        ab_tensor *tensor = ab_future_output(future, output.index);
        const serve_port *port = &model->outputs.items[output.index];
        if (!find_outer_shape(port, tensor, &(serve_shape){0}))
            return AB_SERVE_FAIL(error, SERVE_INTERNAL_ERROR,
                                 "output '%.200s' does not have the shape of its 'reshape'", port->name.text);
        if (output.is_binary) {
            binary_size += ab_tensor_bytes(tensor);
            ab_tensor_retain(result->tensors[result->tensor_count++] = tensor);
        } else {
            bound += ab_serve_array_bound(ab_tensor_dtype(tensor), ab_cli_element_count(tensor));
        }
    }
    if (!ab_serve_settle(account, bound + binary_size, error))
        return false;
    result->json = malloc(bound);
    if (!result->json)
        return AB_SERVE_NO_MEMORY(error);
    result->json_size = (size_t)(print_reply(result->json, model, request, future) - result->json);
    return true;
}

void ab_serve_result_deinit(serve_result *result) {
    for (size_t i = 0; i < result->tensor_count; i++)
        ab_tensor_release(result->tensors[i]);
    free(result->tensors);
    free(result->json);
    *result = (serve_result){0};
}
