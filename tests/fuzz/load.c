// Loading, and one request to whatever loads. Any error will do, except one that blames the library.
#include <abreast/abreast.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fuzz.h"

enum { MOST_PORTS = 16, MEMORY_LIMIT = 4 << 20, MOST_INPUT_BYTES = 1 << 16, DYNAMIC_SIZE = 3 };

static bool succeeded(ab_status status) {
    if (status == AB_INTERNAL) {
        fprintf(stderr, "%s\n", ab_error_message());
        abort();
    }
    return status == AB_OK;
}

static bool make_zeros(const ab_port *port, ab_input *input) {
    int64_t shape[AB_MAX_RANK];
    for (int axis = 0; axis < port->rank; axis++)
        shape[axis] = port->shape[axis] < 0 ? DYNAMIC_SIZE : port->shape[axis];
    input->name = port->name;
    if (!succeeded(ab_tensor_create(port->dtype, port->rank, shape, &input->tensor)) ||
        ab_tensor_bytes(input->tensor) > MOST_INPUT_BYTES)
        return false;
    if (ab_tensor_bytes(input->tensor) > 0)
        memset(ab_tensor_data(input->tensor), 0, ab_tensor_bytes(input->tensor));
    return true;
}

static void run_once(ab_model *model) {
    ab_input inputs[MOST_PORTS] = {0};
    ab_tensor *outputs[MOST_PORTS] = {0};
    size_t input_count = ab_model_input_count(model), output_count = ab_model_output_count(model);
    bool ready = input_count <= MOST_PORTS && output_count <= MOST_PORTS;
    for (size_t i = 0; ready && i < input_count; i++)
        ready = make_zeros(ab_model_input(model, i), &inputs[i]);
    if (ready)
        succeeded(ab_model_run(model, inputs, input_count, outputs, output_count));
    for (size_t i = 0; i < MOST_PORTS; i++) {
        ab_tensor_release(inputs[i].tensor);
        ab_tensor_release(outputs[i]);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static ab_device *device; // open for good
    ab_device_options options = {.size = sizeof options, .memory_limit = MEMORY_LIMIT, .threads = 1};
    if (!device && ab_device_open("cpu", &options, &device) != AB_OK)
        abort();
    ab_model *model;
    if (succeeded(ab_model_load_memory(device, bytes, size, NULL, &model)))
        run_once(model);
    ab_model_release(model);
    return 0;
}
