// Exits while other threads open the device or compile its first kernels. Each runs in a copy of this
// program.
#define _GNU_SOURCE
#include "testing.h"

#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "engine/models.h"
#include "os/clock.h"
#include "os/system.h"

enum { WORKERS = 2, SECONDS_BEFORE_A_HANG = 120 };

// One round of the test tries each combination of these once.
typedef enum linkage { LINKED, LOADED_BY_MAIN, LOADED_BY_ANOTHER, LINKAGES } linkage;
typedef enum phase { OPENING, COMPILING, PHASES } phase;
typedef enum exiter { MAIN, ANOTHER, EXITERS } exiter;
enum { ROUND = LINKAGES * PHASES * EXITERS };

// The copy's threads only read these, which are set before the first of them starts.
static struct {
    linkage linkage;
    phase phase;
    exiter exiter;
    int64_t delay; // the processor time from the beginning of the phase to the exit
    onnx_message file;
    sem_t begun; // posted when a worker begins the phase
} plan;

static void *load_library(void) {
    void *library = dlopen(LIBRARY_PATH, RTLD_NOW | RTLD_LOCAL);
    require(library, "%s did not load", LIBRARY_PATH);
    return library;
}

#define CALL(name) (library ? (__typeof__(&(name)))ab_library_symbol(library, #name) : (name))

static void begin(phase reached) {
    if (reached == plan.phase)
        sem_post(&plan.begun);
}

static ab_status run_until_refused(void *library) {
    enum { MOST_ROWS = 64 };
    static float zeros[MOST_ROWS * WIDTH];
    ab_device *device;
    ab_model *model;
    begin(OPENING);
    ab_status status = CALL(ab_device_open)(backend_name, NULL, &device);
    if (status == AB_OK)
        status = CALL(ab_model_load_memory)(device, plan.file.bytes, plan.file.size, NULL, &model);
    begin(COMPILING);
    for (int64_t rows = 1; status == AB_OK; rows = rows % MOST_ROWS + 1) {
        ab_tensor *x = NULL, *y = NULL;
        status = CALL(ab_tensor_wrap)(AB_FLOAT32, 2, (int64_t[]){rows, WIDTH}, zeros, &x);
        if (status == AB_OK)
            status = CALL(ab_model_run)(model, &(ab_input){"x", x}, 1, &y, 1);
        CALL(ab_tensor_release)(x);
        CALL(ab_tensor_release)(y);
    }
    return status;
}

static void *work(void *unused) {
    void *library = plan.linkage == LINKED ? NULL : load_library();
    if (run_until_refused(library) != AB_DEVICE_ERROR) {
        fprintf(stderr, "%s\n", CALL(ab_error_message)());
        _exit(EXIT_FAILURE);
    }
    return unused;
}

// By this clock, a delay reaches as far into the workers' work on a busy machine as on an idle one.
static int64_t processor_time(void) {
    return (int64_t)clock() * (AB_MILLISECONDS(1000) / CLOCKS_PER_SEC);
}

static void *exit_in_time(void *unused) {
    (void)unused;
    sem_wait(&plan.begun);
    for (int64_t end = processor_time() + plan.delay; processor_time() < end;)
        ab_clock_sleep(AB_MILLISECONDS(1) / 4);
    exit(EXIT_SUCCESS); // NOLINT(concurrency-mt-unsafe): only this thread exits
}

static void exit_at_some_moment(uint64_t seed) {
    static const int64_t longest_delays[PHASES] = {AB_MILLISECONDS(60), AB_MILLISECONDS(300)};
    plan.exiter = seed % EXITERS;
    plan.phase = seed / EXITERS % PHASES;
    plan.linkage = seed / EXITERS / PHASES % LINKAGES;
    random_unit(&seed);
    plan.delay = (int64_t)((random_unit(&seed) + 1) / 2 * (float)longest_delays[plan.phase]);
    plan.file = model_bytes(LINEAR);
    sem_init(&plan.begun, 0, 0);
    if (plan.linkage == LOADED_BY_MAIN)
        load_library();
    pthread_t thread;
    for (int i = 0; i < WORKERS; i++)
        assert_int_equal(pthread_create(&thread, NULL, work, NULL), 0);
    if (plan.exiter == MAIN)
        exit_in_time(NULL);
    assert_int_equal(pthread_create(&thread, NULL, exit_in_time, NULL), 0);
    pthread_join(thread, NULL);
}

static int status_of_copy(int seed) {
    char number[16];
    snprintf(number, sizeof number, "%d", seed);
    char *arguments[] = {"/proc/self/exe", (char *)backend_name, "--exit", number, NULL};
    pid_t child;
    int status;
    assert_int_equal(posix_spawn(&child, arguments[0], NULL, NULL, arguments, environ), 0);
    assert_int_equal(waitpid(child, &status, 0), child);
    return status;
}

static void exits_from_a_cold_cache_neither_hang_nor_crash(void **state) {
    (void)state;
    const char *asked = ab_environment("ABREAST_TEST_EXITS");
    int exits = asked ? (int)strtol(asked, NULL, 10) : ROUND, failures = 0;
    for (int seed = 0; seed < exits; seed++) {
        int status = status_of_copy(seed);
        if (status != 0)
            print_message("--exit %d ended with wait status %#x\n", seed, (unsigned)status);
        failures += status != 0;
    }
    require(failures == 0, "%d of %d exits failed", failures, exits);
}

int main(int argc, char **argv) {
    // NOLINTBEGIN(concurrency-mt-unsafe): there is one thread yet
    setenv("ABREAST_CACHE_DIR", "", true);
    setenv("MESA_SHADER_CACHE_DISABLE", "true", true);
    setenv("__GL_SHADER_DISK_CACHE", "0", true); // NVIDIA's
    // NOLINTEND(concurrency-mt-unsafe)
    if (argc == 4) {
        backend_name = argv[1];
        alarm(SECONDS_BEFORE_A_HANG);
        exit_at_some_moment(strtoull(argv[3], NULL, 10));
        return EXIT_FAILURE;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exits_from_a_cold_cache_neither_hang_nor_crash),
    };
    int refusal = choose_backend(argc, argv);
    return refusal ? refusal : cmocka_run_group_tests(tests, NULL, NULL);
}
