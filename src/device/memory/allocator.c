#include "device/memory/allocator.h"

#include "base/dtype.h"
#include "device/memory/cache.h"
#include "device/memory/reserve.h"

enum { SMALLEST_BITS = 9, STEP_BITS = 3, STEPS = 1 << STEP_BITS };

// Sizes are rounded up by less than an eighth, so that a freed chunk fits later requests.
static int class_of(size_t size) {
    if (size <= (size_t)1 << SMALLEST_BITS)
        return 0;
    int bits = 63 - __builtin_clzll(size - 1);
    return (bits - SMALLEST_BITS) * STEPS + (int)((size - 1) >> (bits - STEP_BITS)) - STEPS + 1;
}

static size_t class_size(int size_class) {
    return (size_t)(STEPS + size_class % STEPS) << (SMALLEST_BITS - STEP_BITS + size_class / STEPS);
}

size_t ab_allocation_size(size_t size) {
    return class_size(class_of(size));
}

static ab_status create_chunk(ab_device *device, ab_memory memory, int size_class, ab_chunk **chunk) {
    ab_record *record;
    AB_TRY(ab_table_take(&ab_chunks, sizeof(ab_chunk), NULL, &record));
    ab_chunk *made = (ab_chunk *)record;
    ab_status status = ab_device_buffer_create(device, memory, class_size(size_class), &made->buffer);
    if (status != AB_OK) {
        ab_table_put(&ab_chunks, record);
        return status;
    }
    made->memory = memory;
    made->has_foreign_use = false;
    made->size_class = size_class;
    ab_chunk_poison(made);
    *chunk = made;
    return AB_OK;
}

// Allocating.

__attribute__((noinline)) static ab_status find_or_create(ab_stream_state *state, ab_memory memory,
                                                          int size_class, ab_chunk **chunk) {
    *chunk = ab_cache_find(state, memory, size_class);
    if (!*chunk)
        AB_TRY(create_chunk(state->device, memory, size_class, chunk));
    atomic_store_explicit(&(*chunk)->home, state, memory_order_release);
    return AB_OK;
}

static ab_status check_request(ab_memory memory, size_t size) {
    if (memory != AB_MEMORY_PINNED && memory != AB_MEMORY_DEVICE)
        return AB_FAIL(AB_INVALID_ARGUMENT, "`memory` is %d, which is neither pinned nor device",
                       (int)memory);
    if (size > AB_MAX_TENSOR_BYTES)
        return AB_FAIL(AB_OUT_OF_MEMORY, "%zu bytes is past the limit of %lld", size,
                       (long long)AB_MAX_TENSOR_BYTES);
    return AB_OK;
}

ab_status ab_allocate(ab_stream_state *state, ab_memory memory, size_t size, ab_chunk **chunk) {
    AB_ASSERT_LOCKED(&state->lock);
    ab_status status = check_request(memory, size);
    if (status == AB_OK) {
        int size_class = class_of(size);
        *chunk = ab_cache_take_locked(state, memory, size_class);
        if (!*chunk) {
            ab_mutex_unlock(&state->lock);
            status = find_or_create(state, memory, size_class, chunk);
            ab_mutex_lock(&state->lock);
        }
    }
    if (status != AB_OK) {
        ab_stream_state_unlock_and_drop(state);
        return status;
    }
    assert(ab_record_id(&(*chunk)->record) == 0 && (*chunk)->buffer.size >= size);
    state->shard.allocations[ab_memory_index(memory)]++;
    ab_record_assign_id(&(*chunk)->record);
    ab_chunk_unpoison(*chunk, size);
    ab_mutex_unlock(&state->lock);
    return AB_OK;
}

// This and `ab_block_free` take tens of nanoseconds, of which calls to their helpers would be a good part.
__attribute__((flatten)) ab_status ab_block_alloc(ab_stream stream, ab_memory memory, size_t size,
                                                  ab_block *block) {
    AB_TRY(AB_CHECK_GIVEN(block));
    *block = (ab_block){0};
    ab_stream_state *state;
    ab_chunk *chunk;
    AB_TRY(ab_stream_lock_and_hold(stream, &state));
    AB_TRY(ab_allocate(state, memory, size, &chunk));
    ab_track(&chunk->tracked, "block", AB_CALLER);
    *block = ab_chunk_block(chunk);
    return AB_OK;
}

// Freeing.

// Gives the chunk that has the block's id, and its home stream with the lock held.
static ab_status lock_block(ab_block block, ab_stream_state **home, ab_chunk **chunk) {
    *chunk = (ab_chunk *)ab_table_find(&ab_chunks, block.id);
    if (*chunk) {
        *home = atomic_load_explicit(&(*chunk)->home, memory_order_acquire);
        ab_mutex_lock(&(*home)->lock);
        if (ab_record_id(&(*chunk)->record) == block.id)
            return AB_OK;
        ab_mutex_unlock(&(*home)->lock);
    }
    if (ab_table_inherited(&ab_chunks, block.id))
        return AB_FAIL_INHERITED();
    return AB_FAIL(AB_INVALID_ARGUMENT, "the block is not allocated: it may have been freed already");
}

__attribute__((flatten)) ab_status ab_block_free(ab_block block) {
    if (block.id == 0 || ab_table_inherited(&ab_chunks, block.id))
        return AB_OK;
    ab_stream_state *home;
    ab_chunk *chunk;
    ab_status status = lock_block(block, &home, &chunk);
    if (status != AB_OK) {
        ab_track_misuse("free of a block that was not allocated", AB_CALLER);
        return status;
    }
    ab_record_revoke_id(&chunk->record);
    ab_untrack(&chunk->tracked);
    ab_cache_put_locked(home, chunk);
    ab_stream_state_unlock_and_drop(home);
    return AB_OK;
}

static ab_status add_use_locked(ab_stream_state *home, ab_chunk *chunk, ab_stream_state *user) {
    AB_ASSERT_LOCKED(&home->lock);
    if (user->device != home->device)
        return AB_FAIL(AB_INVALID_ARGUMENT, "the memory belongs to another device than the stream does");
    bool known = user == home;
    for (size_t i = 0; i < chunk->uses.count; i++)
        known |= chunk->uses.items[i].stream == user;
    return known ? AB_OK : AB_ARRAY_PUSH(&chunk->uses, (ab_chunk_use){.stream = user});
}

ab_status ab_block_record_use(ab_block block, ab_stream_state *state) {
    ab_stream_state *home;
    ab_chunk *chunk;
    AB_TRY(lock_block(block, &home, &chunk));
    ab_status status = add_use_locked(home, chunk, state);
    ab_mutex_unlock(&home->lock);
    return status;
}

ab_status ab_block_record_foreign_use(ab_block block) {
    ab_stream_state *home;
    ab_chunk *chunk;
    AB_TRY(lock_block(block, &home, &chunk));
    chunk->has_foreign_use = true;
    ab_mutex_unlock(&home->lock);
    return AB_OK;
}

ab_status ab_block_record_stream(ab_block block, ab_stream stream) {
    ab_stream_state *state;
    AB_TRY(ab_stream_lock_and_hold(stream, &state));
    ab_mutex_unlock(&state->lock);
    ab_status status = ab_block_record_use(block, state);
    ab_stream_state_drop(state);
    return status;
}
