// The CUDA back end: the driver API, and the kernels of kernels/.
#include "backends/cuda/launch.h"
#include "backends/cuda/program.h"
#include "backends/cuda/queue.h"

const ab_backend ab_cuda_backend = {
    .name = "cuda",
    .open = ab_cuda_open,
    .close = ab_cuda_close,
    .health = ab_cuda_health,
    .buffer_create = ab_cuda_buffer_create,
    .buffer_destroy = ab_cuda_buffer_destroy,
    .queue_create = ab_cuda_queue_create,
    .queue_destroy = ab_cuda_queue_destroy,
    .queue_native = ab_cuda_queue_native,
    .queue_copy = ab_cuda_queue_copy,
    .queue_wait = ab_cuda_queue_wait,
    .marker_create = ab_cuda_marker_create,
    .marker_destroy = ab_cuda_marker_destroy,
    .marker_record = ab_cuda_marker_record,
    .marker_wait = ab_cuda_marker_wait,
    .marker_elapsed = ab_cuda_marker_elapsed,
    .native_record = ab_cuda_native_record,
    .native_wait = ab_cuda_native_wait,
    .supports = ab_cuda_supports,
    .packed_size = ab_cuda_packed_size,
    .pack = ab_cuda_pack,
    .program_create = ab_cuda_program_create,
    .program_destroy = ab_cuda_program_destroy,
    .replay_create = ab_cuda_replay_create,
    .replay_destroy = ab_cuda_replay_destroy,
    .launch = ab_cuda_launch,
};
