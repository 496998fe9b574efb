// Moving a batch's rows between its callers' tensors and a lane's slots.
#ifndef AB_ENGINE_STAGING_H
#define AB_ENGINE_STAGING_H

#include "engine/lane.h"
#include "engine/plan.h"

// Before the launch: does the host's share of the input copies, and lists the device's in `uploads` and
// `downloads`.
ab_status ab_stage_batch(ab_lane *lane, const ab_plan *plan, ab_batch batch);

// After it: does the host's share of the output copies.
void ab_unstage_batch(const ab_lane *lane, const ab_plan *plan, ab_batch batch);

#endif
