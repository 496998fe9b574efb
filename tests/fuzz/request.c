// The server's decoder of requests. Whatever it accepts must also come back unchanged through the printer.
// A body may follow a line that gives the size of its JSON, as the header does: "#42\n".
#include <stdio.h>
#include <stdlib.h>

#include "common/elements.h"
#include "fuzz.h"
#include "serve/models/decode.h"
#include "serve/protocol/control.h"
#include "serve/protocol/datatype.h"
#include "serve/protocol/parse.h"
#include "serve/protocol/print.h"

static const ab_dtype dtypes[] = {AB_FLOAT32, AB_FLOAT64, AB_FLOAT16, AB_BFLOAT16, AB_BOOL,
                                  AB_INT8,    AB_INT16,   AB_INT32,   AB_INT64,    AB_UINT8,
                                  AB_UINT16,  AB_UINT32,  AB_UINT64};
enum { DTYPE_COUNT = sizeof dtypes / sizeof *dtypes };

static bool never_run(void *context, ab_tensor *const *inputs, ab_tensor *const *outputs, char *message,
                      size_t message_size) {
    (void)context, (void)inputs, (void)outputs, (void)message, (void)message_size;
    abort();
}

// Its inputs and outputs are named after their types, and clients see its INT8 input in another shape.
static serve_model *make_model(size_t count) {
    ab_port ports[DTYPE_COUNT];
    for (size_t i = 0; i < count; i++)
        ports[i] = (ab_port){ab_serve_datatype(dtypes[i]), dtypes[i], 2, {-1, 2}, {"batch"}, 0};
    ab_function function = {sizeof function, never_run, NULL, NULL, ports, ports, count, count, 0};
    ab_model *made;
    require(ab_model_from_function(&function, NULL, &made) == AB_OK);
    serve_port_reshape reshape = {"INT8", false, {{3, {1, 2, -1}}, {2, {-1, 2}}}};
    serve_model_spec spec = {"m", {{1}, 1}, {.reshapes = &reshape, .reshape_count = count > 1}};
    serve_model *model = ab_serve_model_create(&spec, 1, made, &(serve_http_error){0});
    require(model);
    return model;
}

static serve_span print(const ab_tensor *tensor) {
    size_t count = ab_cli_element_count(tensor);
    char *text = malloc(ab_serve_array_bound(ab_tensor_dtype(tensor), count));
    require(text);
    char *end = ab_serve_print_array(text, ab_tensor_dtype(tensor), ab_tensor_data(tensor), count);
    return (serve_span){text, (size_t)(end - text)};
}

// Only a NaN may lose its payload.
static void check_round_trip(const ab_tensor *tensor) {
    ab_tensor *copy;
    serve_http_error error;
    serve_span text = print(tensor);
    require(
        !ab_tensor_create(ab_tensor_dtype(tensor), ab_tensor_rank(tensor), ab_tensor_shape(tensor), &copy));
    serve_shape shape = ab_serve_shape(ab_tensor_rank(tensor), ab_tensor_shape(tensor));
    require(ab_serve_parse_elements(text, &shape, copy, &error));
    require(ab_tensor_bytes(tensor) == 0 || memchr(text.bytes, 'N', text.size) ||
            memcmp(ab_tensor_data(copy), ab_tensor_data(tensor), ab_tensor_bytes(tensor)) == 0);
    free((char *)text.bytes);
    ab_tensor_release(copy);
}

static void decode(const serve_model *model, serve_span body, const char *json_size) {
    serve_budget budget = {.limit = SIZE_MAX};
    serve_account account = {&budget, 0};
    serve_request request = {0};
    serve_http_error error = {0};
    serve_head head = {0};
    bool accepted = ab_serve_read_head(body, json_size, &head, &error) &&
                    ab_serve_decode(model, &head, &account, &request, &error);
    json_decref(head.root);
    require(accepted == !error.status && account.held <= sizeof(int64_t) * body.size); // from INT8 to INT64
    for (size_t i = 0; accepted && i < request.input_count; i++)
        check_round_trip(request.inputs[i].tensor);
    json_t *message = ab_serve_text(error.message);
    require(message);
    json_decref(message);
    ab_serve_request_deinit(&request);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static serve_model *one_input, *every_type;
    if (!one_input) {
        one_input = make_model(1);
        every_type = make_model(DTYPE_COUNT);
    }
    const char *text = (const char *)bytes,
               *newline = size > 0 && text[0] == '#' ? memchr(text, '\n', size) : NULL;
    char json_size[32];
    if (newline)
        snprintf(json_size, sizeof json_size, "%.*s", (int)(newline - text - 1), text + 1);
    ab_serve_check_order((serve_span){text, size}, &(serve_http_error){0});
    ab_serve_read_index_request((serve_span){text, size}, &(bool){0}, &(serve_http_error){0});
    size_t start = newline ? (size_t)(newline - text + 1) : 0;
    decode(newline && strcmp(json_size, "0") == 0 ? one_input : every_type,
           (serve_span){text + start, size - start}, newline ? json_size : NULL);
    return 0;
}
