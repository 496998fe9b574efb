#define _GNU_SOURCE
#include "os/platform.h"

#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/system.h"

const clockid_t ab_platform_clock = CLOCK_MONOTONIC;
const char ab_platform_caches[] = ".cache";

void ab_platform_name_thread(const char *name) {
    pthread_setname_np(pthread_self(), name);
}

void ab_platform_size_stack(pthread_attr_t *attributes) {
    (void)attributes; // the default follows the main thread's limit
}

void ab_platform_prefer_huge_pages(void *pages, size_t size) {
    madvise(pages, size, MADV_HUGEPAGE);
}

#ifdef __x86_64__

static pthread_once_t amx_asked = PTHREAD_ONCE_INIT;
static bool amx_allowed; // written once, under `amx_asked`

static void ask_for_amx(void) {
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 }; // only recent kernels' headers have these
    amx_allowed = syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}

bool ab_allow_amx(void) {
    pthread_once(&amx_asked, ask_for_amx);
    return amx_allowed;
}

#elif defined(__aarch64__)

bool ab_has_neon_dot_product(void) {
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
}

#endif
