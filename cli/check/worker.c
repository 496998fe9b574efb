#include "check/worker.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "check/accuracy.h"
#include "check/checks.h"

typedef struct worker {
    const char *device_name;
    ab_device *device, *reference;
} worker;

static bool send_result(const cli_result *result) {
    return write(CLI_RESULTS_DESCRIPTOR, result, sizeof *result) == (ssize_t)sizeof *result;
}

static bool open_and_describe(const char *name, const ab_device_options *options, ab_device **device) {
    cli_result result = {0};
    if (ab_cli_expect_ok(&result, ab_device_open(name, options, device)))
        ab_cli_conclude(&result, CLI_PASSED, "%s (%s)", ab_device_name(*device),
                        ab_device_description(*device));
    return send_result(&result) && result.outcome == CLI_PASSED;
}

// The portable kernels on one core use neither the processor's vector instructions nor the thread pool, so
// they can stand as the reference for the CPU too.
// NOLINTBEGIN(concurrency-mt-unsafe): the process has no other thread yet
static bool open_reference(ab_device **reference) {
    static const char variable[] = "ABREAST_CPU_ISA";
    const char *given = getenv(variable);
    char *kept = strdup(given ? given : "");
    ab_device_options options = AB_DEVICE_OPTIONS_INIT;
    options.threads = 1;
    bool opened = kept && setenv(variable, "portable", 1) == 0 &&
                  open_and_describe("cpu", &options, reference) && setenv(variable, kept, 1) == 0;
    free(kept);
    return opened;
}
// NOLINTEND(concurrency-mt-unsafe)

static void reopen(worker *self, cli_result *result) {
    ab_device_release(self->device);
    self->device = NULL;
    if (ab_cli_expect_ok(result, ab_device_open(self->device_name, NULL, &self->device)))
        ab_cli_check_accuracy(&ab_cli_threaded_case, AB_FLOAT32, self->device, self->reference, result);
}

static cli_result run(worker *self, cli_check check) {
    cli_result result = {0};
    switch (check.kind) {
    case CLI_ACCURACY:
        ab_cli_check_accuracy(check.spec, check.dtype, self->device, self->reference, &result);
        break;
    case CLI_THREADS: ab_cli_check_threads(self->device, check.traffic, &result); break;
    case CLI_REOPENING: reopen(self, &result); break;
    case CLI_EXIT: ab_cli_leave_threads_running(self->device, &result); break;
    }
    return result;
}

bool ab_cli_check_work(const char *device_name, int first) {
    worker self = {.device_name = device_name};
    bool goes_on = open_reference(&self.reference) && open_and_describe(device_name, NULL, &self.device);
    for (int number = first; goes_on && number <= ab_cli_check_count(); number++) {
        cli_result result = run(&self, ab_cli_check_numbered(number));
        goes_on = send_result(&result) && result.outcome != CLI_FAILED;
    }
    ab_device_release(self.device);
    ab_device_release(self.reference);
    return goes_on;
}
