// The other runtimes that the process may have. They are looked up by name: Apple's linker refuses even a
// weak symbol that no library defines, and a program that links the archive should need no further flag.
#include <dlfcn.h>

#include "os/autorelease.h"
#include "os/sanitizer.h"
#include "os/system.h"

ab_sanitizer_calls ab_sanitizer = {NULL, NULL, NULL, NULL};
ab_autorelease_calls ab_autorelease = {NULL, NULL};

#define FIND(pointer, library, name) ((pointer) = (__typeof__(pointer))ab_library_symbol((library), (name)))

__attribute__((constructor)) static void find_sanitizers(void) {
    FIND(ab_sanitizer.acquire, RTLD_DEFAULT, "__tsan_acquire");
    FIND(ab_sanitizer.release, RTLD_DEFAULT, "__tsan_release");
    FIND(ab_sanitizer.poison, RTLD_DEFAULT, "__asan_poison_memory_region");
    FIND(ab_sanitizer.unpoison, RTLD_DEFAULT, "__asan_unpoison_memory_region");
}

// These two are what @autoreleasepool compiles to: see "Runtime support" in Clang's specification of
// Automatic Reference Counting.
__attribute__((constructor)) static void find_pools(void) {
    void *runtime = ab_library_open("/usr/lib/libobjc.A.dylib", NULL, 0);
    if (runtime && FIND(ab_autorelease.pop, runtime, "objc_autoreleasePoolPop"))
        FIND(ab_autorelease.push, runtime, "objc_autoreleasePoolPush");
}
