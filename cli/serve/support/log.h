// The log: a line of JSON on standard error for each event. A thread of its own writes it, so a reader that
// stalls holds up no request. Lines for which there is no room are dropped, and counted.
#ifndef ABREAST_SERVE_LOG_H
#define ABREAST_SERVE_LOG_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

// Starts the thread, which lasts as long as the process. It says why it failed. Main thread only.
bool ab_serve_log_start(void);

// Takes over `fields`, an object, which is NULL if it could not be made. Any thread, as for all that follow.
void ab_serve_log(const char *event, json_t *fields);

// A number for a field, from nanoseconds.
json_t *ab_serve_seconds(int64_t span);

// Waits for the lines so far to be written, but for no more than a second.
void ab_serve_log_flush(void);

uint64_t ab_serve_log_dropped(void);

#endif
