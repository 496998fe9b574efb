// A model's life, also across a fork, and what it tells about itself.
#include "engine/api/model.h"

#include <string.h>

#include "engine/compiled/variant.h"
#include "engine/schedule/admission.h"
#include "engine/schedule/completion.h"

static bool is_inherited(const ab_model *model) {
    return model->instance && ab_device_inherited(model->instance->device);
}

static ab_model *post_fork_of(const ab_model *model) {
    ab_model *replacement = atomic_load_explicit(&model->post_fork, memory_order_acquire);
    ab_race_acquire(&model->post_fork);
    return replacement;
}

static void destroy(ab_model *model) {
    ab_untrack(&model->tracked);
    bool owns_compiled = !model->instance || !model->instance->borrows_weights;
    for (const ab_instance *instance = model->instance; instance; instance = instance->tokens)
        ab_forget_instance(model->scheduler, instance);
    ab_instance_destroy(model->instance);
    if (owns_compiled)
        ab_compiled_destroy(model->compiled);
    ab_model_release(model->whole);
    ab_free(model);
}

// An inherited model is never freed: its plans may be half made, and its replacement borrows its weights.
static void on_last_release(ab_model_queue *queue) {
    ab_model *model = AB_CONTAINER_OF(queue, ab_model, queue);
    int cancellation = ab_thread_defer_cancel();
    if (is_inherited(model))
        ab_model_release(post_fork_of(model));
    else
        destroy(model);
    ab_thread_restore_cancel(cancellation);
}

ab_status ab_model_create(ab_device *device, ab_model **result) {
    ab_scheduler *scheduler;
    AB_TRY(ab_scheduler_of(device, &scheduler));
    ab_model *model = *result = AB_NEW(ab_model);
    if (!model)
        return AB_FAIL_NO_MEMORY();
    model->scheduler = scheduler;
    ab_model_queue_init(&model->queue, &device->info, on_last_release);
    return AB_OK;
}

void ab_model_retain(ab_model *model) {
    ab_ref_retain(&model->queue.ref);
}

void ab_model_release(ab_model *model) {
    if (model)
        ab_model_queue_release(&model->queue);
}

// Two threads of the child may both get here, and the first to finish wins.
static ab_status reopen(ab_model *inherited) {
    ab_instance *instance;
    ab_model *model, *none = NULL;
    ab_status status = ab_instance_reopen(inherited->instance, &instance);
    if (status == AB_OK)
        status = ab_model_create(instance->device, &model);
    if (status != AB_OK) {
        ab_instance_destroy(instance);
        return status;
    }
    model->compiled = inherited->compiled;
    model->instance = instance;
    model->queue.is_closed = inherited->queue.is_closed; // no thread here writes the inherited queue
    ab_race_release(&inherited->post_fork);
    if (!atomic_compare_exchange_strong_explicit(&inherited->post_fork, &none, model, memory_order_release,
                                                 memory_order_relaxed))
        ab_model_release(model);
    return AB_OK;
}

ab_status ab_model_in_this_process(ab_model **model) {
    if (!*model)
        return AB_FAIL(AB_INVALID_ARGUMENT, "the model is NULL");
    for (; is_inherited(*model); *model = post_fork_of(*model))
        if (!post_fork_of(*model))
            AB_TRY(reopen(*model));
    return AB_OK;
}

// For calls that cannot fail: the model's replacement if there can be one, with the thread's message left
// alone.
static const ab_model *in_this_process_if_possible(const ab_model *model) {
    ab_model *latest = (ab_model *)model; // reopening changes nothing that a caller can see
    if (is_inherited(model)) {
        ab_error before;
        ab_error_capture(AB_INTERNAL, &before);
        ab_model_in_this_process(&latest);
        ab_error_raise(&before);
    }
    return latest;
}

size_t ab_model_input_count(const ab_model *model) {
    return ab_compiled_given_count(model->compiled);
}

size_t ab_model_output_count(const ab_model *model) {
    return model->compiled->port_count - model->compiled->input_count;
}

const ab_port *ab_model_input(const ab_model *model, size_t index) {
    return index < ab_model_input_count(model) ? &model->compiled->ports[index] : NULL;
}

const ab_port *ab_model_output(const ab_model *model, size_t index) {
    const ab_compiled *compiled = model->compiled;
    return index < ab_model_output_count(model) ? &compiled->ports[compiled->input_count + index] : NULL;
}

const ab_labels *ab_model_output_labels(const ab_model *model, size_t index) {
    const ab_graph *graph = model->compiled->graph;
    return index < graph->outputs.count ? graph->outputs.items[index].labels : NULL;
}

bool ab_model_output_carried(const ab_model *model, size_t index) {
    const ab_compiled *compiled = model->compiled;
    return index < ab_model_output_count(model) && compiled->carried_count > 0 &&
           compiled->is_carried[compiled->input_count + index];
}

const ab_port *ab_model_overridable(const ab_model *model, size_t index) {
    const ab_declared_ports *declared = &model->compiled->graph->declared;
    return index < declared->overridable_count
               ? &declared->ports[declared->input_count + declared->output_count + index]
               : NULL;
}

const char *ab_model_needs_examples(const ab_model *model) {
    return model->compiled->why_needs_examples;
}

bool ab_model_fits(const ab_model *model, const ab_example *examples, size_t count) {
    ab_error before; // a call that cannot fail leaves the thread's message alone
    ab_error_capture(AB_INTERNAL, &before);
    bool fits = ab_check_examples(model->compiled, examples, examples ? count : 0) == AB_OK;
    ab_error_raise(&before);
    return fits;
}

ab_device *ab_model_device(const ab_model *model) {
    return in_this_process_if_possible(model)->instance->device;
}

bool ab_model_batchable(const ab_model *model) {
    return model->compiled->batching.proven;
}

bool ab_model_input_shared(const ab_model *model, size_t index) {
    return index < ab_model_input_count(model) && ab_compiled_merges(model->compiled) &&
           !ab_port_has_rows(model->compiled, index);
}

const char *ab_model_report(const ab_model *model) {
    return model->compiled->report;
}

const ab_metadata *ab_model_metadata(const ab_model *model) {
    return &model->compiled->graph->metadata;
}

ab_status ab_model_close(ab_model *model, ab_close_mode mode, ab_timeout timeout) {
    AB_TRY(ab_model_in_this_process(&model));
    if (mode != AB_CLOSE_DRAIN && mode != AB_CLOSE_CANCEL)
        return AB_FAIL(AB_INVALID_ARGUMENT, "there is no close mode %d", (int)mode);
    return ab_close_queue(model->scheduler, &model->queue, model->instance, mode == AB_CLOSE_CANCEL,
                          ab_deadline(timeout));
}

void ab_model_stats(const ab_model *model, ab_stats *stats) {
    model = in_this_process_if_possible(model);
    ab_stats snapshot = {0};
    if (!is_inherited(model)) {
        ab_mutex_lock(&model->scheduler->lock);
        snapshot = model->queue.stats;
        snapshot.queued = (uint64_t)(model->queue.queued + model->queue.blocked);
        ab_mutex_unlock(&model->scheduler->lock);
    }
    snapshot.size = stats->size;
    memcpy(stats, &snapshot, stats->size < sizeof snapshot ? stats->size : sizeof snapshot);
}
