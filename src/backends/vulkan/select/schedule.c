#include "backends/vulkan/select/schedule.h"

#include <string.h>

enum { FARTHEST_MOVE = 32 }; // keeps the time linear

// A program does not know where its ports will lie, so any two are taken to overlap.
static bool may_overlap(ab_vulkan_range a, ab_vulkan_range b) {
    if (a.size == 0 || b.size == 0)
        return false;
    if (a.slot != b.slot)
        return a.slot >= AB_SLOT_FIRST_IO && b.slot >= AB_SLOT_FIRST_IO;
    return a.offset < b.offset + b.size && b.offset < a.offset + a.size;
}

static bool writes_operand_of(const ab_vulkan_dispatch *writer, const ab_vulkan_dispatch *other) {
    for (int binding = 0; binding < AB_VULKAN_BINDINGS; binding++)
        if (may_overlap(writer->ranges[AB_BINDING_OUTPUT], other->ranges[binding]) ||
            may_overlap(writer->ranges[AB_BINDING_FAULTS], other->ranges[binding]))
            return true;
    return false;
}

// Returns where the dispatch numbered `own` can go without a barrier of its own, or 0 if it needs one. That
// is at the end of the earliest run between barriers that lies behind all that it depends on.
static size_t earliest_place(const ab_vulkan_dispatch *dispatches, size_t own) {
    size_t place = 0, end_of_run = own;
    for (size_t i = own; i-- > 0 && own - i <= FARTHEST_MOVE;) {
        if (writes_operand_of(&dispatches[i], &dispatches[own]) ||
            writes_operand_of(&dispatches[own], &dispatches[i]))
            break;
        if (dispatches[i].follows_barrier)
            place = end_of_run, end_of_run = i;
    }
    return place;
}

void ab_vulkan_schedule(ab_vulkan_dispatch *dispatches, size_t count) {
    for (size_t own = 0; own < count; own++) {
        ab_vulkan_dispatch moved = dispatches[own];
        size_t place = earliest_place(dispatches, own);
        moved.follows_barrier = place == 0;
        place = moved.follows_barrier ? own : place;
        memmove(&dispatches[place + 1], &dispatches[place], (own - place) * sizeof moved);
        dispatches[place] = moved;
    }
}
