// A turn is the sole right to do something that may block in the driver, which no lock may be held across.
// Take one only while holding no lock. Turns nest in one order: a stream's, then the allocator's.
#ifndef AB_DEVICE_TURN_H
#define AB_DEVICE_TURN_H

#include "os/thread.h"

// All zero is free.
typedef struct ab_turn {
    atomic_uint state;
} ab_turn;

// False if somebody else still has it at `deadline`.
bool ab_turn_take(ab_turn *turn, ab_time deadline);
void ab_turn_give(ab_turn *turn);

#endif
