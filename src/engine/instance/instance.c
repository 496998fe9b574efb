#include "engine/instance/instance.h"

#include <string.h>

#include "base/checked.h"
#include "device/memory/reserve.h"
#include "graph/lower/partition.h"

static ab_status create_empty(const ab_compiled *compiled, ab_device *device, ab_instance **result) {
    ab_instance *instance = *result = AB_NEW(ab_instance);
    if (!instance)
        return AB_FAIL_NO_MEMORY();
    ab_device_retain(device);
    instance->compiled = compiled;
    instance->device = instance->weights.device = device;
    ab_plan_cache_init(&instance->plans, compiled, device->lane_count);
    return AB_OK;
}

static ab_status open_host(ab_instance *instance) {
    ab_device_options options = {.size = sizeof options, .threads = instance->device->options.threads};
    AB_TRY(ab_device_open("cpu", &options, &instance->host_weights.device));
    instance->host_streams = AB_NEW_ARRAY(ab_backend_stream *, (size_t)instance->device->lane_count);
    if (!instance->host_streams)
        return AB_FAIL_NO_MEMORY();
    const ab_device *host = instance->host_weights.device;
    for (int lane = 0; lane < instance->device->lane_count; lane++)
        AB_TRY(host->backend->stream_create(host->driver, 0, &instance->host_streams[lane]));
    return AB_OK;
}

static void close_host(ab_instance *instance) {
    ab_device *host = instance->host_weights.device;
    for (int lane = 0; instance->host_streams && lane < instance->device->lane_count; lane++)
        if (instance->host_streams[lane])
            host->backend->stream_destroy(host->driver, instance->host_streams[lane]);
    ab_free(instance->host_streams);
    ab_device_release(host);
}

// The host's bound has counted these weights already, so only a `memory_limit` has yet to.
static ab_status charge_host_weights(ab_instance *instance) {
    size_t bytes = instance->device->options.memory_limit ? instance->host_weights.memory.size : 0;
    AB_TRY(ab_device_charge(instance->device, bytes));
    instance->host_charge = bytes;
    return AB_OK;
}

static ab_status add_tokens(ab_instance *instance) {
    const ab_compiled *tokens = instance->compiled->tokens;
    return tokens ? ab_instance_select(instance, tokens, &instance->tokens) : AB_OK;
}

ab_status ab_instance_create(const ab_compiled *compiled, ab_device *device, ab_instance **result) {
    AB_TRY(create_empty(compiled, device, result));
    ab_instance *instance = *result;
    AB_TRY(ab_device_weights_upload(&instance->weights, compiled, false));
    if (!ab_graph_needs_host(compiled->graph))
        return add_tokens(instance);
    AB_TRY(open_host(instance));
    AB_TRY(ab_device_weights_upload(&instance->host_weights, compiled, true));
    return charge_host_weights(instance);
}

ab_status ab_instance_select(const ab_instance *whole, const ab_compiled *selection, ab_instance **result) {
    AB_TRY(create_empty(selection, whole->device, result));
    ab_instance *instance = *result;
    AB_TRY(ab_device_weights_select(&instance->weights, &whole->weights, selection));
    if (!whole->host_weights.device)
        return add_tokens(instance);
    AB_TRY(open_host(instance));
    return ab_device_weights_select(&instance->host_weights, &whole->host_weights, selection);
}

static void borrow(ab_device_weights *weights, const ab_device_weights *inherited) {
    weights->layout = inherited->layout;
    weights->memory = inherited->memory;
}

ab_status ab_instance_reopen(const ab_instance *inherited, ab_device *device, ab_instance **result) {
    AB_TRY(create_empty(inherited->compiled, device, result));
    ab_instance *instance = *result;
    instance->borrows_weights = true;
    borrow(&instance->weights, &inherited->weights);
    borrow(&instance->host_weights, &inherited->host_weights);
    if (inherited->tokens)
        return ab_instance_reopen(inherited->tokens, device, &instance->tokens);
    return inherited->host_weights.device ? open_host(instance) : AB_OK;
}

void ab_instance_destroy(ab_instance *instance) {
    if (!instance)
        return;
    ab_instance_destroy(instance->tokens);
    ab_plan_cache_deinit(&instance->plans);
    if (!instance->borrows_weights) {
        ab_device_weights_destroy(&instance->weights);
        ab_device_weights_destroy(&instance->host_weights);
    }
    close_host(instance);
    ab_device_refund(instance->device, instance->host_charge);
    ab_device_release(instance->device);
    ab_free(instance);
}

static ab_status plan_without_deferred_sizes(ab_instance *instance, const int64_t *symbols, ab_plan **plan) {
    const ab_compiled *compiled = instance->compiled;
    int64_t *known = AB_NEW_ARRAY(int64_t, compiled->symbol_count);
    if (!known)
        return AB_FAIL_NO_MEMORY();
    memcpy(known, symbols, compiled->symbol_count * sizeof *known);
    ab_graph_forget_deferred_sizes(compiled->graph, known);
    ab_status status = ab_plan_cache_acquire(&instance->plans, &instance->weights, 0, known, plan);
    ab_free(known);
    return status;
}

ab_status ab_instance_plan(ab_instance *instance, int segment, const int64_t *symbols, ab_plan **plan) {
    if (segment == 0 && instance->compiled->graph->specialization.defers_sizes)
        return plan_without_deferred_sizes(instance, symbols, plan);
    bool on_host = ab_graph_segment(instance->compiled->graph, segment)->on_host;
    return ab_plan_cache_acquire(&instance->plans, on_host ? &instance->host_weights : &instance->weights,
                                 segment, symbols, plan);
}

int64_t ab_instance_bucket(const ab_instance *instance, int64_t rows) {
    const ab_compiled *compiled = instance->compiled;
    if (!compiled->batching.proven || !instance->device->info.prefers_buckets)
        return rows;
    int64_t bucket = ab_bucket_above(rows), most = compiled->options.max_batch;
    return rows <= most ? ab_min(bucket, most) : bucket;
}

ab_status ab_instance_check_footprint(const ab_instance *instance, ab_footprint footprint) {
    size_t bytes = footprint.device + footprint.host,
           limit = instance->compiled->options.request_memory_limit;
    if (limit > 0 && bytes > limit)
        return AB_FAIL(AB_INVALID_ARGUMENT,
                       "the request needs %zu bytes of activations and outputs, and one request may take %zu",
                       bytes, limit);
    const ab_device *device = instance->device;
    footprint.device += instance->weights.memory.size;
    footprint.host += instance->host_charge;
    if (ab_budget_share(&device->budget, footprint) <= 1)
        return AB_OK;
    if (footprint.device + footprint.host > device->budget.limit)
        return AB_FAIL(
            AB_OUT_OF_MEMORY,
            "the request needs %zu bytes, which beside the weights would pass the memory_limit of %zu", bytes,
            device->budget.limit);
    return AB_FAIL(AB_OUT_OF_MEMORY, "the request needs %zu bytes, which is more memory than %s can have",
                   bytes, device->name);
}
