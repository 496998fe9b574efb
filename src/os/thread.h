// Threads, locks and waits.
#ifndef AB_OS_THREAD_H
#define AB_OS_THREAD_H

#include <assert.h>
#include <pthread.h>
#include <stdbool.h>

#include "os/atomic.h"
#include "os/clock.h"

// The lock order. A thread may take a lock only if it comes later here than every lock that the thread holds;
// debug builds check that. No user code and no blocking driver call runs under any of them.
typedef enum ab_lock_rank {
    AB_LOCK_REGISTRY,   // the process's shared devices, and one-time driver loading
    AB_LOCK_SCHEDULER,  // a device's queues, lanes and statistics
    AB_LOCK_PLAN_CACHE, // a model's plans
    AB_LOCK_STREAM_POOL,
    AB_LOCK_CALLBACKS,
    AB_LOCK_ALLOCATOR_SHARD,
    AB_LOCK_EVENT_POOL,
    AB_LOCK_BACKEND_STREAM,
    AB_LOCK_BACKEND,
    AB_LOCK_LEAF, // nothing is taken under it
} ab_lock_rank;

typedef struct ab_mutex {
    pthread_mutex_t native;
    ab_lock_rank rank;
    bool spins;
    // In a spin lock this is the lock itself: acquire to take it, and release to give it up. In any other
    // mutex it is a relaxed hint for `ab_mutex_lock_eagerly`, and is stale during a wait on a condition.
    atomic_bool taken;
} ab_mutex;
#define AB_MUTEX_INIT(rank)                                                                                  \
    { PTHREAD_MUTEX_INITIALIZER, (rank), false, false }

void ab_mutex_init(ab_mutex *mutex, ab_lock_rank rank);
// Makes a spin lock, for a lock that is held for nanoseconds, is seldom contended, and is never used with a
// condition. Its waiters poll, so unlocking is a plain store, which halves the cost of using it.
void ab_mutex_init_spinning(ab_mutex *mutex, ab_lock_rank rank);
void ab_mutex_deinit(ab_mutex *mutex);
void ab_mutex_lock(ab_mutex *mutex);
// Locks a mutex, spinning for some microseconds before it sleeps. It is for a thread whose delay would stall
// others. Do not use it on a spin lock, nor from threads that may outnumber the cores.
void ab_mutex_lock_eagerly(ab_mutex *mutex);
void ab_mutex_unlock(ab_mutex *mutex);

// Every function whose name ends in `_locked` starts with AB_ASSERT_LOCKED. It checks that the thread holds a
// lock of this mutex's rank, and a thread holds at most one of each rank. Only builds with assertions keep
// track.
bool ab_mutex_is_held(const ab_mutex *mutex);
#define AB_ASSERT_LOCKED(mutex) ((void)(mutex), assert(ab_mutex_is_held(mutex)))

typedef struct ab_cond {
    pthread_cond_t native;
} ab_cond;

void ab_cond_init(ab_cond *cond);
void ab_cond_deinit(ab_cond *cond);
void ab_cond_signal(ab_cond *cond);
void ab_cond_broadcast(ab_cond *cond);
// Returns false once `deadline` has passed. May wake for no reason. Not a cancellation point.
bool ab_cond_wait(ab_cond *cond, ab_mutex *mutex, ab_time deadline);

// Sleeps while `*word` is `expected`; returns false once `deadline` has passed. May wake for no reason, and
// orders nothing: the caller's own atomic operations do.
bool ab_word_wait(atomic_uint *word, unsigned expected, ab_time deadline);
// Does not touch `*word`, so it is safe after a waiter has seen the new value and freed it.
void ab_word_wake_all(atomic_uint *word);

// Pauses the processor for one iteration of a spin loop.
void ab_thread_relax(void);
// Offers the core to another runnable thread.
void ab_thread_yield(void);

// Holds off pthread_cancel between the two calls, so that a thread is never torn out of the library.
int ab_thread_defer_cancel(void);
void ab_thread_restore_cancel(int before);

typedef struct ab_thread {
    pthread_t native;
} ab_thread;

// Starts a thread with all signals blocked but those of its own faults, so that no other handler runs on it.
// `name` is static and at most 15 bytes. Returns 0 or an errno value; library code calls `ab_spawn`, which
// makes that a status.
int ab_thread_start(const char *name, void (*body)(void *), void *argument, ab_thread *thread);
void ab_thread_join(ab_thread *thread);
void ab_thread_detach(ab_thread *thread);
bool ab_thread_is_current(const ab_thread *thread);

// Shows a ThreadSanitizer in the process an ordering that it cannot see: one that passes through a driver, or
// through atomics in a build of this library that is not instrumented. Next to nothing without one.
void ab_race_release(const void *address);
void ab_race_acquire(const void *address);

#endif
