#include "os/platform.h"

#include <dlfcn.h>

#include "os/system.h"

// CLOCK_MONOTONIC has only microseconds here, and runs on while the machine sleeps.
const clockid_t ab_platform_clock = CLOCK_UPTIME_RAW;
const char ab_platform_caches[] = "Library/Caches";

void ab_platform_name_thread(const char *name) {
    pthread_setname_np(name);
}

void ab_platform_size_stack(pthread_attr_t *attributes) {
    enum { AS_THE_MAIN_THREAD = 8 << 20 }; // the default is 512 KiB
    pthread_attr_setstacksize(attributes, AS_THE_MAIN_THREAD);
}

void ab_platform_prefer_huge_pages(void *pages, size_t size) {
    (void)pages, (void)size; // there is no such advice
}

bool ab_allow_amx(void) {
    return false; // no Mac has Intel's
}

bool ab_has_neon_dot_product(void) {
    return true; // every Mac with an Arm processor has it
}

// The library's threads may outlive a dlclose, so the file that it is part of must stay mapped.
__attribute__((constructor)) static void stay_mapped(void) {
    Dl_info file;
    if (dladdr(&ab_platform_clock, &file))
        dlopen(file.dli_fname, RTLD_LAZY | RTLD_LOCAL | RTLD_NOLOAD | RTLD_NODELETE);
}
