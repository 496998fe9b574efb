#include "os/exit.h"

// Mach-O's imports are not rebound, so the caller is left with `atexit`.
void ab_before_exit_handlers_of(const char *symbol, const ab_early_exit_hook *hook) {
    (void)symbol, (void)hook;
}
