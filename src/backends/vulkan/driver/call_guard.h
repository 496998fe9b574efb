// Every call into Vulkan is made under a call guard. The guard holds off the process's exit, because the
// driver's destructors would crash a thread that is inside it. It also defers pthread_cancel, and opens a
// release scope, which on Apple's systems is an autorelease pool.
#ifndef AB_VULKAN_CALL_GUARD_H
#define AB_VULKAN_CALL_GUARD_H

#include "base/scope.h"
#include "base/status.h"

typedef struct ab_vulkan_call_guard {
    ab_scope_frame scope;
    int cancel;
} ab_vulkan_call_guard;

// Returns false once the process is exiting, and the caller must then not call Vulkan.
bool ab_vulkan_call_enter(ab_vulkan_call_guard *guard);
void ab_vulkan_call_leave(ab_vulkan_call_guard *guard);
#define AB_VULKAN_FAIL_EXITING()                                                                             \
    AB_FAIL(AB_DEVICE_ERROR, "the process is exiting, and Vulkan has been shut down")

// Tells whether the calling thread holds a guard.
bool ab_vulkan_is_in_call(void);

// Refuses all later calls and waits for those under way, with the result of `ab_exit_gate_close`.
bool ab_vulkan_stop_calls(void);
// Lets a long call, which holds its guard, give up early.
bool ab_vulkan_calls_have_stopped(void);

#endif
