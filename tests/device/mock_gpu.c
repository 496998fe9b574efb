#define _POSIX_C_SOURCE 200809L // for posix_memalign
#include "mock_gpu.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cpu/stream.h"
#include "base/alloc.h"
#include "primitives/page_table.h"

// A handle is an address with these bits set, which no process can read from.
#define MARK ((uint64_t)0x7A << 48)

typedef struct program {
    size_t step_count;
    ab_step steps[];
} program;

static atomic_long launches, executables_launched, uploaded_bytes; // relaxed: they only count

static void count(atomic_long *counter, size_t amount) {
    atomic_fetch_add_explicit(counter, (long)amount, memory_order_relaxed);
}

mock_gpu_counts mock_gpu_count(void) {
    return (mock_gpu_counts){atomic_load_explicit(&launches, memory_order_relaxed),
                             atomic_load_explicit(&executables_launched, memory_order_relaxed),
                             atomic_load_explicit(&uploaded_bytes, memory_order_relaxed)};
}

static void *address_of(ab_place place) {
    if ((place.handle & MARK) != MARK) {
        (void)fputs("the mock GPU was given memory that is not its own\n", stderr);
        abort();
    }
    return (void *)(uintptr_t)(place.handle - MARK + place.offset);
}

static ab_status open_driver(int ordinal, int threads, ab_driver_info *info, ab_driver **driver) {
    enum { GPUS = 2 };
    (void)threads;
    if (ordinal >= GPUS)
        return AB_FAIL(AB_UNAVAILABLE, "there are only %d mock GPUs. Choose one of those.", GPUS);
    AB_TRY(ab_cpu_backend.open(0, 1, info, driver));
    *info = ab_gpu_info(2, (size_t)16 << 30);
    strcpy(info->description, "a mock GPU");
    return AB_OK;
}

static void close_driver(ab_driver *driver) {
    ab_cpu_backend.close(driver);
}

static ab_status health(ab_driver *driver) {
    return ab_cpu_backend.health(driver);
}

// From the heap, where AddressSanitizer sees the ends.
static ab_status buffer_create(ab_driver *driver, ab_memory memory, size_t size, ab_buffer *buffer) {
    enum { LARGEST = 1 << 30 };
    (void)driver;
    void *bytes;
    if (size > LARGEST || ab_fault_point() || posix_memalign(&bytes, AB_SLOT_ALIGNMENT, size) != 0)
        return AB_FAIL(AB_OUT_OF_MEMORY, "the mock GPU has no room for %zu bytes", size);
    memset(bytes, 0x7B, size);
    *buffer = (ab_buffer){(uintptr_t)bytes + MARK, memory == AB_MEMORY_PINNED ? bytes : NULL, size};
    return AB_OK;
}

static void buffer_destroy(ab_driver *driver, ab_memory memory, const ab_buffer *buffer) {
    (void)driver, (void)memory;
    free(address_of(ab_buffer_place(buffer, 0)));
}

static void *stream_native(ab_backend_stream *stream) {
    return stream;
}

static ab_place for_cpu(ab_place place) {
    return (ab_place){.host = place.handle ? address_of(place) : place.host};
}

static ab_status stream_copy(ab_driver *driver, ab_backend_stream *stream, const ab_transfer *transfer) {
    return ab_cpu_stream_copy(
        driver, stream, &(ab_transfer){for_cpu(transfer->from), for_cpu(transfer->to), transfer->bytes});
}

// The mock has fewer primitives than CUDA, so that small models with a sort or a scatter reach the fallback.
static bool is_missing_form(const ab_primitive *primitive) {
    return primitive->kind == AB_SOFTMAX && primitive->softmax.exact_near_one;
}

static bool supports(const ab_primitive *primitive, ab_dtype dtype, const int64_t *widths) {
    (void)widths;
    ab_primitive_kind kind = primitive->kind;
    if (kind == AB_COPY || kind == AB_ELEMENTWISE || kind == AB_REDUCE || kind == AB_GATHER)
        return true;
    if (kind == AB_PAGED_ATTENTION)
        return dtype == AB_FLOAT32;
    return kind <= AB_SOFTMAX && !is_missing_form(primitive) &&
           (dtype == AB_FLOAT32 || ab_dtype_is_half(dtype));
}

static size_t packed_size(ab_driver *driver, const ab_primitive *primitive, int input,
                          const ab_layout *layout) {
    (void)driver, (void)primitive, (void)input, (void)layout;
    return 0;
}

static ab_status program_create(ab_driver *driver, const ab_step *steps, size_t step_count,
                                const ab_program_options *options, size_t *scratch_bytes,
                                ab_program **result) {
    (void)driver, (void)options;
    for (size_t i = 0; i < step_count; i++)
        if (!supports(&steps[i].primitive, steps[i].output.layout.dtype, NULL))
            return AB_FAIL(AB_INTERNAL, "the mock GPU has no %s", ab_primitive_name(steps[i].primitive.kind));
    program *made = ab_alloc(1, sizeof *made + step_count * sizeof *steps);
    if (!made)
        return AB_FAIL_NO_MEMORY();
    for (; made->step_count < step_count; made->step_count++)
        made->steps[made->step_count] = steps[made->step_count];
    *scratch_bytes = 0;
    *result = (ab_program *)made;
    return AB_OK;
}

static void program_destroy(ab_driver *driver, ab_program *made) {
    (void)driver;
    ab_free(made);
}

static ab_status executable_create(ab_driver *driver, ab_backend_stream *stream, const ab_program *made,
                                   const ab_place *slots, size_t slot_count, bool for_blocking,
                                   ab_executable **executable) {
    (void)driver, (void)stream, (void)made, (void)for_blocking;
    ab_place *kept = AB_NEW_ARRAY(ab_place, slot_count);
    if (!kept)
        return AB_FAIL_NO_MEMORY();
    *executable = memcpy(kept, slots, slot_count * sizeof *slots);
    return AB_OK;
}

static void executable_destroy(ab_driver *driver, ab_executable *executable) {
    (void)driver;
    ab_free(executable);
}

static void take_operand(ab_operand *operand, int slot, const ab_place *places, void **addresses) {
    if (ab_operand_present(operand) && ab_layout_elements(&operand->layout) > 0)
        addresses[slot] = address_of(places[operand->slot]);
    operand->slot = slot;
}

// A cache's address is the sum of two entries of the page table, so the mark can be taken off at either.
static void shift_caches(const ab_step *step, char *table, uint64_t shift) {
    const ab_paged_params *params = &step->primitive.paged;
    int64_t count = step->inputs[AB_PAGED_Q].layout.dims[0];
    const ab_paged_token *tokens = (ab_paged_token *)(table + sizeof(ab_page_table)) + params->mask * count;
    for (const ab_paged_token *token = tokens; token < tokens + count; token++) {
        if (token->count == 0 || token->rank > 0)
            continue;
        uint64_t *caches = (uint64_t *)(table + token->caches);
        caches[params->key_cache] += shift;
        caches[params->value_cache] += shift;
    }
}

static ab_status run_paged_attention(const ab_step *step, void *const *addresses) {
    char *table = addresses[step->inputs[AB_PAGED_TABLE].slot];
    shift_caches(step, table, -MARK);
    ab_status status = ab_cpu_evaluate(step, addresses);
    shift_caches(step, table, MARK);
    return status;
}

static ab_status run_step(ab_step step, const ab_place *places) {
    enum { OUTPUT_SLOT = AB_SLOT_FIRST_IO + AB_MAX_INPUTS };
    void *addresses[OUTPUT_SLOT + 1] = {[AB_SLOT_FAULTS] = address_of(places[AB_SLOT_FAULTS])};
    for (int i = 0; i < AB_MAX_INPUTS; i++)
        take_operand(&step.inputs[i], AB_SLOT_FIRST_IO + i, places, addresses);
    take_operand(&step.output, OUTPUT_SLOT, places, addresses);
    return (step.primitive.kind == AB_PAGED_ATTENTION ? run_paged_attention : ab_cpu_evaluate)(&step,
                                                                                               addresses);
}

// Last to first, since a GPU makes them in no order.
static size_t transfer_all(const ab_transfer *transfers, size_t left) {
    size_t bytes = 0;
    for (; left > 0; left--) {
        const ab_transfer *transfer = &transfers[left - 1];
        memcpy(address_of(transfer->to), address_of(transfer->from), transfer->bytes);
        bytes += transfer->bytes;
    }
    return bytes;
}

// Always blocks. The CPU's empty launch waits for what the stream holds.
static ab_status launch(ab_driver *driver, ab_backend_stream *stream, const ab_launch *work) {
    static const ab_program nothing;
    ab_interval interval;
    if (ab_fault_point())
        return AB_FAIL(AB_DEVICE_ERROR, "injected fault in launch");
    AB_TRY(ab_cpu_launch(driver, stream, &(ab_launch){.program = &nothing, .finished = &interval}));
    count(&launches, 1);
    count(&executables_launched, work->executable != NULL);
    count(&uploaded_bytes, transfer_all(work->uploads, work->upload_count));
    const program *made = (const program *)work->program;
    for (size_t i = 0; i < made->step_count; i++)
        AB_TRY(run_step(made->steps[i], work->executable ? (const ab_place *)work->executable : work->slots));
    transfer_all(work->downloads, work->download_count);
    if (work->finished)
        *work->finished = (ab_interval){interval.begin, ab_clock_now()};
    return AB_OK;
}

const ab_backend mock_gpu_backend = {
    .name = "cuda",
    .open = open_driver,
    .close = close_driver,
    .health = health,
    .buffer_create = buffer_create,
    .buffer_destroy = buffer_destroy,
    .stream_create = ab_cpu_stream_create,
    .stream_destroy = ab_cpu_stream_destroy,
    .stream_native = stream_native,
    .stream_copy = stream_copy,
    .stream_wait = ab_cpu_stream_wait,
    .event_create = ab_cpu_event_create,
    .event_destroy = ab_cpu_event_destroy,
    .event_record = ab_cpu_event_record,
    .event_wait = ab_cpu_event_wait,
    .event_elapsed = ab_cpu_event_elapsed,
    .supports = supports,
    .packed_size = packed_size,
    .program_create = program_create,
    .program_destroy = program_destroy,
    .executable_create = executable_create,
    .executable_destroy = executable_destroy,
    .launch = launch,
};
