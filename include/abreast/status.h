// Errors, timeouts and the version. The rules shared by all declarations are in abreast.h.
#ifndef ABREAST_STATUS_H
#define ABREAST_STATUS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define AB_API extern "C" __attribute__((visibility("default")))
#else
#define AB_API __attribute__((visibility("default")))
#endif

#define AB_VERSION "0.1.0"

// Later versions may add codes: treat anything but AB_OK as a failure.
typedef enum ab_status {
    AB_OK = 0,
    AB_INVALID_ARGUMENT = 1, // the call or its inputs are wrong
    AB_INVALID_MODEL = 2,    // the file is damaged, or is not an ONNX model
    AB_UNSUPPORTED = 3,      // valid, but beyond what this version runs
    AB_IO_ERROR = 4,         // a file could not be opened, read or written
    AB_UNAVAILABLE = 5,      // the device, its driver or a library is missing
    AB_OUT_OF_MEMORY = 6,    // on the host or the device, or past `memory_limit`
    AB_EXHAUSTED = 7,        // a queue or pool is full, or the system refused a thread
    AB_TIMED_OUT = 8,
    AB_CANCELLED = 9,
    AB_DEVICE_ERROR = 10,    // the driver reported a failure
    AB_INTERNAL = 11,        // a defect in Abreast
    AB_CLOSED = 12,          // the model takes no more requests
    AB_FUNCTION_FAILED = 13, // a batch function reported a failure
} ab_status;

// A span of time in nanoseconds. A negative one has already run out; to wait without limit, pass AB_FOREVER.
typedef int64_t ab_timeout;
#define AB_NO_WAIT ((ab_timeout)0)
#define AB_FOREVER ((ab_timeout)INT64_MAX)
#define AB_MILLISECONDS(count) ((ab_timeout)(count)*1000000)

// Why the calling thread's latest failed call failed. The text belongs to the thread, and stays valid until
// the thread next calls a function that can fail.
AB_API const char *ab_error_message(void);

// A static string, such as "invalid argument".
AB_API const char *ab_status_name(ab_status status);

// The AB_VERSION that the library was built with; a static string.
AB_API const char *ab_version(void);

#endif
