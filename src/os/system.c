#define _GNU_SOURCE
#include "os/system.h"

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "os/platform.h"

bool ab_path_exists(const char *path) {
    return access(path, F_OK) == 0;
}

const char *ab_errno_text(int error, char *buffer, size_t size) {
#ifdef __GLIBC__
    return strerror_r(error, buffer, size);
#else
    return strerror_r(error, buffer, size) == 0 ? buffer : "unknown error";
#endif
}

void *ab_library_open(const char *name, char *error, size_t error_size) {
    void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library) // NOLINTNEXTLINE(concurrency-mt-unsafe): dlerror's state is per thread
        snprintf(error, error_size, "%s", dlerror());
    return library;
}

void (*ab_library_symbol(void *library, const char *name))(void) {
    void *address = dlsym(library, name);
    void (*function)(void);
    memcpy(&function, &address, sizeof function); // ISO C has no cast between the two
    return function;
}

const char *ab_environment(const char *name) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): races only with setenv, which the library never calls
    return getenv(name);
}

size_t ab_page_size(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

void *ab_pages_alloc(size_t size) {
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return NULL;
    ab_platform_prefer_huge_pages(pages, size);
    return pages;
}

void ab_prefer_huge_pages(void *memory, size_t size) {
    size_t lead = (uintptr_t)memory % ab_page_size();
    ab_platform_prefer_huge_pages((void *)((uintptr_t)memory - lead), lead + size);
}

void *ab_fixed_pages_alloc(size_t size) {
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

void ab_pages_replace(void *pages, size_t size, const void *contents) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    if (contents && mmap(pages, size, PROT_READ | PROT_WRITE, flags, -1, 0) != MAP_FAILED)
        memcpy(pages, contents, size);
    else
        (void)mmap(pages, size, PROT_NONE, flags, -1, 0);
}

void ab_pages_free(void *pages, size_t size) {
    if (pages)
        munmap(pages, size);
}
