#include "engine/schedule/recovery.h"

#include "base/checked.h"
#include "engine/execute/launch.h"
#include "engine/execute/slices.h"
#include "engine/request/tokens.h"

static ab_status attempt(ab_lane_turn *turn, const ab_batch *batch, bool *cannot_fit) {
    ab_run_report report;
    ab_status status = ab_run_batch(turn->lane, batch, &report);
    *cannot_fit = report.cannot_fit;
    if (status == AB_OK) {
        ab_batch_stats_count(&turn->launches, batch->count);
        turn->latest = report;
    }
    return status;
}

// A request must not fail for memory that other lanes merely happen to be using. So they finish first, and
// their memory is then there for the trimming.
static ab_status attempt_with_all_memory(ab_lane_turn *turn, const ab_batch *batch, bool *cannot_fit) {
    ab_lane_trim(turn->lane);
    if (!ab_begin_exclusive(turn->scheduler, batch->requests[0]))
        return AB_FAIL_STOPPED();
    ab_status status = attempt(turn, batch, cannot_fit);
    ab_end_exclusive(turn->scheduler);
    return status;
}

// The padding itself may be what a padded request failed on, as with a position past the model's last. Such a
// request starts again as it was given, and any error is then about the caller's own tensors.
static void end_or_unpad(ab_request *request) {
    ab_status status = request->outcome.status;
    request->is_done = !request->is_padded || (status != AB_INVALID_ARGUMENT && status != AB_OUT_OF_MEMORY);
    if (request->is_done)
        return;
    request->rows_done = request->slice_rows = 0;
    ab_error_capture(ab_request_bind_symbols(request), &request->outcome);
    assert(request->outcome.status == AB_OK); // it has passed those checks before
}

static bool can_slice(const ab_request *request) {
    return !request->tokens || request->tokens->is_causal;
}

static void run_slice(ab_lane_turn *turn, ab_request *request) {
    if (request->slice_rows == 0)
        request->slice_rows = can_slice(request) ? ab_choose_slice_rows(turn->lane, request) : request->rows;
    ab_batch slice = {&request, 1, request->rows_done,
                      .rows = ab_min(request->slice_rows, request->rows - request->rows_done)};
    bool cannot_fit;
    ab_status status = attempt(turn, &slice, &cannot_fit);
    if (status == AB_OUT_OF_MEMORY && !cannot_fit)
        status = attempt_with_all_memory(turn, &slice, &cannot_fit);
    if ((status == AB_OUT_OF_MEMORY || cannot_fit) && slice.rows > 1 && can_slice(request)) {
        request->slice_rows = ab_bucket_below(slice.rows / 2);
        return;
    }
    if (status != AB_OK)
        ab_error_capture(status, &request->outcome);
    request->rows_done += slice.rows;
    if (request->rows_done == request->rows || request->outcome.status != AB_OK)
        end_or_unpad(request);
}

static void run_merged(ab_lane_turn *turn, ab_request *const *requests, size_t count);

static void run_to_the_end(ab_lane_turn *turn, ab_request *const *requests, size_t count) {
    if (count > 1)
        run_merged(turn, requests, count);
    while (count == 1 && !requests[0]->is_done)
        run_slice(turn, requests[0]);
}

// Requests of one length need no packing. A single request comes here only to be packed.
static void run_merged(ab_lane_turn *turn, ab_request *const *requests, size_t count) {
    ab_batch batch = {.requests = requests, .count = count, .is_packed = count == 1};
    for (size_t i = 0; i < count; i++) {
        batch.rows += requests[i]->rows;
        batch.is_packed |= requests[i]->length != requests[0]->length;
    }
    bool cannot_fit;
    ab_status status = attempt(turn, &batch, &cannot_fit);
    if (status != AB_OK && status != AB_DEVICE_ERROR && status != AB_CANCELLED) {
        run_to_the_end(turn, requests, count / 2);
        run_to_the_end(turn, requests + count / 2, count - count / 2);
        return;
    }
    for (size_t i = 0; status != AB_OK && i < count; i++)
        ab_error_capture(status, &requests[i]->outcome);
    for (size_t i = 0; i < count; i++)
        for (end_or_unpad(requests[i]); !requests[i]->is_done;)
            run_slice(turn, requests[i]);
}

void ab_run_requests(ab_lane_turn *turn, ab_request *const *requests, size_t count) {
    bool packs_one = turn->packs_lone_rows && requests[0]->rows == 1 && requests[0]->length > 0;
    if (count == 1 && !packs_one)
        run_slice(turn, requests[0]);
    else
        run_merged(turn, requests, count);
}
