#include "backends/cuda/driver/context.h"

#include "backends/cuda/driver/exit.h"
#include "base/alloc.h"
#include "os/fork.h"

// A sticky error makes every later call on the context fail, in the whole process.
static bool is_sticky(CUresult result) {
    switch (result) {
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_CONTEXT_IS_DESTROYED:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case CUDA_ERROR_EXTERNAL_DEVICE:
#if CUDA_VERSION >= 12080
    case CUDA_ERROR_CONTAINED:
    case CUDA_ERROR_TENSOR_MEMORY_LEAK:
#endif
        return true;
    default: return false;
    }
}

ab_status ab_cuda_health(ab_driver *driver) {
    ab_cuda_driver *cuda = ab_cuda_driver_of(driver);
    if (cuda->fork_generation != ab_fork_generation())
        return AB_FAIL(AB_UNAVAILABLE,
                       "the GPU was opened before this process was forked, and CUDA does not work across a "
                       "fork. Start the process afresh (\"spawn\"), or fork before the first use of a GPU.");
    CUresult sticky_error = (CUresult)atomic_load_explicit(&cuda->sticky_error, memory_order_relaxed);
    if (sticky_error != CUDA_SUCCESS)
        return AB_FAIL(AB_DEVICE_ERROR, "the GPU has failed: %s (CUDA error %d). Restart the process.",
                       ab_cuda_result_text(&cuda->api, sticky_error), (int)sticky_error);
    return AB_OK;
}

ab_status ab_cuda_check(ab_cuda_driver *cuda, const char *function, CUresult result) {
    if (result == CUDA_SUCCESS)
        return AB_OK;
    if (is_sticky(result)) {
        int healthy = CUDA_SUCCESS;
        atomic_compare_exchange_strong_explicit(&cuda->sticky_error, &healthy, (int)result,
                                                memory_order_relaxed, memory_order_relaxed);
        return ab_cuda_health((ab_driver *)cuda);
    }
    return AB_FAIL(result == CUDA_ERROR_OUT_OF_MEMORY ? AB_OUT_OF_MEMORY : AB_DEVICE_ERROR,
                   "%s: %s (CUDA error %d)", function, ab_cuda_result_text(&cuda->api, result), (int)result);
}

ab_status ab_cuda_enter(ab_cuda_driver *cuda) {
    AB_TRY(ab_cuda_health((ab_driver *)cuda));
    if (!ab_cuda_call_begin())
        return AB_CUDA_FAIL_EXITING();
    ab_status status = AB_CUDA_CALL(cuda, CtxPushCurrent, cuda->context);
    if (status != AB_OK)
        ab_cuda_call_end();
    return status;
}

bool ab_cuda_enter_quietly(ab_cuda_driver *cuda) {
    if (cuda->fork_generation != ab_fork_generation() || !ab_cuda_call_begin())
        return false;
    bool entered = cuda->api.CtxPushCurrent(cuda->context) == CUDA_SUCCESS;
    if (!entered)
        ab_cuda_call_end();
    return entered;
}

void ab_cuda_leave(ab_cuda_driver *cuda) {
    CUcontext left = NULL;
    cuda->api.CtxPopCurrent(&left);
    ab_cuda_call_end();
}

static ab_status load_image(ab_cuda_driver *cuda, ab_cuda_image image) {
    const void *data = ab_cuda_image_data(image, cuda->chip.target);
    if (!data || (image == AB_IMAGE_gemm_e4m3 && !cuda->chip.float8))
        return AB_OK;
    CUmodule module = NULL;
    CUresult result = cuda->api.ModuleLoadData(&module, data);
    // Under CUDA_FORCE_PTX_JIT the driver ignores cubins, and the sm_90a images hold nothing else.
    if (result == CUDA_ERROR_NO_BINARY_FOR_GPU && cuda->chip.target == AB_TARGET_SM90A && image == 0) {
        cuda->chip.target = AB_TARGET_SM90;
        result = cuda->api.ModuleLoadData(&module, ab_cuda_image_data(image, cuda->chip.target));
    }
    if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
        return AB_FAIL(AB_UNAVAILABLE,
                       "the NVIDIA driver is too old to compile this build's kernels for this GPU. Update "
                       "the driver to one that supports CUDA %d.%d.",
                       CUDA_VERSION / 1000, CUDA_VERSION % 1000 / 10);
    AB_TRY(ab_cuda_check(cuda, "cuModuleLoadData", result));
    cuda->modules[image] = module;
    return AB_OK;
}

// All kernels ask for the same shared-memory carveout, since only then can they share an SM.
static ab_status load_kernel(ab_cuda_driver *cuda, ab_cuda_kernel kernel) {
    ab_cuda_image image;
    const char *name = ab_cuda_kernel_name(kernel, cuda->chip.target, &image);
    if (!name || !cuda->modules[image])
        return AB_OK;
    CUfunction *function = &cuda->kernels[kernel];
    AB_TRY(AB_CUDA_CALL(cuda, ModuleGetFunction, function, cuda->modules[image], name));
    AB_TRY(AB_CUDA_CALL(cuda, FuncGetAttribute, &cuda->chip.static_shared_bytes[kernel],
                        CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, *function));
    AB_TRY(AB_CUDA_CALL(cuda, FuncSetAttribute, *function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                        ab_cuda_dynamic_shared_limit(&cuda->chip, kernel)));
    return AB_CUDA_CALL(cuda, FuncSetAttribute, *function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                        CU_SHAREDMEM_CARVEOUT_MAX_SHARED);
}

// Everything is loaded now, because loading a kernel later could stall every lane.
static ab_status load_kernels(ab_cuda_driver *cuda) {
    for (int image = 0; image < AB_IMAGE_COUNT; image++)
        AB_TRY(load_image(cuda, (ab_cuda_image)image));
    for (int kernel = 0; kernel < AB_KERNEL_COUNT; kernel++)
        AB_TRY(load_kernel(cuda, (ab_cuda_kernel)kernel));
    return AB_OK;
}

static ab_status start(ab_cuda_driver *cuda, int ordinal, ab_driver_info *info) {
    AB_TRY(ab_cuda_find_device(ordinal, &cuda->api, &cuda->device));
    AB_TRY(ab_cuda_inspect_chip(&cuda->api, cuda->device, &cuda->chip, info));
    CUcontext context = NULL;
    CUresult result = cuda->api.DevicePrimaryCtxRetain(&context, cuda->device);
    if (result != CUDA_SUCCESS)
        return AB_FAIL(
            AB_UNAVAILABLE,
            "the %s cannot be used (%s). See in nvidia-smi whether other processes hold it or its memory.",
            info->description, ab_cuda_result_text(&cuda->api, result));
    cuda->context = context;
    ab_cuda_watch_exit();
    AB_TRY(ab_cuda_enter(cuda));
    ab_status status = load_kernels(cuda);
    ab_cuda_leave(cuda);
    return status;
}

static ab_status start_unless_exiting(ab_cuda_driver *cuda, int ordinal, ab_driver_info *info) {
    if (!ab_cuda_call_begin())
        return AB_CUDA_FAIL_EXITING();
    ab_status status = start(cuda, ordinal, info);
    ab_cuda_call_end();
    return status;
}

ab_status ab_cuda_open(int ordinal, int threads, ab_driver_info *info, ab_driver **driver) {
    (void)threads;
    ab_cuda_driver *cuda = AB_NEW(ab_cuda_driver);
    if (!cuda)
        return AB_FAIL_NO_MEMORY();
    cuda->fork_generation = ab_fork_generation();
    atomic_init(&cuda->sticky_error, CUDA_SUCCESS);
    ab_status status = start_unless_exiting(cuda, ordinal, info);
    if (status == AB_OK)
        *driver = (ab_driver *)cuda;
    else
        ab_cuda_close((ab_driver *)cuda);
    return status;
}

void ab_cuda_close(ab_driver *driver) {
    ab_cuda_driver *cuda = ab_cuda_driver_of(driver);
    if (cuda->context && ab_cuda_enter_quietly(cuda)) {
        for (int image = 0; image < AB_IMAGE_COUNT; image++)
            if (cuda->modules[image])
                cuda->api.ModuleUnload(cuda->modules[image]);
        ab_cuda_leave(cuda);
    }
    if (cuda->context && cuda->fork_generation == ab_fork_generation() && ab_cuda_call_begin()) {
        cuda->api.DevicePrimaryCtxRelease(cuda->device);
        ab_cuda_call_end();
    }
    ab_free(cuda);
}

ab_status ab_cuda_buffer_create(ab_driver *driver, ab_memory memory, size_t size, ab_buffer *buffer) {
    ab_cuda_driver *cuda = ab_cuda_driver_of(driver);
    CUdeviceptr address = 0;
    void *host = NULL;
    AB_TRY(ab_cuda_enter(cuda));
    ab_status status = memory == AB_MEMORY_DEVICE
                           ? AB_CUDA_CALL(cuda, MemAlloc, &address, size)
                           : AB_CUDA_CALL(cuda, MemHostAlloc, &host, size,
                                          CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
    ab_cuda_leave(cuda);
    if (status != AB_OK)
        return AB_FAIL_WITHIN(status, "%zu bytes of %s memory", size,
                              memory == AB_MEMORY_DEVICE ? "GPU" : "pinned");
    *buffer = (ab_buffer){host ? (uintptr_t)host : address, host, size};
    return AB_OK;
}

void ab_cuda_buffer_destroy(ab_driver *driver, ab_memory memory, const ab_buffer *buffer) {
    ab_cuda_driver *cuda = ab_cuda_driver_of(driver);
    if (!ab_cuda_enter_quietly(cuda))
        return;
    if (memory == AB_MEMORY_DEVICE)
        cuda->api.MemFree(buffer->handle);
    else
        cuda->api.MemFreeHost(buffer->host);
    ab_cuda_leave(cuda);
}
