// Growable arrays. Not thread-safe.
#ifndef AB_BASE_ARRAY_H
#define AB_BASE_ARRAY_H

#include "base/status.h"

// All zero is an empty array. Free it with `ab_free(array.items)`.
#define AB_ARRAY(type)                                                                                       \
    struct {                                                                                                 \
        type *items;                                                                                         \
        size_t count, capacity;                                                                              \
    }

// Both give a status. The item is last so that it may be a compound literal.
#define AB_ARRAY_RESERVE(array, wanted)                                                                      \
    ab_array_reserve(&(array)->items, &(array)->capacity, (wanted), sizeof(*(array)->items))
#define AB_ARRAY_PUSH(array, ...)                                                                            \
    (AB_ARRAY_RESERVE((array), (array)->count + 1) != AB_OK                                                  \
         ? AB_OUT_OF_MEMORY                                                                                  \
         : ((array)->items[(array)->count++] = (__VA_ARGS__), AB_OK))

ab_status ab_array_reserve(void *items_pointer, size_t *capacity, size_t wanted, size_t item_size);

#endif
