// The back end that a test program runs on. The first argument names it, and the second may be a pattern of
// tests.
#ifndef AB_TESTS_DEVICE_CHOSEN_BACKEND_H
#define AB_TESTS_DEVICE_CHOSEN_BACKEND_H

#include <stddef.h>

extern const char *backend_name; // "cpu" if there is no argument

// Returns 0 if the device is there, else the exit status. It leaves the device closed.
int choose_backend(int argc, char **argv);

// Chooses, and runs the tests with the device held open, so that a GPU's context is built only once.
#define RUN_ON_BACKEND(tests, argc, argv) run_on_backend((tests), AB_COUNT_OF(tests), (argc), (argv))
struct CMUnitTest;
int run_on_backend(const struct CMUnitTest *tests, size_t count, int argc, char **argv);

#endif
