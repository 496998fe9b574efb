// The host side of the CUDA back end, over a mock driver. The conformance suite tests the kernels.
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backends/cuda/kernels/params.h"
#include "base/alloc.h"
#include "device/backend.h"
#include "mock_driver.h"
#include "os/atomic.h"
#include "os/clock.h"
#include "testing.h"

enum { BYTES = 5 << 20, MANY = 1000 };

static const ab_backend *const cuda = &ab_cuda_backend;

// Everything that a lane has.
typedef struct lane {
    ab_driver *driver;
    ab_backend_stream *stream;
    ab_backend_event *event;
    ab_buffer device, pinned;
    ab_place slots[AB_SLOT_FIRST_IO];
    ab_program *program;
    ab_executable *executable;
    ab_interval interval;
} lane;

// The program is a GEMM with a long sum, which a chip with clusters splits.
static ab_status lane_open(lane *made) {
    ab_driver_info info;
    size_t scratch = 0;
    ab_step step = {.primitive = {.kind = AB_MATMUL, .matmul.scale = 1}};
    step.inputs[0].layout = ab_layout_dense(AB_FLOAT16, 2, (int64_t[]){32, 2048});
    step.inputs[1] = (ab_operand){ab_layout_dense(AB_FLOAT16, 2, (int64_t[]){2048, 32}), .packed = true};
    step.output.layout = ab_layout_dense(AB_FLOAT16, 2, (int64_t[]){32, 32});
    *made = (lane){0};
    AB_TRY(cuda->open(0, 0, &info, &made->driver));
    AB_TRY(cuda->stream_create(made->driver, 0, &made->stream));
    AB_TRY(cuda->event_create(made->driver, false, &made->event));
    AB_TRY(cuda->buffer_create(made->driver, AB_MEMORY_DEVICE, BYTES, &made->device));
    AB_TRY(cuda->buffer_create(made->driver, AB_MEMORY_PINNED, 2 * (size_t)BYTES, &made->pinned));
    AB_TRY(cuda->program_create(made->driver, &step, 1, &(ab_program_options){0}, &scratch, &made->program));
    return cuda->executable_create(made->driver, made->stream, made->program, made->slots, AB_SLOT_FIRST_IO,
                                   true, &made->executable);
}

static void lane_close(lane *made) {
    if (made->executable)
        cuda->executable_destroy(made->driver, made->executable);
    if (made->program)
        cuda->program_destroy(made->driver, made->program);
    if (made->pinned.size)
        cuda->buffer_destroy(made->driver, AB_MEMORY_PINNED, &made->pinned);
    if (made->device.size)
        cuda->buffer_destroy(made->driver, AB_MEMORY_DEVICE, &made->device);
    if (made->event)
        cuda->event_destroy(made->driver, made->event);
    if (made->stream)
        cuda->stream_destroy(made->driver, made->stream);
    if (made->driver)
        cuda->close(made->driver);
}

// Sends `count` runs of `bytes` from the first half of the pinned buffer to the device, and back to the
// second.
static ab_status round_trip(lane *used, bool executable, size_t count, size_t bytes) {
    static ab_transfer uploads[MANY], downloads[MANY];
    for (size_t i = 0; i < count; i++) {
        ab_place on_device = ab_buffer_place(&used->device, i * bytes);
        uploads[i] = (ab_transfer){ab_buffer_place(&used->pinned, i * bytes), on_device, bytes};
        downloads[i] = (ab_transfer){on_device, ab_buffer_place(&used->pinned, BYTES + i * bytes), bytes};
    }
    ab_launch launch = {.program = used->program,
                        .executable = executable ? used->executable : NULL,
                        .slots = used->slots,
                        .slot_count = AB_SLOT_FIRST_IO,
                        .uploads = uploads,
                        .upload_count = count,
                        .downloads = downloads,
                        .download_count = count,
                        .finished = &used->interval};
    return cuda->launch(used->driver, used->stream, &launch);
}

static ab_status whole_life(void) {
    lane used;
    ab_status status = lane_open(&used);
    for (int executable = 0; executable < 2 && status == AB_OK; executable++)
        status = round_trip(&used, executable, 1, BYTES);
    if (status == AB_OK)
        status = cuda->event_record(used.driver, used.event, used.stream);
    if (status == AB_OK)
        status = cuda->stream_wait(used.driver, used.stream, used.event);
    lane_close(&used);
    return status;
}

static void set_visible_devices(const char *value) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): this program has one thread
    assert_int_equal(value ? setenv("CUDA_VISIBLE_DEVICES", value, 1) : unsetenv("CUDA_VISIBLE_DEVICES"), 0);
}

static int reset(void **state) {
    (void)state;
    mock = (mock_driver){.version = CUDA_VERSION, .devices = 2, .capability = 90};
    set_visible_devices(NULL);
    unsetenv("ABREAST_CUDA_ARCH"); // NOLINT(concurrency-mt-unsafe): this program has one thread
    return 0;
}

static int check_nothing_is_left(void **state) {
    (void)state;
    assert_int_equal(mock.objects, 0);
    assert_int_equal(mock.context_depth, 0);
    assert_int_equal(mock.calls_outside_context, 0);
    return 0;
}

static void assert_explained(ab_status status, const char *cause, const char *remedy) {
    assert_fails(status, AB_UNAVAILABLE, cause);
    assert_fails(status, AB_UNAVAILABLE, remedy);
    assert_int_equal(ab_error_message()[strlen(ab_error_message()) - 1], '.');
}

static void assert_refused(int ordinal, const char *cause, const char *remedy) {
    ab_driver_info info;
    ab_driver *driver = NULL;
    assert_explained(cuda->open(ordinal, 0, &info, &driver), cause, remedy);
    assert_null(driver);
}

static void a_missing_library_is_told_from_a_missing_driver(void **state) {
    (void)state;
    assert_explained(ab_cuda_library_missing("why", false), "no NVIDIA driver was found (why)", ". Install");
    assert_explained(ab_cuda_library_missing("why", true), "library was not found (why)", "LD_LIBRARY_PATH");
}

static void a_wrong_library_is_explained(void **state) {
    (void)state;
    mock.lacks = "cuGraphLaunch";
    assert_refused(0, "lacks cuGraphLaunch", ". Install");
    mock.version = 11080;
    assert_refused(0, "too old: it supports CUDA 11.8", ". Update the driver");
    mock.is_stub = true;
    assert_refused(0, "toolkit's stub", ". Take the stubs folder");
}

static void a_driver_that_does_not_start_is_explained(void **state) {
    (void)state;
    mock.init_result = CUDA_ERROR_SYSTEM_DRIVER_MISMATCH;
    assert_refused(0, "different versions", ". Restart");
    mock.init_result = CUDA_ERROR_NOT_INITIALIZED;
    assert_refused(0, "forked", ". Start");
    mock.init_result = CUDA_ERROR_UNKNOWN;
    assert_refused(0, "does not start (a mock error)", ". Check");
}

static void a_missing_device_is_explained(void **state) {
    (void)state;
    assert_refused(2, "no cuda:2, as the machine has 2", ". Use a lower number");
    set_visible_devices("4,5");
    assert_refused(2, "CUDA_VISIBLE_DEVICES=\"4,5\" shows 2", ". Use a lower number");
    mock.init_result = CUDA_ERROR_NO_DEVICE;
    set_visible_devices("");
    assert_refused(0, "hidden by CUDA_VISIBLE_DEVICES=\"\"", ". Unset it");
    set_visible_devices(NULL);
    assert_refused(0, "finds no GPU", ". Check");
}

static void an_old_chip_or_compiler_is_explained(void **state) {
    (void)state;
    mock.capability = 70;
    assert_refused(0, "Mock GPU is too old: it is sm_70", ". Use a newer GPU");
    mock.capability = 990;
    mock.failing_call = 1;
    mock.failure = CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
    assert_refused(0, "too old to compile", ". Update the driver");
}

static void any_driver_call_may_fail(void **state) {
    assert_ok(whole_life());
    mock.failure = CUDA_ERROR_OUT_OF_MEMORY;
    for (long call = mock.fallible_calls; call > 0; call--) {
        mock.fallible_calls = 0;
        mock.failing_call = call;
        assert_fails(whole_life(), AB_OUT_OF_MEMORY, "a mock error");
        check_nothing_is_left(state);
    }
}

static void any_allocation_may_fail(void **state) {
    long nth = 0;
    for (bool fired = true; fired;) {
        ab_fault_arm(++nth, false);
        ab_status status = whole_life();
        fired = ab_fault_fired();
        ab_fault_arm(0, false);
        assert_int_equal(status, fired ? AB_OUT_OF_MEMORY : AB_OK);
        check_nothing_is_left(state);
    }
    assert_true(nth > 1);
}

static void transfers_of_any_number_and_size_arrive(void **state) {
    (void)state;
    static const struct {
        size_t count, bytes;
        bool by_kernels;
    } cases[] = {
        {0, 0, true},      {3, 0, true},      {1, 1, true},      {1, 262145, true},
        {33, 2049, true},  {31, 12001, true}, {288, 1300, true}, {200, 13000, !AB_CUDA_HAS_BATCHED_COPIES},
        {MANY, 37, false}, {1, BYTES, false}};
    lane used;
    assert_ok(lane_open(&used));
    uint8_t *sent = used.pinned.host, *returned = sent + BYTES;
    for (size_t i = 0; i < AB_COUNT_OF(cases); i++) {
        size_t total = cases[i].count * cases[i].bytes;
        for (size_t j = 0; j < total; j++)
            sent[j] = (uint8_t)(1 + (i + j) % 251);
        memset(returned, 0, BYTES);
        mock.copies = 0;
        assert_ok(round_trip(&used, i % 2, cases[i].count, cases[i].bytes));
        assert_true(memcmp(sent, returned, total) == 0 && (total == BYTES || returned[total] == 0));
        assert_int_equal(mock.copies == 0, cases[i].by_kernels);
        assert_int_equal(used.interval.end - used.interval.begin, 90 + AB_TRANSFER_BLOCKS - 1);
    }
    lane_close(&used);
}

static void a_graph_is_one_launch(void **state) {
    (void)state;
    lane used;
    assert_ok(lane_open(&used));
    assert_ok(round_trip(&used, true, 8, 1024));
    assert_int_equal(mock.graph_launches, 1);
    assert_int_equal(mock.kernel_launches + mock.copies, 0);
    lane_close(&used);
}

static void only_later_chips_start_kernels_early(void **state) {
    (void)state;
    mock.capability = 80;
    assert_ok(whole_life());
    assert_int_equal(mock.early_starts, 0);
    mock.capability = 90;
    assert_ok(whole_life());
    assert_true(mock.early_starts > 0);
}

static void a_fault_frees_the_waiter_and_lasts(void **state) {
    (void)state;
    lane used;
    assert_ok(lane_open(&used));
    mock.failing_call = mock.fallible_calls + 1;
    mock.failure = CUDA_ERROR_INVALID_VALUE;
    assert_fails(round_trip(&used, true, 1, 16), AB_DEVICE_ERROR, "cuGraphLaunch");
    assert_ok(cuda->health(used.driver));

    mock.kernels_fault = true;
    assert_fails(round_trip(&used, true, 1, 16), AB_DEVICE_ERROR, "CUDA error 700");
    mock.kernels_fault = false;
    assert_fails(cuda->health(used.driver), AB_DEVICE_ERROR, "Restart the process");
    assert_fails(cuda->event_wait(used.driver, used.event, AB_NEVER), AB_DEVICE_ERROR, "CUDA error 700");
    lane_close(&used);
}

static void a_forked_child_leaves_the_driver_alone(void **state) {
    (void)state;
    lane used;
    assert_ok(lane_open(&used));
    pid_t child = fork();
    if (child == 0) {
        mock.calls = 0;
        bool refused = round_trip(&used, true, 1, 16) == AB_UNAVAILABLE && strstr(ab_error_message(), "fork");
        lane_close(&used);
        _exit(refused && mock.calls == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_ok(round_trip(&used, true, 1, 16));
    lane_close(&used);
}

static atomic_bool has_waited; // relaxed: it publishes nothing

static void *wait_and_go_on(void *context) {
    lane *used = context;
    atomic_store_explicit(&has_waited, true, memory_order_relaxed);
    while (cuda->event_wait(used->driver, used->event, AB_NEVER) == AB_DEVICE_ERROR) {
        ab_driver_info info;
        ab_driver *another;
        if (cuda->open(0, 0, &info, &another) != AB_DEVICE_ERROR)
            break;
    }
    _exit(EXIT_FAILURE);
}

// It stands for the driver's own handler, which is older than the library's.
static void expect_no_more_calls(void) {
    const long calls = mock.calls;
    ab_clock_sleep(AB_MILLISECONDS(50));
    _exit(mock.context_depth == 0 && mock.calls == calls ? EXIT_SUCCESS : EXIT_FAILURE);
}

static void exit_beside_a_waiter(void) {
    static lane used;
    pthread_t waiter;
    atexit(expect_no_more_calls);
    assert_ok(lane_open(&used));
    mock_hold(cuda->stream_native(used.stream));
    assert_ok(cuda->event_record(used.driver, used.event, used.stream));
    assert_int_equal(pthread_create(&waiter, NULL, wait_and_go_on, &used), 0);
    while (!atomic_load_explicit(&has_waited, memory_order_relaxed))
        ab_clock_sleep(AB_MILLISECONDS(1));
    exit(EXIT_FAILURE); // NOLINT(concurrency-mt-unsafe): only this thread exits
}

// This comes first, as the library registers its handler only once.
static void an_exit_gets_other_threads_out_of_the_driver(void **state) {
    (void)state;
    fflush(NULL);
    pid_t child = fork();
    if (child == 0)
        exit_beside_a_waiter();
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

int main(void) {
#define TEST(name) cmocka_unit_test_setup_teardown(name, reset, check_nothing_is_left)
    const struct CMUnitTest tests[] = {
        TEST(an_exit_gets_other_threads_out_of_the_driver),
        TEST(a_missing_library_is_told_from_a_missing_driver),
        TEST(a_wrong_library_is_explained),
        TEST(a_driver_that_does_not_start_is_explained),
        TEST(a_missing_device_is_explained),
        TEST(an_old_chip_or_compiler_is_explained),
        TEST(any_driver_call_may_fail),
        TEST(any_allocation_may_fail),
        TEST(transfers_of_any_number_and_size_arrive),
        TEST(a_graph_is_one_launch),
        TEST(only_later_chips_start_kernels_early),
        TEST(a_fault_frees_the_waiter_and_lasts),
        TEST(a_forked_child_leaves_the_driver_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
