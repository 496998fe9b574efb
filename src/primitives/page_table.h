// The table that tells paged attention where each token's keys and values lie. CUDA kernels include it too.
//
// A KV cache has a row for each key of a sequence. Its rows lie in pages, and one page holds the same rows of
// many caches. A dense tensor counts as a single page, so a caller's own tensors can serve as caches too.
#ifndef AB_PRIMITIVES_PAGE_TABLE_H
#define AB_PRIMITIVES_PAGE_TABLE_H

#include <stdint.h>

enum {
    AB_PAGE_SHIFT = 4,
    AB_PAGE_ROWS = 1 << AB_PAGE_SHIFT,
    AB_SINGLE_PAGE_SHIFT = 31,
    AB_CACHE_ALIGNMENT = 16, // bytes, of each cache's start within a page
    AB_TABLE_COUNTERS = 256,
};

// One token under one mask. The tokens of a sequence are neighbours, and in order.
typedef struct ab_paged_token {
    int32_t first_key, end_key; // it sees these keys, which are at least one
    // The caches hold this many keys as the launch begins. The sequence's tokens bring the next ones.
    int32_t stored;
    int32_t rank, count; // it is number `rank` of its sequence's `count` tokens; a spare token has 0 for both
    int32_t page_shift, page_rows; // key j is row j % 2^page_shift of page j / 2^page_shift
    int32_t addend_stride;         // floats from one head's addends to the next's; 0 if they share them
    // These three count bytes from the table's start.
    int64_t pages;   // to a uint64_t for each page: its address on the device
    int64_t caches;  // to a uint64_t for each cache: the bytes from a page's address to that cache's rows
    int64_t addends; // to a float for each key that it sees, which is added to the score; 0 if there are none
} ab_paged_token;

// An ab_paged_token for each mask and each token follows this, and then whatever those point to.
typedef struct ab_page_table {
    uint32_t counters[AB_TABLE_COUNTERS]; // 0. A step may use them, if it leaves them so.
} ab_page_table;

#endif
