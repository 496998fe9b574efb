// The process's budget of threads that spin while they wait for a GPU. All devices draw on the same cores, so
// each one cannot have a budget of its own.
#ifndef AB_ENGINE_SCHEDULE_SPINNING_H
#define AB_ENGINE_SCHEDULE_SPINNING_H

// Counts threads that wait for the futures of any GPU. The first returns the count from before the change.
int ab_add_gpu_waiters(int count);
int ab_gpu_waiters(void);

// Counts the lanes of the GPUs that have work. A lane's holder keeps a core busy as it waits.
void ab_add_busy_gpu_lanes(int count);

// How many waiters have a core to spin on, for a GPU with `own_lanes` that is about to have work.
int ab_most_spinners(int cores, int own_lanes);

#endif
