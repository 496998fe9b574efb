#define _GNU_SOURCE
#include "serve/models/file_guard.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static size_t page_size;          // set before the handler is installed
static atomic_bool was_truncated; // relaxed: a load has joined its threads by the time that it returns

// Puts a page of zeros where the file's was, so that the load can run to its end. Any other fault is left to
// happen again, with no handler.
static void replace_page(int number, siginfo_t *fault, void *context) {
    (void)context;
    int saved = errno;
    char *page = (char *)fault->si_addr - (uintptr_t)fault->si_addr % page_size;
    if (fault->si_code != BUS_ADRERR ||
        mmap(page, page_size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED)
        signal(number, SIG_DFL);
    atomic_store_explicit(&was_truncated, true, memory_order_relaxed);
    errno = saved;
}

// A file that was replaced by renaming is another file, and the old one has stayed whole.
static bool was_rewritten(const struct stat *before, const struct stat *after) {
    return before->st_dev == after->st_dev && before->st_ino == after->st_ino &&
           (before->st_size != after->st_size || before->st_mtim.tv_sec != after->st_mtim.tv_sec ||
            before->st_mtim.tv_nsec != after->st_mtim.tv_nsec);
}

bool ab_serve_load_guarded(ab_device *device, const char *path, const ab_model_options *options,
                           ab_model **model, serve_http_error *error) {
    struct stat before = {0}, after;
    struct sigaction usual;
    stat(path, &before);
    page_size = (size_t)sysconf(_SC_PAGESIZE);
    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = replace_page, .sa_flags = SA_SIGINFO}, &usual);
    ab_status status = ab_model_load(device, path, options, model);
    sigaction(SIGBUS, &usual, NULL);

    bool has_changed = atomic_exchange_explicit(&was_truncated, false, memory_order_relaxed) ||
                       (stat(path, &after) == 0 && was_rewritten(&before, &after));
    if (!has_changed)
        return ab_serve_check_load(error, status);
    if (status == AB_OK)
        ab_model_release(*model);
    return AB_SERVE_REFUSE(
        error, "%.500s or its external data changed while it was read; load it again once it is whole", path);
}
