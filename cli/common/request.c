#include "common/request.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/console.h"
#include "common/elements.h"
#include "common/npy.h"

bool ab_cli_request_init(cli_request *request, ab_model *model) {
    size_t inputs = ab_model_input_count(model), outputs = ab_model_output_count(model);
    *request = (cli_request){
        .model = model,
        .inputs = ab_cli_allocate(inputs, sizeof(ab_input)),
        .outputs = ab_cli_allocate(outputs, sizeof(ab_tensor *)),
    };
    if (!request->inputs || !request->outputs)
        return false;
    request->input_count = inputs;
    request->output_count = outputs;
    for (size_t i = 0; i < inputs; i++)
        request->inputs[i].name = ab_model_input(model, i)->name;
    return true;
}

void ab_cli_request_drop_outputs(cli_request *request) {
    for (size_t i = 0; i < request->output_count; i++) {
        ab_tensor_release(request->outputs[i]);
        request->outputs[i] = NULL;
    }
}

void ab_cli_request_deinit(cli_request *request) {
    ab_cli_request_drop_outputs(request);
    for (size_t i = 0; i < request->input_count; i++)
        ab_tensor_release(request->inputs[i].tensor);
    free(request->inputs);
    free(request->outputs);
}

static bool convert_integers(const ab_port *port, const ab_tensor *from, ab_tensor *to) {
    size_t unfit = ab_cli_convert_integers(from, to);
    if (unfit == ab_cli_element_count(from))
        return true;
    ab_dtype dtype = ab_tensor_dtype(from);
    int64_t value = ab_cli_load_integer(dtype, ab_tensor_data(from), unfit);
    bool negative = value < 0 && ab_cli_is_signed(dtype);
    return AB_CLI_FAIL("input '%s' must be %s, which cannot hold %s%" PRIu64, port->name,
                       ab_dtype_name(port->dtype), negative ? "-" : "",
                       negative ? -(uint64_t)value : (uint64_t)value);
}

// Integers may change type if they keep their values, and float64 may become float32.
static bool convert(const ab_port *port, const ab_tensor *from, ab_tensor **to) {
    ab_dtype dtype = ab_tensor_dtype(from);
    bool integers = ab_cli_is_integer(dtype) && ab_cli_is_integer(port->dtype);
    if (!integers && !(dtype == AB_FLOAT64 && port->dtype == AB_FLOAT32))
        return AB_CLI_FAIL("input '%s' must be %s, but %s was given", port->name, ab_dtype_name(port->dtype),
                           ab_dtype_name(dtype));
    if (!ab_cli_check(ab_tensor_create(port->dtype, ab_tensor_rank(from), ab_tensor_shape(from), to)))
        return false;
    if (integers)
        return convert_integers(port, from, *to);
    const double *wide = ab_tensor_data(from);
    float *narrow = ab_tensor_data(*to);
    for (size_t i = 0, count = ab_cli_element_count(from); i < count; i++)
        narrow[i] = (float)wide[i];
    return true;
}

static bool assign_file(const ab_port *port, const char *path, ab_tensor **tensor) {
    ab_tensor *read = ab_cli_npy_read(path);
    if (!read || ab_tensor_dtype(read) == port->dtype) {
        *tensor = read;
        return read != NULL;
    }
    bool converted = convert(port, read, tensor);
    ab_tensor_release(read);
    return converted;
}

static bool assign_shape(const ab_port *port, const char *text, ab_tensor **tensor) {
    int64_t shape[AB_MAX_RANK];
    int rank = ab_cli_parse_numbers(text, 'x', shape, AB_MAX_RANK);
    if (rank < 0)
        return AB_CLI_FAIL("a shape is up to %d sizes, such as 1x128, not '%s'", AB_MAX_RANK, text);
    return ab_cli_check(ab_tensor_create(port->dtype, rank, shape, tensor));
}

// The input with the longest name that `text` begins with before an '='.
static bool find_input(const cli_request *request, const char *text, size_t *index) {
    const char *best = NULL;
    for (size_t i = 0; i < request->input_count; i++) {
        const char *name = request->inputs[i].name;
        size_t length = strlen(name);
        if (strncmp(text, name, length) == 0 && text[length] == '=' && (!best || length > strlen(best))) {
            best = name;
            *index = i;
        }
    }
    if (best)
        return true;
    if (strchr(text, '='))
        ab_cli_error("unknown input '%.*s'; the model's inputs are:", (int)strcspn(text, "="), text);
    else
        ab_cli_error("'%s' must begin with an input's name and '='; the model's inputs are:", text);
    for (size_t i = 0; i < request->input_count; i++)
        ab_cli_note("  %s", request->inputs[i].name);
    return false;
}

bool ab_cli_request_assign(cli_request *request, const cli_options *options, bool *from_file) {
    for (size_t i = 0; i < options->assignment_count; i++) {
        cli_assignment assignment = options->assignments[i];
        size_t index = 0;
        if (!find_input(request, assignment.text, &index))
            return false;
        const ab_port *port = ab_model_input(request->model, index);
        const char *value = assignment.text + strlen(port->name) + 1;
        ab_tensor **tensor = &request->inputs[index].tensor;
        if (*tensor)
            return AB_CLI_FAIL("input '%s' was given twice", port->name);
        if (!(assignment.is_shape ? assign_shape : assign_file)(port, value, tensor))
            return false;
        if (from_file)
            from_file[index] = !assignment.is_shape;
    }
    return true;
}
