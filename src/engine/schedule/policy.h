// The batching policy: how many requests a batch should wait for, and for how long. It is a pure function of
// the numbers here, with no clock, lock or thread, and tests/engine/test_policy.c runs it in a simulator.
//
// The callers of a finished batch come back one by one. If each took a free lane alone, batches would stay
// small however many callers there were. So the callers that a model has had lately are thought of as a few
// groups that take turns on the device, and a batch waits until it holds one group.
#ifndef AB_ENGINE_SCHEDULE_POLICY_H
#define AB_ENGINE_SCHEDULE_POLICY_H

#include "device/backend.h"

// A line fitted to recent batches: time = a + b * work. A batch shares the device with those on other lanes,
// so its work is that of all the model's batches in flight when it starts. Work is counted in bytes of ports.
// All zero is a model that has not run yet.
typedef struct ab_cost {
    double work, time, variance, covariance; // exponentially weighted moments
    double slope;                            // b, which follows from them
} ab_cost;

void ab_cost_observe(ab_cost *cost, double work, double nanoseconds);
double ab_cost_predict(const ab_cost *cost, double work);

// What the policy remembers about one model's traffic.
typedef struct ab_traffic {
    int64_t active;             // requests that are queued or running
    int64_t running;            // those among them that are on lanes
    int64_t recent_concurrency; // the most that have been active lately
    ab_time last_activity;      // when a request last arrived, or a batch last ended
    ab_cost cost;
} ab_traffic;

void ab_traffic_arrive(ab_traffic *traffic, ab_time now);
// Call it while the batch's requests still count as active.
void ab_traffic_end_batch(ab_traffic *traffic, int64_t requests, ab_time now);

// A model's queue, as the policy sees it. All requests are taken to be like the first.
typedef struct ab_policy_input {
    const ab_driver_info *device;
    const ab_traffic *traffic;
    int64_t waiting;
    double work;          // of one request
    int64_t most;         // requests that a batch may hold; at least 1
    int64_t memory_bound; // requests below which a batch takes about as long as a single request does
} ab_policy_input;

int64_t ab_target_batch_size(const ab_policy_input *input);

// When the waiting requests should take a free lane, if nothing else happens first: 0 for at once, and
// AB_NEVER for not before one of the model's batches ends.
ab_time ab_policy_due(const ab_policy_input *input);

// For a model on several devices: how many requests of this `work` one device should have before the next
// gets any. A batch may hold `most` of them.
int64_t ab_policy_fill(const ab_cost *cost, double work, int64_t most);

#endif
