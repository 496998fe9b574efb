// Keeping a model's statistics. The caller holds the scheduler's lock, or has the struct to itself.
#ifndef AB_ENGINE_STATS_H
#define AB_ENGINE_STATS_H

#include <abreast/model.h>

#include "os/clock.h"

void ab_stats_count_batch(ab_stats *stats, size_t requests);
// Adds the batches that `more` has counted.
void ab_stats_add_batches(ab_stats *stats, const ab_stats *more);
// A request that was never launched has `started` equal to `ended`.
void ab_stats_count_request(ab_stats *stats, bool failed, ab_time arrived, ab_time started, ab_time ended);

#endif
