#include "base/array.h"

#include <string.h>

#include "base/alloc.h"

ab_status ab_array_reserve(void *items_pointer, size_t *capacity, size_t wanted, size_t item_size) {
    if (wanted <= *capacity)
        return AB_OK;
    size_t grown = *capacity ? 2 * *capacity : 8;
    if (grown < wanted)
        grown = wanted;
    void *items; // copied in and out, because the caller's pointer has its own type
    memcpy(&items, items_pointer, sizeof items);
    items = ab_realloc(items, grown, item_size);
    if (!items)
        return AB_FAIL_NO_MEMORY();
    memcpy(items_pointer, &items, sizeof items);
    *capacity = grown;
    return AB_OK;
}
