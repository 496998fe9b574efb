#include "check/supervisor.h"

#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

#include "check/accuracy.h"
#include "check/checks.h"
#include "check/child.h"
#include "common/console.h"

#define ROW "%-25s %-8s %-8s %-10s %s"

static const char *const outcome_names[CLI_OUTCOME_COUNT] = {
    [CLI_PASSED] = "ok",     [CLI_FELL_BACK] = "fell back", [CLI_WRONG] = "WRONG",
    [CLI_FAILED] = "FAILED", [CLI_CRASHED] = "CRASHED",     [CLI_HUNG] = "HUNG",
};

typedef struct supervisor {
    const char *device_name;
    int seconds;
    cli_child worker;
    int counts[CLI_OUTCOME_COUNT]; // of the checks that have run
} supervisor;

static void print_row(const char *name, ab_dtype dtype, const cli_result *result) {
    char error[16] = "", row[1024];
    if (result->has_error)
        snprintf(error, sizeof error, "%.1e", result->error);
    snprintf(row, sizeof row, ROW, name, dtype ? ab_dtype_name(dtype) : "", error,
             outcome_names[result->outcome], result->note);
    size_t length = strlen(row);
    while (length > 0 && row[length - 1] == ' ')
        length--;
    ab_cli_print("%.*s", (int)length, row);
}

static void print_heading(const cli_result *device, const cli_result *reference) {
    ab_cli_print("device     %s", device->note);
    ab_cli_print("reference  %s, in float32", reference->note);
    ab_cli_print(
        "error      the largest difference over the largest value; up to %.0e passes, or %.0e in float16",
        ab_cli_tolerance(AB_FLOAT32), ab_cli_tolerance(AB_FLOAT16));
    if (strncmp(device->note, "cpu", strlen("cpu")) == 0)
        ab_cli_print(
            "note       both sides are built from one source, so this tests the processor's instructions and "
            "threads, not the algorithms");
    ab_cli_print("%s", "");
    ab_cli_print(ROW, "check", "type", "error", "outcome", "detail");
}

// Returns whether the worker has opened its devices, and is running check `number`.
static bool start_worker(supervisor *self, int number) {
    if (!ab_cli_child_start(&self->worker, self->device_name, number, self->seconds))
        return false;
    cli_result reference = ab_cli_child_receive(&self->worker);
    if (reference.outcome != CLI_PASSED) {
        print_row("opening the reference", AB_DTYPE_NONE, &reference);
        return false;
    }
    cli_result device = ab_cli_child_receive(&self->worker);
    if (device.outcome != CLI_PASSED)
        print_row("opening the device", AB_DTYPE_NONE, &device);
    else if (number == 1)
        print_heading(&device, &reference);
    return device.outcome == CLI_PASSED;
}

// A new worker takes over after a failure or a crash. A hang ends the run, because each further check could
// take as long.
static void run_checks(supervisor *self) {
    for (int number = 1; number <= ab_cli_check_count() && !self->counts[CLI_HUNG]; number++) {
        if (!self->worker.id && !start_worker(self, number))
            return;
        cli_check check = ab_cli_check_numbered(number);
        cli_result result = ab_cli_child_receive(&self->worker);
        if (check.kind == CLI_EXIT && result.outcome == CLI_PASSED)
            result = ab_cli_child_finish(&self->worker);
        print_row(check.name, check.dtype, &result);
        self->counts[result.outcome]++;
        if (result.outcome == CLI_FAILED)
            ab_cli_child_finish(&self->worker);
    }
}

static bool print_verdict(const int *counts) {
    int all = ab_cli_check_count(), passed = counts[CLI_PASSED] + counts[CLI_FELL_BACK], run = 0;
    for (int outcome = 0; outcome < CLI_OUTCOME_COUNT; outcome++)
        run += counts[outcome];
    ab_cli_print("%s", "");
    ab_cli_print("%s: of %d checks, %d passed, %d fell back to the CPU, %d failed and %d did not run",
                 passed == all ? "PASSED" : "FAILED", all, counts[CLI_PASSED], counts[CLI_FELL_BACK],
                 run - passed, all - run);
    return passed == all;
}

bool ab_cli_check_supervise(const char *device_name, int seconds) {
    ab_cli_print("abreast %s", ab_version());
    struct utsname system;
    if (uname(&system) >= 0)
        ab_cli_print("system     %s %s, %s", system.sysname, system.release, system.machine);
    supervisor self = {.device_name = device_name, .seconds = seconds};
    run_checks(&self);
    if (self.worker.id)
        ab_cli_child_finish(&self.worker);
    return print_verdict(self.counts);
}
