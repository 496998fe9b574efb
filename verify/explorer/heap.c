// Takes the place of host allocation. Nothing is reused within a run, and freed memory is marked and spoiled.
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "internal.h"

enum { LINES = 1 << 15, SPOILED = 0xDD };

static _Alignas(AB_CACHE_LINE) char heap[LINES][AB_CACHE_LINE];
static size_t lengths[LINES]; // in lines, at the first of each allocation
static bool freed[LINES];
static size_t used;

static size_t line_of(const volatile void *address) {
    return ((uintptr_t)address - (uintptr_t)heap) / AB_CACHE_LINE;
}

void heap_reset(void) {
    memset(freed, 0, used);
    used = 0;
}

bool heap_is_freed(const volatile void *address) {
    return line_of(address) < used && freed[line_of(address)];
}

void *ab_alloc(size_t count, size_t size) {
    size_t first = used, length = count * size / AB_CACHE_LINE + 1;
    REQUIRE(length <= LINES - used);
    lengths[first] = length;
    used += length;
    return memset(heap[first], 0, length * AB_CACHE_LINE);
}

void *ab_alloc_aligned(size_t size) {
    return ab_alloc(1, size);
}

void *ab_realloc(void *memory, size_t count, size_t size) {
    void *moved = ab_alloc(count, size);
    if (memory)
        memcpy(moved, memory, (size_t)ab_min(lengths[line_of(memory)] * AB_CACHE_LINE, count * size));
    ab_free(memory);
    return moved;
}

void ab_free(void *memory) {
    if (!memory)
        return;
    if (heap_is_freed(memory))
        explore_fail("a double free");
    size_t first = line_of(memory);
    memset(memory, SPOILED, lengths[first] * AB_CACHE_LINE);
    memset(&freed[first], true, lengths[first]);
}
