#include "engine/request/tokens.h"

#include <string.h>

#include "engine/request/prologue.h"
#include "engine/request/token_table.h"

enum {
    MOST_KEYS = 1 << 24, // and tokens, which kernels count in 32 bits
    // Without a state nothing stays in pages, so a prompt does better with the graph's own attention.
    MOST_TOKENS_WITHOUT_STATE = 16,
};

void ab_tokens_destroy(ab_token_request *tokens) {
    if (!tokens)
        return;
    for (size_t i = 0; i < tokens->output_count; i++)
        ab_tensor_release(tokens->outputs[i]);
    ab_holdings_clear(&tokens->holdings);
    ab_free((void *)tokens->outputs);
    ab_free(tokens->tokens);
    ab_free(tokens->data.items);
    ab_free(tokens->past_copies.items);
    ab_free(tokens);
}

// Sets `pasts`. The file may name each cache's length apart, so they are not known to agree.
static bool measure_caches(ab_token_request *self, const ab_holdings *holdings) {
    const ab_kv_cache *caches = self->compiled->graph->decoder->caches;
    bool is_known[AB_CACHE_GROUPS] = {false};
    for (size_t i = 0; i < self->compiled->carried_count; i++) {
        const ab_held *held = &holdings->items[i];
        int64_t rows = held->shape[caches[i].axis], *past = &self->pasts[caches[i].group], per_row = 1;
        for (int axis = 0; axis < held->rank; axis++)
            per_row *= axis == caches[i].axis ? 1 : held->shape[axis];
        if ((is_known[caches[i].group] && *past != rows) || rows > MOST_KEYS ||
            (rows == 0 && caches[i].group == AB_FIXED_CACHES) ||
            per_row != self->sequences * caches[i].outer * caches[i].inner)
            return false;
        is_known[caches[i].group] = true;
        *past = rows;
    }
    return true;
}

static bool can_attend_in_place(const ab_device *device, const ab_tensor *tensor, const ab_kv_cache *cache) {
    if (!tensor || tensor->dtype != cache->dtype)
        return false;
    return device->info.unified_memory || (tensor->memory == AB_MEMORY_DEVICE && tensor->device == device &&
                                           (uintptr_t)ab_tensor_data(tensor) % AB_CACHE_ALIGNMENT == 0);
}

static bool all_in_place(const ab_request *request, const ab_holdings *holdings, ab_cache_group group) {
    const ab_compiled *compiled = ab_request_compiled(request);
    const ab_kv_cache *caches = compiled->graph->decoder->caches;
    for (size_t i = 0; i < compiled->carried_count; i++)
        if (caches[i].group == group &&
            !can_attend_in_place(request->instance->device, holdings->items[i].tensor, &caches[i]))
            return false;
    return true;
}

// Requests without a state.

static ab_tensor *present_of(const ab_request *request, size_t cache) {
    size_t output = ab_request_compiled(request)->carried[cache].output;
    return output == AB_NO_PORT ? NULL : request->ports[request->input_count + output].tensor;
}

// Each past is copied to its present, so the host must see them all, or else the device.
static bool can_copy_pasts(const ab_request *request) {
    const ab_compiled *compiled = ab_request_compiled(request);
    const ab_kv_cache *caches = compiled->graph->decoder->caches;
    bool on_host = true, on_device = true;
    for (size_t i = 0; i < compiled->carried_count; i++) {
        const ab_tensor *past = request->ports[compiled->carried[i].input].tensor,
                        *present = present_of(request, i);
        if (past->dtype != caches[i].dtype)
            return false;
        if (caches[i].group != AB_GROWING_CACHES)
            continue;
        on_host &= past->place.host && present->place.host;
        on_device &= can_attend_in_place(request->instance->device, past, &caches[i]) &&
                     can_attend_in_place(request->instance->device, present, &caches[i]);
    }
    return on_host || on_device;
}

static ab_status hold_pasts(ab_token_request *self, const ab_request *request) {
    AB_TRY(ab_holdings_init(&self->holdings, self->compiled->carried_count));
    for (size_t i = 0; i < self->holdings.count; i++)
        ab_hold(&self->holdings.items[i], request->ports[self->compiled->carried[i].input].tensor);
    return AB_OK;
}

static ab_status copy_past(ab_token_request *self, const ab_tensor *past, const ab_tensor *present,
                           int64_t runs) {
    size_t bytes = past->bytes / (size_t)runs, stride = present->bytes / (size_t)runs;
    for (size_t run = 0; bytes > 0 && run < (size_t)runs; run++) {
        ab_transfer copy = {ab_place_advance(past->place, run * bytes),
                            ab_place_advance(present->place, run * stride), bytes};
        if (copy.from.host && copy.to.host)
            memcpy(copy.to.host, copy.from.host, bytes);
        else
            AB_TRY(AB_ARRAY_PUSH(&self->past_copies, copy));
    }
    return AB_OK;
}

// The presents themselves become the caches, where the device can reach them.
static ab_status start_presents(ab_token_request *self, const ab_request *request, ab_holdings *holdings) {
    const ab_kv_cache *caches = self->compiled->graph->decoder->caches;
    bool in_place = all_in_place(request, holdings, AB_GROWING_CACHES);
    for (size_t i = 0; i < holdings->count; i++) {
        ab_held *held = &holdings->items[i];
        ab_tensor *present = present_of(request, i);
        if (caches[i].group == AB_FIXED_CACHES) {
            AB_TRY(present && present->bytes > 0 ? ab_tensor_copy(held->tensor, present) : AB_OK);
            continue;
        }
        AB_TRY(copy_past(self, held->tensor, present, self->sequences * caches[i].outer));
        if (in_place)
            ab_hold(held, present);
    }
    return AB_OK;
}

ab_status ab_tokens_deliver(const ab_request *request, int64_t rows_done) {
    const ab_token_request *self = request->tokens;
    const ab_page_list *pages = &self->holdings.groups[AB_GROWING_CACHES];
    if (pages->sequences == 0 || rows_done < request->rows)
        return AB_OK;
    ab_cache_tensor *presents = AB_NEW_ARRAY(ab_cache_tensor, self->holdings.count);
    size_t count = 0;
    for (size_t i = 0; presents && i < self->holdings.count; i++)
        if (self->compiled->graph->decoder->caches[i].group == AB_GROWING_CACHES)
            presents[count++] = (ab_cache_tensor){&self->holdings.items[i].cache,
                                                  self->outputs[self->compiled->carried[i].output]};
    ab_status status =
        presents ? ab_page_list_read(pages, presents, count, pages->length, pages->length + self->length)
                 : AB_FAIL_NO_MEMORY();
    ab_free(presents);
    return status;
}

// Any request.

// A state's growing caches always go to pages, since a held tensor may never change.
static ab_status place_group(const ab_token_request *self, const ab_request *request, ab_holdings *holdings,
                             ab_cache_group group) {
    bool grows = group == AB_GROWING_CACHES;
    if (!(grows && request->keeps_state) && all_in_place(request, holdings, group))
        return AB_OK;
    if (holdings->groups[group].sequences == 0)
        AB_TRY(ab_holdings_page(holdings, request->instance, group, self->sequences, self->pasts[group]));
    return ab_page_list_reserve(&holdings->groups[group], request->instance,
                                self->pasts[group] + (grows ? self->length : 0));
}

// Another model may have laid the pages out, and its groups need not be this one's.
static ab_status place_caches(const ab_token_request *self, const ab_request *request,
                              ab_holdings *holdings) {
    for (int group = 0; group < AB_CACHE_GROUPS; group++)
        if (!ab_holdings_are_paged_for(holdings, self->compiled, (ab_cache_group)group))
            AB_TRY(ab_holdings_unpage(holdings, (ab_cache_group)group));
    for (int group = 0; group < AB_CACHE_GROUPS; group++)
        AB_TRY(place_group(self, request, holdings, (ab_cache_group)group));
    return AB_OK;
}

// The token graph's ports have the bytes of the request's own, in the same order, under other shapes.
static ab_status change_ports(ab_token_request *self, ab_request *request, ab_tensor *const *results) {
    const ab_compiled *compiled = self->compiled, *tokens = compiled->tokens;
    const ab_decoder *decoder = compiled->graph->decoder;
    size_t output_count = request->port_count - request->input_count, count = 0;
    ab_tensor **tensors = AB_NEW_ARRAY(ab_tensor *, tokens->port_count);
    if (!tensors || !(self->outputs = AB_NEW_ARRAY(ab_tensor *, output_count))) {
        ab_free((void *)tensors);
        return AB_FAIL_NO_MEMORY();
    }
    for (const ab_token_source *source = decoder->sources; count < tokens->input_count; source++)
        ab_tensor_retain(tensors[count++] = source->is_result ? results[source->index]
                                                              : request->ports[source->index].tensor);
    for (size_t port = request->input_count; port < request->port_count; port++) {
        ab_tensor *output = self->outputs[self->output_count++] = request->ports[port].tensor;
        request->ports[port].tensor = NULL;
        if (!compiled->is_carried[port])
            ab_tensor_retain(tensors[count++] = output);
    }
    ab_status status = ab_request_change_instance(request, request->instance->tokens);
    for (size_t port = 0; port < count; port++)
        if (status == AB_OK)
            request->ports[port].tensor = tensors[port];
        else
            ab_tensor_release(tensors[port]);
    ab_free((void *)tensors);
    return status;
}

static ab_status convert(ab_token_request *self, ab_request *request, ab_holdings *holdings,
                         ab_tensor *const *results) {
    if (!request->keeps_state)
        AB_TRY(start_presents(self, request, holdings));
    ab_status placed = place_caches(self, request, holdings);
    if (placed !=
        AB_OK) // with no pages to be had, a request without a state can still run as the graph itself
        return placed == AB_OUT_OF_MEMORY && !request->keeps_state ? AB_OK : placed;
    AB_TRY(ab_write_token_table(self, holdings, results));
    AB_TRY(change_ports(self, request, results));
    for (size_t i = 0; i < self->compiled->symbol_count; i++)
        request->symbols[i] = AB_UNKNOWN_SIZE;
    request->symbols[self->compiled->graph->decoder->token_symbol] = self->sequences * self->length;
    AB_TRY(ab_request_measure(request));
    request->tokens = self;
    return AB_OK;
}

static ab_status try_to_convert(ab_token_request *self, ab_request *request, ab_holdings *holdings) {
    if (!holdings)
        AB_TRY(hold_pasts(self, request));
    holdings = holdings ? holdings : &self->holdings;
    if (!measure_caches(self, holdings))
        return AB_OK;
    size_t count = self->compiled->graph->decoder->prologue->outputs.count;
    ab_tensor **results = AB_NEW_ARRAY(ab_tensor *, count);
    bool is_usable = false;
    ab_status status = results ? ab_run_prologue(request, results, &is_usable) : AB_FAIL_NO_MEMORY();
    if (status == AB_OK && is_usable)
        status = convert(self, request, holdings, results);
    for (size_t i = 0; results && i < count; i++)
        ab_tensor_release(results[i]);
    ab_free((void *)results);
    return status;
}

ab_status ab_request_as_tokens(ab_request *request, ab_holdings *holdings) {
    const ab_compiled *compiled = ab_request_compiled(request);
    const ab_decoder *decoder = compiled->graph->decoder;
    if (!compiled->tokens)
        return AB_OK;
    const ab_syms *syms = compiled->graph->syms;
    int64_t sequences = request->symbols[compiled->batching.symbol], length;
    if (!ab_equations_hold(syms, decoder->conditions, decoder->condition_count, request->symbols) ||
        !ab_sym_evaluate(syms, decoder->length, request->symbols, &length) || sequences <= 0 || length <= 0 ||
        sequences > MOST_KEYS / length ||
        (!holdings && (length > MOST_TOKENS_WITHOUT_STATE || !can_copy_pasts(request))))
        return AB_OK;
    ab_token_request *self = AB_NEW(ab_token_request);
    if (!self)
        return AB_FAIL_NO_MEMORY();
    *self = (ab_token_request){compiled, .sequences = sequences, .length = length};
    ab_status status = try_to_convert(self, request, holdings);
    if (!request->tokens)
        ab_tokens_destroy(self);
    return status;
}
