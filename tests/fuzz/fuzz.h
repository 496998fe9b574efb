// libFuzzer's entry point, which each target defines.
#ifndef AB_TESTS_FUZZ_H
#define AB_TESTS_FUZZ_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static inline void require(bool condition) {
    if (!condition)
        abort();
}

#endif
