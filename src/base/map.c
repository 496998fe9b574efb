#include "base/map.h"

#include <string.h>

#include "base/alloc.h"

typedef struct ab_map_entry {
    uint64_t hash; // 0 in an unused entry
    const void *key;
    size_t key_size;
    void *value;
} entry;

// FNV-1a, with the high bits folded into the low ones that index a table.
uint64_t ab_hash(const void *bytes, size_t size) {
    uint64_t hash = 0xCBF29CE484222325;
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001B3;
    return hash ^ hash >> 32;
}

static entry probe_for(const void *key, size_t key_size) {
    return (entry){ab_hash(key, key_size) | 1ULL << 63, key, key_size, NULL};
}

static bool same_key(const entry *a, const entry *b) {
    return a->hash == b->hash && a->key_size == b->key_size &&
           (a->key_size == 0 || memcmp(a->key, b->key, a->key_size) == 0);
}

// The entry with this key, or the unused one where it belongs. The table is never more than half full.
static entry *find(const ab_map *map, const entry *wanted) {
    size_t mask = map->capacity - 1, i = wanted->hash & mask;
    while (map->entries[i].hash != 0 && !same_key(&map->entries[i], wanted))
        i = (i + 1) & mask;
    return &map->entries[i];
}

static ab_status grow(ab_map *map) {
    ab_map grown = {.count = map->count, .capacity = map->capacity ? 2 * map->capacity : 16};
    grown.entries = AB_NEW_ARRAY(entry, grown.capacity);
    if (!grown.entries)
        return AB_FAIL_NO_MEMORY();
    for (size_t i = 0; i < map->capacity; i++)
        if (map->entries[i].hash != 0)
            *find(&grown, &map->entries[i]) = map->entries[i];
    ab_free(map->entries);
    *map = grown;
    return AB_OK;
}

void *ab_map_get(const ab_map *map, const void *key, size_t key_size) {
    entry wanted = probe_for(key, key_size);
    return map->capacity ? find(map, &wanted)->value : NULL;
}

ab_status ab_map_put(ab_map *map, const void *key, size_t key_size, void *value) {
    if (2 * map->count >= map->capacity)
        AB_TRY(grow(map));
    entry wanted = probe_for(key, key_size), *found = find(map, &wanted);
    if (found->hash == 0) {
        *found = wanted;
        map->count++;
    }
    found->value = value;
    return AB_OK;
}

void ab_map_deinit(ab_map *map) {
    ab_free(map->entries);
    *map = (ab_map){0};
}
