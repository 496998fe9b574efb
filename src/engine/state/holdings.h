// What a state holds at one moment. A step works on a copy that shares all the memory, and the copy replaces
// the original only if the step succeeds. So tensors never change once they are held, and pages only past
// their length.
//
// A KV cache is either a tensor, which any graph can read, or a part of some pages, which a token graph
// appends to. Its whole group changes from one form to the other when a step needs that.
#ifndef AB_ENGINE_STATE_HOLDINGS_H
#define AB_ENGINE_STATE_HOLDINGS_H

#include "engine/state/pages.h"

// One of a state's tensors.
typedef struct ab_held {
    size_t id;        // its index among the state's names
    int growing_axis; // -1 if it has none, or none is known
    ab_dtype dtype;   // AB_DTYPE_NONE if nothing is held yet
    int rank;
    int64_t shape[AB_MAX_RANK];
    ab_tensor *tensor; // retained; NULL if it lies in pages
    ab_kv_cache cache; // where it lies in those
} ab_held;

// One thread at a time may use it. All zero is fit to be cleared.
typedef struct ab_holdings {
    ab_held *items;
    size_t count;
    ab_page_list groups[AB_CACHE_GROUPS];
} ab_holdings;

static inline bool ab_is_paged(const ab_held *held) {
    return held->dtype != AB_DTYPE_NONE && !held->tensor;
}

// After a failure of either of these two, the new holdings must still be cleared.
ab_status ab_holdings_init(ab_holdings *holdings, size_t count);
ab_status ab_holdings_share(const ab_holdings *holdings, ab_holdings *copy);
void ab_holdings_clear(ab_holdings *holdings);

// Retains the tensor, which may be NULL to hold nothing. The item must not lie in pages.
void ab_hold(ab_held *held, ab_tensor *tensor);
// The size along the first axis that grows, or 0.
int64_t ab_holdings_length(const ab_holdings *holdings);

// After a failure of any of the rest, the holdings are fit only to be cleared.

// Whether the group lies in pages just as the decoder has them. Here and below, item i is the decoder's cache
// i.
bool ab_holdings_are_paged_for(const ab_holdings *holdings, const ab_compiled *compiled,
                               ab_cache_group group);
// Moves the group's tensors, which are `sequences` by `length`, into pages.
ab_status ab_holdings_page(ab_holdings *holdings, const ab_instance *instance, ab_cache_group group,
                           int64_t sequences, int64_t length);
// Turns whatever lies in the group's pages into tensors in ordinary memory.
ab_status ab_holdings_unpage(ab_holdings *holdings, ab_cache_group group);
// Counts rows that a step has appended to the growing caches' pages.
void ab_holdings_append(ab_holdings *holdings, int64_t rows);

#endif
