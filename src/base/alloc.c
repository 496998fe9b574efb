#include "base/alloc.h"

#include <errno.h>
#include <stdlib.h>

#include "base/checked.h"
#include "os/system.h"

// Relaxed throughout: these publish no other data, and a test arms them before the work that it disturbs.
static atomic_bool fault_armed, fault_persistent;
static atomic_long fault_countdown; // fault points left before the one that fails

void ab_fault_arm(long nth, bool persistent) {
    atomic_store_explicit(&fault_armed, false, memory_order_relaxed);
    if (nth == 0)
        return;
    atomic_store_explicit(&fault_countdown, nth, memory_order_relaxed);
    atomic_store_explicit(&fault_persistent, persistent, memory_order_relaxed);
    atomic_store_explicit(&fault_armed, true, memory_order_relaxed);
}

bool ab_fault_fired(void) {
    return atomic_load_explicit(&fault_countdown, memory_order_relaxed) <= 0;
}

bool ab_fault_point(void) {
    if (!atomic_load_explicit(&fault_armed, memory_order_relaxed))
        return false;
    long left = atomic_fetch_sub_explicit(&fault_countdown, 1, memory_order_relaxed);
    return left == 1 || (left < 1 && atomic_load_explicit(&fault_persistent, memory_order_relaxed));
}

// Returns the bytes to allocate, or 0 if the allocation must fail.
static size_t admit(size_t count, size_t size) {
    size_t bytes;
    if (ab_fault_point() || !AB_CHECKED_MUL(count, size, &bytes) || bytes > PTRDIFF_MAX / 2)
        return 0;
    return bytes ? bytes : 1;
}

void *ab_alloc(size_t count, size_t size) {
    size_t bytes = admit(count, size);
    return bytes ? calloc(1, bytes) : NULL;
}

void *ab_alloc_aligned(size_t size) {
    size_t bytes = admit(1, size);
    void *memory = bytes ? aligned_alloc(AB_CACHE_LINE, ab_align(bytes, AB_CACHE_LINE)) : NULL;
    if (memory && bytes >= AB_LARGE_BLOCK)
        ab_prefer_huge_pages(memory, bytes);
    return memory;
}

void *ab_realloc(void *memory, size_t count, size_t size) {
    size_t bytes = admit(count, size);
    return bytes ? realloc(memory, bytes) : NULL;
}

void ab_free(void *memory) {
    free(memory);
}

enum { LARGE_TEMPORARY = 1 << 20 };

ab_temporary ab_temporary_alloc(size_t size) {
    if (size < LARGE_TEMPORARY)
        return (ab_temporary){ab_alloc_aligned(size), size};
    return (ab_temporary){admit(1, size) ? ab_pages_alloc(size) : NULL, size};
}

void ab_temporary_free(ab_temporary temporary) {
    if (temporary.size < LARGE_TEMPORARY)
        ab_free(temporary.data);
    else
        ab_pages_free(temporary.data, temporary.size);
}

ab_status ab_spawn(const char *name, void (*body)(void *), void *argument, ab_thread *thread) {
    int error = ab_fault_point() ? EAGAIN : ab_thread_start(name, body, argument, thread);
    if (error == 0)
        return AB_OK;
    char text[128];
    return AB_FAIL(AB_EXHAUSTED, "cannot start a thread: %s", ab_errno_text(error, text, sizeof text));
}
