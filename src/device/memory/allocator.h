// The stream-ordered caching allocator, behind `ab_block_alloc` and all pinned and device tensors. It rounds
// a size up to its class, and takes a chunk from the cache (cache.h) or else from the driver.
#ifndef AB_DEVICE_MEMORY_ALLOCATOR_H
#define AB_DEVICE_MEMORY_ALLOCATOR_H

#include "device/memory/chunk.h"

// Allocates on a stream. The caller has locked `state` and added a hold; this unlocks it. The hold passes to
// the chunk, or is dropped on failure.
ab_status ab_allocate(ab_stream_state *state, ab_memory memory, size_t size, ab_chunk **chunk);

// The bytes that an allocation of this size takes.
size_t ab_allocation_size(size_t size);

// Does what `ab_block_record_stream` does, for a stream on which the caller has a hold.
ab_status ab_block_record_use(ab_block block, ab_stream_state *state);

// Declares that another library's stream has work on a block of device memory.
ab_status ab_block_record_foreign_use(ab_block block);

#endif
