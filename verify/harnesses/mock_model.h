// Models for the scheduler's harnesses. The public calls and all of src/engine/schedule are the library's
// own, and this stands in for what lies below them: requests, lanes and launches. It fails the schedule if a
// lane has two holders, if a row runs twice or out of turn, or if a request ends with an outcome that its
// launches did not give it.
#ifndef AB_VERIFY_MOCK_MODEL_H
#define AB_VERIFY_MOCK_MODEL_H

#include "engine/api/model.h"
#include "lazy_backend.h"

enum { MOCK_SLICE_BYTES = 1, MOCK_MOST_ROWS = 4, MOCK_LONGEST_TEXT = 31 };

// What a request is to do, and what has happened to it. It is the request's one input.
typedef struct job {
    size_t lane_bytes;        // of memory that its launches need
    int rows;                 // 0 means 1. A lone request runs one row in each slice.
    bool is_bounced;          // its outputs go through a bounce buffer, if the library asks for that
    bool is_ill_sized, fails; // its check refuses it; its launch fails
    // The launch of a row lasts until this flag is set. So a harness says "A must not wait for B" by making
    // B's launch last until A has run: if A does wait, that is a deadlock.
    const bool *lasts_until[MOCK_MOST_ROWS];
    const bool *waits_to_allocate; // likewise, a launch reserves its memory only once this is set
    ab_state *state;               // NULL, or the one that it continues; see mock_decoder.h
    const char *text;              // what it appends to that

    bool has_begun, has_run; // its first launch has begun, and its last has succeeded
    int rows_run, fetches, callbacks;
    char seen[MOCK_LONGEST_TEXT + 1]; // its state's text at the end of its launch

    // These are the mock's own.
    ab_input input;
    ab_port_io ports[2];
    const struct ab_page_list *pages;
    ab_request *on_stream;
    void (*end_on_stream)(ab_request *request);
} job;

static inline job *job_of(const ab_request *request) {
    return AB_CONTAINER_OF(request->ports, job, ports);
}

// The device's memory, in the units of `lane_bytes`. A limit of 0 is none.
extern size_t mock_memory_limit, mock_memory_used;
// Set this to have the next launch on a stream refused.
extern bool mock_streams_refuse;

// A device that is scheduled as a GPU is. With `lanes` of 0 it has one ordinary lane, and the spare ones.
ab_device *mock_open(int lanes);
// A model that merges up to `max_batch` rows.
ab_model *mock_load(ab_device *device, int max_batch);

// The library's calls of the same names, for a job.
ab_status mock_run(ab_model *model, job *work);
ab_status mock_submit(ab_model *model, job *work, ab_submit_options options, ab_future **future);
ab_status mock_enqueue(ab_model *model, job *work, ab_timeout wait_for_room, ab_future **future);
// Does what a stream's callback thread does when the stream has passed an enqueued job.
void mock_end_on_stream(job *work);

// Waits for the future, checks its outcome against the job, and releases it.
ab_status mock_finish(ab_future *future, const job *work);

#endif
