// What a forked child can do with the parent's device, and with one of its own.
#define _POSIX_C_SOURCE 200809L
#include <sys/wait.h>
#include <unistd.h>

#include "device/support.h"

enum { BUSY_THREADS = 3, FORKS = 40, CHILD_SECONDS = 60 };

typedef struct estate {
    ab_device *device;
    ab_stream stream;
    ab_event *event;
    ab_block block;
    ab_tensor *tensor;
    atomic_bool finished;
} estate;

// Takes every process-wide lock, and starts no thread: sanitizers allow none in such a child.
static void use_the_cpu(void) {
    ab_device *device;
    ab_stream stream;
    ab_block block;
    CHECK_OK(ab_device_open("cpu", NULL, &device));
    CHECK_OK(ab_stream_acquire(device, AB_STREAM_NORMAL, LONG_WAIT, &stream));
    CHECK_OK(ab_block_alloc(stream, AB_MEMORY_DEVICE, 100, &block));
    CHECK_OK(ab_block_free(block));
    CHECK_OK(ab_stream_synchronize(stream, LONG_WAIT));
    CHECK_OK(ab_stream_release(stream));
    ab_memory_trim(device, LONG_WAIT);
    ab_device_release(device);
}

static void check_refused(ab_status status) {
    CHECK(status == AB_UNAVAILABLE && strstr(ab_error_message(), "forked"));
}

static void be_the_child(const estate *inherited) {
    alarm(CHILD_SECONDS);
    ab_stream stream;
    ab_tensor *tensor;
    ab_device *device;
    check_refused(ab_device_health(inherited->device));
    check_refused(ab_device_synchronize(inherited->device, AB_FOREVER));
    check_refused(ab_stream_acquire(inherited->device, AB_STREAM_NORMAL, AB_FOREVER, &stream));
    check_refused(ab_stream_current(inherited->device, AB_FOREVER, &stream));
    check_refused(ab_stream_default(inherited->device, &stream));
    check_refused(ab_stream_synchronize(inherited->stream, AB_FOREVER));
    check_refused(ab_event_wait(inherited->event, AB_FOREVER));
    check_refused(ab_block_record_stream(inherited->block, inherited->stream));
    check_refused(ab_tensor_create_on(inherited->device, AB_MEMORY_PINNED, AB_INT32, 0, NULL, &tensor));
    if (strcmp(backend_name, "cpu") == 0) {
        CHECK(holds(inherited->tensor, 8));
    } else {
        check_refused(ab_tensor_copy(inherited->tensor, inherited->tensor));
        check_refused(ab_device_open(backend_name, NULL, &device));
    }
    use_the_cpu();

    CHECK(ab_memory_trim(inherited->device, AB_FOREVER) == 0);
    ab_event_release(inherited->event);
    ab_tensor_release(inherited->tensor);
    CHECK_OK(ab_block_free(inherited->block));
    CHECK_OK(ab_stream_release(inherited->stream));
    CHECK_OK(ab_device_close(inherited->device, AB_FOREVER));
    CHECK(ab_tracker_report(NULL, 0) == 0);
    _exit(EXIT_SUCCESS);
}

static void fork_once(const estate *all) {
    pid_t child = fork();
    if (child == 0)
        be_the_child(all);
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child);
    CHECK(WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SUCCESS);
}

static void fork_or_keep_busy(int index, void *context) {
    estate *all = context;
    if (index < BUSY_THREADS) {
        while (!all->finished)
            use_the_cpu();
        return;
    }
    for (int i = 0; i < FORKS; i++)
        fork_once(all);
    all->finished = true;
}

static void a_child_is_refused_and_the_parent_unharmed(void **state) {
    (void)state;
    estate all = {.device = open_real(DEFAULTS)};
    all.stream = acquire(all.device);
    all.tensor = make_vector(all.device, AB_MEMORY_PINNED, 100, 8);
    assert_ok(ab_event_record(all.stream, false, &all.event));
    assert_ok(ab_block_alloc(all.stream, AB_MEMORY_DEVICE, 100, &all.block));
    fork_once(&all);
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
    run_threads(BUSY_THREADS + 1, fork_or_keep_busy, &all); // this may leave a sanitizer's malloc locked
#else
    (void)fork_or_keep_busy;
#endif

    assert_ok(ab_event_wait(all.event, LONG_WAIT));
    assert_true(holds(all.tensor, 8));
    ab_event_release(all.event);
    ab_tensor_release(all.tensor);
    assert_ok(ab_block_free(all.block));
    assert_ok(ab_stream_release(all.stream));
    ab_device_release(all.device);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {LEAKLESS_TEST(a_child_is_refused_and_the_parent_unharmed)};
    return RUN_ON_BACKEND(tests, argc, argv);
}
