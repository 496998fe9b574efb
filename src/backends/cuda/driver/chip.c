#include "backends/cuda/driver/chip.h"

#include <stdio.h>
#include <string.h>

#include "os/system.h"

#define ARCH_VARIABLE "ABREAST_CUDA_ARCH"

// A capability is the number in a name such as sm_86.
enum { TURING = 75, AMPERE = 80, ADA = 89, HOPPER = 90, BLACKWELL = 100 };

enum { LANES = 4 };

typedef struct family {
    const char *name;
    int capability, shared_kilobytes;
} family;

// Only ARCH_VARIABLE uses this table. A real chip's limits come from its driver.
static const family families[] = {{"sm_75", 75, 64},    {"sm_80", 80, 163}, {"sm_86", 86, 99},
                                  {"sm_87", 87, 163},   {"sm_89", 89, 99},  {"sm_90", 90, 227},
                                  {"sm_100", 100, 227}, {"sm_120", 120, 99}};

static ab_cuda_target target_for(int capability) {
    if (capability < HOPPER)
        return capability < AMPERE ? AB_TARGET_SM75 : AB_TARGET_SM80;
    return capability == HOPPER ? AB_TARGET_SM90A : AB_TARGET_SM90;
}

static bool can_run(int capability, ab_cuda_target target) {
    return target == AB_TARGET_SM90A ? capability == HOPPER : target <= target_for(capability);
}

// The A100, the H100 and the B200 with its successors have eight or more times their rate of FMAs in TF32.
// The other chips have at most twice.
static bool has_fast_tf32(int capability) {
    return capability == AMPERE || capability == HOPPER || capability / 10 == BLACKWELL / 10;
}

// An older toolkit cannot compile the instruction.
static bool has_float8(int capability) {
    return capability >= ADA && CUDA_VERSION >= 12040;
}

static ab_status imitate(const char *name, int capability, ab_cuda_chip *chip, ab_driver_info *info) {
    const family *wanted = NULL;
    for (size_t i = 0; i < AB_COUNT_OF(families); i++)
        if (strcmp(families[i].name, name) == 0)
            wanted = &families[i];
    if (!wanted)
        return AB_FAIL(AB_INVALID_ARGUMENT,
                       ARCH_VARIABLE
                       " is \"%.32s\". Unset it, or use sm_75, sm_80, sm_86, sm_87, sm_89, sm_90, "
                       "sm_100 or sm_120.",
                       name);
    chip->target = target_for(wanted->capability);
    if (!can_run(capability, chip->target))
        return AB_FAIL(AB_UNAVAILABLE,
                       "the %s is sm_%d, and cannot run the code for %s. Unset " ARCH_VARIABLE ".",
                       info->description, capability, name);
    chip->clusters = chip->clusters && chip->target >= AB_TARGET_SM90;
    chip->fast_tf32 = has_fast_tf32(wanted->capability);
    info->multiplies_float8 = chip->float8 = chip->float8 && has_float8(wanted->capability);
    if (chip->shared_bytes > wanted->shared_kilobytes * 1024)
        chip->shared_bytes = wanted->shared_kilobytes * 1024;
    size_t length = strlen(info->description);
    snprintf(info->description + length, sizeof info->description - length, ", with " ARCH_VARIABLE "=%s",
             name);
    return AB_OK;
}

ab_status ab_cuda_inspect_chip(const ab_cuda_api *api, CUdevice device, ab_cuda_chip *chip,
                               ab_driver_info *info) {
    int major = 0, minor = 0, clusters = 0;
    const struct {
        CUdevice_attribute attribute;
        int *value;
    } queries[] = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &chip->multiprocessors},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &chip->shared_bytes},
        {CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, &clusters},
    };
    size_t memory_bytes = 0;
    CUresult result = api->DeviceTotalMem(&memory_bytes, device);
    *info = ab_gpu_info(LANES, memory_bytes);
    if (result == CUDA_SUCCESS)
        result = api->DeviceGetName(info->description, sizeof info->description - 1, device);
    for (size_t i = 0; i < AB_COUNT_OF(queries) && result == CUDA_SUCCESS; i++)
        result = api->DeviceGetAttribute(queries[i].value, queries[i].attribute, device);
    if (result != CUDA_SUCCESS)
        return AB_FAIL(AB_UNAVAILABLE,
                       "the NVIDIA driver cannot describe the GPU (%s). Check that nvidia-smi works.",
                       ab_cuda_result_text(api, result));

    int capability = major * 10 + minor;
    if (capability < TURING)
        return AB_FAIL(AB_UNAVAILABLE,
                       "the %s is too old: it is sm_%d, and the kernels need sm_75 (Turing) or later. Use "
                       "a newer GPU, or the device \"cpu\".",
                       info->description, capability);
    chip->target = target_for(capability);
    chip->clusters = clusters;
    chip->fast_tf32 = has_fast_tf32(capability);
    info->multiplies_float8 = chip->float8 = has_float8(capability);
    const char *name = ab_environment(ARCH_VARIABLE);
    return name && *name ? imitate(name, capability, chip, info) : AB_OK;
}
