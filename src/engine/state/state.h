// The library's side of `ab_state`.
#ifndef AB_ENGINE_STATE_STATE_H
#define AB_ENGINE_STATE_STATE_H

#include <abreast/state.h>

#include "engine/state/holdings.h"

struct ab_state {
    ab_ref ref;
    ab_tracked tracked;

    // Immutable.
    ab_device *device; // retained
    char **names;
    size_t count;

    // The scheduler's lock guards these three; see schedule/ordering.h.
    bool is_taken;   // by a step, or by a call that reads or resets the state
    int takers;      // such calls that wait for it
    ab_list waiting; // the ab_updates of the steps that wait for their turn, in order

    ab_holdings holdings; // belong to whoever has taken the state
    _Atomic(int64_t)
        length; // of the holdings. Relaxed: a caller who waits for a step is ordered by its future.
};

// Makes a state with room for `count` names, which `ab_state_set_name` then copies in. After a failure
// `*result` may still need releasing.
ab_status ab_state_create(ab_device *device, size_t count, const void *site, ab_state **result);
ab_status ab_state_set_name(ab_state *state, size_t index, const char *name);

// Refuses NULL, and a state from before a fork.
ab_status ab_state_check(const ab_state *state);

// For whoever has taken the state. This takes over the holdings, and leaves the state's old ones in their
// place.
void ab_state_exchange(ab_state *state, ab_holdings *holdings);

#endif
