// Events and callbacks, on one stream that several threads share.
#include "lazy_backend.h"

static ab_device *device;
static ab_stream stream;
static const ab_stream no_stream;

static void set_up(void) {
    device = lazy_open((ab_device_options){0});
    REQUIRE_OK(ab_stream_acquire(device, AB_STREAM_NORMAL, AB_NO_WAIT, &stream));
}

static void let_go(void) {
    REQUIRE_OK(ab_stream_release(stream));
    ab_device_release(device);
}

static ab_event *shared;

static void wait_and_release(void) {
    REQUIRE_OK(ab_event_wait(shared, AB_FOREVER));
    REQUIRE(!lazy_is_busy(&shared, no_stream));
    ab_event_release(shared);
}

static void record_another(void) {
    ab_event *event;
    lazy_launch(stream, &event);
    REQUIRE_OK(ab_event_record(stream, false, &event));
    if (ab_event_wait(event, AB_NO_WAIT) == AB_OK)
        REQUIRE(!lazy_is_busy(&event, no_stream));
    ab_event_release(event);
}

static void release_and_record_another(void) {
    ab_event_release(shared);
    record_another();
}

static void pooled_events(void) {
    set_up();
    lazy_launch(stream, &shared);
    REQUIRE_OK(ab_event_record(stream, false, &shared));
    ab_event_retain(shared);
    EXPLORE_TOGETHER(wait_and_release, release_and_record_another, record_another);
    let_go();
    lazy_require_closed();
}

// `runs` is also the memory of the kernel before it.
static void count_run(ab_status status, void *runs) {
    REQUIRE(!explore_holds_lock());
    REQUIRE(status == AB_OK ? !lazy_is_busy(runs, no_stream) : status == ab_device_health(device));
    explore_yield();
    ++*(int *)runs;
}

static bool launch_and_call_back(int *runs) {
    lazy_launch(stream, runs);
    return ab_stream_add_callback(stream, count_run, runs) == AB_OK;
}

static void call_back_and_synchronize(void) {
    int runs = 0;
    bool accepted = launch_and_call_back(&runs);
    ab_status status = ab_stream_synchronize(stream, AB_FOREVER);
    REQUIRE(status == AB_OK || status == ab_device_health(device));
    REQUIRE(runs == accepted);
}

static void callbacks_and_waiters(void) {
    set_up();
    EXPLORE_TOGETHER(call_back_and_synchronize, call_back_and_synchronize);
    let_go();
    lazy_require_closed();
}

static void callbacks_and_ruin(void) {
    set_up();
    EXPLORE_TOGETHER(call_back_and_synchronize, lazy_ruin);
    let_go();
    lazy_require_closed();
}

static void callbacks_and_close(void) {
    int runs[2] = {0};
    set_up();
    REQUIRE(launch_and_call_back(&runs[0]) && launch_and_call_back(&runs[1]));
    REQUIRE(runs[0] >= runs[1]);
    let_go();
    lazy_require_closed();
    REQUIRE(runs[0] == 1 && runs[1] == 1);
}

const scenario scenarios[] = {
    {"pooled_events", pooled_events},
    {"callbacks_and_waiters", callbacks_and_waiters},
    {"callbacks_and_ruin", callbacks_and_ruin},
    {"callbacks_and_close", callbacks_and_close},
    {NULL, NULL},
};
