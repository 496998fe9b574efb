// A bump allocator for things that die together, such as a graph. Not thread-safe.
#ifndef AB_BASE_ARENA_H
#define AB_BASE_ARENA_H

#include <stddef.h>

// All zero is an empty arena.
typedef struct ab_arena {
    struct ab_arena_block *blocks; // the first is the one being filled
    size_t used;                   // bytes taken from it
} ab_arena;

// Zeroed and aligned for any type; NULL on failure or overflow.
void *ab_arena_alloc(ab_arena *arena, size_t count, size_t size);
// A copy of `length` bytes of text, with a terminator added; NULL on failure.
char *ab_arena_string(ab_arena *arena, const char *text, size_t length);
void ab_arena_deinit(ab_arena *arena);

#define AB_ARENA_NEW(arena, type, count) ((type *)ab_arena_alloc((arena), (count), sizeof(type)))

#endif
