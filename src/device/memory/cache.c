#include "device/memory/cache.h"

#include <string.h>

#include "base/alloc.h"
#include "device/memory/buffer.h"
#include "device/stream/event.h"

// Emptying the quarantine waits for the whole device, so freed chunks first gather to this count or size.
enum { QUARANTINE_CHUNKS = 32, QUARANTINE_BYTES = 64 << 20 };

static ab_chunk **bin(ab_stream_state *state, ab_memory memory, int size_class) {
    return &state->shard.bins[ab_memory_index(memory)][size_class];
}

static void push(ab_chunk **list, ab_chunk *chunk) {
    chunk->next = *list;
    *list = chunk;
}

static ab_chunk *pop(ab_chunk **list) {
    ab_chunk *chunk = *list;
    *list = chunk->next;
    return chunk;
}

// Takes the first chunk of `list` out of the cache. Returns NULL if there is none.
static ab_chunk *take_locked(ab_stream_state *state, ab_chunk **list) {
    AB_ASSERT_LOCKED(&state->lock);
    if (!*list)
        return NULL;
    size_t *cached = &state->shard.cached[ab_memory_index((*list)->memory)];
    assert(*cached >= (*list)->buffer.size);
    *cached -= (*list)->buffer.size;
    return pop(list);
}

// Device memory can be reused on its own stream at once, since new work runs after the old. Pinned memory
// cannot, because the host may write to it at any time.
static bool reusable_in_stream_order(const ab_chunk *chunk) {
    return chunk->memory == AB_MEMORY_DEVICE;
}

// Returns whether a freed chunk may be allocated again on its home stream. Every fence that it still waits
// for is noted as needed, so that `probe_all` polls those streams.
static bool is_reusable_locked(ab_stream_state *home, ab_chunk *chunk) {
    AB_ASSERT_LOCKED(&home->lock);
    bool ready = reusable_in_stream_order(chunk) || ab_stream_state_need_fence(home, chunk->home_fence);
    for (size_t i = 0; i < chunk->uses.count; i++)
        ready &= ab_stream_state_need_fence(chunk->uses.items[i].stream, chunk->uses.items[i].fence);
    return ready;
}

static void put_in_bin_locked(ab_stream_state *home, ab_chunk *chunk) {
    AB_ASSERT_LOCKED(&home->lock);
    chunk->uses.count = 0;
    if (ab_stream_state_passed(home, chunk->home_fence))
        ab_chunk_poison(chunk);
    push(bin(home, chunk->memory, chunk->size_class), chunk);
}

__attribute__((flatten)) ab_chunk *ab_cache_take_locked(ab_stream_state *state, ab_memory memory,
                                                        int size_class) {
    AB_ASSERT_LOCKED(&state->lock);
    return take_locked(state, bin(state, memory, size_class));
}

// This only notes which fences must pass. Whoever next runs short of memory records the events, so a free
// never calls the driver.
__attribute__((flatten)) void ab_cache_put_locked(ab_stream_state *home, ab_chunk *chunk) {
    AB_ASSERT_LOCKED(&home->lock);
    assert(ab_record_id(&chunk->record) == 0);
    chunk->home_fence = ab_stream_state_next_fence(home);
    for (size_t i = 0; i < chunk->uses.count; i++)
        chunk->uses.items[i].fence = ab_stream_state_next_fence(chunk->uses.items[i].stream);
    home->shard.cached[ab_memory_index(chunk->memory)] += chunk->buffer.size;
    if (chunk->has_foreign_use)
        push(&home->shard.quarantined, chunk);
    else if (is_reusable_locked(home, chunk))
        put_in_bin_locked(home, chunk);
    else
        push(&home->shard.pending, chunk);
}

// Returns a list of chunks to the driver, and gives their total size.
static size_t destroy_chunks(ab_device *device, ab_chunk *list) {
    size_t bytes = 0;
    for (ab_chunk *chunk = list, *next; chunk; chunk = next) {
        next = chunk->next;
        bytes += chunk->buffer.size;
        ab_chunk_unpoison(chunk, chunk->buffer.size);
        ab_device_buffer_destroy(device, chunk->memory, &chunk->buffer);
        ab_free(chunk->uses.items);
        memset(&chunk->uses, 0, sizeof(chunk->uses));
        ab_table_put(&ab_chunks, &chunk->record);
    }
    return bytes;
}

static void collect_pending_locked(ab_stream_state *state) {
    AB_ASSERT_LOCKED(&state->lock);
    for (ab_chunk **link = &state->shard.pending; *link;) {
        if (is_reusable_locked(state, *link))
            put_in_bin_locked(state, pop(link));
        else
            link = &(*link)->next;
    }
}

// Takes a chunk that its home stream has finished with too, so that any stream may have it. Returns NULL if
// `list` has none.
static ab_chunk *take_idle_locked(ab_stream_state *state, ab_chunk **list) {
    AB_ASSERT_LOCKED(&state->lock);
    while (*list && !ab_stream_state_need_fence(state, (*list)->home_fence))
        list = &(*list)->next;
    return take_locked(state, list);
}

// The quarantine holds freed chunks that another library's stream may still be using. No event can be
// recorded on that stream, since it may have been destroyed. An event or a wait for the whole CUDA context
// would invalidate any stream capture in the process. Freeing a buffer waits for the same work, and does not.

static bool quarantine_is_full(ab_device *device) {
    size_t count = 0, bytes = 0;
    for (ab_stream_state *state = ab_newest_stream_state(device); state; state = state->older) {
        ab_mutex_lock(&state->lock);
        for (ab_chunk *chunk = state->shard.quarantined; chunk; chunk = chunk->next, count++)
            bytes += chunk->buffer.size;
        ab_mutex_unlock(&state->lock);
    }
    return count >= QUARANTINE_CHUNKS || bytes >= QUARANTINE_BYTES;
}

// Frees one quarantined chunk, which makes the driver wait for all streams. The others are then idle, and go
// back to the cache. Returns the size of the freed one. The caller holds `trim_lock`.
static size_t empty_quarantine(ab_device *device) {
    ab_chunk *list = NULL, *first = NULL;
    for (ab_stream_state *state = ab_newest_stream_state(device); state; state = state->older) {
        ab_mutex_lock(&state->lock);
        for (ab_chunk *chunk; (chunk = take_locked(state, &state->shard.quarantined));)
            push(first ? &list : &first, chunk);
        ab_mutex_unlock(&state->lock);
    }
    size_t bytes = destroy_chunks(device, first);
    while (list) {
        ab_chunk *chunk = pop(&list);
        ab_stream_state *home = atomic_load_explicit(&chunk->home, memory_order_acquire);
        ab_mutex_lock(&home->lock);
        chunk->has_foreign_use = false;
        home->shard.cached[ab_memory_index(chunk->memory)] += chunk->buffer.size;
        push(&home->shard.pending, chunk);
        ab_mutex_unlock(&home->lock);
    }
    return bytes;
}

// Returns whether the quarantine was full.
static bool empty_quarantine_if_full(ab_device *device) {
    if (!device->backend->native_record || !quarantine_is_full(device))
        return false;
    ab_timed_mutex_lock(&device->trim_lock, AB_NEVER);
    empty_quarantine(device);
    ab_timed_mutex_unlock(&device->trim_lock);
    return true;
}

static ab_chunk *search_shard(ab_stream_state *state, const ab_stream_state *taker, ab_memory memory,
                              int size_class) {
    ab_mutex_lock(&state->lock);
    collect_pending_locked(state);
    ab_chunk **list = bin(state, memory, size_class);
    ab_chunk *chunk = state == taker ? take_locked(state, list) : take_idle_locked(state, list);
    ab_mutex_unlock(&state->lock);
    return chunk;
}

// Looks through the other shards too, so that memory does not pile up on streams that are no longer used.
static ab_chunk *search(ab_stream_state *taker, ab_memory memory, int size_class) {
    ab_chunk *chunk = search_shard(taker, taker, memory, size_class);
    for (ab_stream_state *other = ab_newest_stream_state(taker->device); other && !chunk;
         other = other->older)
        if (other != taker)
            chunk = search_shard(other, taker, memory, size_class);
    return chunk;
}

// Polls every stream that cached memory waits for, and returns whether there was one.
static bool probe_all(ab_device *device) {
    bool lagged = false;
    for (ab_stream_state *state = ab_newest_stream_state(device); state; state = state->older) {
        lagged |= ab_stream_state_lags(state);
        ab_stream_state_probe(state);
    }
    return lagged;
}

ab_chunk *ab_cache_find(ab_stream_state *taker, ab_memory memory, int size_class) {
    ab_chunk *chunk = search(taker, memory, size_class);
    if (!chunk && empty_quarantine_if_full(taker->device))
        chunk = search(taker, memory, size_class);
    if (!chunk && probe_all(taker->device))
        chunk = search(taker, memory, size_class);
    return chunk;
}

static ab_chunk *take_all_idle(ab_stream_state *state, ab_memory memory) {
    ab_chunk *idle = NULL;
    ab_mutex_lock(&state->lock);
    collect_pending_locked(state);
    for (ab_chunk *chunk = state->shard.pending; chunk; chunk = chunk->next)
        ab_stream_state_need_fence(state, chunk->home_fence);
    for (int size_class = 0; size_class < AB_SIZE_CLASSES; size_class++)
        for (ab_chunk *chunk; (chunk = take_idle_locked(state, bin(state, memory, size_class)));)
            push(&idle, chunk);
    ab_mutex_unlock(&state->lock);
    return idle;
}

// Returns the idle chunks of one kind to the driver. Sweeps run one at a time: otherwise a thread could find
// the caches empty and report a shortage, while another has yet to free the chunks that it took from them.
static size_t sweep(ab_device *device, ab_memory memory) {
    ab_timed_mutex_lock(&device->trim_lock, AB_NEVER);
    size_t bytes =
        memory == AB_MEMORY_DEVICE && device->backend->native_record ? empty_quarantine(device) : 0;
    for (ab_stream_state *state = ab_newest_stream_state(device); state; state = state->older)
        bytes += destroy_chunks(device, take_all_idle(state, memory));
    ab_timed_mutex_unlock(&device->trim_lock);
    return bytes;
}

size_t ab_cache_trim(ab_device *device, ab_memory memory, ab_time deadline) {
    size_t bytes = sweep(device, memory);
    probe_all(device);
    for (ab_stream_state *state = ab_newest_stream_state(device); state && deadline; state = state->older)
        if (ab_stream_state_lags(state))
            (void)ab_stream_state_catch_up(state, deadline); // on failure its memory stays cached
    probe_all(device);
    return bytes + sweep(device, memory);
}

static void shard_deinit(ab_device *device, const ab_shard *shard) {
    destroy_chunks(device, shard->quarantined);
    destroy_chunks(device, shard->pending);
    for (int memory = 0; memory < AB_DEVICE_MEMORIES; memory++)
        for (int size_class = 0; size_class < AB_SIZE_CLASSES; size_class++)
            destroy_chunks(device, shard->bins[memory][size_class]);
}

void ab_cache_deinit(ab_device *device) {
    for (ab_stream_state *state = ab_newest_stream_state(device); state; state = state->older)
        shard_deinit(device, &state->shard);
}

static void add_stats(ab_device *device, int index, ab_memory_stats *sums) {
    for (ab_stream_state *state = ab_newest_stream_state(device); state; state = state->older) {
        ab_mutex_lock(&state->lock);
        sums->cached += state->shard.cached[index];
        sums->allocations += state->shard.allocations[index];
        ab_mutex_unlock(&state->lock);
    }
    const ab_memory_counters *counters = &device->counters[index];
    sums->reserved += atomic_load_explicit(&counters->reserved, memory_order_relaxed);
    sums->peak_reserved += atomic_load_explicit(&counters->peak, memory_order_relaxed);
    sums->driver_allocations += atomic_load_explicit(&counters->buffers_created, memory_order_relaxed);
}

void ab_device_memory_stats(ab_device *device, ab_memory memory, ab_memory_stats *stats) {
    ab_memory_stats now = {.size = stats->size};
    if ((memory == AB_MEMORY_PINNED || memory == AB_MEMORY_DEVICE) && !ab_device_inherited(device))
        for (size_t i = 0; i < ab_device_member_count(device); i++)
            add_stats(ab_device_member(device, i), ab_memory_index(memory), &now);
    memcpy(stats, &now, stats->size < sizeof(now) ? stats->size : sizeof(now));
}
