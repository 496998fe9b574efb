#include "engine/state/holdings.h"

#include <string.h>

ab_status ab_holdings_init(ab_holdings *holdings, size_t count) {
    *holdings = (ab_holdings){.items = AB_NEW_ARRAY(ab_held, count)};
    for (; holdings->items && holdings->count < count; holdings->count++)
        holdings->items[holdings->count] = (ab_held){.id = holdings->count, .growing_axis = -1};
    return holdings->items ? AB_OK : AB_FAIL_NO_MEMORY();
}

ab_status ab_holdings_share(const ab_holdings *holdings, ab_holdings *copy) {
    AB_TRY(ab_holdings_init(copy, holdings->count));
    for (size_t i = 0; i < holdings->count; i++)
        if ((copy->items[i] = holdings->items[i]).tensor)
            ab_tensor_retain(copy->items[i].tensor);
    for (int group = 0; group < AB_CACHE_GROUPS; group++)
        AB_TRY(ab_page_list_share(&holdings->groups[group], &copy->groups[group]));
    return AB_OK;
}

void ab_holdings_clear(ab_holdings *holdings) {
    for (size_t i = 0; i < holdings->count; i++)
        ab_tensor_release(holdings->items[i].tensor);
    for (int group = 0; group < AB_CACHE_GROUPS; group++)
        ab_page_list_clear(&holdings->groups[group]);
    ab_free(holdings->items);
    *holdings = (ab_holdings){0};
}

void ab_hold(ab_held *held, ab_tensor *tensor) {
    if (tensor) {
        ab_tensor_retain(tensor);
        held->rank = tensor->rank;
        memcpy(held->shape, tensor->shape, sizeof held->shape);
    }
    held->dtype = tensor ? tensor->dtype : AB_DTYPE_NONE;
    ab_tensor_release(held->tensor);
    held->tensor = tensor;
}

int64_t ab_holdings_length(const ab_holdings *holdings) {
    for (const ab_held *held = holdings->items; held < holdings->items + holdings->count; held++)
        if (held->dtype != AB_DTYPE_NONE && held->growing_axis >= 0 && held->growing_axis < held->rank)
            return held->shape[held->growing_axis];
    return 0;
}

static bool lies_in(const ab_held *held, ab_cache_group group) {
    return ab_is_paged(held) && held->cache.group == group;
}

static bool are_laid_out_alike(const ab_kv_cache *a, const ab_kv_cache *b) {
    return a->dtype == b->dtype && a->axis == b->axis && a->outer == b->outer && a->inner == b->inner &&
           a->page_offset == b->page_offset;
}

bool ab_holdings_are_paged_for(const ab_holdings *holdings, const ab_compiled *compiled,
                               ab_cache_group group) {
    const ab_decoder *decoder = compiled->graph->decoder;
    for (size_t i = 0; i < holdings->count; i++) {
        const ab_held *held = &holdings->items[i];
        bool belongs = i < compiled->carried_count && decoder->caches[i].group == group;
        if (belongs != lies_in(held, group) ||
            (belongs && !are_laid_out_alike(&held->cache, &decoder->caches[i])))
            return false;
    }
    return true;
}

// These two replace a tensor by a copy in ordinary memory, if it needs one.

static ab_status bring_to_host(ab_tensor **tensor) {
    ab_tensor *given = *tensor;
    ab_status status = ab_tensor_on_host(given, tensor);
    ab_tensor_release(given);
    return status;
}

static ab_status cast(ab_tensor **tensor, ab_dtype dtype) {
    ab_tensor *given = *tensor, *copy;
    if (given->dtype == dtype)
        return AB_OK;
    AB_TRY(ab_tensor_create(dtype, given->rank, given->shape, &copy));
    ab_step step = {.primitive = {AB_ELEMENTWISE, .expression = {2,
                                                                 {{AB_OP_INPUT, .dtype = given->dtype},
                                                                  {AB_OP_CAST, .dtype = dtype}}}},
                    .inputs = {{ab_layout_dense(given->dtype, given->rank, given->shape), .slot = 0}},
                    .output = {ab_layout_dense(dtype, given->rank, given->shape), .slot = 1}};
    ab_status status = ab_cpu_evaluate(&step, (void *[]){given->place.host, (*tensor = copy)->place.host});
    ab_tensor_release(given);
    return status;
}

static ab_status fill_pages(ab_holdings *holdings, const ab_instance *instance, ab_cache_group group,
                            ab_cache_tensor *tensors) {
    const ab_compiled *compiled = instance->compiled;
    const ab_kv_cache *caches = compiled->graph->decoder->caches;
    ab_page_list *list = &holdings->groups[group];
    size_t count = 0;
    AB_TRY(ab_page_list_reserve(list, instance, list->length));
    for (size_t i = 0; i < compiled->carried_count; i++) {
        if (caches[i].group != group)
            continue;
        AB_TRY(bring_to_host(&holdings->items[i].tensor));
        AB_TRY(cast(&holdings->items[i].tensor, caches[i].dtype));
        tensors[count++] = (ab_cache_tensor){&caches[i], holdings->items[i].tensor};
    }
    AB_TRY(ab_page_list_write(list, tensors, count));
    for (size_t i = 0; i < compiled->carried_count; i++) {
        if (caches[i].group != group)
            continue;
        ab_tensor_release(holdings->items[i].tensor);
        holdings->items[i].tensor = NULL;
        holdings->items[i].cache = caches[i];
    }
    return AB_OK;
}

ab_status ab_holdings_page(ab_holdings *holdings, const ab_instance *instance, ab_cache_group group,
                           int64_t sequences, int64_t length) {
    assert(holdings->groups[group].pages.count == 0);
    ab_cache_tensor *tensors = AB_NEW_ARRAY(ab_cache_tensor, holdings->count);
    holdings->groups[group] = (ab_page_list){
        sequences, length, .page_bytes = instance->compiled->graph->decoder->page_bytes[group]};
    ab_status status = tensors ? fill_pages(holdings, instance, group, tensors) : AB_FAIL_NO_MEMORY();
    ab_free(tensors);
    return status;
}

static ab_status empty_pages(ab_holdings *holdings, ab_cache_group group, ab_cache_tensor *tensors) {
    size_t count = 0;
    for (ab_held *held = holdings->items; held < holdings->items + holdings->count; held++) {
        if (!lies_in(held, group))
            continue;
        AB_TRY(ab_tensor_create(held->cache.dtype, held->rank, held->shape, &held->tensor));
        tensors[count++] = (ab_cache_tensor){&held->cache, held->tensor};
    }
    AB_TRY(ab_page_list_read(&holdings->groups[group], tensors, count, 0, holdings->groups[group].length));
    ab_page_list_clear(&holdings->groups[group]);
    for (ab_held *held = holdings->items; held < holdings->items + holdings->count; held++)
        if (held->tensor)
            AB_TRY(cast(&held->tensor, held->dtype));
    return AB_OK;
}

ab_status ab_holdings_unpage(ab_holdings *holdings, ab_cache_group group) {
    if (holdings->groups[group].sequences == 0)
        return AB_OK;
    ab_cache_tensor *tensors = AB_NEW_ARRAY(ab_cache_tensor, holdings->count);
    ab_status status = tensors ? empty_pages(holdings, group, tensors) : AB_FAIL_NO_MEMORY();
    ab_free(tensors);
    return status;
}

void ab_holdings_append(ab_holdings *holdings, int64_t rows) {
    holdings->groups[AB_GROWING_CACHES].length += rows;
    for (ab_held *held = holdings->items; held < holdings->items + holdings->count; held++)
        if (lies_in(held, AB_GROWING_CACHES))
            held->shape[held->cache.axis] += rows;
}
