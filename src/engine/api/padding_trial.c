#include "engine/api/padding_trial.h"

#include <math.h>

#include "base/interrupt.h"
#include "engine/request/padding.h"

// A trial that needs more than MAX_TRIAL_BYTES for its inputs and outputs is left out.
enum { TRIAL_ROWS = 2, LONGEST_USUAL_LENGTH = 261, MAX_TRIAL_BYTES = 8 << 20 };
#define TIME_LIMIT AB_MILLISECONDS(1000)

// The relative error that rounding may explain, when the same sums are taken in another order.
static const double tolerance = 1e-4;

// A maximum over the length ignores the padding as long as some element lies above it, and a minimum
// likewise, so floats are tried on either side of the fill value. Small ones keep an activation from
// saturating.
typedef enum pattern { AROUND_ZERO, ABOVE, BELOW, SMALL, PATTERN_COUNT } pattern;

typedef struct recipe {
    const ab_padding *padding;
    int64_t length;
    pattern pattern;
} recipe;

// Integers are 0 or 1, which are valid as ids, as token types and as a mask. A huge fill value has only one
// side.
static double made_up(ab_dtype dtype, size_t position, double fill, pattern kind) {
    if (!ab_dtype_is_float(dtype))
        return kind == ABOVE || position % 4 != 3;
    double wave = sin((double)(position * position));
    if (kind == AROUND_ZERO || kind == SMALL || !(fabs(fill) < 1e3))
        return kind == SMALL ? wave / 64 : wave;
    return kind == ABOVE ? fill + 1.5 + wave : fill - 1.5 - wave;
}

static void trial_shape(const ab_compiled *compiled, size_t port, int64_t length, int64_t *shape) {
    const ab_port *wanted = &compiled->ports[port];
    for (int axis = 0; axis < wanted->rank; axis++)
        shape[axis] = wanted->shape[axis] >= 0 ? wanted->shape[axis] : length;
    if (ab_port_has_rows(compiled, port))
        shape[0] = TRIAL_ROWS;
}

static bool is_affordable(const ab_compiled *compiled, int64_t length) {
    size_t total = 0, bytes;
    for (size_t port = 0; port < compiled->port_count; port++) {
        int64_t shape[AB_MAX_RANK];
        trial_shape(compiled, port, length, shape);
        if (!ab_dense_bytes(compiled->ports[port].dtype, compiled->ports[port].rank, shape, &bytes))
            return false;
        total += bytes;
    }
    return total <= MAX_TRIAL_BYTES;
}

static ab_status make_input(const ab_compiled *compiled, size_t port, recipe how, ab_input *input) {
    const ab_port *wanted = &compiled->ports[port];
    int64_t shape[AB_MAX_RANK];
    trial_shape(compiled, port, how.length, shape);
    input->name = wanted->name;
    AB_TRY(ab_tensor_create(wanted->dtype, wanted->rank, shape, &input->tensor));
    size_t size = ab_dtype_size(wanted->dtype);
    for (size_t i = 0; i < input->tensor->bytes / size; i++)
        ab_element_store(wanted->dtype, made_up(wanted->dtype, i, how.padding->fills[port], how.pattern),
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

// The same inputs, and their outputs as they are and padded.
typedef struct trial {
    ab_model *model;
    recipe how;
    ab_input *inputs;
    ab_tensor **plain, **padded;
} trial;

static ab_status run_with(const trial *t, const ab_padding *padding, ab_tensor **outputs) {
    AB_TRY(ab_interrupt_poll());
    ab_compiled *compiled = t->model->compiled;
    compiled->padding = padding;
    ab_status status =
        ab_model_run(t->model, t->inputs, compiled->input_count, outputs, ab_model_output_count(t->model));
    compiled->padding = NULL;
    return status;
}

static ab_status would_be_padded(const trial *t, bool *is_padded) {
    ab_compiled *compiled = t->model->compiled;
    ab_request request;
    compiled->padding = t->how.padding;
    ab_status status =
        ab_request_init(&request, t->model->replicas[0].instance, t->inputs, compiled->input_count);
    if (status == AB_OK)
        status = ab_request_pad(&request);
    *is_padded = request.is_padded;
    ab_request_deinit(&request);
    compiled->padding = NULL;
    return status;
}

// Leaves `*tried` false if the function does not take this length, or the length would not be padded.
static ab_status compare(const trial *t, bool *tried) {
    const ab_compiled *compiled = t->model->compiled;
    for (size_t port = 0; port < compiled->input_count; port++)
        AB_TRY(make_input(compiled, port, t->how, &t->inputs[port]));
    bool is_padded = false;
    ab_status status = run_with(t, NULL, t->plain);
    if (status == AB_OK)
        status = would_be_padded(t, &is_padded);
    if (status != AB_OK || !is_padded)
        return status == AB_INVALID_ARGUMENT || status == AB_FUNCTION_FAILED ? AB_OK : status;
    *tried = true;
    AB_TRY(run_with(t, t->how.padding, t->padded));
    for (size_t i = 0; i < ab_model_output_count(t->model); i++) {
        double error = distance(t->padded[i], t->plain[i]);
        if (!(error <= tolerance))
            return AB_FAIL(
                AB_INVALID_ARGUMENT,
                "it changes output '%s' (relative error %.2g at length %lld): the function must ignore the "
                "padding, as it would under a mask that is padded with 0",
                ab_model_output(t->model, i)->name, error, (long long)t->how.length);
    }
    return AB_OK;
}

static ab_status try_recipe(ab_model *model, recipe how, bool *tried) {
    size_t input_count = model->compiled->input_count, output_count = ab_model_output_count(model);
    ab_input *inputs = AB_NEW_ARRAY(ab_input, input_count);
    ab_tensor **outputs = AB_NEW_ARRAY(ab_tensor *, 2 * output_count);
    ab_status status = inputs && outputs
                           ? compare(&(trial){model, how, inputs, outputs, outputs + output_count}, tried)
                           : AB_FAIL_NO_MEMORY();
    for (size_t i = 0; inputs && i < input_count; i++)
        ab_tensor_release(inputs[i].tensor);
    for (size_t i = 0; outputs && i < 2 * output_count; i++)
        ab_tensor_release(outputs[i]);
    ab_free(inputs);
    ab_free(outputs);
    return status;
}

static ab_status try_length(ab_model *model, const ab_padding *padding, int64_t length, bool *tried) {
    bool has_floats = false;
    for (size_t port = 0; port < model->compiled->input_count; port++)
        has_floats |= ab_dtype_is_float(model->compiled->ports[port].dtype);
    for (pattern kind = AROUND_ZERO; kind < (has_floats ? PATTERN_COUNT : BELOW); kind++)
        AB_TRY(try_recipe(model, (recipe){padding, length, kind}, tried));
    return AB_OK;
}

// The lengths lie just past the usual thresholds. The long ones are for functions that need a window's worth,
// and the shortest is tried whatever its size. One length is always finished, so that a slow machine does not
// refuse a function that a fast one accepts.
ab_status ab_padding_try_function(ab_model *model, ab_padding *padding) {
    static const int64_t lengths[] = {5, 18, 35, 67, 133, LONGEST_USUAL_LENGTH, 1030, 16389};
    ab_time deadline = ab_clock_after(TIME_LIMIT);
    padding->conditions.longest = INT64_MAX;
    bool has_passed = false;
    for (size_t i = 0; i < AB_COUNT_OF(lengths) && (i == 0 || is_affordable(model->compiled, lengths[i]));
         i++) {
        if (has_passed && (lengths[i] > LONGEST_USUAL_LENGTH || ab_clock_now() > deadline))
            break;
        bool tried = false;
        ab_status status = try_length(model, padding, lengths[i], &tried);
        if (has_passed && status == AB_FUNCTION_FAILED) { // it takes this length, and not the padded one
            padding->conditions.longest = lengths[i];
            break;
        }
        AB_TRY(status);
        has_passed |= tried;
    }
    model->replicas[0].queue.stats = (ab_stats){0}; // the trials are not the user's requests, and are over
    return has_passed ? AB_OK
                      : AB_FAIL(AB_UNSUPPORTED, "the function took none of the lengths that fit in %d MB",
                                MAX_TRIAL_BYTES >> 20);
}
