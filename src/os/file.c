#define _GNU_SOURCE
#include "os/file.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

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
