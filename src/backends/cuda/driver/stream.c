#include "backends/cuda/driver/stream.h"

#include "backends/cuda/driver/exit.h"
#include "base/alloc.h"
#include "base/checked.h"
#include "os/system.h"

// The shortest sleep takes longer than many whole requests. So a waiter first spins, then yields its core,
// and sleeps only once a sleep is a small part of the time that it has already waited.
enum { SPIN_NS = 50000, YIELD_NS = 2000000, NAPS_PER_WAIT = 32, LONGEST_NAP_NS = 1000000 };

// The lanes of several GPUs may outnumber the cores, and would then only yield to each other. So the
// process's waiters beyond that number sleep instead. One GPU's lanes, with the spare ones, always may yield.
static bool yield_within_budget(void) {
    enum { LEAST_BUDGET = 8 };
    static atomic_int budget,
        yielding; // relaxed: any thread finds the same budget, and the other only counts
    int most = atomic_load_explicit(&budget, memory_order_relaxed);
    if (most == 0)
        atomic_store_explicit(&budget, most = (int)ab_max(ab_usable_cores(), LEAST_BUDGET),
                              memory_order_relaxed);
    bool may_yield = atomic_fetch_add_explicit(&yielding, 1, memory_order_relaxed) < most;
    if (may_yield)
        ab_thread_yield();
    atomic_fetch_sub_explicit(&yielding, 1, memory_order_relaxed);
    return may_yield;
}

void ab_cuda_pause(int64_t waited, int64_t left) {
    if (waited < SPIN_NS)
        ab_thread_relax();
    else if (waited >= YIELD_NS || !yield_within_budget())
        ab_clock_sleep(ab_min(ab_min(waited / NAPS_PER_WAIT, LONGEST_NAP_NS), left));
}

static ab_status create_stream(ab_cuda_driver *cuda, int priority, CUstream *stream) {
    // In CUDA a lower number is more urgent. The driver clamps it to the device's range.
    AB_CUDA_RETURN_CALL(cuda, StreamCreateWithPriority, stream, CU_STREAM_NON_BLOCKING,
                        priority > 0 ? -priority : 0);
}

ab_status ab_cuda_stream_create(ab_driver *driver, int priority, ab_backend_stream **stream) {
    ab_cuda_stream *made = AB_NEW(ab_cuda_stream);
    if (!made)
        return AB_FAIL_NO_MEMORY();
    ab_status status = create_stream(ab_cuda_driver_of(driver), priority, &made->handle);
    if (status == AB_OK)
        status = ab_cuda_buffer_create(driver, AB_MEMORY_PINNED, sizeof(ab_cuda_io_control_block),
                                       &made->io_control);
    if (status == AB_OK)
        *stream = (ab_backend_stream *)made;
    else
        ab_cuda_stream_destroy(driver, (ab_backend_stream *)made);
    return status;
}

void ab_cuda_stream_destroy(ab_driver *driver, ab_backend_stream *stream) {
    ab_cuda_driver *cuda = ab_cuda_driver_of(driver);
    ab_cuda_stream *own = ab_cuda_stream_of(stream);
    if (own->handle && ab_cuda_enter_quietly(cuda)) {
        cuda->api.StreamSynchronize(own->handle);
        cuda->api.StreamDestroy(own->handle);
        ab_cuda_leave(cuda);
    }
    if (own->io_control.host)
        ab_cuda_buffer_destroy(driver, AB_MEMORY_PINNED, &own->io_control);
    ab_free(own);
}

void *ab_cuda_stream_native(ab_backend_stream *stream) {
    return ab_cuda_stream_of(stream)->handle;
}

static ab_status copy(ab_cuda_driver *cuda, ab_cuda_stream *stream, const ab_transfer *transfer) {
    if (transfer->bytes == 0)
        return AB_OK;
    return AB_CUDA_CALL(cuda, MemcpyAsync, ab_cuda_address(transfer->to), ab_cuda_address(transfer->from),
                        transfer->bytes, stream->handle);
}

#if AB_CUDA_HAS_BATCHED_COPIES
enum { COPIES_PER_CALL = 64 };

static ab_status copy_several(ab_cuda_driver *cuda, ab_cuda_stream *stream, const ab_transfer *transfers,
                              size_t count) {
    CUdeviceptr to[COPIES_PER_CALL], from[COPIES_PER_CALL];
    size_t sizes[COPIES_PER_CALL], listed = 0, first = 0;
    for (const ab_transfer *transfer = transfers; transfer < transfers + count; transfer++) {
        to[listed] = ab_cuda_address(transfer->to);
        from[listed] = ab_cuda_address(transfer->from);
        sizes[listed] = transfer->bytes;
        listed += transfer->bytes > 0;
    }
    if (listed == 0)
        return AB_OK;
    CUmemcpyAttributes all = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
                              .flags = CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE};
    return AB_CUDA_CALL(cuda, MemcpyBatchAsync, to, from, sizes, listed, &all, &first, 1, stream->handle);
}
#endif

ab_status ab_cuda_copy_all(ab_cuda_driver *cuda, ab_cuda_stream *stream, const ab_transfer *transfers,
                           size_t first, size_t end) {
#if AB_CUDA_HAS_BATCHED_COPIES
    for (size_t count; (count = (size_t)ab_min((int64_t)(end - first), COPIES_PER_CALL)) > 1; first += count)
        AB_TRY(copy_several(cuda, stream, transfers + first, count));
#endif
    for (; first < end; first++)
        AB_TRY(copy(cuda, stream, &transfers[first]));
    return AB_OK;
}

ab_status ab_cuda_stream_copy(ab_driver *driver, ab_backend_stream *stream, const ab_transfer *transfer) {
    ab_cuda_driver *cuda = ab_cuda_driver_of(driver);
    AB_TRY(ab_cuda_enter(cuda));
    ab_status status = copy(cuda, ab_cuda_stream_of(stream), transfer);
    ab_cuda_leave(cuda);
    return status;
}

ab_status ab_cuda_stream_wait(ab_driver *driver, ab_backend_stream *stream, ab_backend_event *event) {
    ab_cuda_driver *cuda = ab_cuda_driver_of(driver);
    AB_CUDA_RETURN_CALL(cuda, StreamWaitEvent, ab_cuda_stream_of(stream)->handle, (CUevent)event,
                        CU_EVENT_WAIT_DEFAULT);
}

static ab_status create_event(ab_cuda_driver *cuda, bool timed, CUevent *event) {
    AB_CUDA_RETURN_CALL(cuda, EventCreate, event, timed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING);
}

ab_status ab_cuda_event_create(ab_driver *driver, bool timed, ab_backend_event **event) {
    CUevent made = NULL;
    AB_TRY(create_event(ab_cuda_driver_of(driver), timed, &made));
    *event = (ab_backend_event *)made;
    return AB_OK;
}

void ab_cuda_event_destroy(ab_driver *driver, ab_backend_event *event) {
    ab_cuda_driver *cuda = ab_cuda_driver_of(driver);
    if (!ab_cuda_enter_quietly(cuda))
        return;
    cuda->api.EventDestroy((CUevent)event);
    ab_cuda_leave(cuda);
}

ab_status ab_cuda_event_record(ab_driver *driver, ab_backend_event *event, ab_backend_stream *stream) {
    ab_cuda_driver *cuda = ab_cuda_driver_of(driver);
    ab_race_release(event);
    AB_CUDA_RETURN_CALL(cuda, EventRecord, (CUevent)event, ab_cuda_stream_of(stream)->handle);
}

// The driver has no wait with a deadline.
static CUresult poll_event(ab_cuda_driver *cuda, CUevent event, ab_time deadline) {
    for (ab_time start = ab_clock_now(), now = start;; now = ab_clock_now()) {
        CUresult result = cuda->api.EventQuery(event);
        if (result != CUDA_ERROR_NOT_READY || now >= deadline)
            return result;
        // The event may be behind another library's work, which an exit should not wait for.
        if (ab_cuda_is_shut_down())
            return CUDA_ERROR_DEINITIALIZED;
        ab_cuda_pause(now - start, deadline - now);
    }
}

ab_status ab_cuda_event_wait(ab_driver *driver, ab_backend_event *event, ab_time deadline) {
    ab_cuda_driver *cuda = ab_cuda_driver_of(driver);
    AB_TRY(ab_cuda_enter(cuda));
    CUresult result = poll_event(cuda, (CUevent)event, deadline);
    ab_cuda_leave(cuda);
    if (result == CUDA_ERROR_NOT_READY)
        return AB_TIMED_OUT;
    AB_TRY(ab_cuda_check(cuda, "cuEventQuery", result));
    ab_race_acquire(event);
    return AB_OK;
}

static ab_status measure(ab_cuda_driver *cuda, CUevent from, CUevent to, float *milliseconds) {
    AB_CUDA_RETURN_CALL(cuda, EventElapsedTime, milliseconds, from, to);
}

ab_status ab_cuda_event_elapsed(ab_driver *driver, ab_backend_event *from, ab_backend_event *to,
                                int64_t *nanoseconds) {
    float milliseconds = 0;
    AB_TRY(measure(ab_cuda_driver_of(driver), (CUevent)from, (CUevent)to, &milliseconds));
    *nanoseconds = (int64_t)(milliseconds * 1e6);
    return AB_OK;
}

static ab_status ask_capturing(ab_cuda_driver *cuda, CUstream stream, CUstreamCaptureStatus *capture) {
    AB_CUDA_RETURN_CALL(cuda, StreamIsCapturing, stream, capture);
}

// Recording or waiting for an event on a stream that is being captured would invalidate its owner's capture.
static ab_status check_not_capturing(ab_cuda_driver *cuda, CUstream stream) {
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    AB_TRY(ask_capturing(cuda, stream, &capture));
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE)
        return AB_FAIL(AB_UNSUPPORTED, "the other stream is being captured into a CUDA graph");
    return AB_OK;
}

ab_status ab_cuda_native_record(ab_driver *driver, ab_backend_event *event, void *native) {
    AB_TRY(check_not_capturing(ab_cuda_driver_of(driver), native));
    return ab_cuda_event_record(driver, event, (ab_backend_stream *)&(ab_cuda_stream){.handle = native});
}

ab_status ab_cuda_native_wait(ab_driver *driver, void *native, ab_backend_event *event) {
    AB_TRY(check_not_capturing(ab_cuda_driver_of(driver), native));
    return ab_cuda_stream_wait(driver, (ab_backend_stream *)&(ab_cuda_stream){.handle = native}, event);
}
