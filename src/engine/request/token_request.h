// What a request keeps once it has become one for a decoder's token graph; see tokens.h.
#ifndef AB_ENGINE_REQUEST_TOKEN_REQUEST_H
#define AB_ENGINE_REQUEST_TOKEN_REQUEST_H

#include "engine/state/holdings.h"

// Whoever owns the request owns this too.
typedef struct ab_token_request {
    const ab_compiled *compiled; // the model's
    ab_tensor **outputs;         // the model's, retained; NULL for those that a state keeps
    size_t output_count;
    int64_t sequences, length;      // the second counts each sequence's tokens
    int64_t pasts[AB_CACHE_GROUPS]; // the rows that each group's caches have before it
    bool is_causal;                 // no token sees a later one, so the request may run in slices

    // Its part of the page table: the tokens under each mask, as if it ran whole, and what they point to,
    // with offsets that count from the start of `data`.
    ab_paged_token *tokens;
    AB_ARRAY(char) data;

    // The rest is for a request without a state, whose caller gives the past and gets the present.
    ab_holdings holdings;
    AB_ARRAY(ab_transfer) past_copies; // from the past to the present, if the device must make them first
} ab_token_request;

#endif
