// The conformance suite: what every back end must do, seen through backend.h alone.
//
//     [ABREAST_SEED=N] test_conformance BACKEND [PART_OF_A_TEST_NAME ...]
//
// The tests run in a child process. If one crashes, hangs or ruins the device, its case is named and a new
// child goes on with the next test, so that a single run shows every fault.
#define _GNU_SOURCE
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "device.h"
#include "os/system.h"
#include "random.h"

enum { MAX_TESTS = 256, LINES_PER_TYPE = 2, LINES_PER_TEST = 6, PATIENCE_SECONDS = 45, EXIT_USAGE = 2 };

// Shared with the child, and read by the parent only once the child has ended.
static struct progress {
    size_t finished, failed, skipped; // tests
    long cases;
    bool in_test;
    char description[1024]; // of the running case; empty between cases
} * progress;

// The running test's.
static struct tally {
    ab_dtype dtype;
    int cases, declined, failures, lines, lines_by_type[AB_BFLOAT16 + 1];
} tally;

static const test *chosen[MAX_TESTS];
static size_t chosen_count;
static uint64_t seed = 1;

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    require(memory, "out of memory");
    return memory;
}

void case_begin(ab_dtype dtype, const char *description) {
    snprintf(progress->description, sizeof progress->description, "%s", description);
    progress->cases++;
    tally.cases++;
    tally.dtype = dtype;
    alarm(PATIENCE_SECONDS);
}

void case_fail(const char *format, ...) {
    tally.failures++;
    if (tally.lines == LINES_PER_TEST || tally.lines_by_type[tally.dtype] == LINES_PER_TYPE)
        return;
    tally.lines++;
    tally.lines_by_type[tally.dtype]++;
    printf("FAIL %s: ", progress->description);
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
}

void case_end(void) {
    progress->description[0] = '\0';
}

void case_decline(void) {
    tally.declined++;
}

// cmocka would catch these, and so hide a crash from a sanitizer and from the parent.
static const int crash_signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
static struct sigaction crash_actions[AB_COUNT_OF(crash_signals)];

static void run_one(void **state) {
    for (size_t i = 0; i < AB_COUNT_OF(crash_signals); i++)
        sigaction(crash_signals[i], &crash_actions[i], NULL);
    const test *current = *state;
    tally = (struct tally){0};
    progress->in_test = true;
    random_start(seed, current->name);
    alarm(PATIENCE_SECONDS);
    current->body();
    progress->in_test = false;
    progress->finished++;
    progress->failed += tally.failures > 0;
    require(tally.failures == 0, "%d failures in %d cases", tally.failures, tally.cases);
    if (tally.declined > 0 && tally.cases == 0) {
        progress->skipped++;
        skip();
    }
}

// A test that was cut short may have left work on the device, so this process cannot be trusted further.
static int leave_if_cut_short(void **state) {
    (void)state;
    if (progress->in_test)
        _exit(EXIT_FAILURE);
    return 0;
}

static int run_remaining_tests(const ab_backend *tested) {
    int status = device_open(tested);
    if (status != EXIT_SUCCESS)
        return status;
    for (size_t i = 0; i < AB_COUNT_OF(crash_signals); i++)
        sigaction(crash_signals[i], NULL, &crash_actions[i]);
    struct CMUnitTest tests[MAX_TESTS];
    size_t count = 0;
    for (size_t i = progress->finished; i < chosen_count; i++)
        tests[count++] =
            (struct CMUnitTest){chosen[i]->name, run_one, NULL, leave_if_cut_short, (void *)chosen[i]};
    int failures = _cmocka_run_group_tests("conformance", tests, count, NULL, NULL);
    device_close();
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}

static void report_cut_short(int status) {
    const char *cause = "stopped";
    if (WIFSIGNALED(status))
        cause = WTERMSIG(status) == SIGALRM ? "hung" : "crashed";
    printf("FAIL %s %s: %s\n", chosen[progress->finished]->name, cause, progress->description);
    progress->finished++;
    progress->failed++;
    progress->in_test = false;
    case_end();
}

// Returns in the parent and in each child.
static int supervise(const ab_backend *tested) {
    int status = 0;
    while (progress->finished < chosen_count) {
        pid_t child = fork();
        if (child == 0)
            return run_remaining_tests(tested);
        if (child < 0 || waitpid(child, &status, 0) != child)
            return EXIT_FAILURE;
        if (!progress->in_test)
            break;
        report_cut_short(status);
    }
    if (progress->finished == 0 && WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SKIPPED)
        return EXIT_SKIPPED;
    printf("%zu of %zu tests passed, with %ld cases, and %zu were skipped; ABREAST_SEED=%" PRIu64 "\n",
           progress->finished - progress->failed - progress->skipped, chosen_count, progress->cases,
           progress->skipped, seed);
    return status == 0 && progress->failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

static bool is_asked_for(const char *name, char **filters, int filter_count) {
    for (int i = 0; i < filter_count; i++)
        if (strstr(name, filters[i]))
            return true;
    return filter_count == 0;
}

static void choose_tests(char **filters, int filter_count) {
    const test *const lists[] = {
        stream_tests, move_tests,    elementwise_tests, matmul_tests, window_tests,   attention_tests,
        fold_tests,   packed_tests,  order_tests,       scan_tests,   layer_tests,    transfer_tests,
        launch_tests, float32_tests, paged_tests,       fusion_tests, quantized_tests};
    for (size_t i = 0; i < AB_COUNT_OF(lists); i++)
        for (const test *entry = lists[i]; entry->name; entry++)
            if (is_asked_for(entry->name, filters, filter_count)) {
                require(chosen_count < MAX_TESTS, "too many tests");
                chosen[chosen_count++] = entry;
            }
}

static const ab_backend *find_backend(const char *name) {
    const ab_backend *const backends[] = {&ab_cpu_backend, &ab_cuda_backend, &ab_vulkan_backend};
    for (size_t i = 0; i < AB_COUNT_OF(backends); i++)
        if (strcmp(backends[i]->name, name) == 0)
            return backends[i];
    return NULL;
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    const ab_backend *tested = argc >= 2 ? find_backend(argv[1]) : NULL;
    if (tested)
        choose_tests(argv + 2, argc - 2);
    if (!tested || chosen_count == 0) {
        fputs("usage: [ABREAST_SEED=N] test_conformance cpu|cuda|vulkan [PART_OF_A_TEST_NAME ...]\n", stderr);
        return EXIT_USAGE;
    }
    const char *given_seed = ab_environment("ABREAST_SEED");
    if (given_seed)
        seed = strtoull(given_seed, NULL, 0);
    progress = mmap(NULL, sizeof *progress, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return progress == MAP_FAILED ? EXIT_FAILURE : supervise(tested);
}
