// The queues of waiting requests, one for each model, and the forming of batches from them. It has no
// threads, and the scheduler's lock guards all of it. policy.h decides when a batch goes.
#ifndef AB_ENGINE_SCHEDULE_BATCHER_H
#define AB_ENGINE_SCHEDULE_BATCHER_H

#include "engine/schedule/future.h"
#include "engine/schedule/policy.h"

enum {
    AB_MAX_MERGED = 64,          // requests in one batch
    AB_MAX_QUEUED = 4096,        // submitted requests that may wait for one model, and also those on streams
    AB_MAX_PRIORITY = 100,       // priorities are clamped to within this of 0
    AB_PRIORITY_STEP = 50000000, // a level of priority is worth this many nanoseconds of waiting
};

// One model's waiting requests on one device, and its accounts there.
typedef struct ab_model_queue {
    // Requests hold the scheduler's lock for as long as it takes to fetch the cache lines that others have
    // written. So the fields are in the order of who writes them: every request,
    ab_list futures; // by sort key
    int64_t queued;
    ab_list link; // in the round robin, while there are futures
    ab_traffic traffic;
    // every batch,
    ab_merge_bounds bounds; // from the latest batch's price
    double work_in_flight;  // of the running requests
    double brief_work;      // the bytes of the largest request that is known to have ended briefly
    // and only some.
    bool is_closed;
    int64_t blocked;    // steps that wait for earlier ones of their states, which the policy does not see
    int64_t on_streams; // requests that are on users' streams, which the policy never sees
    int64_t pending_callbacks; // requests that are complete, with their callbacks still to come
    // These describe the request that came last, and whether it differed from the one before it. The first is
    // a hash of the sizes that must be equal for requests to merge.
    uint64_t latest_shape;
    int32_t latest_length;
    bool shapes_vary, lengths_vary;
    double mean_packable_work; // of the latest requests that may be packed
    ab_cost device_cost;       // on a group: by the device's own clock, which a busy host does not slow

    ab_stats stats; // but for its `queued`, which is above
} ab_model_queue;

// Models take turns, a batch each, so that they share the device.
typedef struct ab_batcher {
    ab_list round_robin;
    ab_list blocked; // the futures of all models that wait for earlier steps
} ab_batcher;

void ab_model_queue_init(ab_model_queue *queue, const ab_driver_info *device);

static inline ab_future *ab_future_at(ab_list *link) {
    return AB_CONTAINER_OF(link, ab_future, link);
}

// Queues a new request. Since priority is a fixed head start, nobody starves.
void ab_batcher_push(ab_batcher *batcher, ab_future *future);
// Has a step wait outside the queue, behind the earlier steps of its state. It can be cancelled there, and
// expire.
void ab_batcher_block(ab_batcher *batcher, ab_future *future);
// Takes out the state's first waiting step, if there is one. Its queue still counts it as blocked.
ab_future *ab_batcher_unblock(ab_state *state);
// Takes a future out of the queue or from among the blocked, and appends it to `list`. It then counts as
// active.
void ab_batcher_move(ab_future *future, ab_list *list);

// For a request that is between slices: whether it keeps others waiting who should go first. Those are other
// models' requests, and a much smaller one of its own model.
bool ab_batcher_should_yield(const ab_batcher *batcher, const ab_future *future, bool has_free_lane);
// Puts such a request back in the queue, behind those.
void ab_batcher_requeue(ab_batcher *batcher, ab_future *future);

// The first queue in the round robin that is due; with `only_idle`, among those of models that have nothing
// running. If there is none it gives NULL, and `*due` is when to ask again.
ab_model_queue *ab_batcher_next(ab_batcher *batcher, bool only_idle, ab_time *due);
// Whether a model that has nothing running has a request queued.
bool ab_batcher_has_idle_model(const ab_batcher *batcher);
// Whether a queued request would be taken with its queue's first, judging by that one's size.
bool ab_batcher_is_in_next_batch(const ab_future *future);
// Takes the queue's first request, and those that merge with it; returns how many. Those that it finds past
// their deadline go to `expired` instead, so there may be none.
size_t ab_batcher_take(ab_batcher *batcher, ab_model_queue *queue, ab_future *taken[AB_MAX_MERGED],
                       ab_list *expired);

// Moves the requests whose deadline has passed to `expired`, and returns the earliest deadline left.
ab_time ab_batcher_expire(ab_batcher *batcher, ab_time now, ab_list *expired);

// The most requests like this one that a batch may hold; at least 1.
int64_t ab_most_merged(const ab_request *request, ab_merge_bounds bounds);

#endif
