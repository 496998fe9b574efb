// The one door to atomics, so that a test harness can put its own in their place. Use only the `_explicit`
// forms, and never a fence: ThreadSanitizer does not see fences.
#ifndef AB_OS_ATOMIC_H
#define AB_OS_ATOMIC_H

#include <stdatomic.h>

#endif
