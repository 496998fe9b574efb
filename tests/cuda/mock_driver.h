// A stand-in for libcuda.so.1 that counts what is made and can fail on request. Of the kernels it runs only
// the two that make transfers. Not thread-safe.
#ifndef AB_TESTS_CUDA_MOCK_DRIVER_H
#define AB_TESTS_CUDA_MOCK_DRIVER_H

#include "backends/cuda/api.h"

typedef struct mock_driver {
    // What it pretends to be.
    int version, devices, major;
    bool is_stub;
    const char *lacks; // a function's name
    CUresult init_result;
    long failing_call; // counted from 1, among those that make something or enqueue work
    CUresult failure;
    bool kernels_fault; // they never end, and the streams report an illegal address

    // What it has seen.
    long calls, fallible_calls, objects, context_depth, calls_outside_context;
    long copies, kernel_launches, graph_launches, early_starts;
} mock_driver;

__attribute__((visibility("default"))) extern mock_driver mock;

#endif
