// Keeps a model's statistics. The caller holds the scheduler's lock, or has the struct to itself.
#ifndef AB_ENGINE_SCHEDULE_STATS_H
#define AB_ENGINE_SCHEDULE_STATS_H

#include <abreast/model.h>

#include "os/clock.h"

// Launches, as a lane's holder counts them before it takes the lock.
typedef struct ab_batch_stats {
    uint64_t batches, sizes[AB_BATCH_SIZE_BINS];
} ab_batch_stats;

void ab_batch_stats_count(ab_batch_stats *stats, size_t requests);
void ab_stats_add_batches(ab_stats *stats, const ab_batch_stats *more);
// Adds a replica's statistics to the model's, but for `queued`, which its queue counts.
void ab_stats_add(ab_stats *stats, const ab_stats *more);
// A request that was never launched has `started` equal to `ended`.
void ab_stats_count_request(ab_stats *stats, bool failed, ab_time arrived, ab_time started, ab_time ended);

#endif
