// Makes a model's states, and reads, copies and resets them between steps.
#include "engine/api/routing.h"
#include "engine/schedule/ordering.h"

static ab_status fill_in(ab_state *state, const ab_compiled *compiled) {
    AB_TRY(ab_holdings_init(&state->holdings, state->count));
    for (size_t i = 0; i < state->count; i++) {
        AB_TRY(ab_state_set_name(state, i, compiled->carried[i].name));
        state->holdings.items[i].growing_axis = compiled->carried[i].growing_axis;
    }
    return AB_OK;
}

static ab_status hand_over(ab_status status, ab_state *made, ab_state **result) {
    if (status == AB_OK)
        *result = made;
    else
        ab_state_release(made);
    return status;
}

ab_status ab_model_new_state(ab_model *model, ab_state **state) {
    AB_TRY(AB_CHECK_GIVEN(state));
    *state = NULL;
    AB_TRY(ab_model_in_this_process(&model));
    const ab_compiled *compiled = model->compiled;
    AB_TRY(ab_compiled_check_runnable(compiled));
    if (compiled->carried_count == 0)
        return AB_FAIL(AB_INVALID_ARGUMENT,
                       "the model carries no state: no output is named for an input, as 'present.0.key' is "
                       "for 'past_key_values.0.key'. Name the pairs with the `carry` option");
    const ab_replica *home = model->device->group ? ab_replica_for_state(&model->set) : model->replicas;
    if (!home)
        return ab_fail_all_lost(model);
    ab_state *made;
    ab_status status = ab_state_create(home->instance->device, compiled->carried_count, AB_CALLER, &made);
    return hand_over(status == AB_OK ? fill_in(made, compiled) : status, made, state);
}

typedef ab_status state_work(ab_state *state, void *context);

static ab_status between_steps(ab_state *state, state_work *work, void *context) {
    ab_scheduler *scheduler;
    AB_TRY(ab_state_check(state));
    AB_TRY(ab_scheduler_of(state->device, &scheduler));
    int cancellation = ab_thread_defer_cancel();
    ab_error outcome; // passing the state on may fail a waiting step on this thread
    ab_error_capture(ab_take_state(scheduler, state), &outcome);
    if (outcome.status == AB_OK) {
        ab_error_capture(work(state, context), &outcome);
        ab_pass_state_on(scheduler, state);
    }
    ab_thread_restore_cancel(cancellation);
    return ab_error_raise(&outcome);
}

static ab_status copy_out(const ab_holdings *held, ab_holdings *dense, ab_tensor **tensors) {
    AB_TRY(ab_holdings_share(held, dense));
    for (int group = 0; group < AB_CACHE_GROUPS; group++)
        AB_TRY(ab_holdings_unpage(dense, (ab_cache_group)group));
    for (size_t i = 0; i < dense->count; i++) {
        ab_tensor *tensor = dense->items[i].tensor, **copy = &tensors[dense->items[i].id];
        if (ab_is_paged(&held->items[i])) {
            ab_tensor_retain(*copy = tensor);
        } else if (tensor) {
            AB_TRY(ab_tensor_create(tensor->dtype, tensor->rank, tensor->shape, copy));
            AB_TRY(ab_tensor_copy(tensor, *copy));
        }
    }
    return AB_OK;
}

static ab_status read_tensors(ab_state *state, void *tensors) {
    ab_holdings dense;
    ab_status status = copy_out(&state->holdings, &dense, tensors);
    ab_holdings_clear(&dense);
    return status;
}

ab_status ab_state_read(ab_state *state, ab_tensor **tensors, size_t count) {
    AB_TRY(AB_CHECK_GIVEN(tensors));
    for (size_t i = 0; i < count; i++)
        tensors[i] = NULL;
    AB_TRY(ab_state_check(state));
    if (count != state->count)
        return AB_FAIL(AB_INVALID_ARGUMENT, "wrong number of tensors: expected %zu, given %zu", state->count,
                       count);
    ab_status status = between_steps(state, read_tensors, (void *)tensors);
    for (size_t i = 0; status != AB_OK && i < count; i++) {
        ab_tensor_release(tensors[i]);
        tensors[i] = NULL;
    }
    return status;
}

static ab_status copy_into(ab_state *state, void *context) {
    ab_state *copy = context;
    for (size_t i = 0; i < state->count; i++)
        AB_TRY(ab_state_set_name(copy, i, state->names[i]));
    atomic_init(&copy->length, ab_state_length(state));
    AB_TRY(ab_holdings_share(&state->holdings, &copy->holdings));
    return ab_page_list_detach(&copy->holdings.groups[AB_GROWING_CACHES]);
}

ab_status ab_state_copy(ab_state *state, ab_state **copy) {
    AB_TRY(AB_CHECK_GIVEN(copy));
    *copy = NULL;
    AB_TRY(ab_state_check(state));
    ab_state *made;
    ab_status status = ab_state_create(state->device, state->count, AB_CALLER, &made);
    return hand_over(status == AB_OK ? between_steps(state, copy_into, made) : status, made, copy);
}

static ab_status forget(ab_state *state, void *context) {
    (void)context;
    ab_holdings empty;
    ab_status status = ab_holdings_init(&empty, state->count);
    if (status == AB_OK)
        ab_state_exchange(state, &empty);
    for (size_t i = 0; i < empty.count; i++)
        state->holdings.items[empty.items[i].id].growing_axis = empty.items[i].growing_axis;
    ab_holdings_clear(&empty);
    return status;
}

ab_status ab_state_reset(ab_state *state) {
    return between_steps(state, forget, NULL);
}
