// Client threads that start together.
#ifndef ABREAST_CLI_CREW_H
#define ABREAST_CLI_CREW_H

#include <stdbool.h>
#include <stdint.h>

typedef struct cli_crew_job {
    int threads;
    void *context;
    // Runs once on each thread. `start` is the time at which they were all let go.
    void (*work)(void *context, int thread, int64_t start);
    // Runs on the calling thread several times a second until the work is done. May be NULL.
    void (*show_progress)(void *context, int64_t elapsed);
} cli_crew_job;

// If any thread cannot be made, none works.
bool ab_cli_crew_run(const cli_crew_job *job);

#endif
