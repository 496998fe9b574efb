#include "mock_chips.h"

#include <stdint.h>
#include <stdlib.h>

#include "base/status.h"

enum { HOPPER = 90, MAX_GRID_YZ = 65535, MAX_BLOCK_Z = 64, MAX_CLUSTER = 8 };

static const mock_chip chips[] = {
    {70, 80, 96, false},    // V100
    {75, 40, 64, false},    // T4
    {80, 108, 163, false},  // A100
    {86, 28, 99, false},    // RTX 3060
    {87, 4, 163, true},     // Jetson Orin Nano
    {89, 58, 99, false},    // L4
    {90, 132, 227, false},  // H100
    {100, 148, 227, false}, // B200
    {103, 148, 227, false}, // B300
    {110, 20, 227, true},   // Jetson Thor
    {120, 170, 99, false},  // RTX 5090
    {121, 48, 99, false},   // GB10
    {990, 2, 99, false},    // This stands for a small part of a chip that is newer than any toolkit.
};

const mock_chip *mock_chip_of(int capability) {
    for (size_t i = 0; i < AB_COUNT_OF(chips); i++)
        if (chips[i].capability == capability)
            return &chips[i];
    abort();
}

CUresult mock_chip_attribute(const mock_chip *chip, CUdevice_attribute attribute, int *value) {
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = chip->capability / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = chip->capability % 10; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = chip->multiprocessors; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = chip->shared_kilobytes * 1024; break;
    case CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH: *value = chip->capability >= HOPPER; break;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

static CUresult require(bool condition, CUresult refusal) {
    return condition ? CUDA_SUCCESS : refusal;
}

CUresult mock_set_kernel_attribute(const mock_chip *chip, mock_kernel *kernel, CUfunction_attribute attribute,
                                   int value) {
    if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT)
        return require(value >= -1 && value <= 100, CUDA_ERROR_INVALID_VALUE);
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value < 0 ||
        value > chip->shared_kilobytes * 1024 - kernel->static_shared_bytes)
        return CUDA_ERROR_INVALID_VALUE;
    kernel->max_dynamic_shared_bytes = value;
    return CUDA_SUCCESS;
}

static bool is_within(uint64_t value, uint64_t most) {
    return value >= 1 && value <= most;
}

// Registers need no check: the compiler fits them to `max_threads`, and every chip has 65,536 for a block.
CUresult mock_check_launch(const CUDA_KERNEL_NODE_PARAMS *launch) {
    const mock_kernel *kernel = (const mock_kernel *)launch->func;
    if (!kernel)
        return CUDA_ERROR_INVALID_HANDLE;
    uint64_t threads = (uint64_t)launch->blockDimX * launch->blockDimY * launch->blockDimZ;
    return require(is_within(launch->gridDimX, INT32_MAX) && is_within(launch->gridDimY, MAX_GRID_YZ) &&
                       is_within(launch->gridDimZ, MAX_GRID_YZ) && launch->blockDimZ <= MAX_BLOCK_Z &&
                       is_within(threads, (uint64_t)kernel->max_threads) &&
                       launch->sharedMemBytes <= (unsigned)kernel->max_dynamic_shared_bytes,
                   CUDA_ERROR_INVALID_VALUE);
}

// Code older than sm_90 is refused both attributes on any chip. A real driver may launch it, but that code
// would not wait for its predecessor, or for its cluster.
CUresult mock_check_launch_attribute(const mock_chip *chip, const CUDA_KERNEL_NODE_PARAMS *launch,
                                     const CUlaunchAttribute *attribute) {
    if (((const mock_kernel *)launch->func)->capability < HOPPER)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (attribute->id != CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
        return require(attribute->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                       CUDA_ERROR_INVALID_VALUE);
    unsigned x = attribute->value.clusterDim.x, y = attribute->value.clusterDim.y,
             z = attribute->value.clusterDim.z;
    uint64_t blocks = (uint64_t)x * y * z;
    return require(is_within(blocks, MAX_CLUSTER) && blocks <= (uint64_t)chip->multiprocessors &&
                       launch->gridDimX % x == 0 && launch->gridDimY % y == 0 && launch->gridDimZ % z == 0,
                   CUDA_ERROR_INVALID_CLUSTER_SIZE);
}
