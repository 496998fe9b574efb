// Loads a model: compiles it, makes its replicas, and checks its padding.
#include "base/interrupt.h"
#include "device/lifetime/create.h"
#include "engine/api/model.h"
#include "engine/api/padding_trial.h"
#include "engine/compiled/padding_options.h"
#include "engine/compiled/ports.h"
#include "engine/compiled/selection.h"
#include "engine/compiled/variant.h"
#include "engine/function/backend.h"
#include "engine/instance/report.h"

enum { MAX_CONCURRENCY = 256 };

static ab_status read_options(const ab_model_options *given, ab_model_options *options) {
    AB_TRY(ab_options_read(given, options, sizeof *options));
    if (options->dtype != AB_DTYPE_NONE && options->dtype != AB_FLOAT8 &&
        !ab_dtype_is_single_or_half(options->dtype))
        return AB_FAIL(AB_INVALID_ARGUMENT, "dtype is %s; expected float32, float16, bfloat16 or float8",
                       ab_dtype_name(options->dtype));
    if (options->max_batch < 0)
        return AB_FAIL(AB_INVALID_ARGUMENT, "max_batch is %d; expected a number of rows", options->max_batch);
    if (options->threads_per_request < 0)
        return AB_FAIL(AB_INVALID_ARGUMENT, "threads_per_request is %d; expected a number of cores",
                       options->threads_per_request);
    for (size_t i = 0; options->examples && i < options->example_count; i++) {
        const ab_example *example = &options->examples[i];
        size_t bytes;
        if (!example->name || example->rank < 0 || example->rank > AB_MAX_RANK ||
            !ab_dense_bytes(AB_UINT8, example->rank, example->shape, &bytes))
            return AB_FAIL(AB_INVALID_ARGUMENT, "example %zu has no name, or no valid shape", i);
    }
    return AB_OK;
}

static bool packs_every_length(const ab_compiled *compiled, const ab_padding *padding) {
    const ab_packing *packing = compiled->graph->packing;
    for (size_t symbol = 0; symbol < compiled->symbol_count; symbol++)
        if (padding->is_length[symbol] && !(packing && packing->length == symbol))
            return false;
    return true;
}

static ab_status add_padding(ab_model *model, const ab_pad *pads, size_t count) {
    ab_compiled *compiled = model->compiled;
    ab_padding *padding;
    AB_TRY(ab_padding_read(compiled, pads, count, &padding));
    if (packs_every_length(compiled, padding))
        return AB_OK;
    if (compiled->batching.is_hidden)
        return AB_FAIL(AB_INVALID_ARGUMENT, "padded requests to this model cannot merge: %s",
                       compiled->batching.obstacle);
    AB_TRY(compiled->function.run
               ? ab_padding_try_function(model, padding)
               : ab_graph_prove_padding(compiled->graph, compiled->batching.symbol, padding->is_length,
                                        padding->fills, &padding->conditions));
    compiled->padding = padding;
    return AB_OK;
}

// Padding only helps requests to merge, so a variant for which it cannot be proven goes without.
static ab_status apply_pad_option(ab_model *model, const ab_model_options *options) {
    if (!model->compiled->why_needs_examples) {
        ab_status status = add_padding(model, options->pad, options->pad_count);
        return status == AB_INVALID_ARGUMENT && options->examples ? AB_OK : status;
    }
    AB_TRY(AB_CHECK_GIVEN(options->pad));
    for (size_t i = 0, port = 0; i < options->pad_count; i++)
        AB_TRY(ab_find_input(model->compiled, options->pad[i].name ? options->pad[i].name : "", &port));
    return AB_OK;
}

static ab_status add_replica(ab_model *model, ab_device *member) {
    ab_instance *instance;
    ab_status made = ab_instance_create(model->compiled, member, &instance);
    return ab_model_add_replica(model, made, instance);
}

// Lost members are left out, so that a group goes on taking new models for as long as it serves its old ones.
static ab_status add_replicas(ab_model *model) {
    const ab_device_group *group = model->device->group;
    if (!group)
        return add_replica(model, model->device);
    for (ab_device *const *member = group->members; member < group->members + group->count; member++) {
        ab_status status = ab_device_is_lost(*member) ? AB_OK : add_replica(model, *member);
        if (status != AB_OK && !ab_device_is_lost(*member))
            return AB_FAIL_WITHIN(status, "on %s", (*member)->name);
    }
    return ab_device_health(model->device);
}

static bool multiplies_float8(const ab_device *device) {
    bool all = true;
    for (size_t i = 0; i < ab_device_member_count(device); i++)
        all &= ab_device_member(device, i)->info.multiplies_float8;
    return all;
}

// The compiler asks only what the back end supports. What depends on the hardware, which is the layout of the
// weights and the choice of kernels, belongs to each instance. So one compiled model suits all of a group.
static ab_status fill_in(ab_model *model, const ab_model_source *source, const ab_model_options *options) {
    const ab_device *device = model->device;
    ab_model_options possible = *options;
    if (options->dtype == AB_FLOAT8 && !multiplies_float8(device))
        possible.dtype = AB_FLOAT16;
    AB_TRY(ab_compile(source, &possible, device->backend, ab_device_name(device), &model->compiled));
    AB_TRY(add_replicas(model));
    ab_status status = options->pad_count > 0 ? apply_pad_option(model, options) : AB_OK;
    if (status != AB_OK)
        return AB_FAIL_WITHIN(status, "pad");
    AB_TRY(ab_write_report(device, model->replicas[0].instance, &model->compiled->report));
    ab_graph_drop_constants(model->compiled->graph);
    return AB_OK;
}

// `site` is the user's call, for the tracker.
static ab_status load_on(ab_device *device, const ab_model_source *source, const ab_model_options *options,
                         const void *site, ab_model **result) {
    AB_TRY(ab_device_health(device));
    ab_model *model;
    AB_TRY(ab_model_create(device, &model));
    ab_track(&model->tracked, "model", site);
    ab_interrupt_frame frame;
    ab_interrupt_push(&frame, options->interrupt);
    ab_status status = ab_interrupt_pop(&frame, fill_in(model, source, options));
    if (status == AB_OK)
        *result = model;
    else
        ab_model_release(model);
    return status;
}

static ab_status load(ab_device *device, const ab_model_source *source, const ab_model_options *given,
                      const void *site, ab_model **result) {
    if (!result)
        return AB_FAIL(AB_INVALID_ARGUMENT, "the place for the model is NULL");
    *result = NULL;
    if (!source->path && !source->bytes && !source->function)
        return AB_FAIL(AB_INVALID_ARGUMENT, "the model's path or bytes are NULL");
    ab_model_options options;
    AB_TRY(read_options(given, &options));
    int cancellation = ab_thread_defer_cancel();
    ab_device *chosen = NULL;
    ab_status status = device ? AB_OK : ab_device_open("auto", NULL, &chosen);
    if (status == AB_OK)
        status = load_on(device ? device : chosen, source, &options, site, result);
    ab_device_release(chosen);
    ab_thread_restore_cancel(cancellation);
    return status;
}

ab_status ab_model_load(ab_device *device, const char *path, const ab_model_options *options,
                        ab_model **model) {
    return load(device, &(ab_model_source){.path = path}, options, AB_CALLER, model);
}

ab_status ab_model_load_memory(ab_device *device, const void *bytes, size_t size,
                               const ab_model_options *options, ab_model **model) {
    return load(device, &(ab_model_source){.bytes = bytes, .size = size}, options, AB_CALLER, model);
}

static ab_status fill_in_selection(ab_model *model, const char *const *names, size_t count) {
    AB_TRY(ab_compiled_select(model->whole->compiled, names, count, &model->compiled));
    for (size_t i = 0; i < model->whole->set.count; i++) {
        ab_instance *instance;
        ab_status made = ab_instance_select(model->whole->replicas[i].instance, model->compiled, &instance);
        AB_TRY(ab_model_add_replica(model, made, instance));
    }
    return ab_write_report(model->device, model->replicas[0].instance, &model->compiled->report);
}

ab_status ab_model_select_outputs(ab_model *model, const char *const *names, size_t count,
                                  ab_model **selection) {
    AB_TRY(AB_CHECK_GIVEN(selection));
    *selection = NULL;
    AB_TRY(ab_model_in_this_process(&model));
    AB_TRY(ab_compiled_check_runnable(model->compiled));
    if (model->compiled->function.run)
        return AB_FAIL(AB_UNSUPPORTED, "a batch function computes all its outputs");
    if (!names || count == 0 || count > ab_model_output_count(model))
        return AB_FAIL(AB_INVALID_ARGUMENT, "%zu outputs are named; expected from 1 to %zu",
                       names ? count : 0, ab_model_output_count(model));
    ab_model *made;
    AB_TRY(ab_model_create(model->device, &made));
    ab_track(&made->tracked, "model", AB_CALLER);
    ab_model_retain(made->whole = model);
    int cancellation = ab_thread_defer_cancel();
    ab_status status = fill_in_selection(made, names, count);
    if (status == AB_OK)
        *selection = made;
    else
        ab_model_release(made);
    ab_thread_restore_cancel(cancellation);
    return status;
}

// The function gets a device of its own, so that it never holds up another model's lanes, and may wait for
// them.
ab_status ab_model_from_function(const ab_function *given, const ab_model_options *options,
                                 ab_model **model) {
    AB_TRY(AB_CHECK_GIVEN(model));
    *model = NULL;
    ab_function function;
    AB_TRY(ab_options_read(given, &function, sizeof function));
    if (function.concurrency > MAX_CONCURRENCY)
        return AB_FAIL(AB_INVALID_ARGUMENT, "concurrency is %zu; expected at most %d", function.concurrency,
                       MAX_CONCURRENCY);
    ab_device_options own = {
        .size = sizeof own, .threads = 1, .lanes = function.concurrency ? (int)function.concurrency : 1};
    ab_device *device;
    AB_TRY(ab_device_create(ab_function_backend(), 0, &own, &device));
    ab_status status = load(device, &(ab_model_source){.function = &function}, options, AB_CALLER, model);
    ab_device_release(device);
    if (status == AB_OK)
        (*model)->compiled->function.release = function.release;
    return status;
}
