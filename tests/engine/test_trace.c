// Traces and profiles: streams, threads, forks and failures. The Python tests check the file's whole form.
#define _GNU_SOURCE
#include "testing.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/text.h"
#include "device/faulty_backend.h"
#include "engine/models.h"

static char path[] = "/tmp/abreast-trace-XXXXXX";
static ab_device *device;
static ab_model *model;
static ab_tensor *x;

static int set_up(void **state) {
    (void)state;
    ab_tracker_enable(true);
    assert_ok(faulty_open(backend_name, NULL, &device));
    model = load_model(device, BLOCK, NULL);
    x = make_input(model, 2, DEFAULT_LENGTH, 0);
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    ab_tensor_release(x);
    ab_model_release(model);
    ab_device_release(device);
    return ab_tracker_report(NULL, 0) > 0 || faulty_live_objects() > 0;
}

// The file has an event on each line.
static int count_lines(const char *with) {
    FILE *file = fopen(path, "r");
    require(file, "there is no trace");
    int count = 0;
    for (char line[1024]; fgets(line, sizeof line, file);)
        count += strstr(line, with) != NULL;
    fclose(file);
    return count;
}

static int count_requests(void) {
    assert_int_equal(count_lines("dropped_events"), 1);
    assert_int_equal(count_lines("\"ph\":\"s\""), count_lines("\"ph\":\"f\""));
    return count_lines("\"name\":\"queued\"");
}

static bool run_once(void) {
    ab_tensor *y = NULL;
    ab_status status = run_x(model, x, &y);
    ab_tensor_release(y);
    return status == AB_OK;
}

static ab_tensor *like_x_on_device(void) {
    ab_tensor *tensor;
    assert_ok(ab_tensor_create_on(device, AB_MEMORY_DEVICE, AB_FLOAT32, ab_tensor_rank(x), ab_tensor_shape(x),
                                  &tensor));
    assert_ok(ab_tensor_copy(x, tensor));
    return tensor;
}

static void assert_launches_follow_each_other(void) {
    FILE *file = fopen(path, "r");
    require(file, "there is no trace");
    double previous_end = 0;
    for (char line[1024]; fgets(line, sizeof line, file);) {
        if (strstr(line, "thread_name"))
            previous_end = 0;
        if (!strstr(line, "\"cat\":\"launch\""))
            continue;
        double begin = strtod(strstr(line, "\"ts\":") + 5, NULL);
        assert_true(begin > previous_end - 0.0005);
        previous_end = begin + strtod(strstr(line, "\"dur\":") + 6, NULL);
    }
    fclose(file);
}

// The streams are held back, so that their requests overlap and their callbacks come in a rush.
static void each_stream_has_a_track_of_its_launches(void **state) {
    (void)state;
    enum { STREAMS = 2, REQUESTS = 5 * STREAMS };
    ab_stream streams[STREAMS];
    ab_tensor *in = like_x_on_device(), *outs[STREAMS];
    assert_ok(ab_trace_start(path, NULL));
    for (int i = 0; i < STREAMS; i++) {
        outs[i] = like_x_on_device();
        assert_ok(ab_stream_acquire(device, AB_STREAM_NORMAL, AB_FOREVER, &streams[i]));
        faulty_hold_stream(streams[i]);
    }
    for (int i = 0; i < REQUESTS; i++) {
        ab_future *future;
        assert_ok(ab_model_enqueue(model, streams[i % STREAMS], &(ab_input){"x", in}, 1, &outs[i % STREAMS],
                                   1, NULL, &future));
        ab_future_release(future);
    }
    faulty_resume(device);
    assert_ok(ab_device_synchronize(device, AB_FOREVER));
    for (int i = 0; i < STREAMS; i++)
        assert_ok(ab_stream_release(streams[i]));
    release_tensors(in, outs[0], outs[1]);
    assert_ok(ab_trace_stop(NULL));

    assert_int_equal(count_requests(), REQUESTS);
    assert_int_equal(count_lines("\"ph\":\"f\""), REQUESTS);
    assert_int_equal(count_lines("\"cat\":\"launch\""), REQUESTS);
    assert_int_equal(count_lines("\"name\":\"stream "), STREAMS);
    assert_int_equal(count_lines("\"name\":\"requests\""), REQUESTS);
    assert_launches_follow_each_other();
}

static void a_full_ring_keeps_the_latest_events(void **state) {
    (void)state;
    enum { REQUESTS = 40, EVENTS_EACH = 3 };
    assert_ok(ab_trace_start(path, &(ab_trace_options){sizeof(ab_trace_options), 4096}));
    for (int i = 0; i < REQUESTS; i++)
        assert_true(run_once());
    uint64_t dropped;
    assert_ok(ab_trace_stop(&dropped));
    int kept = count_requests() + count_lines("\"cat\":\"batch\"") + count_lines("\"cat\":\"launch\"");
    assert_in_range(kept, 1, 4096 / 128);
    assert_int_equal(kept + dropped, REQUESTS * EVENTS_EACH);
    assert_int_equal(count_lines("\"batch\":40"), 2);
    assert_int_equal(count_lines("\"batch\":1,"), 0);
}

static atomic_bool stop; // relaxed: the joins order everything else
static atomic_int runs;  // relaxed: a mere count

static void *keep_running(void *failed) {
    while (!atomic_load_explicit(&stop, memory_order_relaxed)) {
        *(bool *)failed |= !run_once();
        atomic_fetch_add_explicit(&runs, 1, memory_order_relaxed);
    }
    return NULL;
}

// Whoever wins, a trace that was started is stopped by somebody.
static void *keep_toggling(void *balance) {
    for (int i = 0; i < 100; i++) {
        *(int *)balance +=
            ab_trace_start("/dev/null", &(ab_trace_options){sizeof(ab_trace_options), 8192}) == AB_OK;
        ab_thread_yield();
        *(int *)balance -= ab_trace_stop(NULL) == AB_OK;
    }
    return NULL;
}

static void traces_start_and_stop_beside_requests_and_each_other(void **state) {
    (void)state;
    enum { RUNNERS = 4, TOGGLERS = 2, ENOUGH = 50 };
    pthread_t runners[RUNNERS], togglers[TOGGLERS];
    bool failed[RUNNERS] = {false};
    int balances[TOGGLERS] = {0};
    ab_tracker_enable(false); // its lock would hide races
    for (int i = 0; i < RUNNERS; i++)
        assert_int_equal(pthread_create(&runners[i], NULL, keep_running, &failed[i]), 0);
    for (int i = 0; i < TOGGLERS; i++)
        assert_int_equal(pthread_create(&togglers[i], NULL, keep_toggling, &balances[i]), 0);
    for (int i = 0; i < TOGGLERS; i++)
        pthread_join(togglers[i], NULL);

    ab_status started = ab_trace_start(path, NULL);
    for (int until = atomic_load_explicit(&runs, memory_order_relaxed) + ENOUGH + RUNNERS;
         atomic_load_explicit(&runs, memory_order_relaxed) < until;)
        ab_clock_sleep(AB_MILLISECONDS(1));
    ab_status stopped = ab_trace_stop(NULL);
    atomic_store_explicit(&stop, true, memory_order_relaxed);
    for (int i = 0; i < RUNNERS; i++) {
        pthread_join(runners[i], NULL);
        assert_false(failed[i]);
    }
    assert_true(started == AB_OK && stopped == AB_OK);
    assert_int_equal(balances[0] + balances[1], 0);
    assert_true(count_requests() >= ENOUGH);
}

static void a_child_leaves_its_parents_trace_alone(void **state) {
    (void)state;
    assert_ok(ab_trace_start(path, NULL));
    assert_true(run_once());
    pid_t child = fork();
    if (child == 0)
        _exit(!(ab_trace_stop(NULL) == AB_INVALID_ARGUMENT && ab_trace_start("/dev/null", NULL) == AB_OK &&
                ab_trace_stop(NULL) == AB_OK));
    int status;
    assert_true(waitpid(child, &status, 0) == child && status == 0);
    assert_true(run_once());
    assert_ok(ab_trace_stop(NULL));
    assert_int_equal(count_requests(), 2);
}

static void misuse_and_bad_paths_are_refused(void **state) {
    (void)state;
    assert_fails(ab_trace_stop(NULL), AB_INVALID_ARGUMENT, "no trace is running");
    assert_fails(ab_trace_start(NULL, NULL), AB_INVALID_ARGUMENT, "`path` is NULL");
    assert_fails(ab_trace_start(path, &(ab_trace_options){sizeof(ab_trace_options), 100}),
                 AB_INVALID_ARGUMENT, "expected 4096 to");
    assert_fails(ab_trace_start(path, &(ab_trace_options){sizeof(ab_trace_options), SIZE_MAX}),
                 AB_INVALID_ARGUMENT, "to 1073741824");
    assert_fails(ab_trace_start("/no/such/folder", NULL), AB_IO_ERROR, "/no/such/folder: No such file");
    assert_fails(ab_trace_start("/dev/full", NULL), AB_IO_ERROR, "No space left");
    assert_true(unlink(path) == 0 && mkfifo(path, 0600) == 0);
    assert_fails(ab_trace_start(path, NULL), AB_IO_ERROR, "must be a file");
    assert_int_equal(unlink(path), 0);

    assert_ok(ab_trace_start(path, NULL));
    assert_fails(ab_trace_start(path, NULL), AB_INVALID_ARGUMENT, "already running");
    assert_ok(ab_trace_stop(NULL));
    assert_int_equal(count_requests(), 0);
}

static void a_disk_that_fills_up_ends_the_trace_with_an_error(void **state) {
    (void)state;
    assert_ok(ab_trace_start(path, NULL));
    for (int i = 0; i < 30; i++)
        assert_true(run_once());
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, before.rlim_max});
    ab_status status = ab_trace_stop(NULL);
    setrlimit(RLIMIT_FSIZE, &before);
    assert_fails(status, AB_IO_ERROR, "File too large");
    assert_ok(ab_trace_start(path, NULL));
    assert_ok(ab_trace_stop(NULL));
}

static size_t count_steps(const ab_profile *profile) {
    size_t count = 0;
    for (const ab_step_time *step; (step = ab_profile_step(profile, count)); count++)
        assert_true(step->size == sizeof *step && step->runs > 0 && step->nanoseconds >= 0);
    return count;
}

static void a_profile_changes_no_result_and_outlives_its_model(void **state) {
    (void)state;
    ab_model *own = load_model(device, BLOCK, NULL);
    ab_tensor *before = NULL, *after = NULL;
    ab_profile *profile;
    assert_ok(run_x(own, x, &before));
    assert_fails(ab_model_profile(own, &(ab_input){"x", x}, 1, 0, &profile), AB_INVALID_ARGUMENT, "rounds");
    assert_fails(ab_model_profile(own, &(ab_input){"w", x}, 1, 1, &profile), AB_INVALID_ARGUMENT, "'w'");
    assert_null(profile);
    assert_ok(ab_model_profile(own, &(ab_input){"x", x}, 1, 2, &profile));
    assert_ok(run_x(own, x, &after));
    assert_true(same_bits(before, after));
    ab_stats stats = AB_STATS_INIT;
    ab_model_stats(own, &stats);
    assert_int_equal(stats.requests, 2);
    ab_model_release(own);

    int attentions = 0;
    for (size_t i = 0, count = count_steps(profile); i < count; i++)
        attentions += strcmp(ab_profile_step(profile, i)->kind, "attention") == 0;
    assert_int_equal(attentions, 1);
    ab_profile_release(profile);
    release_tensors(before, after);
}

static void any_failure_in_a_trace_or_a_profile_is_survived(void **state) {
    (void)state;
    ab_profile *profile;
    assert_ok(ab_model_profile(model, &(ab_input){"x", x}, 1, 1, &profile));
    size_t steps = count_steps(profile);
    ab_profile_release(profile);
    bool fired = true;
    for (long nth = 1; fired; nth++) {
        ab_fault_arm(nth, false);
        bool tracing = ab_trace_start(path, &(ab_trace_options){sizeof(ab_trace_options), 4096}) == AB_OK;
        ab_status status = ab_model_profile(model, &(ab_input){"x", x}, 1, 1, &profile);
        assert_true(tracing == (ab_trace_stop(NULL) == AB_OK));
        fired = ab_fault_fired();
        ab_fault_arm(0, false);
        assert_true(status == AB_OK ? count_steps(profile) == steps : fired && !profile);
        ab_profile_release(profile);
    }
    assert_true(run_once());
}

static void mending_keeps_exactly_what_is_utf8(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"a\"\xC3\xA9\xE2\x82\xAC\xF4\x8F\xBF\xBF", "a\"\xC3\xA9\xE2\x82\xAC\xF4\x8F\xBF\xBF"},
        {"\xC0\x80 \xE0\x9F\xBF \xF0\x8F\xBF\xBF", "?? ??? ????"}, // overlong
        {"\xED\xA0\x80 \xF4\x90\x80\x80 \xFF", "??? ???? ?"},
        {"\n\xC2\x85\x80\xE2\x82", "??????"},
    };
    for (size_t i = 0; i < AB_COUNT_OF(cases); i++) {
        char text[32];
        snprintf(text, sizeof text, "%s", cases[i][0]);
        ab_text_mend(text);
        assert_string_equal(text, cases[i][1]);
    }
}

#define WITH_MODEL(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        WITH_MODEL(each_stream_has_a_track_of_its_launches),
        WITH_MODEL(a_full_ring_keeps_the_latest_events),
        WITH_MODEL(traces_start_and_stop_beside_requests_and_each_other),
        WITH_MODEL(a_child_leaves_its_parents_trace_alone),
        cmocka_unit_test(misuse_and_bad_paths_are_refused),
        WITH_MODEL(a_disk_that_fills_up_ends_the_trace_with_an_error),
        WITH_MODEL(a_profile_changes_no_result_and_outlives_its_model),
        WITH_MODEL(any_failure_in_a_trace_or_a_profile_is_survived),
        cmocka_unit_test(mending_keeps_exactly_what_is_utf8),
    };
    close(mkstemp(path));
    int outcome = RUN_ON_BACKEND(tests, argc, argv);
    unlink(path);
    return outcome;
}
