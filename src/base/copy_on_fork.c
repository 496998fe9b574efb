// The parent takes the copies before it forks. The child could not: by then the parent may have written
// again.
#include "base/copy_on_fork.h"

#include <string.h>

#include "base/alloc.h"
#include "base/array.h"
#include "os/fork.h"
#include "os/system.h"

typedef struct span {
    void *pages, *copy; // the copy exists only during a fork
    size_t size;
} span;

static ab_mutex lock = AB_MUTEX_INIT(AB_LOCK_LEAF); // held across a fork
static AB_ARRAY(span) spans;                        // guarded by `lock`

ab_status ab_copy_on_fork(void *pages, size_t size) {
    ab_mutex_lock(&lock);
    ab_status status = AB_ARRAY_PUSH(&spans, (span){.pages = pages, .size = size});
    ab_mutex_unlock(&lock);
    return status;
}

void ab_stop_copying_on_fork(const void *pages) {
    ab_mutex_lock(&lock);
    for (size_t i = 0; i < spans.count; i++)
        if (spans.items[i].pages == pages)
            spans.items[i] = spans.items[--spans.count];
    if (spans.count == 0) {
        ab_free(spans.items);
        memset(&spans, 0, sizeof spans);
    }
    ab_mutex_unlock(&lock);
}

static void take_copies(void) {
    ab_mutex_lock(&lock);
    for (size_t i = 0; i < spans.count; i++) {
        span *each = &spans.items[i];
        each->copy = ab_pages_alloc(each->size);
        if (each->copy)
            memcpy(each->copy, each->pages, each->size);
    }
}

static void drop_copies(void) {
    for (size_t i = 0; i < spans.count; i++)
        ab_pages_free(spans.items[i].copy, spans.items[i].size);
    ab_mutex_unlock(&lock);
}

// The pages are ordinary ones from now on, so the child's own children need nothing done.
static void adopt_copies(void) {
    while (spans.count > 0) {
        span last = spans.items[--spans.count];
        ab_pages_replace(last.pages, last.size, last.copy);
        ab_pages_free(last.copy, last.size);
    }
    ab_mutex_unlock(&lock);
}

__attribute__((constructor)) static void watch_forks(void) {
    ab_fork_watch(take_copies, drop_copies, adopt_copies);
}
