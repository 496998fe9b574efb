// Both `atexit` and C++'s static objects register through `__cxa_atexit`. A library whose calls of it come
// here registers a wrapper instead, which calls the hook first. So there is no moment at which one of its
// handlers is ahead of the hook.
#define _GNU_SOURCE
#include "os/exit.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "os/atomic.h"
#include "os/linux/exports.h"
#include "os/linux/imports.h"

typedef struct handler {
    void (*function)(void *);
    void *argument;
} handler;

// This is the real `__cxa_atexit`. It is written once, under `pthread_once`, before any call can come here.
static int (*register_directly)(void (*function)(void *), void *argument, void *library);

// Relaxed: it only ever has one value, and a system call or a lock lies between its store and the first call
// that comes here.
static _Atomic(const ab_early_exit_hook *) given_hook;

static void run_hook_and_handler(void *context) {
    handler wrapped = *(handler *)context;
    free(context);
    atomic_load_explicit(&given_hook, memory_order_relaxed)->run(NULL);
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

// `dlclose` runs a library's handlers too, and would so run the hook.
static void keep_loaded(const void *address_in_library) {
    static _Thread_local const void *last; // LLVM registers thousands in a row, and `dladdr` is slow
    Dl_info file;
    if (address_in_library != last && dladdr(address_in_library, &file))
        dlopen(file.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
    last = address_in_library;
}

static int register_wrapped_if_watched(void (*function)(void *), void *argument, void *library) {
    if (!atomic_load_explicit(&given_hook, memory_order_relaxed)->is_thread_watched())
        return register_directly(function, argument, library);
    keep_loaded(library);
    return register_wrapped(function, argument, library);
}

static void redirect_registrations(void) {
    void *real = dlsym(RTLD_DEFAULT, "__cxa_atexit");
    memcpy(&register_directly, &real, sizeof real);
    keep_loaded(&given_hook); // any library may call this one from now on
    ab_redirect_export("__cxa_atexit", real, (void (*)(void))register_wrapped_if_watched);
}

void ab_before_exit_handlers_of(const char *symbol, const ab_early_exit_hook *hook) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    atomic_store_explicit(&given_hook, hook, memory_order_relaxed);
    pthread_once(&once, redirect_registrations);
    if (register_directly) // a static program has no symbols to find
        ab_rebind_import(symbol, "__cxa_atexit", (void (*)(void))register_wrapped);
}
