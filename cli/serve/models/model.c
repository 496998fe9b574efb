#include "serve/models/model.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "serve/protocol/datatype.h"

#define PLATFORM "onnx_onnxv1"

typedef const ab_port *port_getter(const ab_model *model, size_t index);

static bool name_init(serve_name *name, const char *bytes, serve_http_error *error) {
    json_t *text = ab_serve_text(bytes);
    name->text = text ? strdup(json_string_value(text)) : NULL;
    name->quoted = ab_serve_dump(text);
    return (name->text && name->quoted) || AB_SERVE_NO_MEMORY(error);
}

static void name_deinit(serve_name *name) {
    free(name->text);
    free(name->quoted);
}

size_t ab_serve_find_port(const serve_ports *ports, serve_span name) {
    size_t index = 0;
    while (index < ports->count && !ab_serve_span_is(name, ports->items[index].name.text))
        index++;
    return index;
}

serve_shape ab_serve_outer_shape(const serve_port *port, const ab_port *own) {
    return port->is_reshaped ? port->reshape.outer : ab_serve_shape(own->rank, own->shape);
}

static bool ports_init(serve_ports *ports, const ab_model *model, port_getter *port, size_t count,
                       serve_http_error *error) {
    *ports = (serve_ports){.items = calloc(count + 1, sizeof *ports->items)};
    if (!ports->items)
        return AB_SERVE_NO_MEMORY(error);
    while (ports->count < count) {
        const char *bytes = port(model, ports->count)->name;
        serve_name *name = &ports->items[ports->count++].name;
        if (!name_init(name, bytes, error))
            return false;
        size_t first = ab_serve_find_port(ports, ab_serve_span_of(name->text));
        if (strcmp(port(model, first)->name, bytes) != 0)
            return AB_SERVE_REFUSE(error, "two of the model's names would both be spelled '%s' in JSON",
                                   name->text);
    }
    return true;
}

static void ports_deinit(serve_ports *ports) {
    for (size_t i = 0; i < ports->count; i++)
        name_deinit(&ports->items[i].name);
    free(ports->items);
}

static bool fits(const serve_shape *shape, const ab_port *own) {
    bool agrees = shape->rank == own->rank;
    for (int axis = 0; agrees && axis < own->rank; axis++)
        agrees = own->shape[axis] < 0 || shape->sizes[axis] < 0 || own->shape[axis] == shape->sizes[axis];
    return agrees;
}

static bool apply_reshape(serve_model *model, const serve_port_reshape *wanted, serve_http_error *error) {
    serve_ports *ports = wanted->is_output ? &model->outputs : &model->inputs;
    size_t index = ab_serve_find_port(ports, ab_serve_span_of(wanted->name));
    if (index == ports->count)
        return AB_SERVE_REFUSE(error, SERVE_CONFIG_NAME " reshapes '%.200s', which the model lacks",
                               wanted->name);
    const ab_port *own = (wanted->is_output ? ab_model_output : ab_model_input)(model->model, index);
    ports->items[index].is_reshaped = true;
    ports->items[index].reshape = wanted->reshape;
    return fits(&wanted->reshape.inner, own) ||
           AB_SERVE_REFUSE(error, SERVE_CONFIG_NAME " reshapes '%.200s' to another shape than the model's",
                           wanted->name);
}

static bool apply_initial_state(serve_model *model, const serve_initial_state *wanted,
                                serve_http_error *error) {
    size_t index = ab_serve_find_port(&model->inputs, ab_serve_span_of(wanted->name));
    if (index == model->inputs.count)
        return AB_SERVE_REFUSE(error, SERVE_CONFIG_NAME " has a state for '%.200s', which is no input",
                               wanted->name);
    model->inputs.items[index].has_initial_state = true;
    model->inputs.items[index].initial_state = wanted->shape;
    return fits(&wanted->shape, ab_model_input(model->model, index)) ||
           AB_SERVE_REFUSE(error, "the 'initial_state' of '%.200s' has another shape than the model's",
                           wanted->name);
}

// The protocol's metadata and Triton's configuration say the same in different words.
typedef struct port_wording {
    const char *type_key, *type_prefix, *shape_key;
} port_wording;

static json_t *describe_port(const serve_port *port, const ab_port *own, port_wording words) {
    serve_shape outer = ab_serve_outer_shape(port, own);
    json_t *shape = json_array();
    for (int axis = 0; axis < outer.rank; axis++)
        shape = ab_serve_append(shape, json_integer(outer.sizes[axis]));
    return json_pack("{ss,ss+,so}", "name", port->name.text, words.type_key, words.type_prefix,
                     ab_serve_datatype(own->dtype), words.shape_key, shape);
}

static json_t *describe_ports(const serve_ports *ports, const ab_model *model, port_getter *port,
                              port_wording words) {
    json_t *list = json_array();
    for (size_t i = 0; i < ports->count; i++)
        list = ab_serve_append(list, describe_port(&ports->items[i], port(model, i), words));
    return list;
}

static char *write_metadata(const serve_model *model, const serve_versions *served) {
    port_wording words = {"datatype", "", "shape"};
    json_t *inputs = describe_ports(&model->inputs, model->model, ab_model_input, words);
    json_t *outputs = describe_ports(&model->outputs, model->model, ab_model_output, words);
    json_t *versions = json_array();
    for (int i = served->count - 1; i >= 0; i--)
        versions = ab_serve_append(versions, json_sprintf("%" PRId64, served->numbers[i]));
    return ab_serve_dump(json_pack("{ss,so,ss,so,so}", "name", model->name.text, "versions", versions,
                                   "platform", PLATFORM, "inputs", inputs, "outputs", outputs));
}

// A `max_batch_size` of 0 tells clients that `dims` is the whole shape, with no axis to put before it.
static char *write_config(const serve_model *model) {
    port_wording words = {"data_type", "TYPE_", "dims"};
    json_t *inputs = describe_ports(&model->inputs, model->model, ab_model_input, words);
    json_t *outputs = describe_ports(&model->outputs, model->model, ab_model_output, words);
    return ab_serve_dump(json_pack("{ss,ss,si,so,so}", "name", model->name.text, "platform", PLATFORM,
                                   "max_batch_size", 0, "input", inputs, "output", outputs));
}

static bool fill_in(serve_model *model, const serve_model_spec *spec, serve_http_error *error) {
    const ab_model *loaded = model->model;
    if (!name_init(&model->name, spec->name, error) ||
        !ports_init(&model->inputs, loaded, ab_model_input, ab_model_input_count(loaded), error) ||
        !ports_init(&model->outputs, loaded, ab_model_output, ab_model_output_count(loaded), error))
        return false;
    for (size_t i = 0; i < spec->config.reshape_count; i++) {
        if (!apply_reshape(model, &spec->config.reshapes[i], error))
            return false;
    }
    for (size_t i = 0; i < spec->config.initial_state_count; i++) {
        if (!apply_initial_state(model, &spec->config.initial_states[i], error))
            return false;
    }
    for (size_t i = 0; i < model->outputs.count; i++)
        model->carries_state = model->carries_state || ab_model_output_carried(loaded, i);
    model->metadata = write_metadata(model, &spec->versions);
    model->config = write_config(model);
    return (model->metadata && model->config) || AB_SERVE_NO_MEMORY(error);
}

serve_model *ab_serve_model_create(const serve_model_spec *spec, int64_t version, ab_model *loaded,
                                   serve_http_error *error) {
    serve_model *model = malloc(sizeof *model);
    if (!model) {
        ab_model_release(loaded);
        (void)AB_SERVE_NO_MEMORY(error);
        return NULL;
    }
    *model = (serve_model){.model = loaded, .sequence_timeout = spec->config.sequence_timeout};
    snprintf(model->version, sizeof model->version, "%" PRId64, version);
    if (fill_in(model, spec, error))
        return model;
    ab_serve_model_destroy(model);
    return NULL;
}

void ab_serve_model_destroy(serve_model *model) {
    free(model->config);
    free(model->metadata);
    ports_deinit(&model->outputs);
    ports_deinit(&model->inputs);
    name_deinit(&model->name);
    ab_model_release(model->model);
    free(model);
}
