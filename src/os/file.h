// Writing files. There is no buffer here, so a forked child has nothing of its parent's to flush.
#ifndef AB_OS_FILE_H
#define AB_OS_FILE_H

#include <stdbool.h>
#include <stddef.h>

typedef struct ab_file {
    int descriptor;
} ab_file;

// All return 0 or an errno value. A pipe, which could block for good or raise SIGPIPE, is refused.
int ab_file_create(const char *path, ab_file *file);
int ab_file_write(ab_file file, const void *data, size_t size);
// Check the result of closing: some file systems report a full disk only then.
int ab_file_close(ab_file file);

// Writes a private file under another name and renames it, so that a reader finds the old one or the new,
// whole.
int ab_file_replace(const char *path, const void *data, size_t size);

// Gives the path of the file `name` in the user's folder for this library's caches, which it makes if need
// be. ABREAST_CACHE_DIR names another folder, or none if it is empty. Returns false if there is none.
bool ab_cache_path(const char *name, char *path, size_t size);

#endif
