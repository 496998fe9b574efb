#include "check/models.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/elements.h"
#include "common/onnx_writer.h"
#include "common/random.h"

enum { OPSET = 23 };

#define END(array) ((array) + sizeof(array) / sizeof *(array))

// The writer's weights are float32. Loading folds the cast away.
static void write_weights(onnx_writer *writer, const cli_case_operand *weights, ab_dtype dtype) {
    char wide[64], cast[16];
    snprintf(wide, sizeof wide, "%s.float32", weights->name);
    snprintf(cast, sizeof cast, "to=%d", (int)dtype);
    onnx_weights(writer, wide, weights->list, 0.25F);
    onnx_node(writer, "Cast", wide, weights->name, cast);
}

static onnx_message write_model(const cli_case *spec, ab_dtype dtype) {
    onnx_writer writer = {0};
    for (const cli_case_operand *each = spec->operands; each < END(spec->operands) && each->name; each++) {
        switch (each->kind) {
        case CLI_INPUT: onnx_input(&writer, each->name, dtype, each->list); break;
        case CLI_INDICES: onnx_input(&writer, each->name, AB_INT64, each->list); break;
        case CLI_WEIGHTS: write_weights(&writer, each, dtype); break;
        case CLI_CONSTANT: onnx_integers(&writer, each->name, each->list); break;
        }
    }
    for (const cli_case_node *node = spec->nodes; node < END(spec->nodes) && node->op_type; node++)
        onnx_node(&writer, node->op_type, node->inputs, node->outputs, node->attributes);
    for (const char *const *name = spec->outputs; name < END(spec->outputs) && *name; name++)
        onnx_output(&writer, *name);
    return onnx_finish(&writer, OPSET);
}

ab_status ab_cli_case_load(const cli_case *spec, ab_dtype dtype, ab_device *device,
                           const ab_model_options *options, ab_model **model) {
    onnx_message file = write_model(spec, dtype);
    ab_status status = ab_model_load_memory(device, file.bytes, file.size, options, model);
    free(file.bytes);
    return status;
}

static ab_status create_input(const ab_port *port, ab_tensor **tensor) {
    int64_t shape[AB_MAX_RANK];
    for (int axis = 0; axis < port->rank; axis++) {
        const char *name = port->axis_names[axis];
        shape[axis] = !name                       ? port->shape[axis]
                      : strcmp(name, "past") == 0 ? CLI_PAST_LENGTH
                                                  : CLI_DYNAMIC_SIZE;
    }
    return ab_tensor_create(port->dtype, port->rank, shape, tensor);
}

static void fill(ab_tensor *tensor, uint64_t *random) {
    ab_dtype dtype = ab_tensor_dtype(tensor);
    void *data = ab_tensor_data(tensor);
    for (size_t i = 0, count = ab_cli_element_count(tensor); i < count; i++) {
        if (ab_cli_is_float(dtype))
            ab_cli_store_float(dtype, data, i, random_unit(random));
        else
            ab_cli_store_integer(dtype, data, i, (int64_t)(ab_cli_random(random) % CLI_INDEX_LIMIT));
    }
}

bool ab_cli_case_request(ab_model *model, uint64_t seed, cli_request *request, cli_result *result) {
    if (!ab_cli_request_init(request, model)) {
        ab_cli_conclude(result, CLI_FAILED, "out of memory");
        return false;
    }
    uint64_t random = ab_cli_random(&seed);
    for (size_t i = 0; i < request->input_count; i++) {
        if (!ab_cli_expect_ok(result, create_input(ab_model_input(model, i), &request->inputs[i].tensor)))
            return false;
        fill(request->inputs[i].tensor, &random);
    }
    return true;
}
