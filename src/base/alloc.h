// Host resources. Every allocation and thread of the library comes from here, so that tests can count them
// and make any one of them fail.
#ifndef AB_BASE_ALLOC_H
#define AB_BASE_ALLOC_H

#include "base/status.h"
#include "os/thread.h"

enum { AB_CACHE_LINE = 64 };

// The C library returns large blocks to the system, so each use faults them in anew. From this size on,
// `ab_alloc_aligned` asks for huge pages.
enum { AB_LARGE_BLOCK = 4 << 20 };

// These return NULL on failure, overflow included, and never for a size of 0. All are freed by `ab_free`.
void *ab_alloc(size_t count, size_t size);                 // zeroed
void *ab_alloc_aligned(size_t size);                       // not zeroed; starts on a cache line
void *ab_realloc(void *memory, size_t count, size_t size); // on failure `memory` is still valid
void ab_free(void *memory);

#define AB_NEW(type) ((type *)ab_alloc(1, sizeof(type)))
#define AB_NEW_ARRAY(type, count) ((type *)ab_alloc((count), sizeof(type)))

// Temporary memory, aligned like `ab_alloc_aligned`'s. A large block is mapped from the system and unmapped
// when freed, because the C library might keep it for good. `data` is NULL on failure, and freeing that is
// harmless.
typedef struct ab_temporary {
    void *data;
    size_t size;
} ab_temporary;
ab_temporary ab_temporary_alloc(size_t size);
void ab_temporary_free(ab_temporary temporary);

// Starts a thread as `ab_thread_start` does, but reports a failure as a status.
ab_status ab_spawn(const char *name, void (*body)(void *), void *argument, ab_thread *thread);

// Fault injection, for tests. From now on the `nth` (from 1) fault point that any thread reaches fails, and
// so does every later one if `persistent`. 0 turns it off.
void ab_fault_arm(long nth, bool persistent);
// Whether the armed point has been reached.
bool ab_fault_fired(void);
// A fault point: true if the caller must act as if its resource had been refused.
bool ab_fault_point(void);

#endif
