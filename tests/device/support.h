// What the device layer's tests share.
#ifndef AB_TESTS_DEVICE_SUPPORT_H
#define AB_TESTS_DEVICE_SUPPORT_H

#include <abreast/abreast.h>

#include "device/chosen_backend.h"
#include "device/faulty_backend.h"
#include "testing.h"

#define LONG_WAIT AB_MILLISECONDS(60000) // for what must happen
#define SHORT_WAIT AB_MILLISECONDS(20)   // for what must not

// Checks for any thread. cmocka's own work only on the one that runs the test.
#define CHECK(condition) ((condition) ? (void)0 : check_failed(#condition, __FILE__, __LINE__))
#define CHECK_OK(call) CHECK((call) == AB_OK)
_Noreturn void check_failed(const char *condition, const char *file, int line);

// Polls, for what no call waits for.
#define EVENTUALLY(condition)                                                                                \
    for (ab_time give_up = ab_clock_after(LONG_WAIT); !(condition); ab_clock_sleep(AB_MILLISECONDS(1)))      \
    CHECK(ab_clock_now() < give_up)

// A test that must leave no object behind, in the library or in the wrapped back end.
#define LEAKLESS_TEST(test) cmocka_unit_test_setup_teardown(test, start_tracking, check_nothing_left)
int start_tracking(void **state);
int check_nothing_left(void **state);

// A test without the tracker, whose lock would order its threads and so hide their races from the sanitizer.
#define UNTRACKED_TEST(test) cmocka_unit_test_setup(test, stop_tracking)
int stop_tracking(void **state);

// Private devices. A faulty one hides its device memory from the host.
ab_device *open_real(ab_device_options options);
ab_device *open_faulty(ab_device_options options);
#define DEFAULTS ((ab_device_options){0})

ab_stream acquire(ab_device *device);
ab_memory_stats memory_stats(ab_device *device, ab_memory memory);

// A vector of int32 that holds seed, seed + 1, ...; and whether a tensor does. Both work in any memory.
ab_tensor *make_vector(ab_device *device, ab_memory memory, int64_t count, int32_t seed);
bool holds(const ab_tensor *tensor, int32_t seed);

// Runs `body` on `count` threads that start together, and joins them.
void run_threads(int count, void (*body)(int index, void *context), void *context);

#endif
