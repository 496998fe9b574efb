// The stream pool, with one stream to lease.
#include "device/device.h"
#include "lazy_backend.h"

static ab_device *device;
static int holders, served;

static void hold(ab_stream stream) {
    REQUIRE(++holders == 1);
    void *native;
    REQUIRE_OK(ab_stream_native(stream, &native));
    holders--;
    served++;
}

static void lease_within(ab_timeout timeout) {
    ab_stream stream;
    ab_status status = ab_stream_acquire(device, AB_STREAM_NORMAL, timeout, &stream);
    if (status == AB_EXHAUSTED && timeout != AB_FOREVER)
        return;
    REQUIRE_OK(status);
    hold(stream);
    REQUIRE_OK(ab_stream_release(stream));
    REQUIRE(ab_stream_release(stream) == AB_INVALID_ARGUMENT);
}

static void lease_patiently(void) {
    lease_within(AB_FOREVER);
}

static void lease_briefly(void) {
    lease_within(AB_MILLISECONDS(1));
}

static void waiters(void) {
    device = lazy_open((ab_device_options){.streams = 2});
    EXPLORE_TOGETHER(lease_patiently, lease_patiently, lease_briefly);
    lease_patiently(); // no lease has been lost
    ab_device_release(device);
    lazy_require_closed();
}

static ab_stream first_lease;

static void release_and_push_in(void) {
    bool somebody_waits = !ab_list_empty(&device->pool.waiters);
    REQUIRE_OK(ab_stream_release(first_lease));
    ab_stream again;
    if (ab_stream_acquire(device, AB_STREAM_NORMAL, AB_NO_WAIT, &again) == AB_OK)
        REQUIRE(!somebody_waits || served == 1);
    REQUIRE_OK(ab_stream_release(again));
}

static void nobody_overtakes(void) {
    device = lazy_open((ab_device_options){.streams = 2});
    REQUIRE_OK(ab_stream_acquire(device, AB_STREAM_NORMAL, AB_NO_WAIT, &first_lease));
    EXPLORE_TOGETHER(lease_patiently, release_and_push_in);
    ab_device_release(device);
    lazy_require_closed();
}

static void exit_with_a_lease(void) {
    ab_stream stream;
    REQUIRE_OK(ab_stream_current(device, AB_FOREVER, &stream));
    hold(stream);
    ab_device_release(device);
}

static void thread_exit_and_close(void) {
    device = lazy_open((ab_device_options){.streams = 2});
    ab_device_retain(device);
    EXPLORE_TOGETHER(exit_with_a_lease, exit_with_a_lease);
    lazy_require_closed();
}

static ab_stream shared;

static void use_the_default_and_let_go(void) {
    ab_stream stream;
    REQUIRE_OK(ab_stream_default(device, &stream));
    REQUIRE(!shared.id || shared.id == stream.id);
    shared = stream;
    ab_device_release(device);
    ab_status status = ab_stream_synchronize(stream, AB_FOREVER); // the name may go stale at any moment
    REQUIRE(status == AB_OK || status == AB_INVALID_ARGUMENT);
}

static void stale_name_and_close(void) {
    device = lazy_open((ab_device_options){0});
    ab_device_retain(device);
    EXPLORE_TOGETHER(use_the_default_and_let_go, use_the_default_and_let_go);
    lazy_require_closed();
}

const scenario scenarios[] = {
    {"waiters", waiters},
    {"nobody_overtakes", nobody_overtakes},
    {"thread_exit_and_close", thread_exit_and_close},
    {"stale_name_and_close", stale_name_and_close},
    {NULL, NULL},
};
