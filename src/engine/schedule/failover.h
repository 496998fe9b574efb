// Moves the queued requests of a lost device to the model's other replicas.
//
// A request that has been launched is never moved, since it may be what ruined the device. Nor is one that
// has a state, pages or tensors in the device's memory, or one that has been moved before. Those fail when
// they come to a lane, with the device's error.
#ifndef AB_ENGINE_SCHEDULE_FAILOVER_H
#define AB_ENGINE_SCHEDULE_FAILOVER_H

#include "engine/schedule/replica.h"

// For a replica that is about to be given a lane, under its scheduler's lock. If the device works, or no
// request can move, this returns false with the lock still held.
bool ab_fail_over_and_unlock(ab_replica *replica);

#endif
