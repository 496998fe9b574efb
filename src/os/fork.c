#include "os/fork.h"

#include <pthread.h>

static unsigned generation; // no lock: written only in a new child, while it has one thread

static void advance(void) {
    generation++;
}

// Before other constructors, so that their child handlers see the new generation.
__attribute__((constructor(101))) static void watch_forks(void) {
    ab_fork_watch(NULL, NULL, advance);
}

unsigned ab_fork_generation(void) {
    return generation;
}

void ab_fork_watch(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    pthread_atfork(before, in_parent, in_child);
}
