// Runs a hook when the process exits, ahead of other exit handlers and static destructors. Those run newest
// first, and a library may register one at any time, so `atexit` alone cannot keep a hook ahead of them.
#ifndef AB_OS_EXIT_H
#define AB_OS_EXIT_H

// Has `hook` run when the main thread ends the process, before any exit handler or static destructor. Call it
// from a constructor function. It does nothing if another thread loads the library, or without the GNU C
// library.
void ab_before_exit_handlers(void (*hook)(void *));

// Has `hook` run, whichever thread ends the process, before each exit handler and static destructor that some
// libraries register from now on. These are the loaded libraries that export `symbol`, and all that they
// depend on, and they stay loaded for good. Every call must give the same hook. It does nothing but on Linux.
void ab_before_exit_handlers_of(const char *symbol, void (*hook)(void *));

#endif
