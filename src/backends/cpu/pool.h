// The device's cores, and the threads that keep them busy.
//
// A launch holds one core and runs on its own thread. Every core also has a worker, which helps with the
// launches' tasks only while no launch holds that core. So one launch gets all the cores, and any number of
// launches never keep more threads busy than there are cores.
//
// The pool knows nothing of programs or streams, and all its threads and locks are its own.
#ifndef AB_CPU_POOL_H
#define AB_CPU_POOL_H

#include "base/status.h"

typedef struct ab_pool ab_pool;
typedef struct ab_core ab_core;

// `workspace` belongs to the core that runs the task.
typedef void ab_pool_task(const void *context, int64_t task, void *workspace);

// Starts no thread: the workers start when there is first something to share.
ab_status ab_pool_create(int core_count, size_t workspace_bytes, ab_pool **pool);
// No core may be held.
void ab_pool_destroy(ab_pool *pool);

// Waits for a core; first come, first served. The caller claims `most_cores`, its own among them, or with 0
// all of them. Workers help only on as many cores as the holders claim together, and the others sleep.
ab_core *ab_core_acquire(ab_pool *pool, int64_t most_cores);
void ab_core_release(ab_core *core);
// Lets the launches that are waiting for a core go first, and returns the core that the caller then has.
ab_core *ab_core_yield(ab_core *core);

// The cores that each holder now has on average, its own included. By the core's holder only.
double ab_core_share(const ab_core *core);

// Runs a bounded number of the tasks from `first` up to `end`, here and on any cores that are free, and
// returns the first that is still to do. Like counts are dealt alike, so a thread tends to meet the data that
// it left in its cache. By the core's holder only.
int64_t ab_core_run_some(ab_core *core, ab_pool_task *run, const void *context, int64_t first, int64_t end);

#endif
