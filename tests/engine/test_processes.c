// Fork, exit and dlclose with work in flight. The exits and dlclose run in copies of this program.
#define _GNU_SOURCE
#include "testing.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engine/models.h"
#include "os/system.h"
#include "os/thread.h"

enum { WORKERS = 4, SECONDS_BEFORE_A_HANG = 60 };

// Threads that keep one model busy in every way, until told to stop.
static struct {
    ab_model *model;
    ab_tensor *x, *wanted;
    pthread_t threads[WORKERS];
    atomic_bool stop; // relaxed: the joins order everything else
    atomic_int wrong; // relaxed, likewise
} load;

static void ignore(ab_future *future, void *context) {
    (void)future, (void)context;
}

static bool runs_right(ab_model *model) {
    ab_submit_options options = {.size = sizeof options, .callback = ignore};
    ab_future *future = NULL;
    ab_tensor *y = NULL;
    bool right = submit_x(model, load.x, &options, &future) == AB_OK && run_x(model, load.x, &y) == AB_OK &&
                 ab_future_status(future) == AB_OK && same_bits(y, load.wanted) &&
                 same_bits(ab_future_output(future, 0), load.wanted);
    ab_tensor_release(y);
    ab_future_release(future);
    return right;
}

static void *work(void *model) {
    for (uint64_t turn = 0; !atomic_load_explicit(&load.stop, memory_order_relaxed); turn++) {
        ab_tensor *x = make_input(model, 1, 1 + (int64_t)(turn % 200), turn),
                  *y = NULL; // keeps plans changing
        if (run_x(model, x, &y) != AB_OK || !runs_right(model))
            atomic_fetch_add_explicit(&load.wrong, 1, memory_order_relaxed);
        release_tensors(x, y);
    }
    ab_model_release(model);
    return NULL;
}

static void start_load(void) {
    ab_device *device;
    assert_ok(ab_device_open(backend_name, NULL, &device));
    load.model = load_model(device, BLOCK,
                            &(ab_model_options){.size = sizeof(ab_model_options), .reproducible = true});
    ab_device_release(device);
    load.x = make_input(load.model, 2, DEFAULT_LENGTH, 0);
    assert_ok(run_x(load.model, load.x, &load.wanted));
    for (int i = 0; i < WORKERS; i++) {
        ab_model_retain(load.model);
        assert_int_equal(pthread_create(&load.threads[i], NULL, work, load.model), 0);
    }
}

static void stop_load(void) {
    atomic_store_explicit(&load.stop, true, memory_order_relaxed);
    for (int i = 0; i < WORKERS; i++)
        pthread_join(load.threads[i], NULL);
    ab_model_release(load.model);
}

static void assert_child_succeeds(void) {
    int status;
    pid_t child = wait(&status);
    require(child > 0 && status == 0, "child %d ended with wait status %#x", (int)child, (unsigned)status);
}

static bool refuses_by_name(ab_status status) {
    return status == AB_UNAVAILABLE && strstr(ab_error_message(), "fork");
}

static bool child_behaves(ab_future *pending) {
    ab_tensor *y = NULL;
    ab_status status = ab_future_status(pending);
    bool behaves = (status == AB_OK || refuses_by_name(status)) && !ab_future_cancel(pending) &&
                   (strcmp(backend_name, "cpu") == 0
                        ? ab_device_health(ab_model_device(load.model)) == AB_OK && runs_right(load.model)
                        : refuses_by_name(run_x(load.model, load.x, &y)));
    ab_future_release(pending);
    for (int i = 0; i <= WORKERS; i++) // the workers' references too, since the workers are not here
        ab_model_release(load.model);
    return behaves;
}

static void a_child_forked_under_load_runs_a_cpu_model_and_refuses_a_gpu_one(void **state) {
    (void)state;
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
    skip(); // their runtimes do not survive a fork while other threads are inside them
#endif
    start_load();
    for (int i = 0; i < 50; i++) {
        ab_future *pending;
        assert_ok(submit_x(load.model, load.x, NULL, &pending));
        if (fork() == 0) {
            alarm(SECONDS_BEFORE_A_HANG);
            _exit(!child_behaves(pending));
        }
        assert_child_succeeds();
        assert_ok(ab_future_status(pending));
        ab_future_release(pending);
    }
    stop_load();
    assert_int_equal(atomic_load_explicit(&load.wrong, memory_order_relaxed), 0);
    release_tensors(load.x, load.wanted);
}

static void release_model(void) {
    ab_model_release(load.model);
}

// Returns from main at a seeded moment: with threads running, with an exit handler that releases the model
// under them, or with one that stops them first and so closes the device.
static int exit_at_some_moment(uint64_t seed) {
    void (*const handlers[])(void) = {NULL, release_model, stop_load};
    start_load();
    if (handlers[seed % 3])
        atexit(handlers[seed % 3]);
    random_unit(&seed);
    ab_clock_sleep((int64_t)((random_unit(&seed) + 1) * 3e6F));
    return atomic_load_explicit(&load.wrong, memory_order_relaxed);
}

static int is_cuda(struct dl_phdr_info *library, size_t size, void *context) {
    (void)size, (void)context;
    return strstr(library->dlpi_name, "libcuda") != NULL;
}

// The shared library has its own copy of everything, so nothing of this program's is handed to it.
#define SHARED(name) ((__typeof__(&(name)))ab_library_symbol(library, #name))

static int unload_with_work_in_flight(void) {
    static ab_device *device; // static: left alive on purpose
    static ab_model *model;
    static ab_tensor *x;
    static float zeros[64 * WIDTH];
    void *library = dlopen(LIBRARY_PATH, RTLD_NOW | RTLD_LOCAL);
    require(library && !dl_iterate_phdr(is_cuda, NULL), "loading failed, or started CUDA");
    onnx_message file = model_bytes(BLOCK);
    assert_int_equal(SHARED(ab_device_open)(backend_name, NULL, &device), AB_OK);
    assert_int_equal(SHARED(ab_model_load_memory)(device, file.bytes, file.size, NULL, &model), AB_OK);
    assert_int_equal(SHARED(ab_tensor_wrap)(AB_FLOAT32, 3, (int64_t[]){1, 64, WIDTH}, zeros, &x), AB_OK);
    for (int i = 0; i < 200; i++) {
        ab_future *future;
        assert_int_equal(SHARED(ab_model_submit)(model, &(ab_input){"x", x}, 1, NULL, 0, NULL, &future),
                         AB_OK);
        SHARED(ab_future_release)(future);
    }
    free(file.bytes);
    int failed = dlclose(library);
    ab_clock_sleep(AB_MILLISECONDS(100));
    return failed;
}

static void spawn_copy(const char *role, int seed) {
    char number[16];
    snprintf(number, sizeof number, "%d", seed);
    char *arguments[] = {"/proc/self/exe", (char *)backend_name, (char *)role, number, NULL};
    pid_t child;
    assert_int_equal(posix_spawn(&child, arguments[0], NULL, NULL, arguments, environ), 0);
}

static void exits_at_random_moments_neither_hang_nor_crash(void **state) {
    (void)state;
    const char *asked = ab_environment("ABREAST_TEST_EXITS");
    int exits = asked ? (int)strtol(asked, NULL, 10) : 30, at_once = ab_usable_cores();
    for (int i = 0; i < exits + at_once; i++) {
        if (i >= at_once)
            assert_child_succeeds();
        if (i > at_once && (i - at_once + 1) % 50 == 0) // on a GPU, each start takes a good part of a second
            print_message("%d of %d exits\n", i - at_once + 1, exits);
        if (i < exits)
            spawn_copy("--exit", i);
    }
}

static void dlclose_with_work_in_flight_is_harmless(void **state) {
    (void)state;
    spawn_copy("--unload", 0);
    assert_child_succeeds();
}

int main(int argc, char **argv) {
    if (argc == 4) {
        backend_name = argv[1];
        alarm(SECONDS_BEFORE_A_HANG);
        return strcmp(argv[2], "--exit") == 0 ? exit_at_some_moment(strtoull(argv[3], NULL, 10))
                                              : unload_with_work_in_flight();
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_child_forked_under_load_runs_a_cpu_model_and_refuses_a_gpu_one),
        cmocka_unit_test(exits_at_random_moments_neither_hang_nor_crash),
        cmocka_unit_test(dlclose_with_work_in_flight_is_harmless),
    };
    int refusal = choose_backend(argc, argv);
    return refusal ? refusal : cmocka_run_group_tests(tests, NULL, NULL);
}
