// The order in which waiting requests run, the bound on their number, and how they leave without running.
#include "testing.h"

#include "engine/api/model.h"
#include "engine/jam.h"

static void a_cancelled_or_expired_request_is_never_launched(void **state) {
    (void)state;
    jam j;
    jam_open(&j, LINEAR, (ab_model_options){.no_batching = true}, 0);
    ab_submit_options soon = {.size = sizeof soon, .start_within = AB_MILLISECONDS(1)};
    ab_future *cancelled = jam_add(&j, 1, 0), *kept = jam_add(&j, 1, 0);
    ab_future *expired = jam_submit(&j, make_input(j.model, 1, 0, 9), &soon);
    assert_true(ab_future_cancel(cancelled));
    assert_false(ab_future_cancel(cancelled) || ab_future_queued(j.blocker));
    assert_fails(ab_future_status(cancelled), AB_CANCELLED, "cancelled");
    assert_fails(ab_future_status(expired), AB_TIMED_OUT, "before it could be launched");
    assert_false(ab_future_wait(kept, AB_MILLISECONDS(1)));
    ab_stats stats = jam_drain(&j);
    assert_true(stats.requests == 3 && stats.failures == 2 && stats.batches == 1);
    jam_close(&j);
}

// Written by the completion thread alone, and read after `await_callbacks`.
static struct {
    ab_future *order[JAM_CAPACITY];
    atomic_size_t count; // relaxed: `await_callbacks` orders the rest
} completions;

static void note_completion(ab_future *future, void *context) {
    (void)context;
    completions.order[atomic_fetch_add_explicit(&completions.count, 1, memory_order_relaxed)] = future;
}

typedef struct reentry {
    ab_model *model;
    ab_status status;
    atomic_bool done; // release and acquire publish `status`
} reentry;

static void run_again(ab_future *future, void *context) {
    reentry *call = context;
    ab_tensor *x = make_input(call->model, 1, 0, 0), *y = NULL;
    call->status = ab_future_status(future) == AB_OK ? run_x(call->model, x, &y) : AB_INTERNAL;
    release_tensors(x, y);
    atomic_store_explicit(&call->done, true, memory_order_release);
}

// A future completes before its callback is queued, so the callbacks are counted. A last one, which also
// calls the library, then shows that they have returned.
static void await_callbacks(ab_model *model, size_t count) {
    while (atomic_load_explicit(&completions.count, memory_order_relaxed) < count)
        ab_clock_sleep(100000);
    reentry call = {.model = model};
    ab_submit_options options = {.size = sizeof options, .callback = run_again, .context = &call};
    ab_tensor *x = make_input(model, 1, 0, 0);
    ab_future *future;
    assert_ok(submit_x(model, x, &options, &future));
    ab_future_release(future);
    ab_tensor_release(x);
    while (!atomic_load_explicit(&call.done, memory_order_acquire))
        ab_clock_sleep(100000);
    assert_int_equal(call.status, AB_OK);
}

static void priority_is_a_head_start_that_waiting_makes_up(void **state) {
    (void)state;
    jam j;
    jam_open(&j, LINEAR, (ab_model_options){.no_batching = true}, 0);
    const int64_t priorities[] = {0, 1, INT64_MIN, INT64_MAX};
    for (size_t i = 0; i < AB_COUNT_OF(priorities); i++) {
        ab_submit_options options = {
            .size = sizeof options, .callback = note_completion, .priority = priorities[i]};
        jam_submit(&j, make_input(j.model, 1, 0, i), &options);
        if (i == 0)
            ab_clock_sleep(AB_PRIORITY_STEP);
    }
    jam_drain(&j);
    await_callbacks(j.model, AB_COUNT_OF(priorities));
    ab_future *wanted[] = {j.futures[3], j.futures[0], j.futures[1], j.futures[2]};
    assert_int_equal(atomic_load_explicit(&completions.count, memory_order_relaxed), 4);
    assert_memory_equal(completions.order, wanted, sizeof wanted);
    jam_close(&j);
}

static void models_take_turns(void **state) {
    (void)state;
    jam j;
    jam_open(&j, LINEAR, (ab_model_options){.no_batching = true}, 0);
    ab_submit_options noted = {.size = sizeof noted, .callback = note_completion};
    atomic_store_explicit(&completions.count, 0, memory_order_relaxed);
    for (uint64_t i = 0; i < 8; i++)
        jam_submit(&j, make_input(j.model, 1, 0, i), &noted);
    ab_model *latecomer = load_model(j.device, LINEAR, NULL);
    ab_future *future;
    assert_ok(submit_x(latecomer, j.inputs[0], &noted, &future));
    ab_model_release(latecomer);
    jam_drain(&j);
    await_callbacks(j.model, 9);
    assert_ptr_equal(completions.order[1], future);
    ab_future_release(future);
    jam_close(&j);
}

static void a_full_queue_refuses_or_waits_as_asked(void **state) {
    (void)state;
    jam j;
    jam_open(&j, LINEAR, (ab_model_options){0}, 0);
    ab_tensor *x = make_input(j.model, 1, 0, 0);
    ab_future *future;
    for (int i = 0; i < AB_MAX_QUEUED; i++) {
        assert_ok(submit_x(j.model, x, NULL, &future));
        ab_future_release(future);
    }
    ab_submit_options briefly = {.size = sizeof briefly, .wait_for_room = AB_MILLISECONDS(2)};
    assert_fails(submit_x(j.model, x, NULL, &future), AB_EXHAUSTED, "queue is full");
    assert_fails(submit_x(j.model, x, &briefly, &future), AB_EXHAUSTED, "queue is full");
    assert_null(future);
    faulty_resume(j.device);
    jam_submit(&j, x, &(ab_submit_options){.size = sizeof briefly, .wait_for_room = AB_FOREVER});
    assert_int_equal(jam_drain(&j).requests, AB_MAX_QUEUED + 1);
    jam_close(&j);
}

// A lock around the run would let only one launch reach the gate.
static void every_lane_can_be_in_a_launch_at_once(void **state) {
    (void)state;
    enum { LANES = 3 };
    ab_device *device;
    ab_future *futures[2 * LANES];
    assert_ok(faulty_open(backend_name,
                          &(ab_device_options){.size = sizeof(ab_device_options), .lanes = LANES}, &device));
    ab_model *model = load_model(device, LINEAR,
                                 &(ab_model_options){.size = sizeof(ab_model_options), .no_batching = true});
    ab_tensor *x = make_input(model, 2, 0, 0);
    faulty_hold_launches(device);
    for (int i = 0; i < 2 * LANES; i++)
        assert_ok(submit_x(model, x, NULL, &futures[i]));
    assert_true(faulty_await_launches(device, LANES, PATIENCE));
    faulty_resume(device);
    for (int i = 0; i < 2 * LANES; i++) {
        assert_ok(ab_future_status(futures[i]));
        ab_future_release(futures[i]);
    }
    assert_int_equal(faulty_peak_launches(device), LANES);
    ab_tensor_release(x);
    ab_model_release(model);
    ab_device_release(device);
}

static void closing_drains_or_cancels_and_reports_what_it_left(void **state) {
    (void)state;
    for (ab_close_mode mode = AB_CLOSE_DRAIN; mode <= AB_CLOSE_CANCEL; mode++) {
        jam j;
        jam_open(&j, LINEAR, (ab_model_options){0}, 0);
        ab_future *first = jam_add(&j, 1, 0), *second = jam_add(&j, 1, 0), *late;
        if (mode == AB_CLOSE_DRAIN)
            assert_fails(ab_model_close(j.model, mode, AB_MILLISECONDS(1)), AB_TIMED_OUT, "2 are queued");
        else
            assert_ok(ab_model_close(j.model, mode, AB_NO_WAIT));
        assert_fails(submit_x(j.model, j.inputs[0], NULL, &late), AB_CLOSED, "closed");
        assert_fails(run_x(j.model, j.inputs[0], &(ab_tensor *){NULL}), AB_CLOSED, "closed");
        faulty_resume(j.device);
        assert_ok(ab_model_close(j.model, mode, PATIENCE));
        assert_true(ab_future_wait(first, AB_NO_WAIT) && ab_future_wait(second, AB_NO_WAIT));
        assert_int_equal(ab_future_status(second), mode == AB_CLOSE_DRAIN ? AB_OK : AB_CANCELLED);
        release_each(j.inputs, j.count);
        j.inputs[0] = j.inputs[1] = NULL; // a closed model cannot run them again
        jam_close(&j);
    }
}

static void a_ruined_device_fails_every_waiting_request(void **state) {
    (void)state;
    jam j;
    jam_open(&j, LINEAR, (ab_model_options){.max_batch = 2}, 0);
    for (int i = 0; i < 5; i++)
        jam_add(&j, 1, 0);
    faulty_ruin(j.device);
    assert_fails(ab_future_status(j.blocker), AB_DEVICE_ERROR, FAULTY_RUIN_MESSAGE);
    ab_future_release(j.blocker);
    for (size_t i = 0; i < j.count; i++) {
        assert_fails(ab_future_status(j.futures[i]), AB_DEVICE_ERROR, FAULTY_RUIN_MESSAGE);
        ab_future_release(j.futures[i]);
    }
    release_each(j.inputs, j.count);
    ab_model_release(j.model);
    ab_device_release(j.device);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cancelled_or_expired_request_is_never_launched),
        cmocka_unit_test(priority_is_a_head_start_that_waiting_makes_up),
        cmocka_unit_test(models_take_turns),
        cmocka_unit_test(a_full_queue_refuses_or_waits_as_asked),
        cmocka_unit_test(every_lane_can_be_in_a_launch_at_once),
        cmocka_unit_test(closing_drains_or_cancels_and_reports_what_it_left),
        cmocka_unit_test(a_ruined_device_fails_every_waiting_request),
    };
    return RUN_ON_BACKEND(tests, argc, argv);
}
