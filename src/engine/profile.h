// Timing a plan's steps, for `ab_model_profile`.
#ifndef AB_ENGINE_PROFILE_H
#define AB_ENGINE_PROFILE_H

#include <abreast/profile.h>

#include "engine/lane.h"
#include "engine/plan.h"

// Adds to `lane->profile` the steps of a plan that the lane has just launched, over the same slots.
ab_status ab_profile_plan(ab_lane *lane, const ab_plan *plan);

#endif
