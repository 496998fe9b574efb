// The caching allocator, for pinned and device memory. The rules shared by all declarations are in abreast.h.
//
// Memory that is allocated on a stream may be freed while that stream still has work on it. Work on any other
// stream must be declared first, with `record_stream`; the library's own calls declare theirs. Freed memory
// is cached, and given to others only when all those streams have passed the free.
//
// Pinned memory is ready for anyone when it is allocated. Device memory may still be in use by its stream's
// earlier work, so anyone else must first wait for an event recorded after the allocation.
//
// On a shortage the allocator empties its caches, waits up to a second for streams to pass memory that has
// been freed, and only then fails with AB_OUT_OF_MEMORY.
#ifndef ABREAST_MEMORY_H
#define ABREAST_MEMORY_H

#include <abreast/stream.h>

// Like a stream, a block is a handle: once it is freed, every call refuses it with AB_INVALID_ARGUMENT, even
// if the same memory has been allocated again.
typedef struct ab_block {
    void *data;  // aligned to 256 bytes; for AB_MEMORY_DEVICE, an address on the device
    uint64_t id; // 0 for no block
} ab_block;

// Allocates pinned or device memory on `stream`. The caller owns `*block`, which outlives the stream's lease
// and keeps the device open.
AB_API ab_status ab_block_alloc(ab_stream stream, ab_memory memory, size_t size, ab_block *block);

// From any thread. It never allocates, waits only if it closes the device, accepts an id of 0, and fails only
// for a block that is not allocated.
AB_API ab_status ab_block_free(ab_block block);

// Makes a tensor as `ab_tensor_create_on` does, but on a stream. The caller owns `*tensor`.
AB_API ab_status ab_tensor_create_on_stream(ab_stream stream, ab_memory memory, ab_dtype dtype, int rank,
                                            const int64_t *shape, ab_tensor **tensor);

// Declare that `stream`, of the same device, has work on the memory, or will before it is freed. A tensor in
// ordinary memory, or over someone else's, is refused.
AB_API ab_status ab_block_record_stream(ab_block block, ab_stream stream);
AB_API ab_status ab_tensor_record_stream(ab_tensor *tensor, ab_stream stream);

// Declares the same of a device tensor and `native`, which is any CUstream of the same GPU, or NULL for one
// that is not known. The handle is only compared with those of the device's own streams, so its owner may
// destroy it at any time. If it is none of them, the freed memory is reused only after all the work on the
// GPU that came before the free. An allocation or a trim waits for that work, once 32 such tensors or 64 MB
// have gathered or memory is short. Other devices than CUDA's are AB_UNSUPPORTED.
AB_API ab_status ab_tensor_record_native(ab_tensor *tensor, void *native);

// Gives cached memory, and idle lanes' memory, back to the driver, waiting up to `timeout` for streams that
// have not passed it yet. Returns how many bytes that was. A group trims all its members.
AB_API size_t ab_memory_trim(ab_device *device, ab_timeout timeout);

typedef struct ab_memory_stats {
    size_t size;
    uint64_t reserved;           // bytes taken from the driver: models', tensors', blocks' and cached
    uint64_t peak_reserved;      // the most that `reserved` has been
    uint64_t cached;             // of `reserved`, the bytes that have been freed
    uint64_t allocations;        // blocks and tensors so far
    uint64_t driver_allocations; // times that the driver gave memory, for those or for models
} ab_memory_stats;
#define AB_MEMORY_STATS_INIT                                                                                 \
    { sizeof(ab_memory_stats), 0, 0, 0, 0, 0 }

// Fills the first `stats->size` bytes of the caller's struct, for pinned or device memory; any other kind
// gives zeros. While other threads allocate, the figures are from slightly different moments. A group gives
// the sums of its members' figures.
AB_API void ab_device_memory_stats(ab_device *device, ab_memory memory, ab_memory_stats *stats);

#endif
