#include "model.h"

#include <stdlib.h>

#include "console.h"
#include "datatype.h"

typedef const ab_port *port_getter(const ab_model *model, size_t index);

static bool name_init(serve_name *name, const char *bytes) {
    json_t *text = ab_serve_text(bytes);
    name->text = text ? strdup(json_string_value(text)) : NULL;
    name->quoted = ab_serve_dump(text);
    return (name->text && name->quoted) || AB_CLI_FAIL("out of memory");
}

static void name_deinit(serve_name *name) {
    free(name->text);
    free(name->quoted);
}

size_t ab_serve_find_port(const serve_ports *ports, serve_span name) {
    size_t index = 0;
    while (index < ports->count && !ab_serve_span_is(name, ports->names[index].text))
        index++;
    return index;
}

static bool ports_init(serve_ports *ports, const ab_model *model, port_getter *port, size_t count) {
    ports->names = ab_cli_allocate(count, sizeof *ports->names);
    while (ports->names && ports->count < count) {
        const char *bytes = port(model, ports->count)->name;
        serve_name *name = &ports->names[ports->count++];
        if (!name_init(name, bytes))
            return false;
        size_t first = ab_serve_find_port(ports, (serve_span){name->text, strlen(name->text)});
        if (strcmp(port(model, first)->name, bytes) != 0)
            return AB_CLI_FAIL("two of the model's names would both be spelled '%s' in JSON", name->text);
    }
    return ports->names != NULL;
}

static void ports_deinit(serve_ports *ports) {
    for (size_t i = 0; i < ports->count; i++)
        name_deinit(&ports->names[i]);
    free(ports->names);
}

// Takes over both. Like `json_pack`, it passes on a failure as NULL.
static json_t *append(json_t *array, json_t *item) {
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

static json_t *describe_port(const char *name, const ab_port *port) {
    json_t *shape = json_array();
    for (int axis = 0; axis < port->rank; axis++)
        shape = append(shape, json_integer(port->shape[axis]));
    return json_pack("{ss,ss,so}", "name", name, "datatype", ab_serve_datatype(port->dtype), "shape", shape);
}

static json_t *describe_ports(const serve_ports *ports, const ab_model *model, port_getter *port) {
    json_t *list = json_array();
    for (size_t i = 0; i < ports->count; i++)
        list = append(list, describe_port(ports->names[i].text, port(model, i)));
    return list;
}

bool ab_serve_model_init(serve_model *model, const char *name, ab_model *loaded) {
    *model = (serve_model){.model = loaded};
    if (!name_init(&model->name, name) ||
        !ports_init(&model->inputs, loaded, ab_model_input, ab_model_input_count(loaded)) ||
        !ports_init(&model->outputs, loaded, ab_model_output, ab_model_output_count(loaded)))
        return false;
    json_t *inputs = describe_ports(&model->inputs, loaded, ab_model_input);
    json_t *outputs = describe_ports(&model->outputs, loaded, ab_model_output);
    model->metadata = ab_serve_dump(json_pack("{ss,s[s],ss,so,so}", "name", model->name.text, "versions",
                                              SERVE_MODEL_VERSION, "platform", "onnx_onnxv1", "inputs",
                                              inputs, "outputs", outputs));
    return model->metadata || AB_CLI_FAIL("out of memory");
}

void ab_serve_model_deinit(serve_model *model) {
    free(model->metadata);
    ports_deinit(&model->outputs);
    ports_deinit(&model->inputs);
    name_deinit(&model->name);
    ab_model_release(model->model);
}
