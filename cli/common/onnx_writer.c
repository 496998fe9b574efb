#include "common/onnx_writer.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The field numbers are those of onnx.proto.

static void *resize(void *memory, size_t size) {
    void *resized = realloc(memory, size);
    if (!resized) {
        fputs("out of memory\n", stderr);
        abort();
    }
    return resized;
}

static void put_raw(onnx_message *message, const void *bytes, size_t size) {
    if (size == 0)
        return;
    unsigned char *grown = resize(message->bytes, message->size + size);
    memcpy(grown + message->size, bytes, size);
    *message = (onnx_message){grown, message->size + size};
}

static void put_varint(onnx_message *message, uint64_t value) {
    do {
        unsigned char byte = (value & 0x7F) | (value > 0x7F ? 0x80 : 0);
        put_raw(message, &byte, 1);
    } while (value >>= 7);
}

static void put_integer(onnx_message *message, unsigned field, int64_t value) {
    put_varint(message, field << 3);
    put_varint(message, (uint64_t)value);
}

static void put_bytes(onnx_message *message, unsigned field, const void *bytes, size_t size) {
    put_varint(message, field << 3 | 2);
    put_varint(message, size);
    put_raw(message, bytes, size);
}

static void put_string(onnx_message *message, unsigned field, const char *text) {
    put_bytes(message, field, text, strlen(text));
}

// Consumes `inner`.
static void put_message(onnx_message *message, unsigned field, onnx_message *inner) {
    put_bytes(message, field, inner->bytes, inner->size);
    free(inner->bytes);
    *inner = (onnx_message){0};
}

static const char *next_item(const char *item) {
    item += strcspn(item, ", ]");
    return *item == ',' ? item + 1 : "";
}

// Writes each number of the list as `field`, and returns how many there were.
static int64_t put_integers(onnx_message *message, unsigned field, const char *list) {
    int64_t count = 0;
    for (; *list; list = next_item(list), count++)
        put_integer(message, field, strtoll(list, NULL, 10));
    return count;
}

void onnx_input(onnx_writer *writer, const char *name, ab_dtype dtype, const char *dims) {
    onnx_message value = {0}, type = {0}, tensor = {0}, shape = {0}, dim = {0};
    for (; *dims; dims = next_item(dims)) {
        if (isdigit((unsigned char)*dims))
            put_integer(&dim, 1, strtoll(dims, NULL, 10));
        else
            put_bytes(&dim, 2, dims, strcspn(dims, ","));
        put_message(&shape, 1, &dim);
    }
    put_integer(&tensor, 1, dtype);
    put_message(&tensor, 2, &shape);
    put_message(&type, 1, &tensor);
    put_string(&value, 1, name);
    put_message(&value, 2, &type);
    put_message(&writer->graph, 11, &value);
}

void onnx_output(onnx_writer *writer, const char *name) {
    onnx_message value = {0};
    put_string(&value, 1, name);
    put_message(&writer->graph, 12, &value);
}

float random_unit(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (float)(*state >> 40) / (1 << 23) - 1;
}

static void add_initialiser(onnx_writer *writer, const char *name, ab_dtype dtype, onnx_message *tensor) {
    put_integer(tensor, 2, dtype);
    put_string(tensor, 8, name);
    put_message(&writer->graph, 5, tensor);
}

void onnx_weights(onnx_writer *writer, const char *name, const char *dims, float scale) {
    size_t count = 1;
    for (const char *dim = dims; *dim; dim = next_item(dim))
        count *= strtoul(dim, NULL, 10);
    float *values = resize(NULL, (count + 1) * sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = scale * random_unit(&writer->random_state);
    onnx_message tensor = {0};
    put_integers(&tensor, 1, dims);
    put_bytes(&tensor, 9, values, count * sizeof *values);
    free(values);
    add_initialiser(writer, name, AB_FLOAT32, &tensor);
}

void onnx_integers(onnx_writer *writer, const char *name, const char *values) {
    onnx_message tensor = {0};
    int64_t count = put_integers(&tensor, 7, values);
    put_integer(&tensor, 1, count);
    add_initialiser(writer, name, AB_INT64, &tensor);
}

static void put_attribute(onnx_message *node, const char *text) {
    enum { INT = 2, STRING, FLOATS = 6, INTS, STRINGS };
    size_t name_length = strcspn(text, "=");
    const char *value = text + name_length + 1;
    bool list = *value == '[';
    const char *item = value + list;
    int type = isalpha((unsigned char)*item)      ? (list ? STRINGS : STRING)
               : !list                            ? INT
               : item[strcspn(item, ".]")] == '.' ? FLOATS
                                                  : INTS;
    onnx_message attribute = {0};
    put_bytes(&attribute, 1, text, name_length);
    for (; *item; item = next_item(item)) {
        if (type == STRING || type == STRINGS)
            put_bytes(&attribute, list ? 9 : 4, item, strcspn(item, ", ]"));
        else if (type == FLOATS)
            put_bytes(&attribute, 7, &(float){strtof(item, NULL)}, sizeof(float));
        else
            put_integer(&attribute, list ? 8 : 3, strtoll(item, NULL, 10));
    }
    put_integer(&attribute, 20, type);
    put_message(node, 5, &attribute);
}

static onnx_message begin_node(const char *op_type, const char *inputs, const char *outputs) {
    onnx_message node = {0};
    for (; *inputs; inputs = next_item(inputs))
        put_bytes(&node, 1, inputs, strcspn(inputs, ","));
    put_string(&node, 3, outputs);
    for (; *outputs; outputs = next_item(outputs))
        put_bytes(&node, 2, outputs, strcspn(outputs, ","));
    const char *dot = strrchr(op_type, '.');
    put_string(&node, 4, dot ? dot + 1 : op_type);
    if (dot)
        put_bytes(&node, 7, op_type, (size_t)(dot - op_type));
    return node;
}

void onnx_loop(onnx_writer *writer, const char *inputs, const char *outputs, onnx_writer *body) {
    enum { GRAPH = 5 };
    onnx_message node = begin_node("Loop", inputs, outputs), attribute = {0};
    put_string(&attribute, 1, "body");
    put_message(&attribute, 6, &body->graph);
    put_integer(&attribute, 20, GRAPH);
    put_message(&node, 5, &attribute);
    put_message(&writer->graph, 1, &node);
}

void onnx_node(onnx_writer *writer, const char *op_type, const char *inputs, const char *outputs,
               const char *attributes) {
    onnx_message node = begin_node(op_type, inputs, outputs);
    while (*attributes) {
        put_attribute(&node, attributes);
        attributes += strcspn(attributes, " ");
        attributes += strspn(attributes, " ");
    }
    put_message(&writer->graph, 1, &node);
}

onnx_message onnx_finish(onnx_writer *writer, int opset) {
    enum { IR_VERSION = 10 };
    onnx_message model = {0}, import = {0};
    put_integer(&model, 1, IR_VERSION);
    put_string(&writer->graph, 2, "graph");
    put_message(&model, 7, &writer->graph);
    put_integer(&import, 2, opset);
    put_message(&model, 8, &import);
    return model;
}
