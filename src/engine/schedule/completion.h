// Ends requests. That takes two steps. Under the lock a request's outcome is recorded, and it leaves its
// model's accounts. Then it is completed, with no lock held, since that may drop the last reference to the
// device.
//
// Callbacks and timers run on the completion thread, so that a slow callback never holds a lane. The user may
// lend another thread for the callbacks behind a blocked one.
#ifndef AB_ENGINE_SCHEDULE_COMPLETION_H
#define AB_ENGINE_SCHEDULE_COMPLETION_H

#include "engine/schedule/replica.h"

// These record the outcome of a request that went through the queue, and of one that ran on a user's stream.
void ab_record_outcome_locked(ab_scheduler *scheduler, ab_future *future, ab_time ended);
void ab_record_streamed_locked(ab_scheduler *scheduler, ab_future *future, ab_time ended);
// Wakes the request's waiters, queues its callback and drops the library's references.
void ab_complete(ab_scheduler *scheduler, ab_future *future);

// These record and complete a list of futures that have been taken out of the queue and will not be launched.
void ab_fail_unlaunched_locked(ab_scheduler *scheduler, ab_list *futures, ab_status status, const char *why);
void ab_complete_all(ab_scheduler *scheduler, ab_list *futures);
// Does both of those. It gives up the lock in between, and returns with it held again.
void ab_withdraw_locked(ab_scheduler *scheduler, ab_list *futures, ab_status status, const char *why);
#define AB_TOO_LATE "the request's time ran out before it could be launched"

// Runs the next callback, without the lock, and returns false if none is due.
bool ab_run_callback_locked(ab_scheduler *scheduler);
// The thread starts when it is first needed, so a program that only calls `ab_model_run` mostly has none.
ab_status ab_start_completion_thread_locked(ab_scheduler *scheduler);
// Has that thread look at deadlines and idle lanes no later than this.
void ab_set_timer_locked(ab_scheduler *scheduler, ab_time when);

// For a lane that is about to be released after a batch that needed `used_bytes` of it. If the lane holds far
// more than ordinary batches need, its memory goes back soon after the last batch that made use of it.
void ab_schedule_shrink_locked(ab_scheduler *scheduler, ab_lane_slot *slot, size_t used_bytes, ab_time now);
// What a lane has been warmed up to is not too much for it to hold, until that instance is forgotten.
void ab_keep_warm(ab_scheduler *scheduler, const ab_lane *held, const ab_instance *instance);
void ab_forget_instance(ab_scheduler *scheduler, const ab_instance *instance);

// Frees a counted future. This is for one that was never accepted; the others go with their last reference.
void ab_future_destroy(ab_future *future);

#endif
