// Fork detection. A child has copies of the parent's locks, perhaps held, and none of its threads. So an
// object notes the generation that made it, and a later generation leaves its locks, threads and driver
// alone.
#ifndef AB_OS_FORK_H
#define AB_OS_FORK_H

// How many forks lie between the process that loaded the library and this one. One load; no system call.
unsigned ab_fork_generation(void);

// For process-wide state: `before` runs in the thread that forks, and then one of the others in each process.
// Any may be NULL. Call it from a constructor function.
void ab_fork_watch(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));

#endif
