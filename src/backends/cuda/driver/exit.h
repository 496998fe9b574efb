// Keeps other threads out of the driver while the process exits, since CUDA leaves such calls undefined.
#ifndef AB_CUDA_EXIT_H
#define AB_CUDA_EXIT_H

#include "base/status.h"

// Every call of the driver lies between these two. The first returns false once the process is exiting. The
// exiting thread still passes, since its later handlers cannot run beside the driver's.
bool ab_cuda_call_begin(void);
void ab_cuda_call_end(void);
#define AB_CUDA_FAIL_EXITING() AB_FAIL(AB_DEVICE_ERROR, "the process is exiting, and CUDA has been shut down")

// Lets a long wait give up early.
bool ab_cuda_is_shut_down(void);

// Registers the exit handler. Handlers run newest first, so call it once the driver has registered its own.
void ab_cuda_watch_exit(void);

#endif
