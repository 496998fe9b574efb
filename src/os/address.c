#define _GNU_SOURCE
#include "os/address.h"

#include <dlfcn.h>
#include <stdio.h>

void ab_call_site_text(const void *address, char *text, size_t size) {
    const char *call = (const char *)address - 1; // the return address itself may belong to the next line
    Dl_info info;
    if (!dladdr(call, &info)) {
        snprintf(text, size, "%p", address);
        return;
    }
    size_t offset = (size_t)(call - (const char *)info.dli_fbase);
    if (info.dli_sname)
        snprintf(text, size, "%s+0x%zx (%s)", info.dli_fname, offset, info.dli_sname);
    else
        snprintf(text, size, "%s+0x%zx", info.dli_fname, offset);
}
