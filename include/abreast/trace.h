// Traces: a timeline of the process's requests, batches and launches, as JSON that Perfetto opens. The rules
// shared by all declarations are in abreast.h.
#ifndef ABREAST_TRACE_H
#define ABREAST_TRACE_H

#include <abreast/status.h>

typedef struct ab_trace_options {
    size_t size;
    // Bytes for events, past which each new one replaces the oldest: 4 KiB to 1 GiB, or 0 for 32 MiB.
    size_t memory_limit;
} ab_trace_options;
#define AB_TRACE_OPTIONS_INIT                                                                                \
    { sizeof(ab_trace_options), 0 }

// Creates or empties the file, and starts recording what all models do. A process has one trace at a time,
// and a forked child does not inherit it. After a failure the file may have been emptied. Any thread, also
// beside running requests.
AB_API ab_status ab_trace_start(const char *path, const ab_trace_options *options);

// Stops recording, and writes the file; requests that have not ended yet are left out. `dropped` may be NULL,
// and receives the number of events that were replaced. After AB_IO_ERROR the trace has still ended, and its
// file is incomplete. Any thread, also beside running requests.
AB_API ab_status ab_trace_stop(uint64_t *dropped);

#endif
