// What a GPU allows, and which of the build's code it runs. Every choice of a kernel is made from this.
#ifndef AB_CUDA_CHIP_H
#define AB_CUDA_CHIP_H

#include "backends/cuda/driver/api.h"
#include "backends/cuda/kernels/catalog.h"
#include "device/backend.h"

typedef struct ab_cuda_chip {
    ab_cuda_target target;
    int multiprocessors;
    bool clusters;
    bool fast_tf32;   // Three TF32 products take less time than one of FMAs, which only the largest chips
                      // manage.
    bool float8;      // The tensor cores multiply FP8.
    int shared_bytes; // The most that a block can opt in to, static and dynamic together.
    int static_shared_bytes[AB_KERNEL_COUNT]; // These are filled in as the kernels are loaded.
} ab_cuda_chip;

// Whether a kernel may start before its predecessor has ended (programmatic dependent launch).
static inline bool ab_cuda_has_pdl(const ab_cuda_chip *chip) {
    return chip->target >= AB_TARGET_SM90;
}

static inline bool ab_cuda_has_kernel(const ab_cuda_chip *chip, ab_cuda_kernel kernel) {
    ab_cuda_image image;
    return ab_cuda_kernel_name(kernel, chip->target, &image) != NULL;
}

static inline int ab_cuda_dynamic_shared_limit(const ab_cuda_chip *chip, ab_cuda_kernel kernel) {
    return chip->shared_bytes - chip->static_shared_bytes[kernel];
}

// Asks the driver about `device`, and writes its name to `info`. If ABREAST_CUDA_ARCH names a family, the
// chip gets that family's code and no more than its limits, so that one GPU can test the paths of the others.
ab_status ab_cuda_inspect_chip(const ab_cuda_api *api, CUdevice device, ab_cuda_chip *chip,
                               ab_driver_info *info);

#endif
