// The stream pool, and threads' current streams.
#define _POSIX_C_SOURCE 200809L
#include <time.h>

#include "device/support.h"

enum { LEASES = 31 };

static void release_all(const ab_stream *streams, int count) {
    for (int i = 0; i < count; i++)
        CHECK_OK(ab_stream_release(streams[i]));
}

// Shows too that no lease is out.
static void check_capacity(ab_device *device, int leases) {
    ab_stream streams[LEASES * 2], extra;
    for (int i = 0; i < leases; i++)
        assert_ok(ab_stream_acquire(device, (ab_stream_priority)(i % 2), AB_NO_WAIT, &streams[i]));
    assert_fails(ab_stream_acquire(device, AB_STREAM_NORMAL, AB_NO_WAIT, &extra), AB_EXHAUSTED,
                 "raise `streams`");
    assert_int_equal(extra.id, 0);
    assert_ok(ab_stream_default(device, &extra));
    assert_ok(ab_stream_synchronize(extra, LONG_WAIT));
    release_all(streams, leases);
}

static void the_pool_has_the_size_asked_for(void **state) {
    (void)state;
    const int sizes[] = {0, 1, 2, 40};
    for (size_t i = 0; i < AB_COUNT_OF(sizes); i++) {
        ab_device *device = open_real((ab_device_options){.streams = sizes[i]});
        check_capacity(device, sizes[i] ? sizes[i] - 1 : LEASES);
        ab_device_release(device);
    }
}

static void streams_are_made_when_first_needed(void **state) {
    (void)state;
    ab_device *device = open_faulty(DEFAULTS);
    assert_int_equal(faulty_live_objects(), 1);
    assert_ok(ab_stream_release(acquire(device)));
    long objects = faulty_live_objects();
    for (int i = 0; i < 100; i++)
        assert_ok(ab_stream_release(acquire(device)));
    assert_int_equal(faulty_live_objects(), objects);

    ab_stream urgent;
    assert_fails(ab_stream_acquire(device, (ab_stream_priority)9, 0, &urgent), AB_INVALID_ARGUMENT,
                 "priority");
    assert_ok(ab_stream_acquire(device, AB_STREAM_URGENT, AB_NO_WAIT, &urgent));
    assert_true(faulty_live_objects() > objects); // the idle one will not do
    assert_ok(ab_stream_release(urgent));
    ab_device_release(device);
}

static void native_handles_differ_on_cuda(void **state) {
    (void)state;
    ab_device *device = open_real(DEFAULTS);
    ab_stream streams[] = {acquire(device), acquire(device)};
    void *first, *second;
    assert_ok(ab_stream_native(streams[0], &first));
    assert_ok(ab_stream_native(streams[1], &second));
    assert_true(strcmp(backend_name, "cuda") == 0 ? first && second && first != second : !first && !second);
    release_all(streams, 2);
    ab_device_release(device);
}

typedef struct crowd {
    ab_device *device;
    ab_stream streams[LEASES + 2];
    atomic_int inside, done;
} crowd;

static void try_to_acquire(int index, void *context) {
    crowd *all = context;
    ab_status status = ab_stream_acquire(all->device, AB_STREAM_NORMAL, AB_NO_WAIT, &all->streams[index]);
    CHECK(status == AB_OK || status == AB_EXHAUSTED);
    all->inside += status == AB_OK;
}

static void exactly_31_of_31_32_and_33_get_one(void **state) {
    (void)state;
    for (int holders = LEASES; holders <= LEASES + 2; holders++) {
        crowd all = {.device = open_real(DEFAULTS)};
        run_threads(holders, try_to_acquire, &all);
        assert_int_equal(all.inside, LEASES);
        release_all(all.streams, holders); // two with one stream would fail here
        ab_device_release(all.device);
    }
}

static void a_timed_wait_ends_empty_handed(void **state) {
    (void)state;
    ab_device *device = open_real((ab_device_options){.streams = 2});
    ab_stream held = acquire(device), other;
    ab_time earliest = ab_clock_after(AB_MILLISECONDS(80));
    assert_fails(ab_stream_acquire(device, AB_STREAM_NORMAL, AB_MILLISECONDS(80), &other), AB_EXHAUSTED,
                 "now 2");
    assert_true(ab_clock_now() >= earliest);
    assert_ok(ab_stream_release(held));
    check_capacity(device, 1);
    ab_device_release(device);
}

static void round_trip(ab_device *device, ab_stream stream, int32_t seed) {
    const int64_t count = 64;
    ab_tensor *from = make_vector(device, AB_MEMORY_PINNED, count, seed), *between;
    ab_tensor *to = make_vector(device, AB_MEMORY_PINNED, count, -1);
    CHECK_OK(ab_tensor_create_on_stream(stream, AB_MEMORY_DEVICE, AB_INT32, 1, &count, &between));
    CHECK_OK(ab_stream_copy(stream, from, between));
    CHECK_OK(ab_stream_copy(stream, between, to));
    ab_tensor_release(from);
    ab_tensor_release(between);
    CHECK_OK(ab_stream_synchronize(stream, LONG_WAIT));
    CHECK(holds(to, seed));
    ab_tensor_release(to);
}

static void take_turns(int index, void *context) {
    crowd *all = context;
    for (int i = 0; i < 4; i++) {
        ab_stream stream;
        CHECK_OK(ab_stream_acquire(all->device, (ab_stream_priority)(index % 2), AB_FOREVER, &stream));
        CHECK(++all->inside <= LEASES);
        round_trip(all->device, stream, index * 1000 + i);
        all->inside--;
        CHECK_OK(ab_stream_release(stream));
    }
    ab_stream shared;
    CHECK_OK(ab_stream_default(all->device, &shared));
    round_trip(all->device, shared, -index);
}

static void threads_256_at_once_are_all_served(void **state) {
    (void)state;
    crowd all = {.device = open_real(DEFAULTS)};
    run_threads(256, take_turns, &all);
    check_capacity(all.device, LEASES);
    ab_device_release(all.device);
}

static void use_current_and_exit(int index, void *context) {
    crowd *all = context;
    ab_stream stream, again;
    ab_block block;
    CHECK_OK(ab_stream_current(all->device, AB_FOREVER, &stream));
    CHECK_OK(ab_stream_current(all->device, AB_NO_WAIT, &again));
    CHECK(again.id == stream.id);
    CHECK_OK(ab_block_alloc(stream, AB_MEMORY_DEVICE, 4096, &block));
    CHECK_OK(ab_block_free(block));
    if (index == 0)
        round_trip(all->device, stream, all->done);
    all->done++;
}

static void threads_10000_short_lived_leave_nothing(void **state) {
    (void)state;
    crowd all = {.device = open_real(DEFAULTS)};
    while (all.done < 10000)
        run_threads(40, use_current_and_exit, &all);
    assert_in_range(memory_stats(all.device, AB_MEMORY_DEVICE).driver_allocations, 2, 2 * LEASES);
    check_capacity(all.device, LEASES);
    ab_device_release(all.device);
}

static void check_refused(ab_stream stream) {
    void *native;
    ab_event *event;
    ab_block block;
    assert_fails(ab_stream_release(stream), AB_INVALID_ARGUMENT, "not leased");
    assert_fails(ab_stream_native(stream, &native), AB_INVALID_ARGUMENT, "not valid");
    assert_fails(ab_stream_synchronize(stream, AB_FOREVER), AB_INVALID_ARGUMENT, "not valid");
    assert_fails(ab_stream_set_current(stream), AB_INVALID_ARGUMENT, "not valid");
    assert_fails(ab_event_record(stream, false, &event), AB_INVALID_ARGUMENT, "not valid");
    assert_fails(ab_block_alloc(stream, AB_MEMORY_DEVICE, 1, &block), AB_INVALID_ARGUMENT, "not valid");
    ab_tracker_enable(true); // forgets the misuse
}

static void a_stale_stream_harms_nobody(void **state) {
    (void)state;
    ab_device *device = open_real((ab_device_options){.streams = 2});
    ab_stream stale = acquire(device), shared, extra;
    assert_ok(ab_stream_release(stale));
    check_refused(stale);
    ab_stream next = acquire(device);
    check_refused(stale);
    check_refused((ab_stream){UINT64_MAX});
    assert_ok(ab_stream_default(device, &shared));
    assert_fails(ab_stream_release(shared), AB_INVALID_ARGUMENT, "default");
    assert_int_equal(ab_stream_acquire(device, AB_STREAM_NORMAL, AB_NO_WAIT, &extra), AB_EXHAUSTED);
    round_trip(device, next, 3);

    ab_device_release(device);
    assert_ok(ab_stream_synchronize(next, LONG_WAIT)); // the lease keeps the device open
    assert_ok(ab_stream_release(next));
    check_refused(next);
    check_refused(shared);
    assert_ok(ab_stream_release((ab_stream){0}));
}

static uint64_t current(ab_device *device) {
    ab_stream stream;
    CHECK_OK(ab_stream_current(device, AB_NO_WAIT, &stream));
    return stream.id;
}

static void the_current_stream_can_be_set(void **state) {
    (void)state;
    ab_device *device = open_real(DEFAULTS), *other = open_real(DEFAULTS);
    uint64_t own = current(device), others = current(other);
    ab_stream chosen = acquire(device);
    assert_ok(ab_stream_set_current(chosen));
    assert_int_equal(current(device), chosen.id);
    assert_int_equal(current(other), others);
    assert_ok(ab_stream_release(chosen));
    assert_int_equal(current(device), own);
    assert_ok(ab_stream_release((ab_stream){own}));
    assert_int_not_equal(current(device), own);
    ab_device_release(device); // both close, though this thread has leases
    ab_device_release(other);
}

static long calls_before_exit;

static void exit_with_a_lease(int index, void *device) {
    (void)index;
    round_trip(device, (ab_stream){current(device)}, 1);
    calls_before_exit = faulty_calls();
}

static void outlive_the_device(int index, void *device) {
    exit_with_a_lease(index, device);
    ab_device_release(device);
    CHECK(faulty_live_objects() == 0);
}

static void a_thread_exits_without_calling_the_driver(void **state) {
    (void)state;
    ab_device *device = open_faulty((ab_device_options){.streams = 2});
    run_threads(1, exit_with_a_lease, device);
    assert_int_equal(faulty_calls(), calls_before_exit);
    run_threads(1, outlive_the_device, device);
}

static void closing_reports_a_stuck_stream(void **state) {
    (void)state;
    ab_device *device = open_faulty(DEFAULTS);
    ab_stream streams[] = {acquire(device), acquire(device)};
    ab_tensor *tensor = make_vector(device, AB_MEMORY_DEVICE, 1024, 0);
    faulty_hold_stream(streams[1]);
    assert_ok(ab_stream_synchronize(streams[0], LONG_WAIT));
    assert_fails(ab_stream_synchronize(streams[1], SHORT_WAIT), AB_TIMED_OUT, "not finished");
    release_all(streams, 2);
    assert_fails(ab_device_close(device, AB_MILLISECONDS(500)), AB_TIMED_OUT,
                 "4096 bytes of device memory and 0 pinned: 1 of 2 streams");
    ab_tensor_release(tensor);
    faulty_resume(device);
    assert_ok(ab_device_close(device, LONG_WAIT));
}

static void *wait_for_a_stream_then_exit(void *context) {
    crowd *all = context;
    all->inside++;
    ab_stream stream = acquire(all->device);
    CHECK_OK(ab_stream_synchronize(stream, AB_FOREVER));
    CHECK_OK(ab_stream_release(stream));
    all->done++;
    pthread_testcancel();
    return NULL;
}

static void cancelling_a_waiter_takes_effect_after_the_call(void **state) {
    (void)state;
    crowd all = {.device = open_faulty((ab_device_options){.streams = 2})};
    ab_stream held = acquire(all.device);
    faulty_hold_stream(held);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, wait_for_a_stream_then_exit, &all), 0);
    EVENTUALLY(all.inside == 1);
    pthread_cancel(thread);
    ab_clock_sleep(SHORT_WAIT);
    assert_ok(ab_stream_release(held));
    ab_clock_sleep(SHORT_WAIT);
    faulty_resume(all.device);
    void *result;
    pthread_join(thread, &result);
    assert_ptr_equal(result, PTHREAD_CANCELED);
    assert_int_equal(all.done, 1);
    ab_device_release(all.device);
}

static void do_nothing(ab_status status, void *context) {
    (void)status, (void)context;
}

static void an_idle_device_uses_no_cpu(void **state) {
    (void)state;
    ab_device *device = open_real(DEFAULTS);
    ab_stream streams[LEASES];
    for (int i = 0; i < LEASES; i++) {
        streams[i] = acquire(device);
        round_trip(device, streams[i], i);
        assert_ok(ab_stream_add_callback(streams[i], do_nothing, NULL));
    }
    assert_ok(ab_device_synchronize(device, LONG_WAIT));
    ab_clock_sleep(AB_MILLISECONDS(200));
    clock_t before = clock();
    ab_clock_sleep(AB_MILLISECONDS(500));
    assert_in_range(clock() - before, 0, CLOCKS_PER_SEC / 100);
    release_all(streams, LEASES);
    ab_device_release(device);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        LEAKLESS_TEST(the_pool_has_the_size_asked_for),
        LEAKLESS_TEST(streams_are_made_when_first_needed),
        LEAKLESS_TEST(native_handles_differ_on_cuda),
        LEAKLESS_TEST(exactly_31_of_31_32_and_33_get_one),
        LEAKLESS_TEST(a_timed_wait_ends_empty_handed),
        UNTRACKED_TEST(threads_256_at_once_are_all_served),
        LEAKLESS_TEST(threads_10000_short_lived_leave_nothing),
        LEAKLESS_TEST(a_stale_stream_harms_nobody),
        LEAKLESS_TEST(the_current_stream_can_be_set),
        LEAKLESS_TEST(a_thread_exits_without_calling_the_driver),
        LEAKLESS_TEST(closing_reports_a_stuck_stream),
        LEAKLESS_TEST(cancelling_a_waiter_takes_effect_after_the_call),
        LEAKLESS_TEST(an_idle_device_uses_no_cpu),
    };
    return RUN_ON_BACKEND(tests, argc, argv);
}
