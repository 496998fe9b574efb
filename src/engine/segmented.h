// Running a model one segment after the other; see graph/segments.h.
#ifndef AB_ENGINE_SEGMENTED_H
#define AB_ENGINE_SEGMENTED_H

#include "engine/lane.h"

// As `ab_lane_run`, once the lane has the batch's symbols. After a failure it may be called again, and starts
// afresh.
ab_status ab_run_segments(ab_lane *lane, ab_batch batch, ab_lane_report *report);

#endif
