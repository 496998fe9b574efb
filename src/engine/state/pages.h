// The pages of some KV caches. A page is one allocation on the device, with AB_PAGE_ROWS rows of each cache
// for one sequence.
//
// Rows are only ever appended, and nothing reads a row past the length. So a new page needs no clearing, a
// step that fails needs no undoing, and a full page may be shared by any number of lists. A page that is not
// full belongs to one state, and to that state's step.
#ifndef AB_ENGINE_STATE_PAGES_H
#define AB_ENGINE_STATE_PAGES_H

#include "device/memory/tensor.h"
#include "engine/instance/instance.h"
#include "primitives/page_table.h"

typedef struct ab_page {
    ab_ref ref;
    ab_tensor *memory; // immutable, though its elements are not
} ab_page;

// All zero is a list with no pages. One thread at a time may use a list.
typedef struct ab_page_list {
    int64_t sequences, length; // the second counts each sequence's rows
    size_t page_bytes;
    size_t weight_bytes; // of the model that last added pages, which needs them beside any copy's pages too
    AB_ARRAY(ab_page *) pages; // the first of each sequence, then the second of each, and so on
} ab_page_list;

static inline ab_page *ab_page_of(const ab_page_list *list, int64_t sequence, int64_t row) {
    return list->pages.items[row / AB_PAGE_ROWS * list->sequences + sequence];
}

// Adds pages until there is room for `rows` rows. It refuses to leave too little of the budget for running
// steps.
ab_status ab_page_list_reserve(ab_page_list *list, const ab_instance *instance, int64_t rows);
void ab_page_list_clear(ab_page_list *list);

// Makes `copy` a list of the same pages. It must be cleared even after a failure.
ab_status ab_page_list_share(const ab_page_list *list, ab_page_list *copy);
// Gives the list its own copy of each page that is not full, within the same share of the budget.
ab_status ab_page_list_detach(ab_page_list *list);

// A cache, and the same rows as a dense tensor in host memory, of the same type.
typedef struct ab_cache_tensor {
    const ab_kv_cache *cache;
    const ab_tensor *tensor;
} ab_cache_tensor;

// The first fills the pages from the tensors. The second fills the tensors from the pages, for the rows from
// `first_row` up to `end_row`. The tensors have `length` rows, and for the second may have more.
ab_status ab_page_list_write(const ab_page_list *list, const ab_cache_tensor *tensors, size_t count);
ab_status ab_page_list_read(const ab_page_list *list, const ab_cache_tensor *tensors, size_t count,
                            int64_t first_row, int64_t end_row);

#endif
