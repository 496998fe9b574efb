// Files, shared libraries and what the machine has.
#ifndef AB_OS_SYSTEM_H
#define AB_OS_SYSTEM_H

#include <stdbool.h>
#include <stddef.h>

typedef struct ab_mapping {
    const void *data; // NULL for an empty file
    size_t size;
} ab_mapping;

// Maps a regular file for reading. Returns 0 or an errno value: EISDIR for a folder, ENODEV for a pipe or
// device.
int ab_mapping_open(const char *path, ab_mapping *mapping);
// The same for a file that must lie under the folder of the file `anchor`, or under the folder of the file
// that `anchor` links to, once all links are resolved. Otherwise it returns EXDEV, and has not opened the
// file.
int ab_mapping_open_beside(const char *path, const char *anchor, ab_mapping *mapping);
void ab_mapping_close(ab_mapping *mapping);
// Lets the system take back the resident pages of a part that has been read. They return if read again.
void ab_mapping_evict(const ab_mapping *mapping, const void *data, size_t size);

bool ab_path_exists(const char *path);

// Text for an errno value. The result is `buffer` or a static string.
const char *ab_errno_text(int error, char *buffer, size_t size);

// Loads a shared library for the life of the process. On failure returns NULL, with the cause in `error`.
void *ab_library_open(const char *name, char *error, size_t error_size);
void (*ab_library_symbol(void *library, const char *name))(void);

// The value of an environment variable, or NULL.
const char *ab_environment(const char *name);

// Cores that this process may keep busy. On Linux, the smaller of its affinity mask and its cgroup quota.
int ab_usable_cores(void);
// Bytes of memory that it may use. On Linux, the smaller of the machine's and its cgroup's limit.
size_t ab_usable_memory(void);

// Asks the system to let this process use AMX, which enlarges every thread's signal frames, and returns its
// answer. Linux refuses while a thread has an alternate signal stack that would be too small.
bool ab_allow_amx(void);
bool ab_has_neon_dot_product(void);

size_t ab_page_size(void);
// Zeroed, page-aligned memory straight from the system, on huge pages where it can be; NULL if there is none.
void *ab_pages_alloc(size_t size);
// These are not copied on a write after a fork, so a device that has been given them goes on seeing them.
void *ab_fixed_pages_alloc(size_t size);
// Puts a private copy of `contents` in the place of whatever is mapped at `pages`. Without contents, or
// without the memory, it leaves those pages inaccessible.
void ab_pages_replace(void *pages, size_t size, const void *contents);
void ab_pages_free(void *pages, size_t size);
// A hint, for memory from anywhere.
void ab_prefer_huge_pages(void *memory, size_t size);

#endif
