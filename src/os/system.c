#define _GNU_SOURCE
#include "os/system.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/platform.h"

static int map_descriptor(int descriptor, ab_mapping *mapping) {
    struct stat info;
    if (fstat(descriptor, &info) != 0)
        return errno;
    if (!S_ISREG(info.st_mode))
        return S_ISDIR(info.st_mode) ? EISDIR : ENODEV;
    if (info.st_size == 0)
        return 0;
    void *data = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (data == MAP_FAILED)
        return errno;
    *mapping = (ab_mapping){data, (size_t)info.st_size};
    return 0;
}

int ab_mapping_open(const char *path, ab_mapping *mapping) {
    *mapping = (ab_mapping){0};
    // Without O_NONBLOCK, opening a pipe would wait for a writer.
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return errno;
    int error = map_descriptor(descriptor, mapping);
    close(descriptor);
    return error;
}

void ab_mapping_close(ab_mapping *mapping) {
    if (mapping->data)
        munmap((void *)mapping->data, mapping->size);
    *mapping = (ab_mapping){0};
}

void ab_mapping_evict(const ab_mapping *mapping, const void *data, size_t size) {
    size_t begin = (uintptr_t)data - (uintptr_t)mapping->data; // wraps to a huge value if `data` is below
    if (begin >= mapping->size || size > mapping->size - begin)
        return;
    size_t lead = begin % (size_t)sysconf(_SC_PAGESIZE);
    madvise((char *)mapping->data + begin - lead, lead + size, MADV_DONTNEED);
}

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

void *ab_pages_alloc(size_t size) {
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return NULL;
    ab_platform_prefer_huge_pages(pages, size);
    return pages;
}

void *ab_fixed_pages_alloc(size_t size) {
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

void ab_pages_free(void *pages, size_t size) {
    if (pages)
        munmap(pages, size);
}
