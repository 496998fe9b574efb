// Work for a thread's last moments.
#ifndef AB_OS_THREAD_EXIT_H
#define AB_OS_THREAD_EXIT_H

#include <stdbool.h>

// Lives in the thread's own storage.
typedef struct ab_exit_hook {
    void (*run)(void);
    struct ab_exit_hook *next;
} ab_exit_hook;

// Runs `hook` once, when the calling thread exits, unless the whole process does. False if the system
// refuses.
bool ab_thread_at_exit(ab_exit_hook *hook);

#endif
