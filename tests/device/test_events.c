// Events and callbacks.
#include "device/support.h"

// A faulty device with two streams.
typedef struct rig {
    ab_device *device;
    ab_stream first, second;
} rig;

static rig open_rig(void) {
    ab_device *device = open_faulty((ab_device_options){.streams = 3});
    return (rig){device, acquire(device), acquire(device)};
}

static void close_rig(rig both) {
    CHECK_OK(ab_stream_release(both.first));
    CHECK_OK(ab_stream_release(both.second));
    ab_device_release(both.device);
}

static ab_event *record(ab_stream stream, bool timed) {
    ab_event *event;
    CHECK_OK(ab_event_record(stream, timed, &event));
    return event;
}

static void count_success(ab_status status, void *counter) {
    CHECK_OK(status);
    ++*(atomic_int *)counter;
}

static void an_event_is_reached_with_its_stream(void **state) {
    (void)state;
    rig both = open_rig();
    ab_event *before = record(both.first, true), *untimed = record(both.first, false);
    assert_ok(ab_event_wait(untimed, LONG_WAIT));
    faulty_hold_stream(both.first);
    ab_event *after = record(both.first, true);
    int64_t nanoseconds;
    assert_ok(ab_event_wait(before, AB_NO_WAIT));
    assert_fails(ab_event_wait(after, AB_NO_WAIT), AB_TIMED_OUT, "not finished");
    assert_fails(ab_event_wait(after, SHORT_WAIT), AB_TIMED_OUT, "not finished");
    assert_fails(ab_event_elapsed(before, after, &nanoseconds), AB_TIMED_OUT, "not been reached");
    assert_fails(ab_event_elapsed(before, untimed, &nanoseconds), AB_INVALID_ARGUMENT, "timed");
    faulty_resume(both.device);
    close_rig(both); // events outlive leases, and keep the device open
    assert_ok(ab_event_wait(after, LONG_WAIT));
    assert_ok(ab_event_elapsed(before, after, &nanoseconds));
    assert_in_range(nanoseconds, SHORT_WAIT / 2, LONG_WAIT);
    ab_event_release(before);
    ab_event_release(untimed);
    ab_event_release(after);
}

static void events_are_pooled(void **state) {
    (void)state;
    rig both = open_rig();
    ab_event_release(record(both.first, false));
    long objects = faulty_live_objects();
    for (int i = 0; i < 1000; i++)
        ab_event_release(record(both.first, false));
    assert_int_equal(faulty_live_objects(), objects);
    close_rig(both);
}

static void a_stream_waits_for_an_event_that_is_gone(void **state) {
    (void)state;
    rig both = open_rig();
    ab_tensor *tensors[3];
    for (int i = 0; i < 3; i++)
        tensors[i] = make_vector(both.device, AB_MEMORY_DEVICE, 500, i);
    faulty_hold_stream(both.first);
    assert_ok(ab_stream_copy(both.first, tensors[0], tensors[1]));
    ab_event *event = record(both.first, false);
    assert_ok(ab_stream_wait_event(both.second, event));
    ab_event_release(event);
    assert_ok(ab_stream_copy(both.second, tensors[1], tensors[2]));
    assert_int_equal(ab_stream_synchronize(both.second, SHORT_WAIT), AB_TIMED_OUT);
    faulty_resume(both.device);
    assert_ok(ab_stream_synchronize(both.second, LONG_WAIT));
    assert_true(holds(tensors[2], 0));
    for (int i = 0; i < 3; i++)
        ab_tensor_release(tensors[i]);
    close_rig(both);
}

// The real back end's own events, with enough work that the second stream would otherwise run ahead.
static void streams_hand_a_tensor_back_and_forth(void **state) {
    (void)state;
    enum { HOPS = 16, COUNT = 1 << 18 };
    ab_device *device = open_real(DEFAULTS);
    rig both = {device, acquire(device), acquire(device)};
    ab_tensor *from = make_vector(device, AB_MEMORY_DEVICE, COUNT, 11);
    for (int hop = 0; hop < HOPS; hop++) {
        ab_stream stream = hop % 2 ? both.first : both.second, next = hop % 2 ? both.second : both.first;
        ab_tensor *to;
        assert_ok(
            ab_tensor_create_on_stream(stream, AB_MEMORY_DEVICE, AB_INT32, 1, ab_tensor_shape(from), &to));
        assert_ok(ab_stream_copy(stream, from, to));
        ab_event *event = record(stream, false);
        assert_ok(ab_stream_wait_event(next, event));
        ab_event_release(event);
        ab_tensor_release(from);
        from = to;
    }
    assert_ok(ab_device_synchronize(device, LONG_WAIT));
    assert_true(holds(from, 11));
    ab_tensor_release(from);
    close_rig(both);
}

static void an_event_is_refused_on_another_device(void **state) {
    (void)state;
    rig one = open_rig(), other = open_rig();
    ab_event *event = record(one.first, false);
    assert_fails(ab_stream_wait_event(other.first, event), AB_INVALID_ARGUMENT, "another device");
    ab_event_release(event);
    close_rig(one);
    close_rig(other);
}

enum { CALLBACKS = 200 };

// Plain data: only the library orders the accesses.
typedef struct ticket {
    int number, *next;
    pthread_t enqueuer;
} ticket;

static void check_order(ab_status status, void *context) {
    const ticket *mine = context;
    CHECK(status == AB_OK && !pthread_equal(pthread_self(), mine->enqueuer));
    CHECK((*mine->next)++ == mine->number);
}

static void enqueue_in_order(int index, void *device) {
    ab_stream stream = acquire(device);
    ticket tickets[CALLBACKS];
    int next = 0;
    for (int i = 0; i < CALLBACKS; i++) {
        tickets[i] = (ticket){i, &next, pthread_self()};
        CHECK_OK(ab_stream_add_callback(stream, check_order, &tickets[i]));
    }
    ab_event *event = record(stream, false);
    CHECK_OK(index % 3 == 0   ? ab_event_wait(event, LONG_WAIT)
             : index % 3 == 1 ? ab_stream_synchronize(stream, LONG_WAIT)
                              : ab_device_synchronize(device, LONG_WAIT));
    CHECK(next == CALLBACKS);
    ab_event_release(event);
    CHECK_OK(ab_stream_release(stream));
}

static void callbacks_run_in_order_before_waits_end(void **state) {
    (void)state;
    ab_device *device = open_real(DEFAULTS);
    run_threads(8, enqueue_in_order, device);
    ab_device_release(device);
}

static void a_held_stream_delays_only_its_own_callbacks(void **state) {
    (void)state;
    rig both = open_rig();
    atomic_int held = 0, unheld = 0;
    faulty_hold_stream(both.first);
    assert_ok(ab_stream_add_callback(both.first, count_success, &held));
    assert_ok(ab_stream_add_callback(both.second, count_success, &unheld));
    EVENTUALLY(atomic_load(&unheld) == 1);
    ab_clock_sleep(SHORT_WAIT);
    assert_int_equal(held, 0);
    faulty_resume(both.device);
    EVENTUALLY(atomic_load(&held) == 1);
    close_rig(both);
}

typedef struct errand {
    rig both;
    atomic_int done;
} errand;

static void use_the_library(ab_status status, void *context) {
    errand *job = context;
    ab_tensor *tensor = make_vector(job->both.device, AB_MEMORY_DEVICE, 10, 4);
    CHECK_OK(ab_scope_add_tensor(tensor));
    CHECK(holds(tensor, 4));
    CHECK_OK(ab_stream_add_callback(job->both.first, count_success, &job->done));
    CHECK_OK(ab_stream_synchronize(job->both.first, AB_FOREVER));
    CHECK_OK(ab_device_synchronize(job->both.device, AB_FOREVER));
    count_success(status, &job->done);
}

static void callbacks_may_call_the_library(void **state) {
    (void)state;
    errand job = {.both = open_rig()};
    assert_ok(ab_stream_add_callback(job.both.first, use_the_library, &job));
    assert_ok(ab_stream_add_callback(job.both.second, use_the_library, &job));
    EVENTUALLY(job.done == 4);
    close_rig(job.both);
}

static void await_the_last_release(ab_status status, void *step) {
    EVENTUALLY(*(atomic_int *)step == 1);
    count_success(status, step);
}

static void a_device_closes_on_its_own_callback_thread(void **state) {
    for (int i = 0; i < 10; i++) {
        rig both = open_rig();
        atomic_int step = 0;
        assert_ok(ab_stream_add_callback(both.first, await_the_last_release, &step));
        assert_int_equal(ab_stream_synchronize(both.first, AB_MILLISECONDS(1)), AB_TIMED_OUT);
        close_rig(both);
        step = 1;
        EVENTUALLY(atomic_load(&step) == 2);
        assert_int_equal(check_nothing_left(state), 0);
    }
}

static void count_ruin(ab_status status, void *counter) {
    CHECK(status == AB_DEVICE_ERROR && strstr(ab_error_message(), FAULTY_RUIN_MESSAGE));
    ++*(atomic_int *)counter;
}

enum { WAITERS = 4 };

typedef struct disaster {
    rig both;
    ab_event *event;
    atomic_int waiting, woken;
} disaster;

static void wait_or_ruin(int index, void *context) {
    disaster *scene = context;
    if (index == WAITERS) {
        EVENTUALLY(scene->waiting == WAITERS);
        ab_clock_sleep(SHORT_WAIT);
        faulty_ruin(scene->both.device);
        return;
    }
    ab_stream stream;
    scene->waiting++;
    count_ruin(index == 0   ? ab_event_wait(scene->event, AB_FOREVER)
               : index == 1 ? ab_stream_synchronize(scene->both.first, AB_FOREVER)
               : index == 2 ? ab_device_synchronize(scene->both.device, AB_FOREVER)
                            : ab_stream_acquire(scene->both.device, AB_STREAM_NORMAL, AB_FOREVER, &stream),
               &scene->woken);
}

static void a_device_error_reaches_every_waiter_and_callback(void **state) {
    (void)state;
    disaster scene = {.both = open_rig()};
    atomic_int runs[CALLBACKS + 1] = {0};
    assert_ok(ab_device_health(scene.both.device));
    faulty_hold_stream(scene.both.first);
    for (int i = 0; i < CALLBACKS; i++)
        assert_ok(ab_stream_add_callback(scene.both.first, count_ruin, &runs[i]));
    scene.event = record(scene.both.first, false);
    run_threads(WAITERS + 1, wait_or_ruin, &scene);
    assert_int_equal(scene.woken, WAITERS);
    assert_fails(ab_device_health(scene.both.device), AB_DEVICE_ERROR, FAULTY_RUIN_MESSAGE);

    bool accepted = ab_stream_add_callback(scene.both.first, count_ruin, &runs[CALLBACKS]) == AB_OK;
    assert_fails(ab_device_close(scene.both.device, LONG_WAIT), AB_DEVICE_ERROR, FAULTY_RUIN_MESSAGE);
    for (int i = 0; i < CALLBACKS; i++)
        assert_int_equal(runs[i], 1);
    assert_int_equal(runs[CALLBACKS], accepted);
    ab_event_release(scene.event);
    close_rig(scene.both);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        LEAKLESS_TEST(an_event_is_reached_with_its_stream),
        LEAKLESS_TEST(events_are_pooled),
        LEAKLESS_TEST(a_stream_waits_for_an_event_that_is_gone),
        UNTRACKED_TEST(streams_hand_a_tensor_back_and_forth),
        LEAKLESS_TEST(an_event_is_refused_on_another_device),
        UNTRACKED_TEST(callbacks_run_in_order_before_waits_end),
        LEAKLESS_TEST(a_held_stream_delays_only_its_own_callbacks),
        LEAKLESS_TEST(callbacks_may_call_the_library),
        LEAKLESS_TEST(a_device_closes_on_its_own_callback_thread),
        LEAKLESS_TEST(a_device_error_reaches_every_waiter_and_callback),
    };
    return RUN_ON_BACKEND(tests, argc, argv);
}
