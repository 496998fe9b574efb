// Small models that carry state, and dialogues with them. A dialogue has a state, and keeps the same pasts by
// hand. Those go through a twin of the model on the CPU, whose names do not tell that it carries anything.
#ifndef AB_TESTS_ENGINE_STATEFUL_H
#define AB_TESTS_ENGINE_STATEFUL_H

#include "engine/models.h"

// Each takes ids below VOCABULARY as "x", and then its pasts. It gives "y", and then its presents.
typedef enum stateful_kind {
    RECURRENT,       // its state keeps its size
    STACKED,         // the same, with the batch as the state's second axis
    HISTORY,         // its state grows, but is no KV cache
    DECODER,         // two layers of causal attention with grouped heads
    SHALLOW_DECODER, // one such layer, with so few embeddings that the host looks them up
    HALF_DECODER,    // one layer, whose pasts and presents are float16
    TRANSLATOR,      // one layer and cross-attention, whose pasts the first step is given
    STATEFUL_KINDS
} stateful_kind;

enum { MOST_PASTS = 4, DECODER_TOKEN_BYTES = 512 };

onnx_message stateful_bytes(stateful_kind kind);

typedef struct stateful {
    ab_model *model, *twin;
    double tolerance; // for each element, as a share of 1 plus its size
} stateful;

// The model is reproducible. `options.size` is filled in.
stateful stateful_load(ab_device *device, stateful_kind kind, ab_model_options options);
void stateful_release(stateful *models);
bool is_paged(const ab_model *model);

typedef struct dialogue {
    const stateful *models;
    ab_state *state;
    int64_t rows;
    uint64_t seed;                // of its next input
    ab_tensor *pasts[MOST_PASTS]; // in the order of the state's names
    size_t first_given;           // the next step is given the pasts from this one on
} dialogue;

dialogue dialogue_open(const stateful *models, int64_t rows, uint64_t seed);
dialogue dialogue_copy(const dialogue *d, uint64_t seed);
void dialogue_close(dialogue *d);

// The caller owns the input.
ab_tensor *dialogue_input(dialogue *d, int64_t length);
// Fills `inputs` with "x" and the pasts from `first` on, and returns how many that makes.
size_t dialogue_inputs(const dialogue *d, ab_tensor *x, size_t first, ab_input inputs[1 + MOST_PASTS]);

// These two act on the state alone. `options.size` and `options.state` are filled in.
ab_status dialogue_run(dialogue *d, ab_tensor *x, ab_tensor **y);
ab_status dialogue_submit(dialogue *d, ab_tensor *x, ab_submit_options options, ab_future **future);
// This acts on the pasts alone, and gives the twin's "y".
ab_tensor *dialogue_advance(dialogue *d, ab_tensor *x);

// These three check: a result as they advance, a new step on both sides, and the state against the pasts.
void dialogue_expect(dialogue *d, ab_tensor *x, const ab_tensor *y);
void dialogue_step(dialogue *d, int64_t length);
void dialogue_check(const dialogue *d);

// The first tensor may be in any memory.
void require_close(const stateful *models, const ab_tensor *tensor, const ab_tensor *wanted);

#endif
