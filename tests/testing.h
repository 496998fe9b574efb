// cmocka, with the headers that it needs first, and checks on statuses.
#ifndef AB_TESTS_TESTING_H
#define AB_TESTS_TESTING_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include <abreast/status.h>

enum { EXIT_SKIPPED = 77 };

#ifndef AB_SANITIZED
#define AB_SANITIZED 0
#endif

static inline bool is_validated(void) {
    return getenv("VK_INSTANCE_LAYERS") != NULL; // NOLINT(concurrency-mt-unsafe): no test sets it
}

// Under a sanitizer or Vulkan's validation layer, tests that are about sheer numbers make fewer runs.
static inline bool runs_are_watched(void) {
    return AB_SANITIZED || is_validated();
}

// cmocka's failures do not return, but do not say so; the abort tells the compiler and the analyser.
#define require(condition, ...)                                                                              \
    do {                                                                                                     \
        if (!(condition)) {                                                                                  \
            fail_msg(__VA_ARGS__);                                                                           \
            abort();                                                                                         \
        }                                                                                                    \
    } while (0)

#define assert_ok(call) require((call) == AB_OK, "%s: %s", #call, ab_error_message())

// The call fails with this status, and its message contains this text.
#define assert_fails(call, status, text)                                                                     \
    do {                                                                                                     \
        assert_int_equal((call), (status));                                                                  \
        require(strstr(ab_error_message(), (text)), "\"%s\" lacks \"%s\"", ab_error_message(), (text));      \
    } while (0)

#endif
