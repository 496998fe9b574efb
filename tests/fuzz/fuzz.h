// libFuzzer's entry point, which each target defines.
#ifndef AB_TESTS_FUZZ_H
#define AB_TESTS_FUZZ_H

#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

#endif
