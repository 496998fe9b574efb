// The self-test's worker: the child process that opens the device and runs the checks.
#ifndef ABREAST_CLI_CHECK_WORKER_H
#define ABREAST_CLI_CHECK_WORKER_H

#include <stdbool.h>

// The worker writes a cli_result here for opening the reference, one for opening the device, and one for each
// check. Standard output would not do, because drivers print.
enum { CLI_RESULTS_DESCRIPTOR = 3 };

// Runs the checks from number `first` on, and returns whether it reached the end. It stops after a call
// fails, since the device may be lost. The last check leaves threads running, so the process must then exit.
bool ab_cli_check_work(const char *device_name, int first);

#endif
