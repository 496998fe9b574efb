#include "mock_model.h"

#include <string.h>

#include "base/checked.h"
#include "engine/execute/launch.h"
#include "engine/execute/on_stream.h"
#include "engine/execute/segments.h"
#include "engine/execute/slices.h"
#include "engine/observe/trace.h"
#include "engine/request/bounce.h"
#include "engine/request/padding.h"
#include "mock_decoder.h"

size_t mock_memory_limit, mock_memory_used;
bool mock_streams_refuse;

// For harnesses.

ab_device *mock_open(int lanes) {
    ab_device *device = lazy_open((ab_device_options){.lanes = lanes});
    device->info.computes_on_caller = false;
    device->info.slice_bytes = MOCK_SLICE_BYTES;
    return device;
}

ab_model *mock_load(ab_device *device, int max_batch) {
    static ab_graph no_loops;
    ab_model *model;
    REQUIRE_OK(ab_model_create(device, &model));
    model->compiled = AB_NEW(ab_compiled);
    *model->compiled =
        (ab_compiled){.options.max_batch = max_batch, .graph = &no_loops, .batching.proven = true};
    for (size_t i = 0; ab_device_member(device, i); i++) {
        ab_instance *instance = AB_NEW(ab_instance);
        instance->compiled = model->compiled;
        ab_device_retain(instance->device = ab_device_member(device, i));
        REQUIRE_OK(ab_model_add_replica(model, AB_OK, instance));
    }
    return model;
}

// A step can be cancelled even after its launch.
static ab_status check_outcome(ab_status status, const job *work) {
    REQUIRE(work->has_run == (status == AB_OK) || (work->state && status == AB_CANCELLED));
    REQUIRE(status != AB_TIMED_OUT || !work->has_begun);
    return status;
}

ab_status mock_run(ab_model *model, job *work) {
    ab_tensor *no_output;
    return check_outcome(work->state ? ab_model_step(model, work->state, &work->input, 1, &no_output, 0)
                                     : ab_model_run(model, &work->input, 1, &no_output, 0),
                         work);
}

ab_status mock_submit(ab_model *model, job *work, ab_submit_options options, ab_future **future) {
    options.size = sizeof options;
    options.state = work->state;
    return ab_model_submit(model, &work->input, 1, NULL, 0, &options, future);
}

ab_status mock_enqueue(ab_model *model, job *work, ab_timeout wait_for_room, ab_future **future) {
    ab_submit_options options = {.size = sizeof options, .wait_for_room = wait_for_room};
    return ab_model_enqueue(model, (ab_stream){1}, &work->input, 1, NULL, 0, &options, future);
}

void mock_end_on_stream(job *work) {
    work->has_run = true;
    work->end_on_stream(work->on_stream);
}

ab_status mock_finish(ab_future *future, const job *work) {
    ab_status status = check_outcome(ab_future_status(future), work);
    ab_future_release(future);
    return status;
}

// Models.

void ab_compiled_destroy(ab_compiled *compiled) {
    ab_free(compiled);
}

void ab_instance_destroy(ab_instance *instance) {
    REQUIRE(!explore_holds_lock());
    ab_device_release(instance->device);
    ab_free(instance);
}

ab_status ab_instance_reopen(const ab_instance *inherited, ab_device *device, ab_instance **result) {
    (void)inherited, (void)device, (void)result;
    explore_fail("nothing forks");
}

// Requests.

ab_status ab_request_take_inputs(ab_request *request, ab_instance *instance, const ab_input *inputs,
                                 size_t input_count) {
    job *work = AB_CONTAINER_OF(inputs, job, input);
    int64_t rows = ab_max(work->rows, 1);
    *request = (ab_request){.instance = instance,
                            .input_count = input_count,
                            .port_count = AB_COUNT_OF(work->ports),
                            .ports = work->ports,
                            .rows = rows,
                            .row_bytes = 1,
                            .bytes = (double)rows,
                            .arrival = ab_clock_now()};
    return AB_OK;
}

// A blocking run's future is on the stack, where the explorer's heap cannot spoil it.
void ab_request_deinit(ab_request *request) {
    ab_future *future = AB_CONTAINER_OF(request, ab_future, request);
    if (!future->is_counted)
        memset(future, 0xDD, sizeof *future);
}

ab_status ab_request_take_outputs(ab_request *request, ab_tensor *const *outputs, size_t output_count,
                                  ab_output_home home) {
    (void)outputs, (void)output_count;
    request->home = home;
    return AB_OK;
}

ab_status ab_request_make_outputs(ab_request *request) {
    (void)request;
    return AB_OK;
}

void ab_request_refund_outputs(ab_request *request) {
    (void)request;
}

ab_status ab_request_pad(ab_request *request) {
    (void)request;
    return AB_OK;
}

ab_status ab_request_check_sizes(ab_request *request) {
    return job_of(request)->is_ill_sized ? AB_FAIL(AB_INVALID_ARGUMENT, "the sizes are wrong") : AB_OK;
}

ab_status ab_request_bind_symbols(ab_request *request) {
    return ab_request_check_sizes(request);
}

bool ab_requests_can_merge(const ab_request *a, const ab_request *b) {
    return a->instance == b->instance;
}

void ab_bounce_inputs(ab_request *request, int waiting_callers) {
    (void)request, (void)waiting_callers;
}

bool ab_bounce_outputs(ab_request *request) {
    return job_of(request)->is_bounced;
}

void ab_fetch_outputs(ab_request *request) {
    REQUIRE(job_of(request)->has_run);
    explore_yield();
    job_of(request)->fetches++;
}

void ab_release_bounces(ab_request *request) {
    (void)request;
}

// Lanes. Here a lane's `epoch` counts the threads that are using it.

static void free_memory(ab_lane *lane) {
    mock_memory_used -= lane->bytes;
    lane->bytes = 0;
}

size_t ab_lane_trim(ab_lane *lane) {
    size_t bytes = lane->bytes;
    REQUIRE(!explore_holds_lock() && lane->epoch++ == 0);
    if (bytes > 0)
        explore_yield();
    free_memory(lane);
    lane->epoch--;
    return bytes;
}

void ab_lane_deinit(ab_lane *lane) {
    REQUIRE(lane->epoch == 0);
    free_memory(lane);
}

static bool fits(size_t bytes) {
    return mock_memory_limit == 0 || mock_memory_used + bytes <= mock_memory_limit;
}

// Like the device's allocator, this trims the idle lanes before it gives up.
static ab_status reserve(ab_lane *lane, size_t bytes) {
    if (bytes <= lane->bytes)
        return AB_OK;
    free_memory(lane);
    if (!fits(bytes)) {
        ab_engine_hooks *hooks = lane->device->engine;
        hooks->trim(hooks);
    }
    if (!fits(bytes))
        return AB_FAIL_NO_MEMORY();
    mock_memory_used += lane->bytes = bytes;
    return AB_OK;
}

// Launches.

int64_t ab_choose_slice_rows(ab_lane *lane, const ab_request *request) {
    (void)lane, (void)request;
    return 1;
}

static ab_status check_wanted(const ab_batch *batch) {
    for (size_t i = 0; i < batch->count; i++)
        if (ab_request_is_wanted(batch->requests[i]))
            return AB_OK;
    return AB_FAIL_STOPPED();
}

static ab_status launch(ab_lane *lane, const ab_batch *batch) {
    const job *first = job_of(batch->requests[0]);
    if (first->waits_to_allocate)
        explore_await(first->waits_to_allocate);
    AB_TRY(reserve(lane, first->lane_bytes));
    for (size_t i = 0; i < batch->count; i++) {
        job_of(batch->requests[i])->has_begun = true;
        mock_append(job_of(batch->requests[i]));
    }
    if (first->lasts_until[batch->first_row])
        explore_await(first->lasts_until[batch->first_row]);
    AB_TRY(check_wanted(batch)); // its atomics let other threads run during the launch
    AB_TRY(ab_device_health(lane->device));
    if (first->fails)
        return AB_FAIL(AB_DEVICE_ERROR, "the launch has failed");
    for (size_t i = 0; i < batch->count; i++) {
        job *work = job_of(batch->requests[i]);
        REQUIRE(work->rows_run == batch->first_row && !work->has_run);
        work->rows_run += (int)ab_batch_rows_of(batch, i);
        work->has_run = work->rows_run == batch->requests[i]->rows;
        mock_attend(work);
    }
    return AB_OK;
}

ab_status ab_run_batch(ab_lane *lane, const ab_batch *batch, ab_run_report *report) {
    *report = (ab_run_report){.lane_bytes = job_of(batch->requests[0])->lane_bytes};
    REQUIRE(!explore_holds_lock() && lane->epoch++ == 0);
    ab_status status = launch(lane, batch);
    lane->epoch--;
    return status;
}

ab_status ab_check_runs_on_streams(const ab_instance *instance) {
    (void)instance;
    return AB_OK;
}

ab_status ab_launch_on_stream(ab_request *request, void (*done)(ab_request *request)) {
    job *work = job_of(request);
    explore_yield();
    if (mock_streams_refuse) {
        mock_streams_refuse = false;
        return AB_FAIL(AB_CLOSED, "the stream has been released");
    }
    work->on_stream = request;
    work->end_on_stream = done;
    work->has_begun = true;
    return AB_OK;
}

// No trace is running.

void ab_trace_batch(int lane, ab_request *const *requests, size_t count, ab_time started, ab_time ended) {
    (void)lane, (void)requests, (void)count, (void)started, (void)ended;
}

void ab_trace_unlaunched(const ab_request *request, ab_time ended) {
    (void)request, (void)ended;
}
