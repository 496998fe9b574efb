// Gives the steps of one state their turns, in the order of their submission.
//
// A step's sizes follow from what the step before it left. So one that comes early is blocked unchecked,
// outside its model's queue. The thread that ends a step commits it, and then checks and queues the next.
#ifndef AB_ENGINE_SCHEDULE_ORDERING_H
#define AB_ENGINE_SCHEDULE_ORDERING_H

#include "engine/schedule/scheduler.h"

// Does what `ab_admit` does, for a future that has an update. If the step has its turn at once, and its
// caller is about to wait for it, `before_waiting` is called just before it is queued.
ab_status ab_admit_step(ab_future *future, const ab_submit_options *options,
                        void (*before_waiting)(ab_future *future));

// Between these two the caller has the state to itself. The first waits until no step has it, or waits for
// it.
ab_status ab_take_state(ab_scheduler *scheduler, ab_state *state);
void ab_pass_state_on(ab_scheduler *scheduler, ab_state *state);

#endif
