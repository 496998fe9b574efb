// The tests, and how they report. A test holds many cases; one that fails prints a line, and the test goes
// on.
#ifndef AB_CONFORMANCE_SUITE_H
#define AB_CONFORMANCE_SUITE_H

#include "base/dtype.h"
#include "base/status.h"
#include "testing.h"

typedef struct test {
    const char *name;
    void (*body)(void);
} test;
#define TEST(body)                                                                                           \
    { #body, body }

// Each list ends with an empty entry.
extern const test stream_tests[], move_tests[], elementwise_tests[], matmul_tests[], window_tests[],
    attention_tests[], fold_tests[], packed_tests[], order_tests[], scan_tests[], layer_tests[],
    transfer_tests[], launch_tests[], float32_tests[], paged_tests[], fusion_tests[], quantized_tests[];

// Names the case that is running, in case it fails, crashes or hangs.
void case_begin(ab_dtype dtype, const char *description);
void case_fail(const char *format, ...) AB_PRINTF(1);
void case_end(void);
// The back end need not run this case, and does not. A test with no other cases is reported as skipped.
void case_decline(void);

// Fails the running test, which goes on.
#define EXPECT(condition)                                                                                    \
    ((condition) ? (void)0 : case_fail("%s:%d: expected %s", __func__, __LINE__, #condition))

// Zeroed memory that does not pass through the library's fault points. Free it with `free`.
void *allocate(size_t count, size_t size);

#endif
