#include "engine/gated_steps.h"

#include "testing.h"

stateful load_gated_with(stateful_kind kind, ab_model_options options, size_t memory_limit) {
    ab_device *device = gate_open((ab_device_options){.lanes = 1, .memory_limit = memory_limit});
    stateful models = stateful_load(device, kind, options);
    ab_device_release(device);
    return models;
}

stateful load_gated(stateful_kind kind) {
    return load_gated_with(kind, (ab_model_options){0}, 0);
}

// A back end without paged attention runs a decoder as it would any graph.
stateful load_paged(size_t memory_limit) {
    stateful models = load_gated_with(DECODER, (ab_model_options){0}, memory_limit);
    if (!is_paged(models.model)) {
        stateful_release(&models);
        skip();
    }
    return models;
}

step step_submit_with(dialogue *d, ab_tensor *x, ab_submit_options options) {
    step submitted = {.x = x};
    assert_ok(dialogue_submit(d, x, options, &submitted.future));
    return submitted;
}

step step_submit(dialogue *d, int64_t length) {
    return step_submit_with(d, dialogue_input(d, length), (ab_submit_options){0});
}

step step_submit_held(dialogue *d, int64_t length, long nth) {
    long number = gate_launches() + nth;
    gate_hold(number, number);
    step held = step_submit(d, length);
    gate_await(number);
    return held;
}

void step_drop(step submitted) {
    ab_future_release(submitted.future);
    ab_tensor_release(submitted.x);
}

void step_expect(dialogue *d, step submitted) {
    assert_ok(ab_future_status(submitted.future));
    assert_null(ab_future_output(submitted.future, 1));
    dialogue_expect(d, submitted.x, ab_future_output(submitted.future, 0));
    step_drop(submitted);
}

void step_expect_failure(step submitted, ab_status status, const char *text) {
    assert_fails(ab_future_status(submitted.future), status, text);
    step_drop(submitted);
}
