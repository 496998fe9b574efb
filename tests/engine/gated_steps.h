// Dialogues on a gated device, and steps that are submitted now and checked later.
#ifndef AB_TESTS_ENGINE_GATED_STEPS_H
#define AB_TESTS_ENGINE_GATED_STEPS_H

#include "engine/gate.h"
#include "engine/stateful.h"

// Each opens a device with one lane, so whatever is submitted behind a held launch waits in the queue.
stateful load_gated_with(stateful_kind kind, ab_model_options options, size_t memory_limit);
stateful load_gated(stateful_kind kind);
// Loads the DECODER, and skips the test unless its caches are paged.
stateful load_paged(size_t memory_limit);

// It owns both.
typedef struct step {
    ab_tensor *x;
    ab_future *future;
} step;

step step_submit_with(dialogue *d, ab_tensor *x, ab_submit_options options);
step step_submit(dialogue *d, int64_t length);
// Returns once its `nth` launch is held, which lasts until `gate_release`.
step step_submit_held(dialogue *d, int64_t length, long nth);

// Each of these releases the step. The first advances the dialogue.
void step_expect(dialogue *d, step submitted);
void step_expect_failure(step submitted, ab_status status, const char *text);
void step_drop(step submitted);

#endif
