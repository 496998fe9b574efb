// What stands for the CUDA back end in a build without it.
#include "device/backend.h"

static ab_status open_absent(int ordinal, int threads, ab_driver_info *info, ab_driver **driver) {
    (void)ordinal, (void)threads, (void)info, (void)driver;
    return AB_FAIL(AB_UNAVAILABLE,
                   "this build of Abreast has no CUDA back end. Build it again with nvcc 12.3 "
                   "or later on the PATH, and ABREAST_CUDA=ON.");
}

const ab_backend ab_cuda_backend = {.name = "cuda", .open = open_absent};
