// An opened GPU: its context, its kernels, its memory, and the handling of the driver's errors.
#ifndef AB_CUDA_CONTEXT_H
#define AB_CUDA_CONTEXT_H

#include "backends/cuda/driver/chip.h"
#include "os/atomic.h"

// Only `sticky_error` changes once the device is open.
typedef struct ab_cuda_driver {
    ab_cuda_api api;
    CUdevice device;
    CUcontext context;        // the primary one, which other libraries in the process share
    unsigned fork_generation; // a child of fork inherits the handles, but may not use them
    ab_cuda_chip chip;
    CUmodule modules[AB_IMAGE_COUNT];
    CUfunction kernels[AB_KERNEL_COUNT];
    atomic_int
        sticky_error; // the first error that made the context useless; relaxed, as it publishes nothing else
} ab_cuda_driver;

static inline ab_cuda_driver *ab_cuda_driver_of(ab_driver *driver) {
    return (ab_cuda_driver *)driver;
}

// Makes the context current until `ab_cuda_leave`. It fails after a sticky error, in a forked child, and
// while the process exits.
ab_status ab_cuda_enter(ab_cuda_driver *cuda);
// Like `ab_cuda_enter`, for calls that destroy: it ignores sticky errors, and sets no error message.
bool ab_cuda_enter_quietly(ab_cuda_driver *cuda);
void ab_cuda_leave(ab_cuda_driver *cuda);

// Turns the result of the driver's `function` into a status, and remembers a sticky error.
ab_status ab_cuda_check(ab_cuda_driver *cuda, const char *function, CUresult result);
#define AB_CUDA_CALL(cuda, function, ...)                                                                    \
    ab_cuda_check((cuda), "cu" #function, (cuda)->api.function(__VA_ARGS__))

// Returns the status of one call, made inside the context.
#define AB_CUDA_RETURN_CALL(cuda, function, ...)                                                             \
    do {                                                                                                     \
        AB_TRY(ab_cuda_enter(cuda));                                                                         \
        ab_status call_status_ = AB_CUDA_CALL(cuda, function, __VA_ARGS__);                                  \
        ab_cuda_leave(cuda);                                                                                 \
        return call_status_;                                                                                 \
    } while (0)

// With unified virtual addressing, one address serves for both host and device memory.
static inline uint64_t ab_cuda_address(ab_place place) {
    return place.handle ? place.handle + place.offset : (uint64_t)(uintptr_t)place.host;
}

// The back end's functions that implement device/backend.h are described there.
ab_status ab_cuda_open(int ordinal, int threads, ab_driver_info *info, ab_driver **driver);
void ab_cuda_close(ab_driver *driver);
ab_status ab_cuda_health(ab_driver *driver);
ab_status ab_cuda_buffer_create(ab_driver *driver, ab_memory memory, size_t size, ab_buffer *buffer);
void ab_cuda_buffer_destroy(ab_driver *driver, ab_memory memory, const ab_buffer *buffer);

#endif
