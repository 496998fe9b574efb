// The whole contract between Abreast and a back end. The engine decides by the capabilities in
// `ab_driver_info`, not by which back end it has. docs/backends.md describes the back ends.
//
// Every call may come from any thread, and several at once, except that calls which put work on one stream
// come one at a time. A back end leaves the calling thread as it found it (its current context, say), never
// aborts, and reports a failure through base/status.h with nothing half made. Calls that destroy cannot fail,
// do not allocate, and come only after the work that uses the object has finished.
#ifndef AB_DEVICE_BACKEND_H
#define AB_DEVICE_BACKEND_H

#include "base/status.h"
#include "os/clock.h"
#include "primitives/step.h"

// Each back end defines these types in its own way, and casts to and from them.
typedef struct ab_driver ab_driver;                 // one opened device
typedef struct ab_backend_stream ab_backend_stream; // runs its work in order, while the host goes on
typedef struct ab_backend_event ab_backend_event;   // a point in a stream's work
typedef struct ab_program ab_program; // steps with their kernels chosen; immutable, shared by all streams
// A program bound to fixed addresses, so that one stream can launch it cheaply: a CUDA graph, or a recorded
// Vulkan command buffer.
typedef struct ab_executable ab_executable;

// Memory is named by handle plus offset, because not every driver has device pointers.
typedef struct ab_buffer {
    uint64_t handle; // for a back end with pointers, the address on the device
    void *host;      // where the host sees it; NULL if it does not
    size_t size;
} ab_buffer;

// A place in a buffer, or in ordinary host memory, for which the handle is 0.
typedef struct ab_place {
    uint64_t handle;
    size_t offset;
    void *host; // where the host sees this very place; NULL if it does not
} ab_place;

static inline ab_place ab_place_advance(ab_place place, size_t bytes) {
    ab_place next = {place.handle, place.offset + bytes, place.host ? (char *)place.host + bytes : NULL};
    return next;
}

static inline ab_place ab_buffer_place(const ab_buffer *buffer, size_t offset) {
    ab_place start = {buffer->handle, 0, buffer->host};
    return ab_place_advance(start, offset);
}

typedef struct ab_transfer {
    ab_place from, to;
    size_t bytes;
} ab_transfer;

// What the layers above may ask about a device.
typedef struct ab_driver_info {
    char description[128];
    int lanes;               // batches in flight that keep the device busy
    bool unified_memory;     // a slot may be ordinary host memory, so requests need no staging
    bool computes_on_caller; // a blocking launch runs on the host's cores, the caller's among them
    bool survives_fork;      // a forked child may open the device again, and go on reading its buffers
    bool prefers_buckets;    // a new shape costs enough that batches should be rounded up to a few sizes
    bool multiplies_float8;  // the chip has what AB_MATH_MODE_FLOAT8 needs
    size_t memory_bytes;     // of the device's own memory, or 0 if it uses the host's
    size_t largest_buffer;   // the limit on one buffer, in a back end that has `buffer_create_in_parts`

    // A roofline of the device, from which the engine sizes batches and slices.
    double ridge;       // FLOPs for each byte of weights, below which memory bandwidth bounds a batch
    size_t batch_bytes; // the activations past which a larger batch is no faster, unless weights bound it
    size_t slice_bytes; // the activations, and
    double slice_flops; // the arithmetic, past which one request runs as several batches
} ab_driver_info;

// What all GPUs have in common. A slice takes a fraction of a second, and all lanes' slices fit in memory.
static inline ab_driver_info ab_gpu_info(int lanes, size_t memory_bytes) {
    size_t gigabyte = 1 << 30, share = memory_bytes / 4 / (size_t)lanes;
    size_t bytes = share < gigabyte ? share : gigabyte;
    return (ab_driver_info){.lanes = lanes,
                            .prefers_buckets = true,
                            .memory_bytes = memory_bytes,
                            .ridge = 256,
                            .batch_bytes = bytes,
                            .slice_bytes = bytes,
                            .slice_flops = 8e12};
}

typedef struct ab_program_options {
    bool reproducible; // a row's bits may not depend on its position, or on how many rows there are
    bool tf32;
    bool is_single_row; // Nothing was merged, so the device is probably idle, and latency counts for most.
} ab_program_options;

static inline ab_program_options ab_options_for_step(const ab_program_options *options, const ab_step *step) {
    return ab_primitive_needs_strict_math(&step->primitive) ? (ab_program_options){.reproducible = true}
                                                            : *options;
}

// The span of time in which a launch ran on the device, on a clock that all the device's streams share.
typedef struct ab_interval {
    int64_t begin, end;
} ab_interval;

// One run of a program: the uploads, then the steps, then the downloads. The transfers are between pinned or
// device buffers, of any size and alignment, and may differ from one launch of an executable to the next.
// The arrays are borrowed for the call only.
typedef struct ab_launch {
    const ab_program *program;
    ab_executable *executable; // NULL, or one made from this program and these slots
    const ab_place *slots;
    const ab_transfer *uploads, *downloads;
    size_t slot_count, upload_count, download_count;
    // If set, the call returns only when the work is done (or, after a failure, can touch no memory any
    // more), and fills this in. The back end may then do the work on the calling thread.
    ab_interval *finished;
    // If set, a blocking launch that has run for some milliseconds may ask it whether to go on. On false it
    // leaves the rest undone, and gives AB_CANCELLED without a message.
    bool (*is_wanted)(const void *context);
    const void *context;
    int64_t most_cores; // of the CPU, that the launch may keep busy; 0 for all
} ab_launch;

typedef struct ab_backend {
    const char *name;

    // A missing device is AB_UNAVAILABLE, with a message of the form "cause. Remedy." `threads` is 0 or a
    // limit.
    ab_status (*open)(int ordinal, int threads, ab_driver_info *info, ab_driver **driver);
    void (*close)(ab_driver *driver);
    // Gives AB_OK, or the error by which the device was lost. A lost device never recovers.
    ab_status (*health)(ab_driver *driver);

    // `memory` is pinned or device, and `size` is not 0. Buffers are aligned to AB_SLOT_ALIGNMENT. Both may
    // block. In a back end that has `native_record`, destroying device memory also waits for the work so far
    // on all streams, other libraries' included, and leaves any that is being captured alone.
    ab_status (*buffer_create)(ab_driver *driver, ab_memory memory, size_t size, ab_buffer *buffer);
    void (*buffer_destroy)(ab_driver *driver, ab_memory memory, const ab_buffer *buffer);
    // Makes device memory that is larger than `largest_buffer`, and is NULL where there is no such limit.
    // `part_ends` rises to `size` in multiples of AB_SLOT_ALIGNMENT. No operand or transfer may span two
    // parts.
    ab_status (*buffer_create_in_parts)(ab_driver *driver, size_t size, const size_t *part_ends,
                                        ab_buffer *buffer);

    // A higher `priority` is more urgent; 0 is normal. Destroying a stream first waits for its work.
    ab_status (*stream_create)(ab_driver *driver, int priority, ab_backend_stream **stream);
    void (*stream_destroy)(ab_driver *driver, ab_backend_stream *stream);
    void *(*stream_native)(ab_backend_stream *stream);
    // Either end may be ordinary host memory, which must stay valid until the stream has passed the copy.
    ab_status (*stream_copy)(ab_driver *driver, ab_backend_stream *stream, const ab_transfer *transfer);
    // Later work on `stream` waits for the event's latest record; recording it again does not move the wait.
    ab_status (*stream_wait)(ab_driver *driver, ab_backend_stream *stream, ab_backend_event *event);

    // An event that was never recorded counts as reached. It may be destroyed while it is pending.
    ab_status (*event_create)(ab_driver *driver, bool timed, ab_backend_event **event);
    void (*event_destroy)(ab_driver *driver, ab_backend_event *event);
    ab_status (*event_record)(ab_driver *driver, ab_backend_event *event, ab_backend_stream *stream);
    // Spins briefly, then sleeps. Past `deadline` (0 polls) it gives AB_TIMED_OUT, and sets no message.
    ab_status (*event_wait)(ab_driver *driver, ab_backend_event *event, ab_time deadline);
    // Gives the time between two timed events, both of which have been reached.
    ab_status (*event_elapsed)(ab_driver *driver, ab_backend_event *from, ab_backend_event *to,
                               int64_t *nanoseconds);

    // `event_record` and `stream_wait` for someone else's stream, of the kind that `stream_native` gives.
    // Both NULL in a back end that has none.
    ab_status (*native_record)(ab_driver *driver, ab_backend_event *event, void *native);
    ab_status (*native_wait)(ab_driver *driver, void *native, ab_backend_event *event);

    // Whether the back end runs `primitive` with an output of this type. It is asked before each fusion too,
    // so that a back end chooses its own. `widths` is the last dim of each input, or 0 where that is not
    // fixed.
    bool (*supports)(const ab_primitive *primitive, ab_dtype dtype, const int64_t *widths);
    // A back end chooses its layouts for constants. This gives the bytes of its form of `input`, or 0 to have
    // it dense. It is asked about the weights of each primitive whose descriptor has a `weights_rank`.
    size_t (*packed_size)(ab_driver *driver, const ab_primitive *primitive, int input,
                          const ab_layout *layout);
    // Writes the back end's form of a constant to host memory. `data` has any strides and any alignment. The
    // form may depend on the primitive's kind and on any of its parameters outside the epilogue.
    void (*pack)(ab_driver *driver, const ab_primitive *primitive, int input, const ab_layout *layout,
                 const void *data, void *packed);

    // Fixes every algorithm, so that the program's bits never change. The steps are borrowed for the call.
    ab_status (*program_create)(ab_driver *driver, const ab_step *steps, size_t step_count,
                                const ab_program_options *options, size_t *scratch_bytes,
                                ab_program **program);
    void (*program_destroy)(ab_driver *driver, ab_program *program);
    // Both NULL in a back end where launches cost nothing. An executable needs its program only while it is
    // launched. It serves any launch, but may save time only in those that block, or only in those that do
    // not, as `for_blocking` says.
    ab_status (*executable_create)(ab_driver *driver, ab_backend_stream *stream, const ab_program *program,
                                   const ab_place *slots, size_t slot_count, bool for_blocking,
                                   ab_executable **executable);
    void (*executable_destroy)(ab_driver *driver, ab_executable *executable);
    ab_status (*launch)(ab_driver *driver, ab_backend_stream *stream, const ab_launch *launch);
} ab_backend;

extern const ab_backend ab_cpu_backend;
extern const ab_backend ab_cuda_backend, ab_vulkan_backend; // in a build without one, its `open` says so
ab_evaluator ab_cpu_evaluate;

#endif
