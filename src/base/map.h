// A hash table from byte strings to pointers. Not thread-safe.
#ifndef AB_BASE_MAP_H
#define AB_BASE_MAP_H

#include "base/status.h"

// All zero is an empty map. Keys are borrowed, and must outlive it.
typedef struct ab_map {
    struct ab_map_entry *entries;
    size_t count, capacity;
} ab_map;

// The key's value, or NULL.
void *ab_map_get(const ab_map *map, const void *key, size_t key_size);
// Adds the key, or replaces its value.
ab_status ab_map_put(ab_map *map, const void *key, size_t key_size, void *value);
void ab_map_deinit(ab_map *map);

uint64_t ab_hash(const void *bytes, size_t size);

#endif
