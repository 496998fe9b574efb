// The ways in for a request. `run` is `submit` with `run_here`, followed by a wait; it differs only in
// keeping its future on the stack. `enqueue` checks its request in the same way, and then leaves it to the
// user's stream.
#include <string.h>

#include "engine/api/routing.h"
#include "engine/execute/on_stream.h"
#include "engine/request/bounce.h"
#include "engine/request/padding.h"
#include "engine/request/tokens.h"
#include "engine/schedule/admission.h"
#include "engine/schedule/completion.h"
#include "engine/schedule/ordering.h"
#include "os/fork.h"

// The arguments of any of the three.
typedef struct call {
    ab_model *model;
    const ab_input *inputs;
    size_t input_count;
    ab_tensor *const *outputs;
    size_t output_count;
    ab_submit_options options;
    ab_stream stream;    // an id of 0 except in `enqueue`
    ab_replica *replica; // set by `route`
    size_t refusals;     // for want of memory
} call;

static ab_status read_options(const ab_submit_options *given, ab_submit_options *options) {
    AB_TRY(ab_options_read(given, options, sizeof *options));
    for (size_t i = 0; i < sizeof options->reserved; i++)
        if (options->reserved[i] != 0)
            return AB_FAIL(AB_UNSUPPORTED, "the options set a field that is newer than Abreast %s",
                           AB_VERSION);
    if ((unsigned)options->output_memory > AB_MEMORY_DEVICE)
        return AB_FAIL(AB_INVALID_ARGUMENT, "`output_memory` is %d, which is no kind of memory",
                       (int)options->output_memory);
    if (options->run_here && options->start_within != 0)
        return AB_FAIL(AB_INVALID_ARGUMENT, "a request with `run_here` takes no `start_within`");
    return AB_OK;
}

// On a group the request counts from now on, so that the callers who come during its checks go elsewhere.
static ab_status route(call *asked) {
    asked->replica = asked->model->replicas;
    if (!asked->model->device->group)
        return AB_OK;
    ab_ties ties = {asked->inputs,       asked->input_count,   asked->outputs,
                    asked->output_count, asked->options.state, asked->stream};
    AB_TRY(ab_route(asked->model, &ties, &asked->replica));
    ab_count_routed(asked->replica->scheduler, 1);
    return AB_OK;
}

// Takes back a request that its replica has refused. It returns whether to route the request again, which is
// when the device has been lost since it was chosen, or has newly run out of memory.
static bool unroute(call *asked, ab_status refusal) {
    if (!asked->model->device->group)
        return false;
    ab_count_routed(asked->replica->scheduler, -1);
    if (ab_device_is_lost(asked->replica->instance->device))
        return true;
    return refusal == AB_OUT_OF_MEMORY && ab_replica_avoid(asked->replica) &&
           ++asked->refusals < asked->model->set.count;
}

// The future's fields before `request` must be zero. It must be deinitialised even if this fails.
static ab_status take_request(ab_future *future, const call *asked) {
    const ab_submit_options *options = &asked->options;
    future->scheduler = asked->replica->scheduler;
    future->queue = &asked->replica->queue;
    future->is_routed = asked->model->device->group != NULL;
    future->generation = ab_fork_generation();
    future->priority = options->priority;
    future->deadline = options->start_within != 0 ? ab_clock_after(options->start_within) : AB_NEVER;
    future->callback = options->callback;
    future->context = options->context;
    AB_TRY(ab_request_take_inputs(&future->request, asked->replica->instance, asked->inputs,
                                  asked->input_count));
    return ab_request_take_outputs(&future->request, asked->outputs, asked->output_count,
                                   (ab_output_home){options->output_memory, asked->stream});
}

static ab_status check_request(ab_future *future, const call *asked) {
    AB_TRY(take_request(future, asked));
    AB_TRY(ab_request_bind_symbols(&future->request));
    return ab_request_make_outputs(&future->request);
}

// A caller that finds others waiting will have to wait too, and so has time for its own copies. Bounced
// outputs are copied out by whoever waits for the future. That would never happen for a caller who drops the
// future and reads the outputs that it supplied, and it would happen on the completion thread for one with a
// callback.
static void bounce_if_busy(ab_future *future) {
    int waiters = ab_gpu_waiters();
    if (waiters == 0)
        return;
    ab_bounce_inputs(&future->request, waiters);
    bool will_be_fetched = !future->is_counted || !(future->callback || future->request.has_supplied_outputs);
    future->has_bounced_outputs = will_be_fetched && ab_bounce_outputs(&future->request);
}

static ab_status submit_step(ab_future *future, const call *asked) {
    AB_TRY(take_request(future, asked));
    AB_TRY(ab_update_create(asked->options.state, &future->request, &future->update));
    return ab_admit_step(future, &asked->options, bounce_if_busy);
}

static ab_status submit(ab_future *future, const call *asked) {
    if (asked->options.state)
        return submit_step(future, asked);
    AB_TRY(check_request(future, asked));
    AB_TRY(ab_request_as_tokens(&future->request, NULL));
    AB_TRY(ab_request_pad(&future->request));
    if (asked->options.run_here)
        bounce_if_busy(future);
    return ab_admit(future, &asked->options);
}

static void end_on_stream(ab_request *request) {
    ab_end_on_stream(AB_CONTAINER_OF(request, ab_future, request));
}

// Like a driver's own launches, a request waits for room unless its caller has set a limit.
static ab_status enqueue(ab_future *future, const call *asked) {
    AB_TRY(check_request(future, asked));
    AB_TRY(ab_admit_to_stream(future,
                              asked->options.wait_for_room != 0 ? asked->options.wait_for_room : AB_FOREVER));
    ab_status status = ab_launch_on_stream(&future->request, end_on_stream);
    if (status != AB_OK)
        ab_retract_from_stream(future);
    return status;
}

typedef ab_status starter(ab_future *future, const call *asked);

// The future has the library's references from the start, since it may complete as soon as it is accepted.
static ab_status start_on_replica(starter *start, const call *asked, const void *site, ab_future **result) {
    ab_future *future = AB_NEW(ab_future);
    if (!future)
        return AB_FAIL_NO_MEMORY();
    future->is_counted = true;
    ab_track(&future->tracked, "future", site);
    ab_ref_init(&future->ref);
    ab_future_retain(future);
    ab_scheduler_retain(asked->replica->scheduler);
    ab_model_retain(asked->model);

    int cancellation = ab_thread_defer_cancel();
    ab_status status = start(future, asked);
    if (status == AB_OK) {
        *result = future;
    } else {
        ab_future_destroy(future);
        ab_model_release(asked->model);
    }
    ab_thread_restore_cancel(cancellation);
    return status;
}

static ab_status start_counted(starter *start, call *asked, const void *site, ab_future **result) {
    for (;;) {
        AB_TRY(route(asked));
        ab_status status = start_on_replica(start, asked, site, result);
        if (status == AB_OK || !unroute(asked, status))
            return status;
    }
}

static ab_status run_on_replica(const call *asked, ab_tensor **outputs, bool *is_accepted) {
    int cancellation = ab_thread_defer_cancel();
    ab_future future;
    memset(&future, 0, offsetof(ab_future, request));
    ab_status status = submit(&future, asked);
    *is_accepted = status == AB_OK;
    if (status == AB_OK)
        status = ab_future_status(&future);
    for (size_t i = 0; status == AB_OK && i < asked->output_count; i++)
        if (!outputs[i] && (outputs[i] = ab_future_output(&future, i)))
            ab_tensor_retain(outputs[i]);
    ab_future_deinit(&future);
    ab_thread_restore_cancel(cancellation);
    return status;
}

static ab_status run(call asked, ab_tensor **outputs) {
    AB_TRY(ab_model_in_this_process(&asked.model));
    AB_TRY(AB_CHECK_GIVEN(outputs));
    asked.options.run_here = true;
    for (;;) {
        AB_TRY(route(&asked));
        bool is_accepted;
        ab_status status = run_on_replica(&asked, outputs, &is_accepted);
        if (is_accepted || !unroute(&asked, status))
            return status;
    }
}

ab_status ab_model_run(ab_model *model, const ab_input *inputs, size_t input_count, ab_tensor **outputs,
                       size_t output_count) {
    return run((call){model, inputs, input_count, outputs, output_count, .stream = {0}}, outputs);
}

ab_status ab_model_step(ab_model *model, ab_state *state, const ab_input *inputs, size_t input_count,
                        ab_tensor **outputs, size_t output_count) {
    AB_TRY(AB_CHECK_GIVEN(state));
    return run((call){model, inputs, input_count, outputs, output_count, .options.state = state}, outputs);
}

ab_status ab_model_submit(ab_model *model, const ab_input *inputs, size_t input_count,
                          ab_tensor *const *outputs, size_t output_count, const ab_submit_options *options,
                          ab_future **future) {
    AB_TRY(AB_CHECK_GIVEN(future));
    *future = NULL;
    call asked = {model, inputs, input_count, outputs, output_count, .stream = {0}};
    AB_TRY(read_options(options, &asked.options));
    AB_TRY(ab_model_in_this_process(&asked.model));
    return start_counted(submit, &asked, AB_CALLER, future);
}

ab_status ab_model_enqueue(ab_model *model, ab_stream stream, const ab_input *inputs, size_t input_count,
                           ab_tensor *const *outputs, size_t output_count, const ab_submit_options *options,
                           ab_future **future) {
    AB_TRY(AB_CHECK_GIVEN(future));
    *future = NULL;
    call asked = {model, inputs, input_count, outputs, output_count, .stream = stream};
    AB_TRY(read_options(options, &asked.options));
    if (asked.options.start_within != 0 || asked.options.priority != 0)
        return AB_FAIL(AB_INVALID_ARGUMENT,
                       "a request on a stream keeps its place, so it takes no deadline or priority");
    if (asked.options.state)
        return AB_FAIL(
            AB_UNSUPPORTED,
            "a request on a stream takes no state, since the host must know that a step has succeeded");
    AB_TRY(ab_model_in_this_process(&asked.model));
    AB_TRY(ab_check_runs_on_streams(asked.model->replicas[0].instance));
    return start_counted(enqueue, &asked, AB_CALLER, future);
}
