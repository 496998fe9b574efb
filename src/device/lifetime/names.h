// The back ends, and the names by which their devices are opened.
#ifndef AB_DEVICE_LIFETIME_NAMES_H
#define AB_DEVICE_LIFETIME_NAMES_H

#include <abreast/device.h>

#include "device/backend.h"

enum { AB_BACKEND_COUNT = 3 };
// "auto" tries them in this order, and stops at the CPU.
extern const ab_backend *const ab_backends[AB_BACKEND_COUNT];

// What a name, or one entry of a list of names, stands for.
typedef struct ab_device_id {
    size_t backend; // an index into `ab_backends`
    int ordinal;
    int repetition; // how many earlier entries of its list name the same device
} ab_device_id;

// Reads one name other than "auto", or several of one back end with commas between them.
ab_status ab_parse_device_names(const char *names, ab_device_id ids[AB_MAX_MEMBERS], size_t *count);

#endif
