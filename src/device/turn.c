#include "device/turn.h"

enum { FREE, TAKEN, CONTENDED };

bool ab_turn_take(ab_turn *turn, ab_time deadline) {
    unsigned state = FREE;
    // Acquire, in both places: shows what the previous holder did.
    if (!atomic_compare_exchange_strong_explicit(&turn->state, &state, TAKEN, memory_order_acquire,
                                                 memory_order_relaxed)) {
        while (atomic_exchange_explicit(&turn->state, CONTENDED, memory_order_acquire) != FREE)
            if (!ab_word_wait(&turn->state, CONTENDED, deadline))
                return false;
    }
    ab_race_acquire(turn);
    return true;
}

void ab_turn_give(ab_turn *turn) {
    ab_race_release(turn);
    // Release: publishes what this holder did.
    if (atomic_exchange_explicit(&turn->state, FREE, memory_order_release) == CONTENDED)
        ab_word_wake_all(&turn->state);
}
