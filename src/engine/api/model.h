// The public handle: a compiled model, and its replica on each member of its device.
#ifndef AB_ENGINE_API_MODEL_H
#define AB_ENGINE_API_MODEL_H

#include "engine/schedule/replica.h"

struct ab_model {
    // Immutable once loaded.
    ab_compiled *compiled;
    bool borrows_compiled; // from the model that this one replaces after a fork
    ab_device *device;     // retained
    ab_model *whole;       // retained, if this is a selection of its outputs
    ab_tracked tracked;

    // In a forked child, the model that runs in this one's stead, with fresh replicas. It is set once, and
    // release publishes it to whoever acquires it.
    _Atomic(ab_model *) post_fork;

    ab_replica_set set;
    ab_replica replicas[]; // the set's items. A member that was lost before the load has none.
};

// A model with no `compiled` or replica yet, which can be released at any stage of being filled in.
ab_status ab_model_create(ab_device *device, ab_model **result);
// Takes over an instance whose making has ended with the status `made`. Unless both that and this succeed,
// the instance is destroyed.
ab_status ab_model_add_replica(ab_model *model, ab_status made, ab_instance *instance);

// Checks a caller's model and, in a forked child, puts the model that replaces it there in its place.
ab_status ab_model_in_this_process(ab_model **model);

#endif
