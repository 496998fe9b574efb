// abreast doctor --check: prints the self-test's report. The checks run in a worker process, so that a driver
// that crashes or hangs cannot take the report with it.
#ifndef ABREAST_CLI_CHECK_SUPERVISOR_H
#define ABREAST_CLI_CHECK_SUPERVISOR_H

#include <stdbool.h>

// Returns whether every check passed. One that takes more than `seconds` has hung.
bool ab_cli_check_supervise(const char *device_name, int seconds);

#endif
