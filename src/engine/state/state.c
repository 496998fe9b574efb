#include "engine/state/state.h"

#include <string.h>

ab_status ab_state_create(ab_device *device, size_t count, const void *site, ab_state **result) {
    ab_state *state = *result = AB_NEW(ab_state);
    if (!state)
        return AB_FAIL_NO_MEMORY();
    ab_ref_init(&state->ref);
    ab_track(&state->tracked, "state", site);
    ab_device_retain(state->device = device);
    atomic_fetch_add_explicit(&device->states, 1, memory_order_relaxed);
    ab_list_init(&state->waiting);
    state->names = AB_NEW_ARRAY(char *, count);
    state->count = state->names ? count : 0;
    return state->names ? AB_OK : AB_FAIL_NO_MEMORY();
}

ab_status ab_state_set_name(ab_state *state, size_t index, const char *name) {
    size_t size = strlen(name) + 1;
    if (!(state->names[index] = ab_alloc(size, 1)))
        return AB_FAIL_NO_MEMORY();
    memcpy(state->names[index], name, size);
    return AB_OK;
}

ab_status ab_state_check(const ab_state *state) {
    AB_TRY(AB_CHECK_GIVEN(state));
    if (ab_device_inherited(state->device))
        return AB_FAIL(AB_UNAVAILABLE, "the state was made before this process was forked; read it out in "
                                       "the parent, and give its tensors to a new state");
    return AB_OK;
}

void ab_state_exchange(ab_state *state, ab_holdings *holdings) {
    ab_holdings old = state->holdings;
    state->holdings = *holdings;
    *holdings = old;
    atomic_store_explicit(&state->length, ab_holdings_length(&state->holdings), memory_order_relaxed);
}

void ab_state_retain(ab_state *state) {
    ab_ref_retain(&state->ref);
}

// A state from before a fork is left alone, since a step may have been changing it.
void ab_state_release(ab_state *state) {
    if (!state || !ab_ref_release(&state->ref) || ab_device_inherited(state->device))
        return;
    int cancellation = ab_thread_defer_cancel();
    ab_untrack(&state->tracked);
    ab_holdings_clear(&state->holdings);
    for (size_t i = 0; i < state->count; i++)
        ab_free(state->names[i]);
    ab_free((void *)state->names);
    atomic_fetch_sub_explicit(&state->device->states, 1, memory_order_relaxed);
    ab_device_release(state->device);
    ab_free(state);
    ab_thread_restore_cancel(cancellation);
}

ab_device *ab_state_device(const ab_state *state) {
    return state->device;
}

size_t ab_state_count(const ab_state *state) {
    return state->count;
}

const char *ab_state_name(const ab_state *state, size_t index) {
    return index < state->count ? state->names[index] : NULL;
}

int64_t ab_state_length(const ab_state *state) {
    return atomic_load_explicit(&state->length, memory_order_relaxed);
}
