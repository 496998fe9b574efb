#include "check/accuracy.h"

#include <math.h>
#include <string.h>

#include "check/models.h"
#include "common/console.h"
#include "common/elements.h"

static double element(const ab_tensor *tensor, size_t index) {
    return ab_cli_load_number(ab_tensor_dtype(tensor), ab_tensor_data(tensor), index);
}

// No case has a result that is infinite or NaN, so one on either side is infinitely wrong.
static void compare(const char *name, const ab_tensor *got, const ab_tensor *wanted, cli_result *result) {
    cli_description own = ab_cli_describe(got), theirs = ab_cli_describe(wanted);
    if (strcmp(own.text, theirs.text) != 0) {
        ab_cli_conclude(result, CLI_WRONG, "%s is %s, and should be %s", name, own.text, theirs.text);
        return;
    }
    size_t worst = 0;
    double largest = 0, magnitude = 0;
    for (size_t i = 0, count = ab_cli_element_count(wanted); i < count; i++) {
        double expected = element(wanted, i), difference = fabs(element(got, i) - expected);
        if (isfinite(expected))
            magnitude = fmax(magnitude, fabs(expected));
        if (isnan(difference) || difference > largest) {
            largest = isnan(difference) ? INFINITY : difference;
            worst = i;
        }
    }
    ab_dtype dtype = ab_tensor_dtype(wanted);
    double error = largest > 0 ? largest / magnitude : 0;
    result->has_error = true;
    result->error = fmax(result->error, error);
    if (error > (ab_cli_is_float(dtype) ? ab_cli_tolerance(dtype) : 0))
        ab_cli_conclude(result, CLI_WRONG, "element %zu of %s (%s) is %g, and should be %g", worst, name,
                        own.text, element(got, worst), element(wanted, worst));
}

// The report has a line such as "fallback  1 more on the CPU, with 0.0 MB of weights: 1 sort".
static void note_fallback(const ab_model *model, cli_result *result) {
    const char *line = strstr(ab_model_report(model), "\nfallback ");
    const char *steps = line ? strchr(line, ':') : NULL;
    if (steps)
        ab_cli_conclude(result, CLI_FELL_BACK, "the CPU ran%.*s", (int)strcspn(steps + 1, "\n"), steps + 1);
}

void ab_cli_check_accuracy(const cli_case *spec, ab_dtype dtype, ab_device *device, ab_device *reference,
                           cli_result *result) {
    ab_model_options in_float32 = AB_MODEL_OPTIONS_INIT;
    in_float32.dtype = AB_FLOAT32;
    ab_model *tested = NULL, *trusted = NULL;
    cli_request got = {0}, wanted = {0};
    if (ab_cli_expect_ok(result, ab_cli_case_load(spec, dtype, reference, &in_float32, &trusted)) &&
        ab_cli_expect_ok(result, ab_cli_case_load(spec, dtype, device, NULL, &tested)) &&
        ab_cli_case_request(trusted, 0, &wanted, result) && ab_cli_case_request(tested, 0, &got, result) &&
        ab_cli_expect_ok(result, ab_cli_request_run(&wanted)) &&
        ab_cli_expect_ok(result, ab_cli_request_run(&got))) {
        note_fallback(tested, result);
        for (size_t i = 0; i < got.output_count; i++)
            compare(ab_model_output(tested, i)->name, got.outputs[i], wanted.outputs[i], result);
    }
    ab_cli_request_deinit(&wanted);
    ab_cli_request_deinit(&got);
    ab_model_release(trusted);
    ab_model_release(tested);
}
