#define _GNU_SOURCE
#include "os/clock.h"

#include <errno.h>
#include <time.h>

#include "os/platform.h"

enum { BILLION = 1000000000 };

ab_time ab_clock_now(void) {
    struct timespec now;
    clock_gettime(ab_platform_clock, &now);
    return (ab_time)now.tv_sec * BILLION + now.tv_nsec;
}

ab_time ab_clock_after(int64_t timeout) {
    ab_time deadline;
    return __builtin_add_overflow(ab_clock_now(), timeout, &deadline) ? AB_NEVER : deadline;
}

struct timespec ab_timespec(int64_t nanoseconds) {
    return nanoseconds < 0 ? (struct timespec){0, 0}
                           : (struct timespec){nanoseconds / BILLION, nanoseconds % BILLION};
}

void ab_clock_sleep(int64_t nanoseconds) {
    struct timespec left = ab_timespec(nanoseconds);
    while (nanosleep(&left, &left) != 0 && errno == EINTR) {
    }
}
