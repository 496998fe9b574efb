#define _POSIX_C_SOURCE 200809L
#include "os/clock.h"

#include <errno.h>
#include <time.h>

enum { BILLION = 1000000000 };

ab_time ab_clock_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (ab_time)now.tv_sec * BILLION + now.tv_nsec;
}

ab_time ab_clock_after(int64_t timeout) {
    ab_time deadline;
    return __builtin_add_overflow(ab_clock_now(), timeout, &deadline) ? AB_NEVER : deadline;
}

void ab_clock_sleep(int64_t nanoseconds) {
    struct timespec left = {nanoseconds / BILLION, nanoseconds % BILLION};
    while (nanosleep(&left, &left) != 0 && errno == EINTR) {
    }
}
