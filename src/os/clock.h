// Monotonic time.
#ifndef AB_OS_CLOCK_H
#define AB_OS_CLOCK_H

#include <stdint.h>
#include <time.h>

// A point on the monotonic clock, in nanoseconds.
typedef int64_t ab_time;
#define AB_NEVER ((ab_time)INT64_MAX)

ab_time ab_clock_now(void);

// The time `timeout` nanoseconds from now; AB_NEVER if that is out of range.
ab_time ab_clock_after(int64_t timeout);

// What is negative becomes zero.
struct timespec ab_timespec(int64_t nanoseconds);

void ab_clock_sleep(int64_t nanoseconds);

#endif
