// abreast compare: what a narrower type costs in accuracy and gains in speed, against float32 on one device.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "commands/commands.h"
#include "common/clock.h"
#include "common/console.h"
#include "common/elements.h"
#include "common/generator.h"

enum { NARROW, WIDE, SIDES };
enum { TURNS = 4 }; // of each side, so that a change in the machine's speed meets both

typedef struct difference {
    double error, value; // sums of squares, over the elements that are finite on both sides
    double largest;
    size_t unequal, spoiled; // the second are finite in float32 alone
} difference;

static difference difference_of(const ab_tensor *got, const ab_tensor *wanted) {
    const ab_dtype dtype = ab_tensor_dtype(wanted);
    difference found = {0};
    for (size_t i = 0; i < ab_cli_element_count(wanted); i++) {
        double a = ab_cli_load_number(dtype, ab_tensor_data(got), i),
               b = ab_cli_load_number(dtype, ab_tensor_data(wanted), i);
        found.unequal += a != b;
        found.spoiled += isfinite(b) && !isfinite(a);
        if (!isfinite(a) || !isfinite(b))
            continue;
        found.error += (a - b) * (a - b);
        found.value += b * b;
        found.largest = fmax(found.largest, fabs(a - b));
    }
    return found;
}

// Returns whether the output is finite wherever float32's is.
static bool print_output(const char *name, const ab_tensor *got, const ab_tensor *wanted) {
    const cli_description own = ab_cli_describe(got), theirs = ab_cli_describe(wanted);
    if (strcmp(own.text, theirs.text) != 0) {
        ab_cli_print("%s: %s, where float32 gives %s", name, own.text, theirs.text);
        return true;
    }
    const difference found = difference_of(got, wanted);
    if (!ab_cli_is_float(ab_tensor_dtype(got)))
        ab_cli_print("%s: %s, of which %zu differ", name, own.text, found.unequal);
    else if (found.spoiled > 0)
        ab_cli_print("%s: %s, of which %zu are infinite or NaN, and finite in float32", name, own.text,
                     found.spoiled);
    else
        ab_cli_print("%s: %s, relative error %.1e, largest difference %.2g", name, own.text,
                     found.error > 0 ? sqrt(found.error / found.value) : 0, found.largest);
    return found.spoiled == 0;
}

static bool run(const cli_request *inputs, cli_request *side) {
    ab_cli_request_drop_outputs(side);
    return ab_cli_check(
        ab_model_run(side->model, inputs->inputs, inputs->input_count, side->outputs, side->output_count));
}

static bool print_speed(double seconds, cli_request sides[SIDES]) {
    int64_t least[SIDES] = {INT64_MAX, INT64_MAX};
    for (int turn = 0; turn < SIDES * TURNS; turn++) {
        int64_t now = ab_cli_now(), end = now + (int64_t)(seconds * AB_CLI_SECOND / TURNS),
                *own = &least[turn % SIDES];
        do {
            int64_t start = now;
            if (!run(&sides[NARROW], &sides[turn % SIDES]))
                return false;
            now = ab_cli_now();
            *own = now - start < *own ? now - start : *own;
        } while (now < end);
    }
    ab_cli_print("speed-up: %.2f, from %.3f ms to %.3f ms for a lone request",
                 (double)least[WIDE] / (double)least[NARROW], (double)least[WIDE] / 1e6,
                 (double)least[NARROW] / 1e6);
    return true;
}

// A mask holds infinities in float32 too.
static bool is_not_finite_at(const ab_profile *profile, const char *node) {
    const ab_step_time *step;
    for (size_t i = 0; (step = ab_profile_step(profile, i)); i++)
        if (step->not_finite > 0 && strcmp(step->node, node) == 0)
            return true;
    return false;
}

static bool print_overflow(const cli_request sides[SIDES]) {
    ab_profile *profiles[SIDES] = {0};
    bool profiled = true;
    for (int side = 0; profiled && side < SIDES; side++)
        profiled = ab_cli_check(ab_model_profile(sides[side].model, sides[NARROW].inputs,
                                                 sides[NARROW].input_count, 1, &profiles[side]));
    const ab_step_time *step = NULL;
    for (size_t i = 0; profiled && (step = ab_profile_step(profiles[NARROW], i)); i++)
        if (step->not_finite > 0 && !is_not_finite_at(profiles[WIDE], step->node))
            break;
    if (step)
        ab_cli_print("overflow: first in node '%s' (%s: %s), with %" PRId64 " infinite or NaN", step->node,
                     step->kind, step->shapes, step->not_finite);
    else if (profiled)
        ab_cli_print("overflow: none");
    ab_profile_release(profiles[NARROW]);
    ab_profile_release(profiles[WIDE]);
    return profiled;
}

static bool compare(const cli_options *options, cli_request sides[SIDES]) {
    if (!run(&sides[NARROW], &sides[NARROW]) || !run(&sides[NARROW], &sides[WIDE]))
        return false;
    bool is_finite = true;
    for (size_t i = 0; i < sides[WIDE].output_count; i++)
        is_finite &= print_output(ab_model_output(sides[WIDE].model, i)->name, sides[NARROW].outputs[i],
                                  sides[WIDE].outputs[i]);
    return print_overflow(sides) && print_speed(options->seconds, sides) &&
           (is_finite || AB_CLI_FAIL("an output is not finite in the narrower type"));
}

bool ab_cli_compare(const cli_options *options, ab_model *model) {
    ab_model_options wide_options = options->load.model_options;
    wide_options.dtype = AB_FLOAT32;
    wide_options.tf32 = false;
    ab_model *wide = NULL;
    cli_generator generator;
    cli_request sides[SIDES] = {0};
    bool succeeded =
        ab_cli_generator_init(&generator, options, model) &&
        ab_cli_generator_make_request(&generator, false, &sides[NARROW]) &&
        ab_cli_check(ab_model_load(ab_model_device(model), options->model_path, &wide_options, &wide)) &&
        ab_cli_request_init(&sides[WIDE], wide);
    if (succeeded) {
        ab_cli_generator_fill(&generator, 0, CLI_SAME_WORK, &sides[NARROW]);
        succeeded = compare(options, sides);
    }
    ab_cli_request_deinit(&sides[WIDE]);
    ab_cli_request_deinit(&sides[NARROW]);
    ab_model_release(wide);
    ab_cli_generator_deinit(&generator);
    return succeeded;
}
