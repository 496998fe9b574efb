#include "engine/schedule/policy.h"

#include "base/checked.h"

// These two describe the host, whatever the model.
static const double hand_off_ns = 50e3; // for a batch to reach a worker thread, and for its callers to wake
static const double bus_bytes_per_ns = 25;

enum {
    // A group is either gathering, uploading, computing or downloading, so four of them overlap every phase.
    MOST_GROUPS = 4,
    MAX_QUEUE_DELAY = 200000, // nanoseconds: a few hand-offs, in which a caller that is coming back has come
    LONG_SILENCE = 100000000, // nanoseconds, after which all earlier callers are forgotten
    MEMORY = 8,               // each batch forgets one part in this many of the past
};

// Work that varies by less than this share of its mean says little about the slope.
static const double telling_spread = 0.1;

// Where the samples say little, half of the time is taken to be fixed. Neither a nor b is ever negative.
static void fit_slope(ab_cost *cost) {
    double steepest = cost->time / cost->work;
    double prior = telling_spread * cost->work * telling_spread * cost->work;
    cost->slope = ab_min_real(
        ab_max_real((cost->covariance + prior * steepest / 2) / (cost->variance + prior), 0), steepest);
}

double ab_cost_predict(const ab_cost *cost, double work) {
    return cost->time + cost->slope * (work - cost->work);
}

// A batch can be slow by accident, as when it is the first of its shape or its thread loses its core, but it
// cannot be fast by accident. So a slow sample is capped, and a far faster one replaces the past.
void ab_cost_observe(ab_cost *cost, double work, double nanoseconds) {
    work = ab_max_real(work, 1);
    double expected = ab_cost_predict(cost, work);
    if (expected == 0 || (nanoseconds < expected / 4 && work >= cost->work / 2)) {
        *cost = (ab_cost){.work = work, .time = ab_max_real(nanoseconds, 1)};
        fit_slope(cost);
        return;
    }
    double weight = 1.0 / MEMORY, more_work = work - cost->work;
    double more_time =
        ab_min_real(nanoseconds, 2 * ab_max_real(expected, cost->time * work / cost->work)) - cost->time;
    cost->work += weight * more_work;
    cost->time += weight * more_time;
    cost->variance = (1 - weight) * (cost->variance + weight * more_work * more_work);
    cost->covariance = (1 - weight) * (cost->covariance + weight * more_work * more_time);
    fit_slope(cost);
}

// If nobody has come for longer than a batch would have waited, the earlier callers were not coming back.
void ab_traffic_arrive(ab_traffic *traffic, ab_time now) {
    ab_time silence = traffic->active == 0 ? now - traffic->last_activity : 0;
    if (silence > MAX_QUEUE_DELAY)
        traffic->recent_concurrency = silence > LONG_SILENCE ? 0 : traffic->recent_concurrency / 2;
    traffic->recent_concurrency = ab_max(traffic->recent_concurrency, ++traffic->active);
    traffic->last_activity = ab_max(traffic->last_activity, now);
}

void ab_traffic_end_batch(ab_traffic *traffic, int64_t requests, ab_time now) {
    int64_t callers = traffic->recent_concurrency;
    traffic->running -= requests;
    traffic->recent_concurrency = ab_max(traffic->active, callers - ab_ceil_div(callers, MEMORY));
    traffic->last_activity = ab_max(traffic->last_activity, now);
}

// On a GPU, fewer groups make larger and so more efficient batches, and more groups keep the GPU busy while
// one of them is away.
static int64_t groups_on_gpu(const ab_policy_input *input) {
    static const double negligible = 0.05;
    double all_work = (double)input->traffic->recent_concurrency * input->work;
    // This is how long a batch takes while the callers go round in the most groups, of which one is away.
    double time = ab_cost_predict(&input->traffic->cost, all_work * (MOST_GROUPS - 1) / MOST_GROUPS);
    // One of two groups is away for a hand-off and a transfer. If that is brief, the other covers for it.
    if (hand_off_ns + all_work / 2 / bus_bytes_per_ns < negligible * time)
        return 2;
    // Below a hand-off, the callers' threads set the pace, and a batch costs the same whatever it holds.
    if (time < hand_off_ns)
        return MOST_GROUPS - 1;
    // Long batches that are memory-bound, as a decoder's steps are, would each wait for the same weights.
    return input->traffic->recent_concurrency <= input->memory_bound && time > MOST_GROUPS * hand_off_ns
               ? 2
               : MOST_GROUPS;
}

// The count of callers decays between its peaks, so it mostly reads one too low.
static int64_t target_on_gpu(const ab_policy_input *input) {
    int64_t callers = input->traffic->recent_concurrency;
    return ab_min(callers, (callers + 1) / ab_min(input->device->lanes, groups_on_gpu(input)));
}

// On the CPU the callers need the same cores as the batches, and one batch can use them all.
static int64_t target_on_cpu(const ab_policy_input *input) {
    int64_t callers = input->traffic->recent_concurrency, groups = ab_min(input->device->lanes, MOST_GROUPS);
    if (ab_cost_predict(&input->traffic->cost, input->work) < hand_off_ns)
        return 1; // handing a request over would take longer than running it
    // Where callers take about as long to come back as their requests to run, the cores need other groups to
    // run meanwhile, however few lanes there are.
    double all_in_flight = ab_cost_predict(&input->traffic->cost, (double)callers * input->work);
    if (all_in_flight * (double)groups / (double)callers < (MOST_GROUPS - 1) * hand_off_ns)
        return 1 + callers / MOST_GROUPS;
    // Groups that are memory-bound would each wait for the same weights, and do better as one batch.
    return ab_max(callers / groups, ab_min(callers, input->memory_bound));
}

int64_t ab_target_batch_size(const ab_policy_input *input) {
    if (input->traffic->recent_concurrency <= 1 || input->most == 1)
        return 1;
    int64_t target = input->device->computes_on_caller ? target_on_cpu(input) : target_on_gpu(input);
    return ab_max(1, ab_min(target, input->most));
}

// A batch gathers for as long as another group keeps the device busy, or else while requests keep coming. It
// never waits for the next of those for longer than running would take.
ab_time ab_policy_due(const ab_policy_input *input) {
    const ab_traffic *traffic = input->traffic;
    int64_t target = ab_target_batch_size(input);
    if (input->waiting >= target)
        return 0;
    if (traffic->running >= target)
        return AB_NEVER;
    double time = ab_cost_predict(&traffic->cost, (double)target * input->work);
    // A second batch on the CPU would read the weights again, so it waits for the running one's callers.
    bool waits_for_running_batch =
        input->device->computes_on_caller && traffic->running > 0 && target <= input->memory_bound;
    return traffic->last_activity +
           (ab_time)(waits_for_running_batch ? time : ab_min_real(time, MAX_QUEUE_DELAY));
}

// Spreading requests over devices makes their batches smaller, and each batch costs the host a hand-off. That
// cannot pay while one device runs them all in less time than a batch may wait to gather. The device's
// clock may not see the transfers, so they are added.
int64_t ab_policy_fill(const ab_cost *cost, double work, int64_t most) {
    double spare_time = cost->time > 0 ? MAX_QUEUE_DELAY - ab_cost_predict(cost, 0) : 0;
    if (spare_time <= 0 || most == 1)
        return 0;
    double each = (cost->slope + 1 / bus_bytes_per_ns) * work, enough = (double)(MOST_GROUPS * most);
    return (int64_t)(each * enough < spare_time ? enough : spare_time / each);
}
