// Names for places in code.
#ifndef AB_OS_ADDRESS_H
#define AB_OS_ADDRESS_H

#include <stddef.h>

// Describes the call that returns to `address` as "file+0x1a2b (function)". addr2line takes the first two.
void ab_call_site_text(const void *address, char *text, size_t size);

#endif
