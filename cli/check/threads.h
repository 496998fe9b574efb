// Runs one model from many threads, and compares each result's bits with those of the same request run alone.
#ifndef ABREAST_CLI_CHECK_THREADS_H
#define ABREAST_CLI_CHECK_THREADS_H

#include "check/result.h"

typedef struct cli_traffic {
    int rounds;     // each has new threads, which exit at its end
    int iterations; // the requests from each thread
    bool merges;
} cli_traffic;

void ab_cli_check_threads(ab_device *device, cli_traffic traffic, cli_result *result);

// Starts threads that run requests for as long as the process lasts, and returns once each has run one.
void ab_cli_leave_threads_running(ab_device *device, cli_result *result);

#endif
