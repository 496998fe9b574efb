// Gives a forked child its own copy of pages that `fork` would leave shared with its parent, or leave out, as
// it does those that a GPU's driver has mapped. Each fork then takes the time to copy them twice.
#ifndef AB_BASE_COPY_ON_FORK_H
#define AB_BASE_COPY_ON_FORK_H

#include "base/status.h"

// The pages must be whole, and stay mapped until the second call, which ignores any that it does not know.
ab_status ab_copy_on_fork(void *pages, size_t size);
void ab_stop_copying_on_fork(const void *pages);

#endif
