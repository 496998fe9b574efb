// Accepts requests, cancels them, and closes a model's queues. An accepted request completes exactly once.
#ifndef AB_ENGINE_SCHEDULE_ADMISSION_H
#define AB_ENGINE_SCHEDULE_ADMISSION_H

#include "engine/schedule/replica.h"

// Queues a request, or refuses it. With `options->run_here` the caller is about to wait for it, and so may
// run its batch, and complete it, before this returns.
ab_status ab_admit(ab_future *future, const ab_submit_options *options);

// The two halves of that. One that refuses the request leaves the scheduler's lock as it found it.
ab_status ab_check_in_and_lock(const ab_future *future, const ab_submit_options *options);
ab_status ab_queue_and_unlock(ab_future *future, const ab_submit_options *options);

// Queues a request that failover has taken from another replica, however full the queue is. After a refusal
// it is still the other's.
ab_status ab_readmit(ab_future *future, ab_replica *replica);

// For a request that is launched on a user's stream. It never meets the queue or the policy, but it counts
// towards a bound, and closing waits for it. Once admitted it is either retracted, if the launch is refused,
// or ended with its outcome.
ab_status ab_admit_to_stream(ab_future *future, ab_timeout wait_for_room);
void ab_retract_from_stream(ab_future *future);
void ab_end_on_stream(ab_future *future);

// Whether the request has yet to be launched at all.
bool ab_is_unlaunched(ab_future *future);
// Returns whether the request was unlaunched. One that is queued completes at once, also if it is between
// slices. One that is on a lane is asked to stop, and completes in its own time.
bool ab_cancel(ab_future *future);

// Does the work of `ab_model_close`.
ab_status ab_close_replicas(const ab_replica_set *set, bool cancel, ab_time deadline);

#endif
