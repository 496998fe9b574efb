// Fails the Nth host allocation, thread creation or back-end call, for every N, once and from then on.
#include "base/alloc.h"
#include "device/support.h"

enum { COUNT = 300, SEED = 17, NEVER_REACHED = 1 << 30 };

// Everything that a job has made so far.
typedef struct job {
    ab_stream leased, current;
    ab_scope scope;
    ab_event *events[2];
    ab_block block;
    int32_t from[COUNT], to[COUNT];
    int callbacks_accepted;
    atomic_int callbacks_run;
} job;

static void count_run(ab_status status, void *counter) {
    CHECK_OK(status);
    ++*(atomic_int *)counter;
}

static ab_status into_scope(ab_status made, ab_tensor **tensor) {
    AB_TRY(made);
    ab_status status = ab_scope_add_tensor(*tensor);
    if (status != AB_OK)
        ab_tensor_release(*tensor);
    return status;
}

// Sends `from` to `to` through every kind of memory and two streams.
static ab_status transfer(ab_device *device, job *work) {
    const int64_t count = COUNT;
    ab_tensor *from, *staged, *pinned, *resident, *to;
    AB_TRY(into_scope(ab_tensor_wrap(AB_INT32, 1, &count, work->from, &from), &from));
    AB_TRY(into_scope(ab_tensor_wrap(AB_INT32, 1, &count, work->to, &to), &to));
    AB_TRY(into_scope(ab_tensor_create_on(device, AB_MEMORY_DEVICE, AB_INT32, 1, &count, &staged), &staged));
    AB_TRY(into_scope(ab_tensor_create_on(device, AB_MEMORY_PINNED, AB_INT32, 1, &count, &pinned), &pinned));
    AB_TRY(
        into_scope(ab_tensor_create_on_stream(work->leased, AB_MEMORY_DEVICE, AB_INT32, 1, &count, &resident),
                   &resident));
    AB_TRY(ab_tensor_copy(from, staged));
    AB_TRY(ab_stream_copy(work->leased, staged, resident));
    AB_TRY(ab_event_record(work->leased, true, &work->events[0]));
    AB_TRY(ab_stream_wait_event(work->current, work->events[0]));
    AB_TRY(ab_stream_copy(work->current, resident, pinned));
    AB_TRY(ab_stream_copy(work->current, pinned, to));
    return ab_event_record(work->current, true, &work->events[1]);
}

static ab_status attempt(ab_device *device, job *work) {
    ab_stream shared;
    int64_t nanoseconds;
    AB_TRY(ab_scope_begin(&work->scope));
    AB_TRY(ab_stream_acquire(device, AB_STREAM_URGENT, AB_NO_WAIT, &work->leased));
    AB_TRY(ab_stream_current(device, AB_NO_WAIT, &work->current));
    AB_TRY(ab_stream_default(device, &shared));
    AB_TRY(transfer(device, work));
    AB_TRY(ab_block_alloc(shared, AB_MEMORY_DEVICE, 5000, &work->block));
    AB_TRY(ab_block_record_stream(work->block, work->leased));
    AB_TRY(ab_stream_add_callback(shared, count_run, &work->callbacks_run));
    work->callbacks_accepted++;
    ab_memory_trim(device, LONG_WAIT);

    // A callback waits out a fault that persists, so from here nothing waits long for one.
    ab_status status;
    while ((status = ab_event_wait(work->events[1], SHORT_WAIT)) == AB_TIMED_OUT && !ab_fault_fired()) {
    }
    AB_TRY(status);
    AB_TRY(ab_event_elapsed(work->events[0], work->events[1], &nanoseconds));
    while ((status = ab_device_synchronize(device, SHORT_WAIT)) == AB_TIMED_OUT && !ab_fault_fired()) {
    }
    return status;
}

static void release_all(job *work) {
    CHECK_OK(ab_scope_end(work->scope));
    CHECK_OK(ab_block_free(work->block));
    CHECK_OK(ab_stream_release(work->leased));
    ab_event_release(work->events[0]);
    ab_event_release(work->events[1]);
}

// Returns whether the fault was reached.
static bool run_job(ab_device *device) {
    job work = {0};
    for (int i = 0; i < COUNT; i++)
        work.from[i] = SEED + i;
    ab_error_set("%s", "");
    ab_status status = attempt(device, &work);
    CHECK(status == AB_OK ? memcmp(work.from, work.to, sizeof(work.to)) == 0
                          : ab_fault_fired() && *ab_error_message());
    release_all(&work);
    bool fired = ab_fault_fired();
    ab_fault_arm(0, false);
    CHECK_OK(ab_device_synchronize(device, LONG_WAIT));
    CHECK(work.callbacks_run == work.callbacks_accepted);
    return fired;
}

typedef struct trial {
    long nth;
    bool persistent, fired;
} trial;

// On a thread of its own, so that what a thread sets up once is swept too.
static void run_trial(int index, void *context) {
    (void)index;
    trial *fault = context;
    ab_device_options options = {.size = sizeof(options), .threads = 2, .streams = 3};
    ab_device *device;
    ab_fault_arm(fault->nth, fault->persistent);
    if (faulty_open(backend_name, &options, &device) != AB_OK) {
        CHECK(!device && ab_fault_fired());
        fault->fired = true;
        ab_fault_arm(0, false);
        return;
    }
    faulty_hide_device_memory(device);
    fault->fired = run_job(device);
    ab_fault_arm(NEVER_REACHED, false); // so the second job must work, however long it waits
    CHECK(!run_job(device));
    ab_memory_trim(device, LONG_WAIT);
    CHECK(memory_stats(device, AB_MEMORY_DEVICE).reserved + memory_stats(device, AB_MEMORY_PINNED).reserved ==
          0);
    ab_device_release(device);
}

static void sweep(bool persistent) {
    trial fault = {.persistent = persistent};
    do {
        fault.nth++;
        run_threads(1, run_trial, &fault);
        require(check_nothing_left(NULL) == 0, "fault %ld leaked", fault.nth);
    } while (fault.fired);
    print_message("%ld fault points\n", fault.nth - 1);
    assert_true(fault.nth > 50);
}

static void each_fault_once(void **state) {
    (void)state;
    sweep(false);
}

static void each_fault_from_then_on(void **state) {
    (void)state;
    sweep(true);
}

static void releasing_reaches_no_fault_point(void **state) {
    (void)state;
    ab_device *device = open_faulty(DEFAULTS);
    job work = {0};
    ab_fault_arm(NEVER_REACHED, false);
    assert_ok(attempt(device, &work));
    ab_fault_arm(1, true);
    release_all(&work);
    ab_device_release(device);
    assert_false(ab_fault_fired());
    ab_fault_arm(0, false);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        LEAKLESS_TEST(each_fault_once),
        LEAKLESS_TEST(each_fault_from_then_on),
        LEAKLESS_TEST(releasing_reaches_no_fault_point),
    };
    return RUN_ON_BACKEND(tests, argc, argv);
}
