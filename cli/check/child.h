// The worker's process, as the supervisor sees it.
#ifndef ABREAST_CLI_CHECK_CHILD_H
#define ABREAST_CLI_CHECK_CHILD_H

#include <sys/types.h>

#include "check/result.h"

typedef struct cli_child {
    pid_t id; // 0 once it has ended
    int results;
    int seconds; // the longest wait for it
} cli_child;

// Starts a worker at check number `first`.
bool ab_cli_child_start(cli_child *child, const char *device_name, int first, int seconds);

// Waits for the next result. A worker that crashes or hangs instead has that for its result, and has ended.
cli_result ab_cli_child_receive(cli_child *child);

// Waits for it to exit, and kills it if it does not. The result has passed if its status was 0.
cli_result ab_cli_child_finish(cli_child *child);

#endif
