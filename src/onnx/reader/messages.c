// Field numbers are those of onnx.proto.
#include "onnx/reader/messages.h"

#include <string.h>

enum {
    MAX_NESTING = 16,       // of graphs inside attributes
    MAX_ATTRIBUTES = 256,   // of one node
    MAX_MESSAGES = 1 << 23, // nodes, attributes, names and the like, in all
    MAX_PROPERTIES = 1 << 20,
};

typedef struct decoder {
    ab_arena *arena;
    bool damaged;     // stops every reader, so any failure sets it
    ab_status status; // of a failure other than damage
    size_t messages;
    int depth;
} decoder;

static ab_onnx_graph *decode_graph(decoder *state, ab_wire wire);

static void stop(decoder *state, ab_status status) {
    state->status = status;
    state->damaged = true;
}

static void *allocate(decoder *state, size_t count, size_t size) {
    if (state->damaged)
        return NULL;
    void *memory = ab_arena_alloc(state->arena, count, size);
    if (!memory)
        stop(state, AB_FAIL_NO_MEMORY());
    return memory;
}

// Allocates an array with an entry for each field of this number. After a failure the message yields no more
// fields, so nothing is stored in the array.
static void *allocate_each(decoder *state, ab_wire wire, uint64_t number, size_t size) {
    size_t count = ab_wire_count(wire, number);
    state->messages += count;
    if (state->messages > MAX_MESSAGES && !state->damaged)
        stop(state,
             AB_FAIL(AB_UNSUPPORTED, "the model has more than %d nodes, names and attributes", MAX_MESSAGES));
    return allocate(state, count, size);
}

static const char *copy_string(decoder *state, ab_bytes bytes) {
    char *string = allocate(state, bytes.size + 1, 1);
    return string ? memcpy(string, bytes.data, bytes.size) : "";
}

static const char *decode_string(decoder *state, const ab_wire *wire, const ab_field *field) {
    ab_bytes bytes = ab_field_contents(wire, field).rest;
    state->damaged |= memchr(bytes.data, 0, bytes.size) != NULL;
    return copy_string(state, bytes);
}

static const char *find_string(decoder *state, ab_wire wire, uint64_t number) {
    const char *string = "";
    for (ab_field field; ab_wire_next(&wire, &field);)
        if (field.number == number)
            string = decode_string(state, &wire, &field);
    return string;
}

static const char *find_domain(decoder *state, ab_wire wire, uint64_t number) {
    const char *domain = find_string(state, wire, number);
    return strcmp(domain, "ai.onnx") == 0 ? "" : domain;
}

static int64_t find_integer(ab_wire wire, uint64_t number, int64_t fallback) {
    for (ab_field field; ab_wire_next(&wire, &field);)
        if (field.number == number)
            fallback = ab_field_integer(&wire, &field);
    return fallback;
}

// Steps into a field; if there is none, gives false and an empty message.
static bool enter(ab_wire *wire, uint64_t number) {
    for (ab_field field; ab_wire_next(wire, &field);) {
        if (field.number == number) {
            *wire = ab_field_contents(wire, &field);
            return true;
        }
    }
    return false;
}

static ab_onnx_names decode_names(decoder *state, ab_wire wire, uint64_t number) {
    ab_onnx_names names = {allocate_each(state, wire, number, sizeof(char *)), 0};
    for (ab_field field; names.items && ab_wire_next(&wire, &field);)
        if (field.number == number)
            names.items[names.count++] = decode_string(state, &wire, &field);
    return names;
}

static ab_onnx_port decode_port(decoder *state, ab_wire wire) {
    enum { NAME = 1, TYPE = 2, TENSOR_TYPE = 1, ELEMENT_TYPE = 1, SHAPE = 2, DIM = 1, SIZE = 1, SYMBOL = 2 };
    ab_onnx_port port = {.name = find_string(state, wire, NAME)};
    port.is_tensor = enter(&wire, TYPE) && enter(&wire, TENSOR_TYPE);
    port.element_type = find_integer(wire, ELEMENT_TYPE, 0);
    port.has_shape = enter(&wire, SHAPE);
    for (ab_field field; ab_wire_next(&wire, &field);) {
        if (field.number != DIM || port.rank++ >= AB_MAX_RANK)
            continue;
        ab_wire dim = ab_field_contents(&wire, &field);
        port.dims[port.rank - 1] =
            (struct ab_onnx_dim){find_integer(dim, SIZE, -1), find_string(state, dim, SYMBOL)};
    }
    return port;
}

static void decode_numbers(decoder *state, ab_repeated numbers, size_t size, ab_onnx_attribute *attribute) {
    char *items = allocate(state, ab_repeated_count(numbers), size);
    attribute->items = items;
    for (uint64_t bits; items && ab_repeated_next(&numbers, &bits);)
        memcpy(items + attribute->count++ * size, &bits, size);
}

// A string that contains a zero byte is truncated there.
static void decode_strings(decoder *state, ab_wire wire, uint64_t number, ab_onnx_attribute *attribute) {
    const char **items = allocate_each(state, wire, number, sizeof(char *));
    attribute->items = items;
    for (ab_field field; items && ab_wire_next(&wire, &field);)
        if (field.number == number)
            items[attribute->count++] = copy_string(state, ab_field_contents(&wire, &field).rest);
}

static ab_onnx_attribute decode_attribute(decoder *state, ab_wire wire) {
    enum { NAME = 1, FLOAT, INT, STRING, TENSOR, GRAPH, FLOATS, INTS, STRINGS, TYPE = 20, REFERENCE };
    ab_onnx_attribute attribute = {.name = find_string(state, wire, NAME),
                                   .reference = find_string(state, wire, REFERENCE),
                                   .type = find_integer(wire, TYPE, 0)};
    if (attribute.type == AB_ATTRIBUTE_FLOATS)
        decode_numbers(state, (ab_repeated){wire, FLOATS, AB_WIRE_FIXED32, {0}}, sizeof(float), &attribute);
    if (attribute.type == AB_ATTRIBUTE_INTS)
        decode_numbers(state, (ab_repeated){wire, INTS, AB_WIRE_VARINT, {0}}, sizeof(int64_t), &attribute);
    if (attribute.type == AB_ATTRIBUTE_STRINGS)
        decode_strings(state, wire, STRINGS, &attribute);
    for (ab_field field; ab_wire_next(&wire, &field);) {
        switch (field.number) {
        case FLOAT: attribute.real = ab_field_float(&wire, &field); break;
        case INT: attribute.integer = ab_field_integer(&wire, &field); break;
        case STRING:
        case TENSOR: attribute.bytes = ab_field_contents(&wire, &field).rest; break;
        case GRAPH: attribute.graph = decode_graph(state, ab_field_contents(&wire, &field)); break;
        default: break;
        }
    }
    return attribute;
}

static void decode_attributes(decoder *state, ab_wire wire, uint64_t number, ab_onnx_node *node) {
    node->attributes = allocate_each(state, wire, number, sizeof(ab_onnx_attribute));
    for (ab_field field; node->attributes && ab_wire_next(&wire, &field);)
        if (field.number == number)
            node->attributes[node->attribute_count++] =
                decode_attribute(state, ab_field_contents(&wire, &field));
    if (node->attribute_count > MAX_ATTRIBUTES && !state->damaged)
        stop(state, AB_FAIL(AB_UNSUPPORTED, "a node has more than %d attributes", MAX_ATTRIBUTES));
}

static ab_onnx_node decode_node(decoder *state, ab_wire wire) {
    enum { INPUT = 1, OUTPUT, NAME, OP_TYPE, ATTRIBUTE, DOMAIN_NAME = 7, OVERLOAD };
    ab_onnx_node node = {.name = find_string(state, wire, NAME),
                         .op_type = find_string(state, wire, OP_TYPE),
                         .domain = find_domain(state, wire, DOMAIN_NAME),
                         .overload = find_string(state, wire, OVERLOAD),
                         .inputs = decode_names(state, wire, INPUT),
                         .outputs = decode_names(state, wire, OUTPUT)};
    decode_attributes(state, wire, ATTRIBUTE, &node);
    if (!*node.name && node.outputs.count > 0)
        node.name = node.outputs.items[0];
    return node;
}

static ab_onnx_tensor decode_initializer(decoder *state, ab_wire wire) {
    enum { NAME = 8 };
    return (ab_onnx_tensor){find_string(state, wire, NAME), wire.rest};
}

static ab_onnx_graph *decode_graph(decoder *state, ab_wire wire) {
    enum { NODE = 1, INITIALIZER = 5, INPUT = 11, OUTPUT = 12, SPARSE_INITIALIZER = 15 };
    if (state->depth > MAX_NESTING && !state->damaged)
        stop(state, AB_FAIL(AB_UNSUPPORTED, "graphs are nested more than %d deep", MAX_NESTING));
    ab_onnx_graph *graph = allocate(state, 1, sizeof *graph);
    if (!graph)
        return NULL;
    graph->nodes = allocate_each(state, wire, NODE, sizeof(ab_onnx_node));
    graph->initializers = allocate_each(state, wire, INITIALIZER, sizeof(ab_onnx_tensor));
    graph->inputs = allocate_each(state, wire, INPUT, sizeof(ab_onnx_port));
    graph->outputs = allocate_each(state, wire, OUTPUT, sizeof(ab_onnx_port));
    if (!graph->nodes || !graph->initializers || !graph->inputs || !graph->outputs)
        return NULL;
    state->depth++;
    for (ab_field field; ab_wire_next(&wire, &field);) {
        if (field.number == NODE)
            graph->nodes[graph->node_count++] = decode_node(state, ab_field_contents(&wire, &field));
        else if (field.number == INITIALIZER)
            graph->initializers[graph->initializer_count++] =
                decode_initializer(state, ab_field_contents(&wire, &field));
        else if (field.number == INPUT)
            graph->inputs[graph->input_count++] = decode_port(state, ab_field_contents(&wire, &field));
        else if (field.number == OUTPUT)
            graph->outputs[graph->output_count++] = decode_port(state, ab_field_contents(&wire, &field));
        else if (field.number == SPARSE_INITIALIZER)
            stop(state, AB_FAIL(AB_UNSUPPORTED, "sparse initializers are not supported"));
    }
    state->depth--;
    return graph;
}

// The version of ONNX's own operators among the imports in the fields with this number, or 0.
static int64_t find_opset(decoder *state, ab_wire wire, uint64_t number) {
    enum { DOMAIN_NAME = 1, VERSION = 2 };
    int64_t opset = 0;
    for (ab_field field; ab_wire_next(&wire, &field);)
        if (field.number == number && !*find_domain(state, ab_field_contents(&wire, &field), DOMAIN_NAME))
            opset = find_integer(ab_field_contents(&wire, &field), VERSION, 0);
    return opset;
}

// A function's ports have names and nothing else.
static ab_onnx_port *decode_parameters(decoder *state, ab_wire wire, uint64_t number, size_t *count) {
    ab_onnx_port *ports = allocate_each(state, wire, number, sizeof *ports);
    for (ab_field field; ports && ab_wire_next(&wire, &field);)
        if (field.number == number)
            ports[(*count)++].name = decode_string(state, &wire, &field);
    return ports;
}

static ab_onnx_function decode_function(decoder *state, ab_wire wire) {
    enum { NAME = 1, INPUT = 4, OUTPUT, NODE = 7, OPSET_IMPORT = 9, DOMAIN_NAME, DEFAULT, OVERLOAD = 13 };
    ab_onnx_function function = {.head = {.op_type = find_string(state, wire, NAME),
                                          .domain = find_domain(state, wire, DOMAIN_NAME),
                                          .overload = find_string(state, wire, OVERLOAD)},
                                 .opset = find_opset(state, wire, OPSET_IMPORT)};
    ab_onnx_graph *body = &function.body;
    decode_attributes(state, wire, DEFAULT, &function.head);
    body->inputs = decode_parameters(state, wire, INPUT, &body->input_count);
    body->outputs = decode_parameters(state, wire, OUTPUT, &body->output_count);
    body->nodes = allocate_each(state, wire, NODE, sizeof(ab_onnx_node));
    for (ab_field field; body->nodes && ab_wire_next(&wire, &field);)
        if (field.number == NODE)
            body->nodes[body->node_count++] = decode_node(state, ab_field_contents(&wire, &field));
    return function;
}

static ab_status explain_failure(ab_bytes file) {
    enum { IR_VERSION_TAG = 8 }; // the field that every writer puts first
    if (file.size == 0)
        return AB_FAIL(AB_INVALID_MODEL, "the file is empty");
    const char *stranger = ab_onnx_sniff_format(file);
    if (stranger)
        return AB_FAIL(AB_INVALID_MODEL, "not an ONNX model: %s", stranger);
    if (file.data[0] != IR_VERSION_TAG)
        return AB_FAIL(AB_INVALID_MODEL, "not an ONNX model");
    return AB_FAIL(AB_INVALID_MODEL,
                   "the ONNX model is truncated or damaged (it has %zu bytes); "
                   "download or export it again",
                   file.size);
}

ab_status ab_onnx_decode(ab_bytes file, ab_arena *arena, ab_onnx_model *model) {
    enum { IR_VERSION = 1, GRAPH = 7, OPSET_IMPORT = 8, FUNCTION = 25 };
    decoder state = {.arena = arena};
    ab_wire wire = {file, &state.damaged};
    *model = (ab_onnx_model){0};
    state.damaged |= ab_wire_count(wire, GRAPH) != 1 || ab_wire_count(wire, OPSET_IMPORT) == 0;
    model->opset = find_opset(&state, wire, OPSET_IMPORT);
    model->functions = allocate_each(&state, wire, FUNCTION, sizeof(ab_onnx_function));
    for (ab_field field; ab_wire_next(&wire, &field);) {
        if (field.number == IR_VERSION)
            model->ir_version = ab_field_integer(&wire, &field);
        if (field.number == GRAPH)
            model->graph = decode_graph(&state, ab_field_contents(&wire, &field));
        if (field.number == FUNCTION && model->functions)
            model->functions[model->function_count++] =
                decode_function(&state, ab_field_contents(&wire, &field));
    }
    return state.damaged && state.status == AB_OK ? explain_failure(file) : state.status;
}

// Unlike a name, a text may contain zero bytes. `length` may be NULL.
static const char *find_text(decoder *state, ab_wire wire, uint64_t number, size_t *length) {
    ab_bytes text = {(const uint8_t *)"", 0};
    for (ab_field field; ab_wire_next(&wire, &field);)
        if (field.number == number)
            text = ab_field_contents(&wire, &field).rest;
    if (length)
        *length = text.size;
    return copy_string(state, text);
}

static ab_property decode_property(decoder *state, ab_wire wire) {
    enum { KEY = 1, VALUE };
    ab_property property;
    property.key = find_text(state, wire, KEY, &property.key_length);
    property.value = find_text(state, wire, VALUE, &property.value_length);
    return property;
}

ab_status ab_onnx_decode_metadata(ab_bytes file, ab_arena *arena, ab_metadata *metadata) {
    enum { PRODUCER_NAME = 2, PRODUCER_VERSION, DOMAIN_NAME, VERSION, DESCRIPTION, GRAPH, PROPERTY = 14 };
    enum { GRAPH_NAME = 2, GRAPH_DESCRIPTION = 10 };
    decoder state = {.arena = arena};
    ab_wire wire = {file, &state.damaged}, graph = wire;
    if (ab_wire_count(wire, PROPERTY) > MAX_PROPERTIES)
        return AB_FAIL(AB_UNSUPPORTED, "the model has more than %d metadata properties", MAX_PROPERTIES);
    enter(&graph, GRAPH);
    ab_property *properties = allocate_each(&state, wire, PROPERTY, sizeof *properties);
    *metadata = (ab_metadata){.size = sizeof *metadata,
                              .properties = properties,
                              .producer_name = find_text(&state, wire, PRODUCER_NAME, NULL),
                              .producer_version = find_text(&state, wire, PRODUCER_VERSION, NULL),
                              .domain = find_text(&state, wire, DOMAIN_NAME, NULL),
                              .description = find_text(&state, wire, DESCRIPTION, NULL),
                              .graph_name = find_text(&state, graph, GRAPH_NAME, NULL),
                              .graph_description = find_text(&state, graph, GRAPH_DESCRIPTION, NULL),
                              .version = find_integer(wire, VERSION, 0)};
    for (ab_field field; properties && ab_wire_next(&wire, &field);)
        if (field.number == PROPERTY)
            properties[metadata->property_count++] =
                decode_property(&state, ab_field_contents(&wire, &field));
    return state.damaged && state.status == AB_OK ? explain_failure(file) : state.status;
}
