// The entry points of the sanitizers in the process. A program may have one where this library does not.
#ifndef AB_OS_SANITIZER_H
#define AB_OS_SANITIZER_H

#include <stddef.h>

// Each is NULL if its sanitizer is absent.
typedef struct ab_sanitizer_calls {
    // ThreadSanitizer's, for `ab_race_acquire` and `ab_race_release`.
    void (*acquire)(void *address);
    void (*release)(void *address);
    // AddressSanitizer's.
    void (*poison)(const volatile void *address, size_t size);
    void (*unpoison)(const volatile void *address, size_t size);
} ab_sanitizer_calls;

extern ab_sanitizer_calls ab_sanitizer; // no lock: written only as the library is loaded

#endif
