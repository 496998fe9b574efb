// Reads the `pad` option, and tries it out before any request relies on it.
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "engine/model.h"
#include "engine/padding.h"

enum { TRIAL_ROWS = 2, TRIAL_LENGTHS = 2 };

// A maximum over the length ignores the filling as long as some element lies above it, and a minimum
// likewise. So floats are tried on either side of the filling too.
typedef enum side { BELOW = -1, AROUND_ZERO = 0, ABOVE = 1 } side;

typedef struct recipe {
    const ab_padding *padding;
    int64_t length;
    side side;
} recipe;

static bool dynamic_axis(const ab_model *model, size_t port, int axis, size_t *symbol) {
    return ab_sym_as_symbol(model->graph->syms, ab_model_graph_port(model, port)->value->shape.dims[axis],
                            symbol);
}

static ab_status read_pad(const ab_model *model, const ab_pad *pad, ab_padding *padding, bool *listed) {
    size_t port = 0, symbol, lengths = 0;
    AB_TRY(AB_CHECK_GIVEN(pad->name));
    AB_TRY(ab_model_find_input(model, pad->name, &port));
    const ab_port *input = &model->ports[port];
    char stored[sizeof(double)];
    ab_element_store(input->dtype, pad->value, stored);
    if (!ab_dtype_is_float(input->dtype) && ab_element_load(input->dtype, stored) != pad->value)
        return AB_FAIL(AB_INVALID_ARGUMENT, "input '%s' is %s, which cannot hold %g", input->name,
                       ab_dtype_name(input->dtype), pad->value);
    for (int axis = 0; axis < input->rank; axis++) {
        if (dynamic_axis(model, port, axis, &symbol) && symbol != model->batching.symbol) {
            padding->is_length[symbol] = true;
            lengths++;
        }
    }
    if (lengths == 0)
        return AB_FAIL(AB_INVALID_ARGUMENT, "input '%s', %s, has no dynamic length to fill out", input->name,
                       ab_port_text(input).text);
    padding->fills[port] = pad->value;
    listed[port] = true;
    return AB_OK;
}

static ab_status read_pads(const ab_model *model, const ab_pad *pads, size_t count, ab_padding *padding) {
    ab_arena *arena = &model->graph->arena;
    bool *listed = AB_ARENA_NEW(arena, bool, model->input_count);
    padding->is_length = AB_ARENA_NEW(arena, bool, model->symbol_count);
    padding->fills = AB_ARENA_NEW(arena, double, model->input_count);
    if (!listed || !padding->is_length || !padding->fills)
        return AB_FAIL_NO_MEMORY();
    for (size_t i = 0; i < count; i++)
        AB_TRY(read_pad(model, &pads[i], padding, listed));
    for (size_t port = 0, symbol; port < model->input_count; port++)
        for (int axis = 0; !listed[port] && axis < model->ports[port].rank; axis++)
            if (dynamic_axis(model, port, axis, &symbol) && padding->is_length[symbol])
                return AB_FAIL(AB_INVALID_ARGUMENT,
                               "input '%s' shares the length '%s', so it needs a value too",
                               model->ports[port].name, model->ports[port].axis_names[axis]);
    return AB_OK;
}

// Integers are 0 or 1, mostly 1: valid as ids, as types and as a mask. A huge filling has only one side.
static double made_up(ab_dtype dtype, size_t position, double filling, side way) {
    if (!ab_dtype_is_float(dtype))
        return position % 4 != 3;
    double wave = sin((double)(position * position));
    return way == AROUND_ZERO || !(fabs(filling) < 1e3) ? wave : filling + way * (1.5 + wave);
}

static ab_status make_input(const ab_model *model, size_t port, recipe how, ab_input *input) {
    const ab_port *wanted = &model->ports[port];
    int64_t shape[AB_MAX_RANK];
    for (int axis = 0; axis < wanted->rank; axis++)
        shape[axis] = wanted->shape[axis] >= 0 ? wanted->shape[axis] : how.length;
    if (ab_model_port_has_rows(model, port))
        shape[0] = TRIAL_ROWS;
    input->name = wanted->name;
    AB_TRY(ab_tensor_create(wanted->dtype, wanted->rank, shape, &input->tensor));
    size_t size = ab_dtype_size(wanted->dtype);
    for (size_t i = 0; i < input->tensor->bytes / size; i++)
        ab_element_store(wanted->dtype, made_up(wanted->dtype, i, how.padding->fills[port], how.side),
                         (char *)input->tensor->place.host + i * size);
    return AB_OK;
}

// Relative L2 distance. Elements that are equal, infinite or NaN alike, add nothing.
static double distance(const ab_tensor *got, const ab_tensor *wanted) {
    double error = 0, norm = 0;
    for (size_t offset = 0; offset < wanted->bytes; offset += ab_dtype_size(wanted->dtype)) {
        double a = ab_element_load(got->dtype, (const char *)got->place.host + offset);
        double b = ab_element_load(wanted->dtype, (const char *)wanted->place.host + offset);
        error += a == b || (isnan(a) && isnan(b)) ? 0 : (a - b) * (a - b);
        norm += isfinite(b) ? b * b : 0;
    }
    return error == 0 ? 0 : sqrt(error / norm);
}

// What rounding alone may explain, when the same sums are taken in another order.
static double tolerance(const ab_model *model) {
    double widest = model->options.tf32 ? 1e-2 : 1e-4;
    AB_LIST_FOR_EACH (link, &model->graph->body.nodes) {
        ab_dtype dtype = AB_CONTAINER_OF(link, ab_node, link)->output->dtype;
        widest = fmax(widest, dtype == AB_BFLOAT16 ? 5e-2 : dtype == AB_FLOAT16 ? 1e-2 : 0);
    }
    return widest;
}

// The same inputs, to be run as they are and padded.
typedef struct trial {
    ab_input *inputs;
    ab_request plain, padded;
} trial;

static ab_status run_as_it_is(trial *t, ab_request *request) {
    ab_model *model = request->model;
    for (size_t port = 0; port < model->input_count; port++)
        t->inputs[port].tensor = request->tensors[port];
    return ab_model_run(model, t->inputs, model->input_count, request->tensors + model->input_count,
                        model->output_count);
}

static ab_status prepare(trial *t, ab_model *model, recipe how) {
    t->inputs = AB_NEW_ARRAY(ab_input, model->input_count);
    if (!t->inputs)
        return AB_FAIL_NO_MEMORY();
    ab_status status = AB_OK;
    for (size_t port = 0; status == AB_OK && port < model->input_count; port++)
        status = make_input(model, port, how, &t->inputs[port]);
    ab_request *requests[] = {&t->plain, &t->padded};
    for (size_t i = 0; status == AB_OK && i < AB_COUNT_OF(requests); i++)
        if ((status = ab_request_init(requests[i], model, t->inputs, model->input_count)) == AB_OK)
            status = ab_request_add_outputs(requests[i], NULL, 0);
    for (size_t port = 0; port < model->input_count; port++)
        ab_tensor_release(t->inputs[port].tensor);
    return status;
}

// Leaves `*tried` false if the model does not take this length, padded or not.
static ab_status compare(trial *t, ab_model *model, recipe how, bool *tried) {
    ab_status status = prepare(t, model, how);
    if (status == AB_OK)
        status = run_as_it_is(t, &t->plain);
    if (status == AB_OK)
        status = ab_request_pad(&t->padded, how.padding);
    if (status != AB_OK || !ab_request_is_padded(&t->padded))
        return status == AB_INVALID_ARGUMENT || status == AB_FUNCTION_FAILED ? AB_OK : status;
    *tried = true;
    AB_TRY(run_as_it_is(t, &t->padded));
    ab_request_unpad(&t->padded);
    for (size_t port = model->input_count; port < ab_model_port_count(model); port++) {
        double error = distance(t->padded.tensors[port], t->plain.tensors[port]);
        if (!(error <= tolerance(model)))
            return AB_FAIL(
                AB_INVALID_ARGUMENT,
                "it changes output '%s' (relative error %.2g at length %lld): the model must ignore the "
                "filling, as it would under a mask that is padded with 0",
                model->ports[port].name, error, (long long)how.length);
    }
    return AB_OK;
}

static ab_status try_recipe(ab_model *model, recipe how, bool *tried) {
    trial t = {0};
    ab_status status = compare(&t, model, how, tried);
    ab_request_deinit(&t.plain, ab_model_port_count(model));
    ab_request_deinit(&t.padded, ab_model_port_count(model));
    ab_free(t.inputs);
    return status;
}

// Short lengths are cheap and mostly filling; the long ones are for models that need a window's worth.
static ab_status try_out(ab_model *model, const ab_padding *padding) {
    static const int64_t lengths[] = {5, 18, 133, 1030, 16389};
    bool has_floats = false;
    for (size_t port = 0; port < model->input_count; port++)
        has_floats |= ab_dtype_is_float(model->ports[port].dtype);
    int trials = 0;
    for (size_t i = 0; i < AB_COUNT_OF(lengths) && trials < TRIAL_LENGTHS; i++) {
        bool tried = false;
        for (int way = BELOW; way <= ABOVE; way++)
            if (has_floats || way == AROUND_ZERO)
                AB_TRY(try_recipe(model, (recipe){padding, lengths[i], (side)way}, &tried));
        trials += tried;
    }
    return trials > 0 ? AB_OK
                      : AB_FAIL(AB_UNSUPPORTED, "the model took none of the lengths that it was tried at");
}

static ab_status configure(ab_model *model, const ab_pad *pads, size_t count) {
    AB_TRY(AB_CHECK_GIVEN(pads));
    if (!model->batching.proven)
        return AB_FAIL(AB_INVALID_ARGUMENT, "requests to this model cannot merge: %s",
                       model->batching.obstacle);
    ab_padding *padding = AB_ARENA_NEW(&model->graph->arena, ab_padding, 1);
    if (!padding)
        return AB_FAIL_NO_MEMORY();
    AB_TRY(read_pads(model, pads, count, padding));
    AB_TRY(try_out(model, padding));
    model->padding = padding;
    model->backlog.stats = (ab_stats){0}; // the trials are not the user's requests, and are over
    return AB_OK;
}

ab_status ab_padding_configure(ab_model *model, const ab_pad *pads, size_t count) {
    ab_status status = count > 0 ? configure(model, pads, count) : AB_OK;
    return status == AB_OK ? AB_OK : AB_FAIL_WITHIN(status, "pad");
}
