#define _GNU_SOURCE
#include "os/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/platform.h"
#include "os/system.h"

int ab_file_create(const char *path, ab_file *file) {
    // Without O_NONBLOCK, opening a pipe would wait for a reader.
    file->descriptor = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0666);
    if (file->descriptor < 0)
        return errno == ENXIO ? ESPIPE : errno;
    if (lseek(file->descriptor, 0, SEEK_CUR) >= 0)
        return 0;
    int error = errno;
    close(file->descriptor);
    return error;
}

int ab_file_write(ab_file file, const void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t written = write(file.descriptor, (const char *)data + done, size - done);
        if (written < 0 && errno != EINTR)
            return errno;
        done += written > 0 ? (size_t)written : 0;
    }
    return 0;
}

int ab_file_close(ab_file file) {
    return close(file.descriptor) == 0 || errno == EINTR ? 0 : errno;
}

int ab_file_replace(const char *path, const void *data, size_t size) {
    char temporary[PATH_MAX];
    if (snprintf(temporary, sizeof temporary, "%s.XXXXXX", path) >= (int)sizeof temporary)
        return ENAMETOOLONG;
    ab_file file = {mkostemp(temporary, O_CLOEXEC)};
    if (file.descriptor < 0)
        return errno;
    int error = ab_file_write(file, data, size), closing = ab_file_close(file);
    error = error ? error : closing;
    if (!error && rename(temporary, path) != 0)
        error = errno;
    if (error)
        unlink(temporary);
    return error;
}

static void make_folders_above(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = 0;
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
}

bool ab_cache_path(const char *name, char *path, size_t size) {
    const char *own = ab_environment("ABREAST_CACHE_DIR"), *caches = ab_environment("XDG_CACHE_HOME"),
               *home = ab_environment("HOME");
    int length = 0;
    if (own)
        length = *own ? snprintf(path, size, "%s/%s", own, name) : 0;
    else if (caches && *caches == '/')
        length = snprintf(path, size, "%s/abreast/%s", caches, name);
    else if (home && *home == '/')
        length = snprintf(path, size, "%s/%s/abreast/%s", home, ab_platform_caches, name);
    if (length <= 0 || (size_t)length >= size)
        return false;
    make_folders_above(path);
    return true;
}
