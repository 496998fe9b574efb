#include "engine/request/update.h"

#include <string.h>

#include "engine/request/tokens.h"

// Optimum's merged files choose between their first step and their later ones by this input.
static const char cache_flag[] = "use_cache_branch";

ab_status ab_update_create(ab_state *state, ab_request *request, ab_update **result) {
    const ab_compiled *compiled = ab_request_compiled(request);
    AB_TRY(ab_state_check(state));
    if (state->device != request->instance->device)
        return AB_FAIL(AB_INVALID_ARGUMENT,
                       "the state is on another device (%s) than the model; models share one only if they "
                       "are loaded with the same device and limits",
                       state->device->name);
    if (compiled->carried_count == 0)
        return AB_FAIL(AB_INVALID_ARGUMENT, "a state was given, but the model carries none");
    if (!(*result = AB_NEW(ab_update)))
        return AB_FAIL_NO_MEMORY();
    **result = (ab_update){state, request, .compiled = compiled};
    ab_state_retain(state);
    request->keeps_state = true;
    return AB_OK;
}

void ab_update_destroy(ab_update *update) {
    ab_holdings_clear(&update->next);
    ab_state_release(update->state);
    ab_free(update);
}

// After a step the items are in this model's order already, so each search ends at once.
static ab_status arrange(ab_update *update) {
    ab_holdings *next = &update->next;
    for (size_t i = 0; i < update->compiled->carried_count; i++) {
        const ab_carried *pair = &update->compiled->carried[i];
        size_t found = i;
        while (found < next->count && strcmp(update->state->names[next->items[found].id], pair->name) != 0)
            found++;
        if (found >= next->count)
            return AB_FAIL(AB_INVALID_ARGUMENT, "the state has no place for '%s', so it is another model's",
                           pair->name);
        ab_held wanted = next->items[found];
        next->items[found] = next->items[i];
        next->items[i] = wanted;
        if (pair->growing_axis >= 0)
            next->items[i].growing_axis = pair->growing_axis;
    }
    return AB_OK;
}

static ab_status give_cache_flag(ab_request *request, size_t port, bool is_set) {
    const ab_port *flag = &ab_request_compiled(request)->ports[port];
    if (flag->dtype != AB_BOOL || flag->rank > 1 || strcmp(flag->name, cache_flag) != 0)
        return AB_OK;
    AB_TRY(ab_tensor_create(AB_BOOL, flag->rank, (int64_t[]){1}, &request->ports[port].tensor));
    *(uint8_t *)request->ports[port].tensor->place.host = is_set;
    return AB_OK;
}

static ab_status bind_other_inputs(ab_update *update) {
    ab_request *request = update->request;
    size_t first = update->compiled->carried[0].input;
    const ab_tensor *given = first == AB_NO_PORT ? NULL : request->ports[first].tensor;
    bool has_past = given ? given->bytes > 0 : update->next.items[0].dtype != AB_DTYPE_NONE;
    for (size_t port = 0; port < request->input_count; port++) {
        if (update->compiled->is_carried[port])
            continue;
        if (!request->ports[port].tensor)
            AB_TRY(give_cache_flag(request, port, has_past));
        AB_TRY(ab_request_bind_input(request, port, request->ports[port].tensor));
    }
    return AB_OK;
}

static void set_port(ab_request *request, size_t port, ab_tensor *tensor) {
    if (tensor)
        ab_tensor_retain(tensor);
    ab_tensor_release(request->ports[port].tensor);
    request->ports[port].tensor = tensor;
}

// The caller may change a tensor once the step is done, so the state takes a copy. One that grows needs none,
// since the step replaces it.
static ab_status take_given(ab_update *update, size_t number) {
    const ab_carried *pair = &update->compiled->carried[number];
    ab_tensor *given = update->request->ports[pair->input].tensor, *copy;
    ab_held *held = &update->next.items[number];
    AB_TRY(ab_request_bind_input(update->request, pair->input, given));
    if (ab_is_paged(held))
        AB_TRY(ab_holdings_unpage(&update->next, held->cache.group));
    ab_hold(held, given);
    if (pair->growing_axis >= 0)
        return AB_OK;
    AB_TRY(ab_tensor_create_on(update->state->device, AB_MEMORY_DEVICE, given->dtype, given->rank,
                               given->shape, &copy));
    ab_hold(held, copy);
    ab_tensor_release(copy);
    return ab_tensor_copy(given, copy);
}

static ab_status bind_held(ab_update *update, size_t number) {
    const ab_held *held = &update->next.items[number];
    ab_tensor sizes = {.dtype = held->dtype, .rank = held->rank};
    memcpy(sizes.shape, held->shape, sizeof sizes.shape);
    ab_status status =
        ab_request_bind_input(update->request, update->compiled->carried[number].input, &sizes);
    return status == AB_OK ? AB_OK : AB_FAIL_WITHIN(status, "the step does not suit its state");
}

// A size that no other input tells is most likely a batch under another name, and 1 broadcasts to any.
static int64_t first_size(const ab_request *request, const ab_carried *pair, int axis) {
    const ab_compiled *compiled = ab_request_compiled(request);
    int32_t symbol = compiled->port_symbols[pair->input].by_axis[axis];
    int64_t size = symbol < 0 ? compiled->ports[pair->input].shape[axis] : request->symbols[symbol];
    if (size >= 0 || axis == pair->growing_axis)
        return size >= 0 ? size : 0;
    return ab_is_pinned(compiled->graph, ab_port_dim(compiled, pair->input, axis), &size) ? size : 1;
}

static ab_status start_with_zeros(ab_update *update, size_t number) {
    const ab_carried *pair = &update->compiled->carried[number];
    const ab_port *port = &update->compiled->ports[pair->input];
    if (pair->output == AB_NO_PORT)
        return AB_FAIL(AB_INVALID_ARGUMENT,
                       "missing input '%s': the model only reads it, so give it in the first step, or first "
                       "run the state through the file that makes it",
                       port->name);
    int64_t shape[AB_MAX_RANK];
    for (int axis = 0; axis < port->rank; axis++)
        shape[axis] = first_size(update->request, pair, axis);
    ab_tensor *zeros;
    AB_TRY(ab_tensor_create(port->dtype, port->rank, shape, &zeros));
    memset(zeros->place.host, 0, zeros->bytes);
    ab_hold(&update->next.items[number], zeros);
    ab_tensor_release(zeros);
    return bind_held(update, number);
}

// What is given or held tells its sizes first, and the zeros then take theirs from all the rest.
static ab_status bind_state(ab_update *update) {
    const ab_compiled *compiled = update->compiled;
    const ab_held *items = update->next.items;
    for (size_t i = 0; i < compiled->carried_count; i++) {
        size_t port = compiled->carried[i].input;
        if (port != AB_NO_PORT && update->request->ports[port].tensor)
            AB_TRY(take_given(update, i));
        else if (port != AB_NO_PORT && items[i].dtype != AB_DTYPE_NONE)
            AB_TRY(bind_held(update, i));
    }
    for (size_t i = 0; i < compiled->carried_count; i++) {
        size_t port = compiled->carried[i].input;
        if (port != AB_NO_PORT && items[i].dtype == AB_DTYPE_NONE)
            AB_TRY(start_with_zeros(update, i));
        if (port != AB_NO_PORT)
            set_port(update->request, port, items[i].tensor);
    }
    return AB_OK;
}

// The graph itself takes whole tensors, and makes new ones.
static ab_status prepare_tensors(ab_update *update) {
    ab_request *request = update->request;
    for (size_t i = 0; i < update->compiled->carried_count; i++) {
        const ab_held *held = &update->next.items[i];
        if (ab_is_paged(held))
            AB_TRY(ab_holdings_unpage(&update->next, held->cache.group));
        if (update->compiled->carried[i].input != AB_NO_PORT)
            set_port(request, update->compiled->carried[i].input, held->tensor);
    }
    if (!ab_graph_has_data_dependent_dims(update->compiled->graph))
        AB_TRY(ab_request_complete_outputs(request, request->symbols));
    return ab_request_measure(request);
}

ab_status ab_update_prepare(ab_update *update) {
    ab_request *request = update->request;
    AB_TRY(ab_holdings_share(&update->state->holdings, &update->next));
    AB_TRY(arrange(update));
    ab_request_forget_sizes(request);
    AB_TRY(bind_other_inputs(update));
    AB_TRY(bind_state(update));
    AB_TRY(ab_request_check_sizes(request));
    AB_TRY(ab_request_make_outputs(request));
    AB_TRY(ab_request_as_tokens(request, &update->next));
    return request->tokens ? AB_OK : prepare_tensors(update);
}

// A merged file gives an empty tensor in place of one that it leaves as it was.
static void take_outputs(ab_update *update) {
    const ab_compiled *compiled = update->compiled;
    for (size_t i = 0; i < compiled->carried_count; i++) {
        const ab_carried *pair = &compiled->carried[i];
        ab_tensor *output = pair->output == AB_NO_PORT
                                ? NULL
                                : update->request->ports[compiled->input_count + pair->output].tensor;
        if (output && (output->bytes > 0 || pair->growing_axis >= 0 || pair->input == AB_NO_PORT))
            ab_hold(&update->next.items[i], output);
    }
}

void ab_update_end(ab_update *update, bool commits) {
    ab_request *request = update->request;
    if (commits && request->tokens)
        ab_holdings_append(&update->next, request->tokens->length);
    else if (commits)
        take_outputs(update);
    if (commits)
        ab_state_exchange(update->state, &update->next);
    ab_holdings_clear(&update->next);
    for (size_t port = 0; ab_request_compiled(request) == update->compiled && port < request->port_count;
         port++)
        if (update->compiled->is_carried[port])
            set_port(request, port, NULL);
}
