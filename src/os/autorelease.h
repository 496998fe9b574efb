// Objective-C's autorelease pools. What Metal autoreleases outside any pool lives until its thread exits.
#ifndef AB_OS_AUTORELEASE_H
#define AB_OS_AUTORELEASE_H

// Both are NULL on a system without pools. Neither can fail. A thread pops its own pools, the newest first.
typedef struct ab_autorelease_calls {
    void *(*push)(void); // never returns NULL
    void (*pop)(void *pool);
} ab_autorelease_calls;

// No lock: written only as the library is loaded, or by a test before it first calls the library.
extern ab_autorelease_calls ab_autorelease;

#endif
