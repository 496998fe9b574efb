#define _GNU_SOURCE
#include "os/platform.h"

#include <sys/mman.h>

const clockid_t ab_platform_clock = CLOCK_MONOTONIC;

void ab_platform_name_thread(const char *name) {
    pthread_setname_np(pthread_self(), name);
}

void ab_platform_size_stack(pthread_attr_t *attributes) {
    (void)attributes; // the default follows the main thread's limit
}

void ab_platform_prefer_huge_pages(void *pages, size_t size) {
    madvise(pages, size, MADV_HUGEPAGE);
}
