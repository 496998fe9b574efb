// Chooses the replica of a model that a request runs on.
#ifndef AB_ENGINE_API_ROUTING_H
#define AB_ENGINE_API_ROUTING_H

#include "engine/api/model.h"

// The arguments that may tie a request to a device. They have not been checked yet, and any may be zero.
typedef struct ab_ties {
    const ab_input *inputs;
    size_t input_count;
    ab_tensor *const *outputs;
    size_t output_count;
    const ab_state *state;
    ab_stream stream;
} ab_ties;

// Gives the replica that the request is tied to, or NULL if it may run on any. It fails if the ties disagree,
// or lead to a lost device. A model on a single device leaves all that to the request's own checks.
ab_status ab_find_tied_replica(ab_model *model, const ab_ties *ties, ab_replica **replica);
// Gives that replica, or else the one with least work. If every device is lost, it fails as the group does.
ab_status ab_route(ab_model *model, const ab_ties *ties, ab_replica **replica);

// For a model none of whose replicas has a working device.
ab_status ab_fail_all_lost(const ab_model *model);

#endif
