// What callbacks may do, and wait for, without a deadlock.
#include "testing.h"

#include "engine/api/model.h"
#include "engine/jam.h"

static void note_delivery(ab_future *future, void *delivered) {
    (void)future;
    atomic_fetch_add((atomic_int *)delivered, 1);
}

static void a_batch_lets_go_of_its_model_once_for_each_request(void **state) {
    (void)state;
    jam j;
    jam_open(&j, LINEAR, (ab_model_options){0}, 0);
    atomic_int delivered = 0;
    ab_submit_options calling = {.size = sizeof calling, .callback = note_delivery, .context = &delivered};
    for (int i = 0; i < 7; i++)
        jam_submit(&j, make_input(j.model, 1, 0, (uint64_t)i), i % 3 == 0 ? &calling : NULL);
    assert_int_equal(atomic_load(&j.model->set.ref.count), 8);
    assert_int_equal(jam_drain(&j).batches, 1);
    for (ab_time end = ab_clock_after(PATIENCE);
         atomic_load(&j.model->set.ref.count) > 1 && ab_clock_now() < end;)
        ab_thread_yield();
    assert_int_equal(atomic_load(&j.model->set.ref.count), 1);
    assert_int_equal(atomic_load(&delivered), 3);
    jam_close(&j);
}

static void wait_for_signal(ab_future *future, void *signal) {
    (void)future;
    while (
        !atomic_load_explicit((atomic_bool *)signal, memory_order_relaxed)) // relaxed: it only paces the test
        ab_clock_sleep(100000);
}

static void callbacks_that_lag_fill_the_queue_too(void **state) {
    (void)state;
    static atomic_bool signal;
    jam j;
    jam_open(&j, LINEAR, (ab_model_options){0}, 0);
    faulty_resume(j.device);
    ab_submit_options options = {.size = sizeof options, .callback = wait_for_signal, .context = &signal};
    ab_tensor *x = make_input(j.model, 1, 0, 0);
    int accepted = 0;
    for (ab_future *future; accepted < 2 * AB_MAX_QUEUED && submit_x(j.model, x, &options, &future) == AB_OK;
         accepted++) {
        if (accepted % AB_MAX_MERGED == 0)
            ab_future_wait(future, PATIENCE);
        ab_future_release(future);
    }
    assert_in_range(accepted, AB_MAX_QUEUED, AB_MAX_QUEUED + AB_MAX_MERGED + 1);
    atomic_store_explicit(&signal, true, memory_order_relaxed);
    options.wait_for_room = AB_FOREVER;
    jam_submit(&j, x, &options);
    jam_close(&j);
}

static void note_and_block(ab_future *future, void *context) {
    atomic_bool *flags = context;
    atomic_store(&flags[0], true);
    wait_for_signal(future, &flags[1]);
}

static void a_caller_may_run_the_callbacks_behind_a_blocked_one(void **state) {
    (void)state;
    static atomic_bool flags[2];
    atomic_int delivered = 0;
    jam j;
    jam_open(&j, LINEAR, (ab_model_options){0}, 0);
    faulty_resume(j.device);
    ab_tensor *x = make_input(j.model, 1, 0, 0);
    ab_submit_options options = {.size = sizeof options, .callback = note_and_block, .context = flags};
    ab_future *blocked, *future;
    assert_int_equal(submit_x(j.model, x, &options, &blocked), AB_OK);
    wait_for_signal(NULL, &flags[0]);
    assert_false(ab_future_run_next_callback(blocked));
    options = (ab_submit_options){.size = sizeof options, .callback = note_delivery, .context = &delivered};
    for (int i = 0; i < 3; i++) {
        assert_int_equal(submit_x(j.model, x, &options, &future), AB_OK);
        ab_future_release(future);
    }
    for (ab_time end = ab_clock_after(PATIENCE); atomic_load(&delivered) < 3 && ab_clock_now() < end;) {
        const int before = atomic_load(&delivered), ran = ab_future_run_next_callback(blocked);
        assert_int_equal(atomic_load(&delivered), before + ran);
    }
    assert_int_equal(atomic_load(&delivered), 3);
    atomic_store(&flags[1], true);
    ab_future_release(blocked);
    jam_submit(&j, x, NULL);
    jam_close(&j);
}

// A callback's requests, and what came of waiting for them.
typedef struct waiter {
    ab_model *model;
    ab_tensor *x;
    ab_stream stream;
    bool by_closing;
    atomic_int *arrivals; // adding releases `status` to whoever acquires the sum
    ab_status status;
} waiter;

// Adds to the arrivals, and waits until there are `wanted`.
static void meet(atomic_int *arrivals, int added, int wanted) {
    atomic_fetch_add_explicit(arrivals, added, memory_order_release);
    while (atomic_load_explicit(arrivals, memory_order_acquire) < wanted)
        ab_clock_sleep(100000);
}

static void enqueue_and_wait(ab_status status, void *context) {
    waiter *w = context;
    ab_submit_options options = {.size = sizeof options, .output_memory = AB_MEMORY_DEVICE};
    ab_future *future = NULL;
    if (status == AB_OK)
        status = ab_model_enqueue(w->model, w->stream, &(ab_input){"x", w->x}, 1, NULL, 0, &options, &future);
    meet(w->arrivals, 1, 2);
    if (status == AB_OK && w->by_closing)
        status = ab_model_close(w->model, AB_CLOSE_DRAIN, PATIENCE);
    else if (status == AB_OK)
        status = ab_future_wait(future, PATIENCE) ? ab_future_status(future) : AB_TIMED_OUT;
    meet(w->arrivals, 1, 4);
    ab_future_release(future);
    w->status = status;
}

// Each of two streams' callbacks waits for a request behind itself, or behind the other.
static void stream_callbacks_may_wait_for_requests_on_streams(void **state) {
    (void)state;
    ab_device *device;
    assert_ok(faulty_open(backend_name, NULL, &device));
    ab_stream streams[2];
    for (int i = 0; i < 2; i++)
        assert_ok(ab_stream_acquire(device, AB_STREAM_NORMAL, AB_NO_WAIT, &streams[i]));
    for (int way = 0; way < 4; way++) {
        ab_model *model = load_model(device, LINEAR, NULL);
        ab_tensor *x = make_input(model, 1, 0, 0), *resident;
        assert_ok(ab_tensor_create_on(device, AB_MEMORY_DEVICE, x->dtype, x->rank, x->shape, &resident));
        assert_ok(ab_tensor_copy(x, resident));
        atomic_int arrivals = 0;
        waiter waiters[2];
        for (int i = 0; i < 2; i++) {
            waiters[i] = (waiter){model, resident, streams[(i + way) % 2], way >= 2, &arrivals, AB_INTERNAL};
            assert_ok(ab_stream_add_callback(streams[i], enqueue_and_wait, &waiters[i]));
        }
        assert_ok(ab_device_synchronize(device, AB_FOREVER));
        assert_true(waiters[0].status == AB_OK && waiters[1].status == AB_OK);
        release_tensors(x, resident);
        ab_model_release(model);
    }
    for (int i = 0; i < 2; i++)
        assert_ok(ab_stream_release(streams[i]));
    assert_ok(ab_device_synchronize(device, AB_FOREVER));
    ab_device_release(device);
}

static void ignore_completion(ab_future *future, void *context) {
    (void)future, (void)context;
}

static void submit_and_wait(ab_future *future, void *context) {
    waiter *w = context;
    ab_submit_options options = {.size = sizeof options, .callback = ignore_completion};
    w->status = submit_x(w->model, w->x, &options, &future);
    if (w->status == AB_OK)
        w->status = ab_future_wait(future, PATIENCE) ? ab_future_status(future) : AB_TIMED_OUT;
    ab_future_release(future);
    meet(w->arrivals, 1, 1);
}

static void a_callback_may_wait_for_a_future_whose_callback_is_behind_it(void **state) {
    (void)state;
    jam j;
    jam_open(&j, LINEAR, (ab_model_options){0}, 0);
    faulty_resume(j.device);
    static atomic_int arrivals;
    waiter w = {j.model, make_input(j.model, 1, 0, 0), .arrivals = &arrivals};
    ab_submit_options options = {.size = sizeof options, .callback = submit_and_wait, .context = &w};
    jam_submit(&j, w.x, &options);
    meet(&arrivals, 0, 1);
    assert_int_equal(w.status, AB_OK);
    jam_close(&j);
}

static void flood_the_other(ab_future *future, void *context) {
    waiter *w = context;
    ab_submit_options options = {
        .size = sizeof options, .wait_for_room = PATIENCE, .callback = ignore_completion};
    meet(w->arrivals, 1, 2);
    for (int i = 0; i < AB_MAX_QUEUED + 2 * AB_MAX_MERGED && w->status == AB_OK; i++) {
        w->status = submit_x(w->model, w->x, &options, &future);
        ab_future_release(future);
    }
    meet(w->arrivals, 1, 4);
}

static void callbacks_of_two_devices_may_fill_each_others_queues(void **state) {
    (void)state;
    jam jams[2];
    waiter waiters[2];
    static atomic_int arrivals;
    for (int i = 0; i < 2; i++) {
        jam_open(&jams[i], LINEAR, (ab_model_options){0}, 0);
        faulty_resume(jams[i].device);
        waiters[i] = (waiter){jams[i].model, make_input(jams[i].model, 1, 0, 0), .arrivals = &arrivals};
    }
    for (int i = 0; i < 2; i++) {
        ab_submit_options options = {
            .size = sizeof options, .callback = flood_the_other, .context = &waiters[1 - i]};
        jam_submit(&jams[i], waiters[i].x, &options);
    }
    meet(&arrivals, 0, 4);
    for (int i = 0; i < 2; i++) {
        assert_int_equal(waiters[i].status, AB_OK);
        jam_close(&jams[i]);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_batch_lets_go_of_its_model_once_for_each_request),
        cmocka_unit_test(callbacks_that_lag_fill_the_queue_too),
        cmocka_unit_test(a_caller_may_run_the_callbacks_behind_a_blocked_one),
        cmocka_unit_test(stream_callbacks_may_wait_for_requests_on_streams),
        cmocka_unit_test(a_callback_may_wait_for_a_future_whose_callback_is_behind_it),
        cmocka_unit_test(callbacks_of_two_devices_may_fill_each_others_queues),
    };
    return RUN_ON_BACKEND(tests, argc, argv);
}
