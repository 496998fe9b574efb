#include "serve/models/decode.h"

#include <stdlib.h>

#include "common/elements.h"
#include "serve/protocol/datatype.h"
#include "serve/protocol/parameters.h"
#include "serve/protocol/parse.h"

typedef struct request_decoder {
    const serve_model *model;
    serve_span json, binary; // `binary` shrinks as inputs take their bytes
    serve_account *account;
    serve_request *request;
    serve_http_error *error;
} request_decoder;

static serve_span span_of(const json_t *string) {
    return (serve_span){json_string_value(string), json_string_length(string)};
}

// Unknown parameters are ignored. The protocol's extensions that would change the answer, and that this
// server lacks, are refused unless their value is 0: that turns one off in Triton, and clients that write
// every field send it.
static bool check_parameters(const request_decoder *decoder, const json_t *object) {
    static const char *const unsupported[] = {"classification", "shared_memory_region"};
    if (ab_serve_member(object, "parameters") && !json_is_object(ab_serve_member(object, "parameters")))
        return AB_SERVE_REFUSE(decoder->error, "'parameters' must be an object");
    for (size_t i = 0; i < sizeof unsupported / sizeof *unsupported; i++) {
        const json_t *value = ab_serve_parameter(object, unsupported[i]);
        if (value && !(json_is_integer(value) && json_integer_value(value) == 0))
            return AB_SERVE_REFUSE(decoder->error, "the parameter '%s' is not supported", unsupported[i]);
    }
    return true;
}

static bool find_port(const request_decoder *decoder, const json_t *object, const char *role,
                      const serve_ports *ports, size_t *index) {
    serve_span name = span_of(ab_serve_member(object, "name"));
    if (!name.bytes)
        return AB_SERVE_REFUSE(decoder->error, "each %s must be an object whose 'name' is a string", role);
    *index = ab_serve_find_port(ports, name);
    return *index < ports->count ||
           AB_SERVE_REFUSE(decoder->error, "unknown %s '%.*s'; the model's metadata lists its %ss", role,
                           ab_serve_quoted_size(name), name.bytes, role);
}

// An input as the client states it.
typedef struct stated_tensor {
    ab_dtype dtype;
    serve_shape outer, inner; // which differ only by a `reshape`
} stated_tensor;

// Returns the size in bytes, or SIZE_MAX if that overflows.
static size_t count_bytes(ab_dtype dtype, const serve_shape *shape) {
    size_t bytes = ab_dtype_size(dtype);
    for (int axis = 0; axis < shape->rank; axis++) {
        if (__builtin_mul_overflow(bytes, shape->sizes[axis], &bytes))
            bytes = SIZE_MAX;
    }
    return bytes;
}

static bool create_tensor(const request_decoder *decoder, ab_dtype dtype, const serve_shape *shape,
                          ab_tensor **tensor) {
    return ab_serve_charge(decoder->account, count_bytes(dtype, shape), decoder->error) &&
           ab_serve_check(decoder->error, ab_tensor_create(dtype, shape->rank, shape->sizes, tensor));
}

// The request owns the tensor that is put in the result, however the rest goes.
static ab_tensor **add_input(const request_decoder *decoder, const ab_port *port) {
    ab_input *input = &decoder->request->inputs[decoder->request->input_count++];
    input->name = port->name;
    return &input->tensor;
}

static bool take_binary(request_decoder *decoder, const stated_tensor *stated, size_t size,
                        ab_tensor **tensor) {
    if (size != count_bytes(stated->dtype, &stated->inner))
        return AB_SERVE_REFUSE(decoder->error, "%zu bytes of binary data do not match the shape and datatype",
                               size);
    if (size > decoder->binary.size)
        return AB_SERVE_REFUSE(decoder->error, "binary_data_size is %zu, but the body has %zu bytes left",
                               size, decoder->binary.size);
    if (!create_tensor(decoder, stated->dtype, &stated->inner, tensor))
        return false;
    if (size == 0)
        return true;
    uint8_t *elements = memcpy(ab_tensor_data(*tensor), decoder->binary.bytes, size);
    for (size_t i = 0; stated->dtype == AB_BOOL && i < size; i++)
        elements[i] = elements[i] != 0;
    decoder->binary = (serve_span){decoder->binary.bytes + size, decoder->binary.size - size};
    return true;
}

// A shape is refused before anything is allocated if the text is too short to fill it, with a digit and a
// comma for each element.
static bool take_array(const request_decoder *decoder, const stated_tensor *stated, serve_span array,
                       ab_tensor **tensor) {
    if (count_bytes(AB_UINT8, &stated->inner) > array.size / 2)
        return AB_SERVE_REFUSE(decoder->error, "data has fewer elements than the shape");
    return create_tensor(decoder, stated->dtype, &stated->inner, tensor) &&
           ab_serve_parse_elements(array, &stated->outer, *tensor, decoder->error);
}

static bool read_elements(request_decoder *decoder, const json_t *input, const stated_tensor *stated,
                          ab_tensor **tensor) {
    int64_t binary_size = -1;
    serve_span array;
    if (!check_parameters(decoder, input) ||
        !ab_serve_read_count(input, "binary_data_size", &binary_size, decoder->error))
        return false;
    if (binary_size >= 0 && ab_serve_member(input, "data"))
        return AB_SERVE_REFUSE(decoder->error, "it has both 'data' and 'binary_data_size'");
    if (binary_size >= 0)
        return take_binary(decoder, stated, (size_t)binary_size, tensor);
    if (!ab_serve_lifted(decoder->json, ab_serve_member(input, "data"), &array))
        return AB_SERVE_REFUSE(decoder->error, "'data' must be an array");
    return take_array(decoder, stated, array, tensor);
}

// Any integer type will do for another, as in Python.
static bool read_datatype(const request_decoder *decoder, const json_t *input, ab_dtype wanted,
                          ab_dtype *dtype) {
    const char *datatype = ab_serve_datatype(wanted);
    serve_span stated = span_of(ab_serve_member(input, "datatype"));
    if (!stated.bytes)
        return AB_SERVE_REFUSE(decoder->error, "'datatype' must be the string %s", datatype);
    *dtype = ab_serve_span_is(stated, datatype) ? wanted
             : ab_cli_is_integer(wanted)        ? ab_serve_integer_named(stated)
                                                : AB_DTYPE_NONE;
    return *dtype != AB_DTYPE_NONE || AB_SERVE_REFUSE(decoder->error, "'datatype' must be %s, not %.*s",
                                                      datatype, ab_serve_quoted_size(stated), stated.bytes);
}

static bool convert(const request_decoder *decoder, const stated_tensor *stated, ab_dtype wanted,
                    ab_tensor **tensor) {
    ab_tensor *given = *tensor;
    if (stated->dtype == wanted)
        return true;
    *tensor = NULL;
    bool is_converted = create_tensor(decoder, wanted, &stated->inner, tensor);
    size_t count = ab_cli_element_count(given),
           unfit = is_converted ? ab_cli_convert_integers(given, *tensor) : count;
    ab_serve_refund(decoder->account, ab_tensor_bytes(given));
    ab_tensor_release(given);
    return unfit == count ? is_converted
                          : AB_SERVE_REFUSE(decoder->error, "element %zu does not fit the model's type, %s",
                                            unfit, ab_serve_datatype(wanted));
}

static bool find_inner_shape(const request_decoder *decoder, const serve_port *port, stated_tensor *stated) {
    stated->inner = stated->outer;
    return !port->is_reshaped ||
           ab_serve_translate_shape(&port->reshape.outer, &port->reshape.inner, &stated->inner) ||
           AB_SERVE_REFUSE(decoder->error, "the shape differs from the one in the model's metadata");
}

static bool read_tensor(request_decoder *decoder, const json_t *input, size_t index) {
    const ab_port *port = ab_model_input(decoder->model->model, index);
    stated_tensor stated;
    serve_span shape;
    if (!read_datatype(decoder, input, port->dtype, &stated.dtype))
        return false;
    if (!ab_serve_lifted(decoder->json, ab_serve_member(input, "shape"), &shape))
        return AB_SERVE_REFUSE(decoder->error, "'shape' must be an array");
    ab_tensor **tensor = add_input(decoder, port);
    return ab_serve_parse_shape(shape, &stated.outer, decoder->error) &&
           find_inner_shape(decoder, &decoder->model->inputs.items[index], &stated) &&
           read_elements(decoder, input, &stated, tensor) && convert(decoder, &stated, port->dtype, tensor);
}

static bool read_input(request_decoder *decoder, const json_t *input) {
    const serve_model *model = decoder->model;
    size_t index;
    if (!find_port(decoder, input, "input", &model->inputs, &index))
        return false;
    const ab_port *port = ab_model_input(model->model, index);
    if (ab_serve_given_input(decoder->request, port))
        return AB_SERVE_REFUSE(decoder->error, "input '%s' is given twice", port->name);
    if (read_tensor(decoder, input, index))
        return true;
    ab_serve_locate(decoder->error, "input", port->name);
    return false;
}

static bool read_inputs(request_decoder *decoder, const json_t *inputs) {
    if (!json_is_array(inputs))
        return AB_SERVE_REFUSE(decoder->error, "the request must be an object whose 'inputs' is an array");
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        if (!read_input(decoder, json_array_get(inputs, i)))
            return false;
    }
    return decoder->binary.size == 0 ||
           AB_SERVE_REFUSE(decoder->error, "%zu bytes of binary data belong to no input",
                           decoder->binary.size);
}

static bool add_initial_states(const request_decoder *decoder) {
    for (size_t i = 0; i < decoder->model->inputs.count; i++) {
        const serve_port *port = &decoder->model->inputs.items[i];
        const ab_port *own = ab_model_input(decoder->model->model, i);
        if (!port->has_initial_state || ab_serve_given_input(decoder->request, own))
            continue;
        ab_tensor **zeros = add_input(decoder, own);
        if (!create_tensor(decoder, own->dtype, &port->initial_state, zeros))
            return false;
        ab_cli_fill_with_zeros(*zeros);
    }
    return true;
}

static bool read_output(const request_decoder *decoder, const json_t *object, bool is_binary) {
    serve_request *request = decoder->request;
    serve_output output = {.is_binary = is_binary};
    if (!find_port(decoder, object, "output", &decoder->model->outputs, &output.index) ||
        !check_parameters(decoder, object) ||
        !ab_serve_read_switch(object, "binary_data", &output.is_binary, decoder->error))
        return false;
    const char *name = decoder->model->outputs.items[output.index].name.text;
    if (ab_serve_wanted_output(request, output.index))
        return AB_SERVE_REFUSE(decoder->error, "output '%s' is asked for twice", name);
    if (ab_serve_is_kept(decoder->model, request, output.index))
        return AB_SERVE_REFUSE(decoder->error,
                               "output '%s' is the sequence's state, which stays in the server", name);
    request->outputs[request->output_count++] = output;
    return true;
}

static void want_all_outputs(const request_decoder *decoder, bool is_binary) {
    serve_request *request = decoder->request;
    for (size_t i = 0; i < decoder->model->outputs.count; i++) {
        if (!ab_serve_is_kept(decoder->model, request, i))
            request->outputs[request->output_count++] = (serve_output){i, is_binary};
    }
}

static bool read_outputs(const request_decoder *decoder, const json_t *root) {
    const json_t *outputs = ab_serve_member(root, "outputs");
    bool is_binary = false;
    if (!ab_serve_read_switch(root, "binary_data_output", &is_binary, decoder->error))
        return false;
    if (outputs && !json_is_array(outputs))
        return AB_SERVE_REFUSE(decoder->error, "'outputs' must be an array");
    if (json_array_size(outputs) == 0)
        want_all_outputs(decoder, is_binary);
    for (size_t i = 0; i < json_array_size(outputs); i++) {
        if (!read_output(decoder, json_array_get(outputs, i), is_binary))
            return false;
    }
    return true;
}

static bool read_id(const request_decoder *decoder, json_t *id) {
    if (!id)
        return true;
    if (!json_is_string(id))
        return AB_SERVE_REFUSE(decoder->error, "'id' must be a string");
    char *quoted = decoder->request->quoted_id = ab_serve_dump(json_incref(id));
    if (!quoted)
        return AB_SERVE_NO_MEMORY(decoder->error);
    return ab_serve_charge(decoder->account, strlen(quoted), decoder->error);
}

// The parameters have Triton's meanings: `timeout` is in microseconds, and `priority` 1 is the most urgent.
static bool read_scheduling(const request_decoder *decoder, const json_t *root) {
    int64_t timeout = 0, priority = 0;
    if (!ab_serve_read_count(root, "timeout", &timeout, decoder->error) ||
        !ab_serve_read_count(root, "priority", &priority, decoder->error))
        return false;
    decoder->request->start_within = timeout < AB_FOREVER / 1000 ? timeout * 1000 : 0;
    decoder->request->priority = priority > 0 ? 1 - priority : 0;
    return true;
}

static bool read_json(request_decoder *decoder, const json_t *root) {
    return check_parameters(decoder, root) && read_scheduling(decoder, root) &&
           read_id(decoder, ab_serve_member(root, "id")) && read_outputs(decoder, root) &&
           read_inputs(decoder, ab_serve_member(root, "inputs"));
}

// A body with no JSON is the bytes of the only input, whose size gives that of its one dynamic axis.
static bool read_raw(request_decoder *decoder) {
    if (decoder->model->inputs.count != 1)
        return AB_SERVE_REFUSE(decoder->error, "a request without JSON needs a model with one input");
    const ab_port *port = ab_model_input(decoder->model->model, 0);
    stated_tensor stated = {port->dtype, .outer = ab_serve_outer_shape(decoder->model->inputs.items, port)};
    int64_t *dynamic = NULL;
    for (int64_t *size = stated.outer.sizes; size < stated.outer.sizes + stated.outer.rank; size++) {
        if (*size < 0 && dynamic)
            return AB_SERVE_REFUSE(decoder->error, "a request without JSON can set only one dynamic axis");
        if (*size < 0)
            *(dynamic = size) = 1;
    }
    size_t stride = count_bytes(port->dtype, &stated.outer);
    if (dynamic && stride > 0)
        *dynamic = (int64_t)(decoder->binary.size / stride);
    want_all_outputs(decoder, true);
    return find_inner_shape(decoder, decoder->model->inputs.items, &stated) &&
           take_binary(decoder, &stated, decoder->binary.size, add_input(decoder, port));
}

bool ab_serve_decode(const serve_model *model, const serve_head *head, serve_account *account,
                     serve_request *request, serve_http_error *error) {
    request->is_step = *head->step.id;
    request->inputs = calloc(model->inputs.count + 1, sizeof *request->inputs);
    request->outputs = calloc(model->outputs.count + 1, sizeof *request->outputs);
    if (!request->inputs || !request->outputs)
        return AB_SERVE_NO_MEMORY(error);
    request_decoder decoder = {model, head->json, head->binary, account, request, error};
    if (!head->root)
        return read_raw(&decoder);
    return read_json(&decoder, head->root) && (!head->step.starts || add_initial_states(&decoder));
}

const ab_tensor *ab_serve_given_input(const serve_request *request, const ab_port *port) {
    for (size_t i = 0; i < request->input_count; i++) {
        if (request->inputs[i].name == port->name)
            return request->inputs[i].tensor;
    }
    return NULL;
}

const serve_output *ab_serve_wanted_output(const serve_request *request, size_t index) {
    for (size_t i = 0; i < request->output_count; i++) {
        if (request->outputs[i].index == index)
            return &request->outputs[i];
    }
    return NULL;
}

void ab_serve_request_deinit(serve_request *request) {
    for (size_t i = 0; i < request->input_count; i++)
        ab_tensor_release(request->inputs[i].tensor);
    free(request->inputs);
    free(request->outputs);
    free(request->quoted_id);
    *request = (serve_request){0};
}
