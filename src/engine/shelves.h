// Where values wait between segments. Each slot that they use has a shelf in the lane, with room on the
// device and in pinned memory. A value is made on one side, and is brought to the other when that reads it.
// Transfers ride with the device's launches wherever they can.
#ifndef AB_ENGINE_SHELVES_H
#define AB_ENGINE_SHELVES_H

#include "engine/lane.h"

// Starts a run with this many slots, all empty.
ab_status ab_shelves_clear(ab_lane *lane, size_t slot_count);

// Each of these points the slot at the value, for the next launch.
// Makes room for a new value in pinned or device memory.
ab_status ab_shelves_write(ab_lane *lane, int32_t slot, ab_memory memory, size_t bytes);
ab_status ab_shelves_read(ab_lane *lane, int32_t slot, ab_memory memory);
// The value is a tensor that the device reaches where it lies.
void ab_shelves_lend(ab_lane *lane, int32_t slot, const ab_tensor *tensor);

// These have the next launch, which writes the value on the device, copy it at its end: to pinned memory, or
// to the end of a list.
ab_status ab_shelves_download(ab_lane *lane, int32_t slot);
ab_status ab_shelves_append(ab_lane *lane, int32_t slot, int32_t list_slot);

void ab_shelves_swap(ab_lane *lane, int32_t slot, int32_t other);

// Frees their buffers, and returns their size.
size_t ab_shelves_trim(ab_lane *lane);

#endif
