#include "engine/execute/page_table.h"

#include <string.h>

#include "base/checked.h"
#include "engine/request/token_request.h"

// Moving the table makes the lane's executables stale, so it starts with room for the usual batches.
enum { LEAST_BYTES = 64 << 10 };

// A slice may begin or end within a sequence. What earlier slices have appended then counts as stored.
static ab_paged_token in_slice(ab_paged_token token, ab_cache_group group, int64_t row, int64_t rows) {
    int32_t before = (int32_t)ab_max(token.rank - row, 0);
    token.count = (int32_t)ab_min(token.count, token.rank + rows - row) - before;
    token.rank -= before;
    token.stored += group == AB_GROWING_CACHES ? before : 0;
    return token;
}

// `tokens` is the request's first under the first mask, and `start` is where its data lies in the table.
static void write_tokens(const ab_plan *plan, const ab_batch *batch, size_t index, int64_t start,
                         ab_paged_token *tokens) {
    const ab_request *request = batch->requests[index];
    const ab_decoder *decoder = request->tokens->compiled->graph->decoder;
    int64_t rows = ab_batch_rows_of(batch, index);
    for (int64_t mask = 0; (size_t)mask < decoder->mask_count; mask++) {
        for (int64_t row = 0; row < rows; row++) {
            ab_paged_token token =
                in_slice(request->tokens->tokens[mask * request->rows + batch->first_row + row],
                         decoder->masks[mask].group, row, rows);
            token.pages += start;
            token.caches += start;
            token.addends += token.addends ? start : 0;
            tokens[mask * plan->rows + row] = token;
        }
    }
}

static ab_status list_uploads(ab_lane *lane, const ab_batch *batch, size_t bytes) {
    for (size_t i = 0; batch->first_row == 0 && i < batch->count; i++)
        for (size_t copy = 0; copy < batch->requests[i]->tokens->past_copies.count; copy++)
            AB_TRY(AB_ARRAY_PUSH(&lane->uploads, batch->requests[i]->tokens->past_copies.items[copy]));
    return AB_ARRAY_PUSH(&lane->uploads, (ab_transfer){ab_buffer_place(&lane->page_table_mirror, 0),
                                                       ab_buffer_place(&lane->page_table, 0), bytes});
}

ab_status ab_place_page_table(ab_lane *lane, const ab_plan *plan, size_t bytes) {
    size_t room = bytes > LEAST_BYTES ? bytes : LEAST_BYTES;
    AB_TRY(ab_lane_reserve(lane, AB_MEMORY_DEVICE, room, 0, &lane->page_table));
    lane->slots.items[AB_SLOT_FIRST_IO + plan->compiled->port_count] = ab_buffer_place(&lane->page_table, 0);
    return ab_lane_reserve(lane, AB_MEMORY_PINNED, lane->device->info.unified_memory ? 0 : room, 0,
                           &lane->page_table_mirror);
}

ab_status ab_stage_page_table(ab_lane *lane, const ab_plan *plan, const ab_batch *batch) {
    size_t mask_count = batch->requests[0]->tokens->compiled->graph->decoder->mask_count;
    size_t end = sizeof(ab_page_table) + mask_count * (size_t)plan->rows * sizeof(ab_paged_token),
           bytes = end;
    for (size_t i = 0; i < batch->count; i++)
        bytes += batch->requests[i]->tokens->data.count;
    bool is_mirrored = !lane->device->info.unified_memory;
    AB_TRY(ab_place_page_table(lane, plan, bytes));
    ab_page_table *table = memset(is_mirrored ? lane->page_table_mirror.host : lane->page_table.host, 0, end);
    ab_paged_token *tokens = (ab_paged_token *)(table + 1);
    for (size_t i = 0; i < batch->count; i++) {
        const ab_token_request *own = batch->requests[i]->tokens;
        write_tokens(plan, batch, i, (int64_t)end, tokens);
        memcpy((char *)table + end, own->data.items, own->data.count);
        end += own->data.count;
        tokens += ab_batch_rows_of(batch, i);
    }
    return is_mirrored ? list_uploads(lane, batch, bytes) : AB_OK;
}
