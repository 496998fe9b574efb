// Waits on Linux, where conditions and futexes take deadlines on the monotonic clock.
#define _GNU_SOURCE
#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/thread.h"

void ab_cond_init(ab_cond *cond) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&cond->native, &attributes);
    pthread_condattr_destroy(&attributes);
}

bool ab_cond_wait(ab_cond *cond, ab_mutex *mutex, ab_time deadline) {
    int before = ab_thread_defer_cancel();
    struct timespec until = ab_timespec(deadline);
    int error = deadline == AB_NEVER ? pthread_cond_wait(&cond->native, &mutex->native)
                                     : pthread_cond_timedwait(&cond->native, &mutex->native, &until);
    ab_thread_restore_cancel(before);
    return error != ETIMEDOUT;
}

bool ab_word_wait(atomic_uint *word, unsigned expected, ab_time deadline) {
    struct timespec until = ab_timespec(deadline);
    long result = syscall(SYS_futex, word, FUTEX_WAIT_BITSET_PRIVATE, expected,
                          deadline == AB_NEVER ? NULL : &until, NULL, FUTEX_BITSET_MATCH_ANY);
    return result == 0 || errno != ETIMEDOUT;
}

void ab_word_wake_all(atomic_uint *word) {
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}
