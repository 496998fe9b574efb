// What each system's folder gives to the rest of src/os.
#ifndef AB_OS_PLATFORM_H
#define AB_OS_PLATFORM_H

#include <pthread.h>
#include <stddef.h>
#include <sys/types.h>
#include <time.h>

// Reads a monotonic clock that is finer than a microsecond, and that stops while the machine sleeps.
extern const clockid_t ab_platform_clock;

// The folder for caches, within the user's home.
extern const char ab_platform_caches[];

// Names the calling thread.
void ab_platform_name_thread(const char *name);
// Gives a new thread a stack that will do for the program's callbacks.
void ab_platform_size_stack(pthread_attr_t *attributes);

void ab_platform_prefer_huge_pages(void *pages, size_t size);

#endif
