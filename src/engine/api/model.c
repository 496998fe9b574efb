// A model's life, also across a fork, and what it tells about itself.
#include "engine/api/model.h"

#include <string.h>

#include "device/lifetime/open.h"
#include "engine/compiled/variant.h"
#include "engine/schedule/admission.h"
#include "engine/schedule/completion.h"
#include "engine/schedule/failover.h"
#include "engine/schedule/stats.h"

static bool is_inherited(const ab_model *model) {
    return ab_device_inherited(model->device);
}

static ab_model *post_fork_of(const ab_model *model) {
    ab_model *replacement = atomic_load_explicit(&model->post_fork, memory_order_acquire);
    ab_race_acquire(&model->post_fork);
    return replacement;
}

static void destroy(ab_model *model) {
    ab_untrack(&model->tracked);
    for (const ab_replica *replica = model->replicas; replica < model->replicas + model->set.count;
         replica++) {
        for (const ab_instance *instance = replica->instance; instance; instance = instance->tokens)
            ab_forget_instance(replica->scheduler, instance);
        ab_instance_destroy(replica->instance);
    }
    if (!model->borrows_compiled)
        ab_compiled_destroy(model->compiled);
    ab_model_release(model->whole);
    ab_device_release(model->device);
    ab_free(model);
}

// An inherited model is never freed: its plans may be half made, and its replacement borrows its weights.
static void on_last_release(ab_replica_set *set) {
    ab_model *model = AB_CONTAINER_OF(set, ab_model, set);
    int cancellation = ab_thread_defer_cancel();
    if (is_inherited(model))
        ab_model_release(post_fork_of(model));
    else
        destroy(model);
    ab_thread_restore_cancel(cancellation);
}

ab_status ab_model_create(ab_device *device, ab_model **result) {
    ab_model *model = *result =
        ab_alloc(1, sizeof *model + ab_device_member_count(device) * sizeof(ab_replica));
    if (!model)
        return AB_FAIL_NO_MEMORY();
    ab_device_retain(model->device = device);
    model->set.items = model->replicas;
    model->set.destroy_model = on_last_release;
    model->set.group = device->group ? device : NULL;
    model->set.fail_over_and_unlock = device->group ? ab_fail_over_and_unlock : NULL;
    ab_ref_init(&model->set.ref);
    return AB_OK;
}

ab_status ab_model_add_replica(ab_model *model, ab_status made, ab_instance *instance) {
    assert(model->set.count < ab_device_member_count(model->device));
    ab_replica *replica = &model->replicas[model->set.count];
    ab_status status = made == AB_OK ? ab_scheduler_of(instance->device, &replica->scheduler) : made;
    if (status != AB_OK) {
        ab_instance_destroy(instance);
        return status;
    }
    replica->set = &model->set;
    replica->instance = instance;
    ab_model_queue_init(&replica->queue, &instance->device->info);
    model->set.count++;
    return AB_OK;
}

void ab_model_retain(ab_model *model) {
    ab_ref_retain(&model->set.ref);
}

void ab_model_release(ab_model *model) {
    if (model)
        ab_replica_set_release(&model->set);
}

static ab_status reopen_replicas(ab_model *model, const ab_model *inherited) {
    model->compiled = inherited->compiled;
    model->borrows_compiled = true;
    for (size_t i = 0; i < ab_device_member_count(model->device); i++) {
        const ab_replica *old = ab_replica_on(&inherited->set, ab_device_member(inherited->device, i));
        if (!old)
            continue;
        ab_instance *instance;
        ab_status made = ab_instance_reopen(old->instance, ab_device_member(model->device, i), &instance);
        AB_TRY(ab_model_add_replica(model, made, instance));
        // No thread here writes the inherited queues. The first is closed first, and the fork may have come
        // then.
        model->replicas[model->set.count - 1].queue.is_closed = inherited->replicas[0].queue.is_closed;
    }
    return AB_OK;
}

// Two threads of the child may both get here, and the first to finish wins.
static ab_status reopen(ab_model *inherited) {
    ab_device *device;
    ab_model *model, *none = NULL;
    AB_TRY(ab_device_reopen(inherited->device, &device));
    ab_status status = ab_model_create(device, &model);
    ab_device_release(device);
    if (status == AB_OK)
        status = reopen_replicas(model, inherited);
    if (status != AB_OK) {
        ab_model_release(model);
        return status;
    }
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
    return in_this_process_if_possible(model)->device;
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
    return ab_close_replicas(&model->set, mode == AB_CLOSE_CANCEL, ab_deadline(timeout));
}

void ab_model_stats(const ab_model *model, ab_stats *stats) {
    model = in_this_process_if_possible(model);
    ab_stats snapshot = {0};
    for (size_t i = 0; !is_inherited(model) && i < model->set.count; i++) {
        const ab_replica *replica = &model->replicas[i];
        ab_mutex_lock(&replica->scheduler->lock);
        ab_stats_add(&snapshot, &replica->queue.stats);
        snapshot.queued += (uint64_t)(replica->queue.queued + replica->queue.blocked);
        ab_mutex_unlock(&replica->scheduler->lock);
    }
    snapshot.size = stats->size;
    memcpy(stats, &snapshot, stats->size < sizeof snapshot ? stats->size : sizeof snapshot);
}
