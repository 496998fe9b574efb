#include "engine/request/token_table.h"

#include <string.h>

#include "base/checked.h"
#include "engine/request/visible_keys.h"

// Makes room at the end of the data, and gives its offset. The pointer lasts until the next call.
static void *append(ab_token_request *request, size_t bytes, int64_t *offset) {
    bytes = ab_align(bytes, sizeof(uint64_t));
    if (AB_ARRAY_RESERVE(&request->data, request->data.count + bytes + 1) != AB_OK)
        return NULL;
    *offset = (int64_t)request->data.count;
    request->data.count += bytes;
    return request->data.items + *offset;
}

// Writes where a sequence's caches lie, and sets those fields of `token`. Tensors count as one page at
// address 0.
static ab_status locate(ab_token_request *request, const ab_holdings *holdings, ab_cache_group group,
                        int64_t sequence, ab_paged_token *token) {
    const ab_compiled *compiled = request->compiled;
    const ab_kv_cache *caches = compiled->graph->decoder->caches;
    const ab_page_list *list = &holdings->groups[group];
    bool is_paged = list->sequences > 0;
    size_t page_count = is_paged ? list->pages.count / (size_t)list->sequences : 1;
    uint64_t *pages = append(request, (page_count + compiled->carried_count) * sizeof *pages, &token->pages);
    if (!pages)
        return AB_OUT_OF_MEMORY;
    token->caches = token->pages + (int64_t)(page_count * sizeof *pages);
    token->page_shift = is_paged ? AB_PAGE_SHIFT : AB_SINGLE_PAGE_SHIFT;
    token->page_rows =
        is_paged ? AB_PAGE_ROWS
                 : (int32_t)(request->pasts[group] + (group == AB_GROWING_CACHES ? request->length : 0));
    for (size_t i = 0; i < page_count; i++)
        pages[i] =
            is_paged
                ? (uintptr_t)ab_tensor_data(ab_page_of(list, sequence, (int64_t)i * AB_PAGE_ROWS)->memory)
                : 0;
    for (size_t i = 0; i < compiled->carried_count; i++) {
        const ab_tensor *tensor = holdings->items[i].tensor;
        pages[page_count + i] = is_paged || caches[i].group != group
                                    ? caches[i].page_offset
                                    : (uintptr_t)ab_tensor_data(tensor) +
                                          tensor->bytes / (size_t)request->sequences * (size_t)sequence;
    }
    return AB_OK;
}

// The mask broadcasts to [sequences, heads, tokens, keys].
static ab_mask_rows rows_of(const ab_tensor *mask, int64_t sequence, int64_t rank) {
    int64_t dims[] = {1, 1, 1, 1};
    memcpy(dims + 4 - mask->rank, mask->shape, (size_t)mask->rank * sizeof *dims);
    int64_t row = (dims[0] > 1 ? sequence : 0) * dims[1] * dims[2] + (dims[2] > 1 ? rank : 0);
    return (ab_mask_rows){(const float *)mask->place.host + row * dims[3], dims[1], dims[2] * dims[3],
                          dims[3]};
}

// A row of one entry stands for all the keys.
static ab_status apply_mask(ab_token_request *request, ab_mask_rows rows, ab_paged_token *token) {
    ab_visible_keys visible = ab_find_visible_keys(&rows);
    if (rows.keys > 1) {
        token->first_key = visible.first;
        token->end_key = visible.end;
    }
    if (!visible.has_addends)
        return AB_OK;
    int64_t count = token->end_key - token->first_key;
    float *addends = append(request, (size_t)(rows.heads * count) * sizeof *addends, &token->addends);
    if (!addends)
        return AB_OUT_OF_MEMORY;
    token->addend_stride = rows.heads > 1 ? (int32_t)count : 0;
    for (int64_t head = 0; head < rows.heads; head++)
        for (int64_t key = 0; key < count; key++)
            *addends++ = rows.first[head * rows.head_stride + (rows.keys > 1 ? token->first_key + key : 0)];
    return AB_OK;
}

// The sequence's addresses come before any of its addends, so an offset of addends is never 0.
static ab_status write_sequence(ab_token_request *request, ab_paged_token place, ab_cache_group group,
                                const ab_tensor *mask, int64_t sequence, ab_paged_token *tokens) {
    int64_t past = request->pasts[group], added = group == AB_GROWING_CACHES ? request->length : 0;
    place.stored = (int32_t)past;
    place.count = (int32_t)request->length;
    place.end_key = (int32_t)(past + added);
    for (int32_t rank = 0; rank < request->length; rank++) {
        ab_paged_token *token = &tokens[rank];
        *token = place;
        token->rank = rank;
        if (mask)
            AB_TRY(apply_mask(request, rows_of(mask, sequence, rank), token));
        request->is_causal &= token->end_key <= past + rank + 1;
    }
    return AB_OK;
}

ab_status ab_write_token_table(ab_token_request *request, const ab_holdings *holdings,
                               ab_tensor *const *results) {
    const ab_decoder *decoder = request->compiled->graph->decoder;
    size_t rows = (size_t)(request->sequences * request->length);
    if (!(request->tokens = AB_NEW_ARRAY(ab_paged_token, decoder->mask_count * rows)))
        return AB_FAIL_NO_MEMORY();
    request->is_causal = true;
    for (int64_t sequence = 0; sequence < request->sequences; sequence++) {
        ab_paged_token places[AB_CACHE_GROUPS] = {0};
        for (int group = 0; group < AB_CACHE_GROUPS; group++)
            if (decoder->page_bytes[group] > 0)
                AB_TRY(locate(request, holdings, (ab_cache_group)group, sequence, &places[group]));
        for (size_t i = 0; i < decoder->mask_count; i++) {
            ab_decoder_mask mask = decoder->masks[i];
            AB_TRY(write_sequence(request, places[mask.group], mask.group,
                                  mask.result == AB_NO_PORT ? NULL : results[mask.result], sequence,
                                  request->tokens + i * rows + sequence * request->length));
        }
    }
    return AB_OK;
}
