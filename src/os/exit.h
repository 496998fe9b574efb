// Runs a hook when the process exits, ahead of other exit handlers and static destructors. Those run newest
// first, and a library may register one at any time, so `atexit` alone cannot keep a hook ahead of them.
#ifndef AB_OS_EXIT_H
#define AB_OS_EXIT_H

#include <stdbool.h>

// Has `hook` run when the main thread ends the process, before any exit handler or static destructor. Call it
// from a constructor function. It does nothing if another thread loads the library, or without the GNU C
// library.
void ab_before_exit_handlers(void (*hook)(void *));

typedef struct ab_early_exit_hook {
    void (*run)(void *unused);
    bool (*is_thread_watched)(void); // asked of the thread that registers a handler
} ab_early_exit_hook;

// Has `hook` run, whichever thread ends the process, before each exit handler and static destructor that is
// registered from now on
// - by a loaded library that exports `symbol`, or by one that it depends on, or
// - on a watched thread by a library that is loaded later, its constructors included, with the GNU C library.
// Those libraries stay loaded for good. Every call must give the same hook. It does nothing but on Linux.
void ab_before_exit_handlers_of(const char *symbol, const ab_early_exit_hook *hook);

#endif
