// Both `atexit` and C++'s static objects register through `__cxa_atexit`. A library whose import of it has
// been rebound registers a wrapper instead, which calls the hook first. So there is no moment at which one of
// its handlers is ahead of the hook.
#include "os/exit.h"

#include <stdlib.h>

#include "os/atomic.h"
#include "os/linux/imports.h"

int __cxa_atexit(void (*function)(void *), void *argument, void *library);

// This library's own import may be among those that are rebound, so it calls through a pointer.
static __typeof__(__cxa_atexit) *const volatile register_directly = __cxa_atexit;

typedef struct handler {
    void (*function)(void *);
    void *argument;
} handler;

// Relaxed: it only ever has one value, and a system call or a lock lies between its store and the rebinding.
static _Atomic(void (*)(void *)) first;

// `dlclose` would call this too, which is why the libraries must stay loaded.
static void run_hook_and_handler(void *context) {
    handler wrapped = *(handler *)context;
    free(context);
    atomic_load_explicit(&first, memory_order_relaxed)(NULL);
    wrapped.function(wrapped.argument);
}

static int register_wrapped(void (*function)(void *), void *argument, void *library) {
    handler *wrapped = malloc(sizeof *wrapped);
    if (!wrapped)
        return -1;
    *wrapped = (handler){function, argument};
    int failed = register_directly(run_hook_and_handler, wrapped, library);
    if (failed)
        free(wrapped);
    return failed;
}

void ab_before_exit_handlers_of(const char *symbol, void (*hook)(void *)) {
    atomic_store_explicit(&first, hook, memory_order_relaxed);
    ab_rebind_import(symbol, "__cxa_atexit", (void (*)(void))register_wrapped);
}
