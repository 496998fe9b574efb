#include "os/thread_exit.h"

#include <pthread.h>

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_key_t key; // its value is the thread's newest hook
static bool have_key;

static void run_hooks(void *newest) {
    for (ab_exit_hook *hook = newest, *next; hook; hook = next) {
        next = hook->next;
        hook->run(hook);
    }
}

static void create_key(void) {
    have_key = pthread_key_create(&key, run_hooks) == 0;
}

bool ab_thread_at_exit(ab_exit_hook *hook) {
    pthread_once(&once, create_key);
    if (!have_key)
        return false;
    hook->next = pthread_getspecific(key);
    return pthread_setspecific(key, hook) == 0;
}
