// The batch queue: which waiting requests run next, and together. Pure policy, with no threads of its own;
// the scheduler's lock guards all of it.
#ifndef AB_ENGINE_QUEUE_H
#define AB_ENGINE_QUEUE_H

#include "engine/future.h"

enum {
    AB_MAX_MERGED = 64,          // requests in one batch
    AB_MAX_BACKLOG = 4096,       // submitted requests that may wait for one model
    AB_MAX_PRIORITY = 100,       // priorities are clamped to within this of 0
    AB_PRIORITY_STEP = 50000000, // a level of priority is worth this many nanoseconds of waiting
};

// One model's waiting requests, and its accounts.
typedef struct ab_backlog {
    ab_list futures;      // by turn
    ab_list link;         // in the queue's rotation, while there are futures
    double expansion;     // the latest batch's plan's, from which the next one's memory is guessed
    int64_t active;       // accepted and not yet complete
    uint64_t undelivered; // complete, with their callbacks still to come
    int64_t running;      // on lanes
    int64_t crowd;        // the most that have been active lately
    ab_time stirred;      // when a request last arrived, or a batch last ended
    int64_t batch_ns;     // how long the latest batch took; rises slowly, since a thread may lose its core
    int64_t batch_count;  // its requests
    bool closed;
    ab_stats stats;
} ab_backlog;

typedef struct ab_batch_queue {
    ab_list rotation; // backlogs take turns, a batch each, so that models share the device
} ab_batch_queue;

void ab_backlog_init(ab_backlog *backlog);

// For a request that has just been admitted. Since priority is a fixed head start, nobody starves.
void ab_queue_push(ab_batch_queue *queue, ab_future *future);
// Takes a future out of the queue, and appends it to `list`.
void ab_queue_move(ab_future *future, ab_list *list);

void ab_backlog_admit(ab_backlog *backlog, ab_time now);
// Before the batch's requests are settled.
void ab_backlog_end_batch(ab_backlog *backlog, size_t count, ab_time started, ab_time ended);

// When `waiting` requests, led by this one, should stop gathering and take a free lane, if nothing else
// happens first: 0 for at once, AB_NEVER for not before a batch ends.
ab_time ab_queue_due(const ab_request *first, int64_t waiting);
// The first backlog in the rotation that is due. If there is none it gives NULL, and `*due` is when to ask
// again.
ab_backlog *ab_queue_next(ab_batch_queue *queue, ab_time *due);
// Whether a queued request would be taken with its backlog's first, judging by that one's size.
bool ab_queue_is_in_next_batch(const ab_future *future);
// Takes the backlog's first request, and those that merge with it; returns how many. Those that it finds past
// their deadline go to `expired` instead, so there may be none.
size_t ab_queue_take(ab_batch_queue *queue, ab_backlog *backlog, ab_future *taken[AB_MAX_MERGED],
                     ab_list *expired);

// Moves the requests whose deadline has passed to `expired`, and returns the earliest deadline left.
ab_time ab_queue_expire(ab_batch_queue *queue, ab_time now, ab_list *expired);

// Most requests like this one that a batch may hold, given its plan's expansion.
int64_t ab_queue_most_merged(const ab_request *request, double expansion);

#endif
