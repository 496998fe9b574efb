// States: what a model carries from one step to the next, such as a decoder's KV cache or a stream's
// recurrent state. The rules shared by all declarations are in abreast.h.
//
// A state has a named tensor for each input that the model's own outputs feed. Those pairs are found by their
// usual names, such as `present.0.key` and `past_key_values.0.key`, and `carry` among the model's options
// names others. The tensors stay on the device, and count against its memory budget.
#ifndef ABREAST_STATE_H
#define ABREAST_STATE_H

#include <abreast/model.h>

typedef struct ab_state ab_state;

// Makes a state that holds nothing yet. In its first step each tensor is zeros, or is empty along an axis
// that grows. Any model on the same device may continue it, if the state has a place for all that the model
// carries. On a group it goes to the working member that has the fewest states, and all its steps run there.
// Any thread; the caller owns `*state`.
AB_API ab_status ab_model_new_state(ab_model *model, ab_state **state);

// Any thread; the caller must hold a reference. Submitted steps hold their own, and still complete.
AB_API void ab_state_retain(ab_state *state);
AB_API void ab_state_release(ab_state *state);

// Runs one step, and returns when it is done. The arguments are those of `ab_model_run`, except that the
// inputs which the state holds may be left out, and that the entries of `outputs` which it keeps must be NULL
// and stay so. An input that is given all the same replaces what the state held. `ab_submit_options` takes a
// state too.
//
// Steps on one state run in the order of their submission. One that fails, expires or is cancelled leaves the
// state as it was. A step that has to wait for an earlier one has its sizes checked only in its turn.
AB_API ab_status ab_model_step(ab_model *model, ab_state *state, const ab_input *inputs, size_t input_count,
                               ab_tensor **outputs, size_t output_count);

// Whether a state would keep this output. False for an index past the last. Any thread.
AB_API bool ab_model_output_carried(const ab_model *model, size_t index);

// The device that holds the state, which is never a group. Any thread; the result is borrowed from `state`.
AB_API ab_device *ab_state_device(const ab_state *state);

// The state's tensors. A name is that of an input, and belongs to the state; NULL past the last. Any thread.
AB_API size_t ab_state_count(const ab_state *state);
AB_API const char *ab_state_name(const ab_state *state, size_t index);

// The size along the axis that grows, which for a KV cache counts its tokens, as the latest step left it. It
// is 0 if there is no such axis. Any thread; it does not wait.
AB_API int64_t ab_state_length(const ab_state *state);

// The next three first wait until no step of the state is submitted or running. Any thread.

// Gives a copy of each tensor in ordinary memory, which the caller owns, or NULL for one that is not held
// yet. `count` is that of `ab_state_count`.
AB_API ab_status ab_state_read(ab_state *state, ab_tensor **tensors, size_t count);
// Makes a state that goes on independently. The two share the pages that are already full, so a long prompt
// costs memory only once, and so they are on the same device. The caller owns `*copy`.
AB_API ab_status ab_state_copy(ab_state *state, ab_state **copy);
// Makes the state as it was when new, and frees its memory.
AB_API ab_status ab_state_reset(ab_state *state);

#endif
