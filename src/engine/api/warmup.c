// Warms a model up: makes the plans, the lanes' memory and the executables that requests of one shape will
// need.
#include "base/checked.h"
#include "base/interrupt.h"
#include "engine/api/routing.h"
#include "engine/execute/segments.h"
#include "engine/execute/slices.h"
#include "engine/function/user_code.h"
#include "engine/request/padding.h"
#include "engine/request/tokens.h"
#include "engine/schedule/completion.h"

static ab_status warm_lane(ab_scheduler *scheduler, int index, ab_request *request, int64_t rows) {
    AB_TRY(ab_interrupt_poll());
    ab_lane *lane = ab_scheduler_borrow(scheduler, index);
    size_t before = lane->bytes;
    ab_status status = ab_warm_lane(lane, request, rows);
    if (lane->bytes > before)
        ab_keep_warm(scheduler, lane, request->instance);
    ab_scheduler_give_back(scheduler, lane);
    return status;
}

// A batch that does not fit is no failure if it would be split. Nor is a further lane's, since lanes take
// memory from idle ones.
static ab_status warm_lanes(ab_scheduler *scheduler, ab_request *request, int64_t rows) {
    for (int lane = 0; lane < scheduler->ordinary_lane_count; lane++) {
        ab_status status = warm_lane(scheduler, lane, request, rows);
        bool is_too_large =
            status == AB_OUT_OF_MEMORY ||
            (status == AB_INVALID_ARGUMENT && ab_request_compiled(request)->options.request_memory_limit);
        if (status != AB_OK && !(is_too_large && (rows > 1 || lane > 0)))
            return status;
    }
    return AB_OK;
}

// The sizes of batch that requests like this one will run in.
typedef struct batch_sizes {
    int64_t slice_rows, most_merged;
} batch_sizes;

// Without buckets a new size of merged batch is cheap, and there are too many to prepare.
static ab_status find_sizes(ab_lane *lane, const ab_request *request, batch_sizes *sizes) {
    const ab_driver_info *device = &lane->device->info;
    *sizes = (batch_sizes){ab_min(ab_choose_slice_rows(lane, request), request->rows), 1};
    if (!device->prefers_buckets || !ab_request_compiled(request)->batching.proven || request->rows == 0 ||
        sizes->slice_rows < request->rows)
        return AB_OK;
    ab_price price;
    AB_TRY(ab_price_rows(lane, request, request->rows, &price));
    sizes->most_merged = ab_most_merged(request, ab_merge_bounds_of(&price, device));
    return AB_OK;
}

// The largest batch goes first, so that each lane's memory moves once.
static ab_status warm(ab_scheduler *scheduler, ab_request *request) {
    batch_sizes sizes;
    ab_lane *lane = ab_scheduler_borrow(scheduler, 0);
    ab_status status = find_sizes(lane, request, &sizes);
    ab_scheduler_give_back(scheduler, lane);
    AB_TRY(status);
    int64_t previous = -1;
    for (int64_t count = sizes.most_merged; count > 0; count--) {
        int64_t rows = ab_instance_bucket(request->instance, count * sizes.slice_rows);
        if (rows != previous)
            AB_TRY(warm_lanes(scheduler, request, rows));
        previous = rows;
    }
    int64_t last_slice = request->rows % ab_max(sizes.slice_rows, 1);
    return last_slice > 0 ? warm_lanes(scheduler, request, last_slice) : AB_OK;
}

// A decoder's step runs as tokens, and the plans for those serve every past, with or without a state.
static ab_status take_usual_form(ab_request *request) {
    if (request->instance->tokens) {
        AB_TRY(ab_request_make_outputs(request));
        AB_TRY(ab_request_as_tokens(request, NULL));
    }
    return ab_request_pad(request);
}

// Only a warm-up's shapes need be real. Values that the model refuses, such as zeros, leave nothing to warm.
static ab_status check_shapes_alone(ab_request *request) {
    const ab_graph *graph = ab_request_compiled(request)->graph;
    for (size_t i = 0; i < graph->specialization.count; i++)
        for (size_t j = 0; j < graph->specialization.dims[i].count; j++)
            request->symbols[graph->specialization.dims[i].first_symbol + j] = AB_UNKNOWN_SIZE;
    return ab_graph_check_sizes(graph, request->symbols);
}

static ab_status warm_replica(const ab_replica *replica, const ab_input *inputs, size_t input_count,
                              ab_interrupt interrupt) {
    if (ab_holds_lane_of(replica->scheduler->driver))
        return AB_FAIL_REENTERED();
    int cancellation = ab_thread_defer_cancel();
    ab_request request;
    ab_status status = ab_request_init(&request, replica->instance, inputs, input_count);
    if (status == AB_OK)
        status = take_usual_form(&request);
    if (status == AB_OK) {
        ab_interrupt_frame frame;
        ab_interrupt_push(&frame, interrupt);
        status = ab_interrupt_pop(&frame, warm(replica->scheduler, &request));
    }
    if (status == AB_INVALID_ARGUMENT && request.is_specialized)
        status = check_shapes_alone(&request);
    ab_tokens_destroy(request.tokens);
    ab_request_deinit(&request);
    ab_thread_restore_cancel(cancellation);
    return status;
}

// Inputs in a member's memory stand for requests that only that member will get.
ab_status ab_model_warmup_interruptible(ab_model *model, const ab_input *inputs, size_t input_count,
                                        ab_interrupt interrupt) {
    AB_TRY(ab_model_in_this_process(&model));
    ab_replica *tied;
    AB_TRY(ab_find_tied_replica(model, &(ab_ties){.inputs = inputs, .input_count = input_count}, &tied));
    if (tied)
        return warm_replica(tied, inputs, input_count, interrupt);
    for (const ab_replica *replica = model->replicas; replica < model->replicas + model->set.count;
         replica++) {
        const ab_device *member = replica->instance->device;
        ab_status status =
            ab_device_is_lost(member) ? AB_OK : warm_replica(replica, inputs, input_count, interrupt);
        if (status == AB_CANCELLED || (status != AB_OK && !ab_device_is_lost(member)))
            return status;
    }
    return ab_device_health(model->device);
}

ab_status ab_model_warmup(ab_model *model, const ab_input *inputs, size_t input_count) {
    return ab_model_warmup_interruptible(model, inputs, input_count, (ab_interrupt){0});
}
