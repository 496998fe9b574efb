#include "engine/state/pages.h"

#include <string.h>

#include "base/checked.h"
#include "device/memory/allocator.h"
#include "device/memory/copier.h"

// Pages take at most this share of what the budget leaves beside the weights. The rest is for the
// activations, without which no state could go on, or ever end.
static const double most_for_pages = 0.875;

static ab_status create_page(ab_device *device, size_t bytes, ab_page **result) {
    ab_page *page = AB_NEW(ab_page);
    ab_status status = page ? ab_tensor_create_on(device, AB_MEMORY_DEVICE, AB_UINT8, 1,
                                                  &(int64_t){(int64_t)bytes}, &page->memory)
                            : AB_FAIL_NO_MEMORY();
    if (status != AB_OK) {
        ab_free(page);
        return status;
    }
    ab_ref_init(&page->ref);
    atomic_fetch_add_explicit(&device->page_bytes, ab_allocation_size(bytes), memory_order_relaxed);
    *result = page;
    return AB_OK;
}

static void release_page(ab_page *page) {
    if (!ab_ref_release(&page->ref))
        return;
    atomic_fetch_sub_explicit(&page->memory->device->page_bytes, ab_allocation_size(page->memory->bytes),
                              memory_order_relaxed);
    ab_tensor_release(page->memory);
    ab_free(page);
}

// Threads that check at once may together go a little past the share, but never past the budget.
static ab_status check_share(const ab_page_list *list, ab_device *device, size_t more_pages) {
    size_t held = atomic_load_explicit(&device->page_bytes, memory_order_relaxed);
    double more_bytes = (double)more_pages * (double)ab_allocation_size(list->page_bytes);
    double all = (double)list->weight_bytes + ((double)held + more_bytes) / most_for_pages;
    if (all < (double)AB_MAX_TENSOR_BYTES &&
        ab_budget_share(&device->budget, (ab_footprint){.device = (size_t)all}) <= 1)
        return AB_OK;
    return AB_FAIL(
        AB_OUT_OF_MEMORY,
        "%.0f more bytes beside the %zu that pages hold would leave too little %s for steps to run in",
        more_bytes, held, device->options.memory_limit ? "of the memory_limit" : "memory");
}

static ab_status explain(ab_status status, int64_t rows) {
    return status == AB_OUT_OF_MEMORY
               ? AB_FAIL_WITHIN(status, "the KV cache is out of pages for %lld tokens", (long long)rows)
               : status;
}

static ab_status add_pages(ab_page_list *list, const ab_instance *instance, size_t count) {
    list->weight_bytes = instance->weights.memory.size;
    AB_TRY(check_share(list, instance->device, count - list->pages.count));
    // NOLINTNEXTLINE(bugprone-sizeof-expression): the items are pointers
    AB_TRY(AB_ARRAY_RESERVE(&list->pages, count));
    for (; list->pages.count < count; list->pages.count++)
        AB_TRY(create_page(instance->device, list->page_bytes, &list->pages.items[list->pages.count]));
    return AB_OK;
}

ab_status ab_page_list_reserve(ab_page_list *list, const ab_instance *instance, int64_t rows) {
    size_t count = (size_t)(ab_ceil_div(rows, AB_PAGE_ROWS) * list->sequences);
    return count > list->pages.count ? explain(add_pages(list, instance, count), rows) : AB_OK;
}

void ab_page_list_clear(ab_page_list *list) {
    for (size_t i = 0; i < list->pages.count; i++)
        release_page(list->pages.items[i]);
    ab_free((void *)list->pages.items);
    *list = (ab_page_list){0};
}

ab_status ab_page_list_share(const ab_page_list *list, ab_page_list *copy) {
    *copy =
        (ab_page_list){list->sequences, list->length, list->page_bytes, .weight_bytes = list->weight_bytes};
    // NOLINTNEXTLINE(bugprone-sizeof-expression): the items are pointers
    AB_TRY(AB_ARRAY_RESERVE(&copy->pages, list->pages.count));
    for (size_t i = 0; i < list->pages.count; i++)
        ab_ref_retain(&(copy->pages.items[copy->pages.count++] = list->pages.items[i])->ref);
    return AB_OK;
}

static ab_status copy_pages_from(ab_page_list *list, size_t first) {
    ab_device *device = list->pages.items[first]->memory->device;
    AB_TRY(check_share(list, device, list->pages.count - first));
    for (size_t i = first; i < list->pages.count; i++) {
        ab_page *shared = list->pages.items[i];
        AB_TRY(create_page(device, list->page_bytes, &list->pages.items[i]));
        ab_status status = ab_tensor_copy(shared->memory, list->pages.items[i]->memory);
        release_page(shared);
        AB_TRY(status);
    }
    return AB_OK;
}

ab_status ab_page_list_detach(ab_page_list *list) {
    size_t full = (size_t)(list->length / AB_PAGE_ROWS * list->sequences);
    return full < list->pages.count ? explain(copy_pages_from(list, full), list->length) : AB_OK;
}

// Some rows of one page, on their way to it or from it.
typedef struct page_copy {
    char *page; // in host memory
    int64_t sequence, first_row, end_row;
    bool writes_page;
} page_copy;

static void copy_rows(const page_copy *copy, const ab_cache_tensor *side) {
    const ab_kv_cache *cache = side->cache;
    const ab_tensor *tensor = side->tensor;
    int64_t row_bytes = cache->inner * (int64_t)ab_dtype_size(cache->dtype);
    assert(tensor->dtype == cache->dtype);
    for (int64_t outer = 0; outer < cache->outer; outer++) {
        int64_t in_page = outer * AB_PAGE_ROWS + copy->first_row % AB_PAGE_ROWS;
        int64_t in_tensor =
            (copy->sequence * cache->outer + outer) * tensor->shape[cache->axis] + copy->first_row;
        char *paged = copy->page + cache->page_offset + in_page * row_bytes;
        char *dense = (char *)tensor->place.host + in_tensor * row_bytes;
        memcpy(copy->writes_page ? paged : dense, copy->writes_page ? dense : paged,
               (size_t)((copy->end_row - copy->first_row) * row_bytes));
    }
}

// A page that the host cannot see travels whole, through `mirror`.
static ab_status copy_page(const ab_tensor *page, char *mirror, page_copy copy,
                           const ab_cache_tensor *tensors, size_t count) {
    ab_place near = {.host = copy.page = page->place.host ? page->place.host : mirror};
    if (!page->place.host && !copy.writes_page)
        AB_TRY(ab_device_copy(page->device, &(ab_transfer){page->place, near, page->bytes}));
    for (size_t i = 0; i < count; i++)
        copy_rows(&copy, &tensors[i]);
    return !page->place.host && copy.writes_page
               ? ab_device_copy(page->device, &(ab_transfer){near, page->place, page->bytes})
               : AB_OK;
}

static ab_status copy_pages(const ab_page_list *list, page_copy all, const ab_cache_tensor *tensors,
                            size_t count) {
    if (list->pages.count == 0)
        return AB_OK;
    char *mirror = ab_alloc(list->pages.items[0]->memory->place.host ? 0 : list->page_bytes, 1);
    ab_status status = mirror ? AB_OK : AB_FAIL_NO_MEMORY();
    for (page_copy part = all; status == AB_OK && part.first_row < all.end_row;
         part.first_row = part.end_row) {
        part.end_row = ab_min(ab_round_up(part.first_row + 1, AB_PAGE_ROWS), all.end_row);
        for (part.sequence = 0; status == AB_OK && part.sequence < list->sequences; part.sequence++)
            status = copy_page(ab_page_of(list, part.sequence, part.first_row)->memory, mirror, part, tensors,
                               count);
    }
    ab_free(mirror);
    return status;
}

ab_status ab_page_list_write(const ab_page_list *list, const ab_cache_tensor *tensors, size_t count) {
    return copy_pages(list, (page_copy){.end_row = list->length, .writes_page = true}, tensors, count);
}

ab_status ab_page_list_read(const ab_page_list *list, const ab_cache_tensor *tensors, size_t count,
                            int64_t first_row, int64_t end_row) {
    return copy_pages(list, (page_copy){.first_row = first_row, .end_row = end_row}, tensors, count);
}
