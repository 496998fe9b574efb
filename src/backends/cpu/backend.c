// The CPU back end's table, and the calls in it that are too small for a file of their own.
#include <stdio.h>

#include "backends/cpu/kernels/dot_gemm.h"
#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/weight_only.h"
#include "backends/cpu/processor.h"
#include "backends/cpu/stream.h"
#include "base/alloc.h"
#include "os/system.h"

static ab_status open_driver(int ordinal, int threads, ab_driver_info *info, ab_driver **driver) {
    if (ordinal != 0)
        return AB_FAIL(AB_UNAVAILABLE, "there is no CPU device %d. Use \"cpu\", which has all the cores.",
                       ordinal);
    ab_processor processor = ab_processor_describe();
    ab_cpu_target target = {.cores = ab_usable_cores(), .cache_bytes = processor.cache_bytes};
    if (threads > 0 && threads < target.cores)
        target.cores = threads;
    AB_TRY(ab_processor_isa(&target.isa));
    target.simd = ab_isa_simd(target.isa);
    ab_driver *made = AB_NEW(ab_driver);
    if (!made)
        return AB_FAIL_NO_MEMORY();
    made->target = target;
    ab_status status = ab_pool_create(target.cores, AB_WORKSPACE_BYTES, &made->pool);
    if (status != AB_OK) {
        ab_free(made);
        return status;
    }
    *info = (ab_driver_info){.lanes = target.cores,
                             .unified_memory = true,
                             .computes_on_caller = true,
                             .survives_fork = true,
                             .ridge = 4,
                             .batch_bytes = 1 << 20, // the weights need the rest of a core's cache
                             .slice_bytes = 32 << 20,
                             .slice_flops = 4e9 * target.cores};
    snprintf(info->description, sizeof info->description, "%s, %s, %d thread%s", processor.name,
             ab_isa_name(target.isa), target.cores, target.cores == 1 ? "" : "s");
    *driver = made;
    return AB_OK;
}

static void close_driver(ab_driver *driver) {
    ab_pool_destroy(driver->pool);
    ab_free(driver);
}

static ab_status health(ab_driver *driver) {
    (void)driver;
    return AB_OK;
}

static ab_status buffer_create(ab_driver *driver, ab_memory memory, size_t size, ab_buffer *buffer) {
    (void)driver, (void)memory;
    void *pages = ab_fault_point() ? NULL : ab_pages_alloc(size);
    if (!pages)
        return AB_FAIL(AB_OUT_OF_MEMORY, "out of host memory for a buffer of %zu bytes", size);
    *buffer = (ab_buffer){(uintptr_t)pages, pages, size};
    return AB_OK;
}

static void buffer_destroy(ab_driver *driver, ab_memory memory, const ab_buffer *buffer) {
    (void)driver, (void)memory;
    ab_pages_free(buffer->host, buffer->size);
}

static void *stream_native(ab_backend_stream *stream) {
    (void)stream;
    return NULL;
}

static size_t packed_size(ab_driver *driver, const ab_primitive *primitive, int input,
                          const ab_layout *layout) {
    bool is_weights = input == AB_MATMUL_B && (layout->rank == 2 || ab_primitive_convolves(primitive));
    const ab_dots *dots = is_weights ? ab_dots_for(&driver->target, primitive, layout) : NULL;
    if (dots)
        return ab_dot_packed_size(dots, primitive, layout);
    if (is_weights && primitive->kind == AB_WEIGHT_ONLY_MATMUL)
        return ab_weight_only_packed_size(driver->target.simd, layout);
    if (layout->dtype != AB_FLOAT32)
        return 0;
    if ((primitive->kind == AB_MATMUL || primitive->kind == AB_RECURRENT) && input == AB_MATMUL_B &&
        layout->rank == 2)
        return ab_matmul_packed_size(driver->target.simd, layout);
    if (primitive->kind == AB_CONV && input == AB_CONV_WEIGHTS)
        return ab_conv_packed_size(driver->target.simd, &primitive->conv, layout);
    return 0;
}

static void pack(ab_driver *driver, const ab_primitive *primitive, int input, const ab_layout *layout,
                 const void *data, void *packed) {
    (void)input;
    ab_float_mode previous = ab_float_mode_enter(false); // some forms are computed, not just rearranged
    const ab_dots *dots = ab_dots_for(&driver->target, primitive, layout);
    if (dots)
        ab_dot_pack(dots, primitive, layout, data, packed);
    else if (primitive->kind == AB_CONV)
        ab_conv_pack(driver->target.simd, &primitive->conv, layout, data, packed);
    else if (primitive->kind == AB_WEIGHT_ONLY_MATMUL)
        ab_weight_only_pack(driver->target.simd, layout, data, packed);
    else
        ab_matmul_pack(driver->target.simd, layout, data, packed);
    ab_float_mode_leave(&previous);
}

// Every kernel is reproducible, and none has a TF32 form, so the options change nothing.
static ab_status program_create(ab_driver *driver, const ab_step *steps, size_t step_count,
                                const ab_program_options *options, size_t *scratch_bytes,
                                ab_program **program) {
    (void)options;
    ab_program *made = AB_NEW(ab_program);
    if (!made)
        return AB_FAIL_NO_MEMORY();
    ab_status status = ab_cpu_program_init(&driver->target, steps, step_count, made);
    if (status != AB_OK) {
        ab_free(made);
        return status;
    }
    *scratch_bytes = made->scratch_bytes;
    *program = made;
    return AB_OK;
}

static void program_destroy(ab_driver *driver, ab_program *program) {
    (void)driver;
    ab_cpu_program_deinit(program);
    ab_free(program);
}

const ab_backend ab_cpu_backend = {
    .name = "cpu",
    .open = open_driver,
    .close = close_driver,
    .health = health,
    .buffer_create = buffer_create,
    .buffer_destroy = buffer_destroy,
    .stream_create = ab_cpu_stream_create,
    .stream_destroy = ab_cpu_stream_destroy,
    .stream_native = stream_native,
    .stream_copy = ab_cpu_stream_copy,
    .stream_wait = ab_cpu_stream_wait,
    .event_create = ab_cpu_event_create,
    .event_destroy = ab_cpu_event_destroy,
    .event_record = ab_cpu_event_record,
    .event_wait = ab_cpu_event_wait,
    .event_elapsed = ab_cpu_event_elapsed,
    .supports = ab_cpu_supports,
    .packed_size = packed_size,
    .pack = pack,
    .program_create = program_create,
    .program_destroy = program_destroy,
    .launch = ab_cpu_launch,
};
