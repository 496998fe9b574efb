// An update is what a step does to its state. It is worked out on a copy of the holdings, which replaces them
// only if the step succeeds.
#ifndef AB_ENGINE_REQUEST_UPDATE_H
#define AB_ENGINE_REQUEST_UPDATE_H

#include "engine/request/request.h"
#include "engine/state/state.h"

// Whoever owns the request owns this too.
typedef struct ab_update {
    ab_state *state; // retained until the update ends
    ab_request *request;
    ab_list link;                // among the state's waiting steps; the scheduler's lock
    bool has_turn;               // the step has taken the state, and must pass it on when it ends
    const ab_compiled *compiled; // the model's, whatever the request runs as
    ab_holdings next;            // item i is the model's `carried[i]`, and any others follow
} ab_update;

// For a request that has only taken its tensors. It refuses a state that cannot be this model's.
ab_status ab_update_create(ab_state *state, ab_request *request, ab_update **result);
void ab_update_destroy(ab_update *update);

// In the step's turn, this gives the request what the state holds, checks it and makes it ready to queue.
ab_status ab_update_prepare(ab_update *update);
// Commits the update if the step has succeeded. Either way it lets go of all of the state's memory, which a
// future that is kept would otherwise hold.
void ab_update_end(ab_update *update, bool commits);

#endif
