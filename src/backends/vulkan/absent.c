// What stands for the Vulkan back end in a build without it.
#include "device/backend.h"

static ab_status open_absent(int ordinal, int threads, ab_driver_info *info, ab_driver **driver) {
    (void)ordinal, (void)threads, (void)info, (void)driver;
    return AB_FAIL(AB_UNAVAILABLE,
                   "this build of Abreast has no Vulkan back end. Build it again with glslang and "
                   "Vulkan's headers installed (glslang-tools and libvulkan-dev), and ABREAST_VULKAN=ON.");
}

const ab_backend ab_vulkan_backend = {.name = "vulkan", .open = open_absent};
