#include "engine/schedule/stats.h"

static void count_in(uint64_t *histogram, size_t bins, uint64_t value) {
    size_t bin = 0;
    while (bin + 1 < bins && value > (uint64_t)1 << bin)
        bin++;
    histogram[bin]++;
}

void ab_batch_stats_count(ab_batch_stats *stats, size_t requests) {
    stats->batches++;
    count_in(stats->sizes, AB_BATCH_SIZE_BINS, requests);
}

void ab_stats_add_batches(ab_stats *stats, const ab_batch_stats *more) {
    stats->batches += more->batches;
    for (size_t bin = 0; bin < AB_BATCH_SIZE_BINS; bin++)
        stats->batch_sizes[bin] += more->sizes[bin];
}

void ab_stats_add(ab_stats *stats, const ab_stats *more) {
    stats->requests += more->requests;
    stats->failures += more->failures;
    stats->batches += more->batches;
    stats->overlapped_batches += more->overlapped_batches;
    stats->queued_ns += more->queued_ns;
    stats->running_ns += more->running_ns;
    for (size_t bin = 0; bin < AB_BATCH_SIZE_BINS; bin++)
        stats->batch_sizes[bin] += more->batch_sizes[bin];
    for (size_t bin = 0; bin < AB_LATENCY_BINS; bin++)
        stats->latencies[bin] += more->latencies[bin];
    stats->unmerged_by_model += more->unmerged_by_model;
    stats->unmerged_by_shape += more->unmerged_by_shape;
    stats->unmerged_by_size += more->unmerged_by_size;
    stats->unmerged_alone += more->unmerged_alone;
}

void ab_stats_count_request(ab_stats *stats, bool failed, ab_time arrived, ab_time started, ab_time ended) {
    stats->requests++;
    stats->failures += failed;
    stats->queued_ns += (uint64_t)(started - arrived);
    stats->running_ns += (uint64_t)(ended - started);
    count_in(stats->latencies, AB_LATENCY_BINS, (uint64_t)(ended - arrived + 999) / 1000);
}
