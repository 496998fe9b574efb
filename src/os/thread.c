#define _GNU_SOURCE
#include "os/thread.h"

#include <sched.h>
#include <signal.h>

#include "os/platform.h"
#include "os/sanitizer.h"

#ifndef NDEBUG
static _Thread_local unsigned held_ranks; // a bit for each lock that this thread holds

bool ab_mutex_is_held(const ab_mutex *mutex) {
    return held_ranks >> mutex->rank & 1;
}
#endif

// Locks are held briefly, so a short spin usually saves both sides a system call.
void ab_mutex_init(ab_mutex *mutex, ab_lock_rank rank) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
#ifdef __GLIBC__
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_ADAPTIVE_NP);
#endif
    pthread_mutex_init(&mutex->native, &attributes);
    pthread_mutexattr_destroy(&attributes);
    mutex->rank = rank;
    mutex->spins = false;
    atomic_init(&mutex->taken, false);
}

void ab_mutex_init_spinning(ab_mutex *mutex, ab_lock_rank rank) {
    ab_mutex_init(mutex, rank);
    mutex->spins = true;
}

// Waits for a spin lock to come free. Its holder may have been preempted, perhaps by this very thread, so
// after spinning and yielding this sleeps, which is sure to let the holder run.
__attribute__((cold, noinline)) static void await_holder(ab_mutex *mutex) {
    enum { SPINS = 100, YIELDS = 10, NAP_NANOSECONDS = 20000 };
    int before = ab_thread_defer_cancel();
    for (long spin = 0; atomic_load_explicit(&mutex->taken, memory_order_relaxed);
         spin++) { // relaxed: a hint
        if (spin < SPINS)
            ab_thread_relax();
        else if (spin < SPINS + YIELDS)
            ab_thread_yield();
        else
            ab_clock_sleep(NAP_NANOSECONDS);
    }
    ab_thread_restore_cancel(before);
}

void ab_mutex_deinit(ab_mutex *mutex) {
    pthread_mutex_destroy(&mutex->native);
}

static void note_rank(const ab_mutex *mutex) {
#ifndef NDEBUG
    assert(held_ranks >> mutex->rank == 0 && "locks taken out of order");
    held_ranks |= 1U << mutex->rank;
#endif
    (void)mutex;
}

// Spins for a mutex for some microseconds. An attempt to lock takes the cache line from the holder, so this
// mostly reads the `taken` hint. That hint can be stale, so every so often it tries regardless.
static bool spin_for(ab_mutex *mutex) {
    enum { SPINS = 200, BLIND_EVERY = 32 };
    for (int spin = 0; spin < SPINS; spin++, ab_thread_relax())
        if ((spin % BLIND_EVERY == 0 || !atomic_load_explicit(&mutex->taken, memory_order_relaxed)) &&
            pthread_mutex_trylock(&mutex->native) == 0)
            return true;
    return false;
}

static void lock_native(ab_mutex *mutex, bool eagerly) {
    if (!eagerly || !spin_for(mutex))
        pthread_mutex_lock(&mutex->native);
    atomic_store_explicit(&mutex->taken, true, memory_order_relaxed);
}

void ab_mutex_lock_eagerly(ab_mutex *mutex) {
    assert(!mutex->spins);
    note_rank(mutex);
    lock_native(mutex, true);
}

void ab_mutex_lock(ab_mutex *mutex) {
    note_rank(mutex);
    if (!mutex->spins) {
        lock_native(mutex, false);
        return;
    }
    while (atomic_exchange_explicit(&mutex->taken, true, memory_order_acquire))
        await_holder(mutex);
    ab_race_acquire(&mutex->taken);
}

void ab_mutex_unlock(ab_mutex *mutex) {
#ifndef NDEBUG
    held_ranks &= ~(1U << mutex->rank);
#endif
    if (!mutex->spins) {
        atomic_store_explicit(&mutex->taken, false, memory_order_relaxed);
        pthread_mutex_unlock(&mutex->native);
        return;
    }
    ab_race_release(&mutex->taken);
    atomic_store_explicit(&mutex->taken, false, memory_order_release);
}

void ab_cond_deinit(ab_cond *cond) {
    pthread_cond_destroy(&cond->native);
}

void ab_cond_signal(ab_cond *cond) {
    pthread_cond_signal(&cond->native);
}

void ab_cond_broadcast(ab_cond *cond) {
    pthread_cond_broadcast(&cond->native);
}

void ab_thread_relax(void) {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

void ab_thread_yield(void) {
    sched_yield();
}

int ab_thread_defer_cancel(void) {
    int before;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before);
    return before;
}

void ab_thread_restore_cancel(int before) {
    pthread_setcancelstate(before, NULL);
}

// The arguments of a new thread. They lie on the starting thread's stack, so that starting allocates nothing
// that could fail.
typedef struct launch {
    const char *name;
    void (*body)(void *);
    void *argument;
    // Both release and acquire. HANDLE_STORED shows the new thread its own handle; TAKEN lets the starter
    // return.
    atomic_uint phase;
} launch;
enum { STARTING, HANDLE_STORED, TAKEN };

static void enter_phase(launch *shared, unsigned phase) {
    ab_race_release(shared);
    atomic_store_explicit(&shared->phase, phase, memory_order_release);
    ab_word_wake_all(&shared->phase);
}

static void await_phase(launch *shared, unsigned phase) {
    while (atomic_load_explicit(&shared->phase, memory_order_acquire) != phase)
        ab_word_wait(&shared->phase, phase - 1, AB_NEVER);
    ab_race_acquire(shared);
}

static void *thread_main(void *argument) {
    launch *shared = argument;
    await_phase(shared, HANDLE_STORED);
    void (*body)(void *) = shared->body;
    void *body_argument = shared->argument;
    ab_platform_name_thread(shared->name);
    enter_phase(shared, TAKEN);
    body(body_argument);
    return NULL;
}

static int create_thread(ab_thread *thread, launch *shared) {
    pthread_attr_t attributes;
    int error = pthread_attr_init(&attributes);
    if (error != 0)
        return error;
    ab_platform_size_stack(&attributes);
    error = pthread_create(&thread->native, &attributes, thread_main, shared);
    pthread_attr_destroy(&attributes);
    return error;
}

int ab_thread_start(const char *name, void (*body)(void *), void *argument, ab_thread *thread) {
    launch shared = {name, body, argument, STARTING};
    sigset_t all, before;
    sigfillset(&all);
    // A fault whose signal is blocked kills the process, and passes over the program's handler for it.
    static const int faults[] = {SIGBUS, SIGFPE, SIGILL, SIGSEGV};
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++)
        sigdelset(&all, faults[i]);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = create_thread(thread, &shared);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error == 0) {
        enter_phase(&shared, HANDLE_STORED);
        await_phase(&shared, TAKEN);
    }
    return error;
}

void ab_thread_join(ab_thread *thread) {
    int before = ab_thread_defer_cancel();
    pthread_join(thread->native, NULL);
    ab_thread_restore_cancel(before);
}

void ab_thread_detach(ab_thread *thread) {
    pthread_detach(thread->native);
}

bool ab_thread_is_current(const ab_thread *thread) {
    return pthread_equal(thread->native, pthread_self());
}

void ab_race_release(const void *address) {
    if (ab_sanitizer.release)
        ab_sanitizer.release((void *)address);
}

void ab_race_acquire(const void *address) {
    if (ab_sanitizer.acquire)
        ab_sanitizer.acquire((void *)address);
}
