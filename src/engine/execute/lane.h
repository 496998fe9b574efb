// A lane is an execution context: a stream of the engine's own, and the workspace for one batch in flight.
// Memory therefore follows the number of lanes, never the number of threads. The scheduler lends a lane to
// one thread at a time, and every field is that holder's.
#ifndef AB_ENGINE_EXECUTE_LANE_H
#define AB_ENGINE_EXECUTE_LANE_H

#include "base/array.h"
#include "engine/request/request.h"

typedef AB_ARRAY(ab_transfer) ab_transfers;

// See segment_buffers.h. The arrays are by `ab_memory_index`.
typedef struct ab_segment_buffer {
    ab_buffer sides[AB_DEVICE_MEMORIES];
} ab_segment_buffer;

typedef struct ab_segment_value {
    ab_segment_buffer *buffer;
    ab_place places[AB_DEVICE_MEMORIES];
    bool is_there[AB_DEVICE_MEMORIES];
    size_t bytes;
} ab_segment_value;

// Called after each launch, while the slots still point where they did. A profile times the steps in it.
typedef ab_status ab_launch_observer(void *context, const ab_plan *plan, ab_backend_stream *stream,
                                     const ab_place *slots, size_t slot_count);

// All zero but for `device`, `index` and `is_spare` is a lane that has not run yet.
typedef struct ab_lane {
    ab_device *device; // not retained: the device owns its lanes
    int index;
    bool is_spare; // its stream is urgent, so that a GPU runs its kernels ahead of a long batch's
    ab_backend_stream *stream;

    ab_buffer memory;      // on the device, shared by all plans; see ab_plan for what lies where
    ab_buffer host_memory; // pinned: the same, for segments that run on the host
    ab_buffer flags;       // pinned: AB_SLOT_FAULTS
    ab_buffer staging;     // pinned: a mirror of the ports, for tensors that the device cannot reach
    ab_buffer sizes;       // pinned: where a segment leaves the sizes that depend on data
    ab_buffer page_table, page_table_mirror; // on the device, and pinned
    AB_ARRAY(ab_segment_buffer) segment_buffers;
    size_t bytes;   // of all those buffers
    uint64_t epoch; // counts moves of all of them but the two mirrors, which make executables stale

    AB_ARRAY(int64_t) symbols;
    AB_ARRAY(ab_place) slots;
    AB_ARRAY(ab_segment_value) segment_values; // by slot
    ab_transfers uploads, downloads;           // of the next launch
    ab_launch_observer *observer;
    void *observer_context;
} ab_lane;

// Makes one of the lane's buffers at least this large. If it has to grow, its first `kept` bytes stay.
ab_status ab_lane_reserve(ab_lane *lane, ab_memory memory, size_t size, size_t kept, ab_buffer *buffer);

// Sets the lane's symbols to a request's, for a batch of `rows` rows. It leaves room for a second copy.
ab_status ab_lane_set_symbols(ab_lane *lane, const ab_request *request, int64_t rows);

// Frees the lane's buffers, and returns their size.
size_t ab_lane_trim(ab_lane *lane);
void ab_lane_deinit(ab_lane *lane);

#endif
