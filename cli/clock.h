// The monotonic clock, in nanoseconds.
#ifndef ABREAST_CLI_CLOCK_H
#define ABREAST_CLI_CLOCK_H

#include <stdint.h>
#include <time.h>

#define AB_CLI_SECOND INT64_C(1000000000)

static inline int64_t ab_cli_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * AB_CLI_SECOND + now.tv_nsec;
}

#endif
