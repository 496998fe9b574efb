// Counts the calls that are inside a GPU's driver, so that an exit handler can wait for them and refuse new
// ones. The driver's own exit handlers would crash a thread that is still inside it.
#ifndef AB_GPU_EXIT_GATE_H
#define AB_GPU_EXIT_GATE_H

#include <stdbool.h>

#include "os/atomic.h"

// All zero is an open gate. The word has the number of calls under way, and a bit for being closed. Leaving
// releases and closing acquires, so that the exit comes after all that the calls did. Entering and looking
// publish nothing, and are relaxed.
typedef struct ab_exit_gate {
    atomic_uint word;
} ab_exit_gate;

// Returns false once the gate is closed, and the caller must then stay out of the driver.
bool ab_exit_gate_enter(ab_exit_gate *gate);
void ab_exit_gate_leave(ab_exit_gate *gate);

// Refuses all later calls, and waits for those under way. It returns true to the first caller only, and only
// if those calls ended in time.
bool ab_exit_gate_close(ab_exit_gate *gate);
bool ab_exit_gate_is_closed(ab_exit_gate *gate);

// For a forked child, which has none of the threads that were inside calls.
void ab_exit_gate_reset(ab_exit_gate *gate);

#endif
