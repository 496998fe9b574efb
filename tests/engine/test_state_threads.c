// Steps merge, keep their order, and leave their state alone unless they succeed. No test here has the
// tracker on, so ThreadSanitizer sees their races.
#include "testing.h"

#include "device/support.h"
#include "engine/gated_steps.h"

static ab_tensor *with_a_bad_id(ab_tensor *x) {
    *(int64_t *)ab_tensor_data(x) = INT32_MAX;
    return x;
}

// Company.

// Each step must have the bits that a copy of its state gets alone. The last has a bad id, and fails alone.
static uint64_t batches_for_a_crowd(const stateful *models, int64_t longest) {
    enum { CROWD = 6 };
    dialogue ahead = dialogue_open(models, 1, CROWD), crowd[CROWD];
    ab_tensor *x[CROWD], *alone[CROWD];
    for (int i = 0; i < CROWD; i++) {
        crowd[i] = dialogue_open(models, 1, (uint64_t)i);
        dialogue_step(&crowd[i], 1 + 5 * i);
        dialogue copy = dialogue_copy(&crowd[i], 0);
        assert_ok(dialogue_run(&copy, x[i] = dialogue_input(&crowd[i], 1 + i % longest), &alone[i]));
        dialogue_close(&copy);
    }
    with_a_bad_id(x[CROWD - 1]);
    step blocker = step_submit_held(&ahead, 1, 1), steps[CROWD];
    for (int i = 0; i < CROWD; i++)
        steps[i] = step_submit_with(&crowd[i], x[i], (ab_submit_options){0});
    uint64_t before = stats_of(models->model).batches + 1;
    gate_release();
    step_expect(&ahead, blocker);
    step_expect_failure(steps[CROWD - 1], AB_INVALID_ARGUMENT, "index out of range");
    for (int i = 0; i < CROWD - 1; i++) {
        assert_ok(ab_future_status(steps[i].future));
        assert_true(same_bits(ab_future_output(steps[i].future, 0), alone[i]));
        step_expect(&crowd[i], steps[i]);
    }
    for (int i = 0; i < CROWD; i++) {
        dialogue_check(&crowd[i]);
        dialogue_close(&crowd[i]);
    }
    release_each(alone, CROWD);
    dialogue_close(&ahead);
    return stats_of(models->model).batches - before;
}

static void steps_with_different_pasts_merge(void **state) {
    (void)state;
    static const stateful_kind kinds[] = {RECURRENT, TRANSLATOR, STACKED, HISTORY, DECODER};
    for (size_t i = 0; i < (runs_are_watched() ? 2 : AB_COUNT_OF(kinds)); i++) {
        stateful_kind kind = kinds[i];
        stateful models = load_gated(kind);
        uint64_t batches = batches_for_a_crowd(&models, 1);
        require(batches == 1 || (kind >= HISTORY && !is_paged(models.model)), "kind %d took %d batches", kind,
                (int)batches);
        stateful_release(&models);
    }
}

// A prompt is long if its arithmetic takes more time than reading the weights, which depends on the device.
static void short_prompts_merge_with_steps_and_long_ones_run_alone(void **state) {
    (void)state;
    stateful models = load_paged(0);
    ab_driver_info *device = &ab_model_device(models.model)->info;
    device->ridge = 1000;
    assert_int_equal(batches_for_a_crowd(&models, 3), 1);
    device->ridge = 1;
    assert_int_equal(batches_for_a_crowd(&models, 2), 4); // the three steps, and each prompt
    stateful_release(&models);
}

static void talk(int index, void *models) {
    dialogue d = dialogue_open(models, 1, (uint64_t)index);
    dialogue_step(&d, 1 + 5 * index);
    for (int turn = 0; turn < (runs_are_watched() ? 2 : 10); turn++) {
        step first = step_submit(&d, 1), second = step_submit(&d, 2);
        step_expect(&d, first);
        step_expect(&d, second);
        dialogue copy = dialogue_copy(&d, d.seed);
        dialogue_close(&d);
        d = copy;
        dialogue_step(&d, 1);
    }
    dialogue_check(&d);
    dialogue_close(&d);
}

static void threads_hold_their_own_dialogues(void **state) {
    (void)state;
    ab_device *device = gate_open((ab_device_options){.lanes = 2});
    for (stateful_kind kind = RECURRENT; kind <= DECODER; kind += DECODER - RECURRENT) {
        stateful models = stateful_load(device, kind, (ab_model_options){0});
        run_threads(6, talk, &models);
        stateful_release(&models);
    }
    ab_device_release(device);
}

enum { SHARERS = 4, STEPS_EACH = 5 };

typedef struct shared {
    dialogue d;
    ab_tensor *x;
} shared;

static void step_and_read(int index, void *context) {
    shared *s = context;
    for (int turn = 0; turn < STEPS_EACH; turn++) {
        ab_tensor *y, *held[MOST_PASTS];
        CHECK_OK(dialogue_run(&s->d, s->x, &y));
        ab_tensor_release(y);
        if (turn % SHARERS != index)
            continue;
        CHECK_OK(ab_state_read(s->d.state, held, MOST_PASTS));
        CHECK(ab_tensor_bytes(held[0]) == ab_tensor_bytes(held[MOST_PASTS - 1]));
        release_each(held, MOST_PASTS);
    }
}

// All the steps are alike, so their order does not matter, but none may be lost.
static void threads_share_one_state(void **state) {
    (void)state;
    ab_device *device = gate_open((ab_device_options){.lanes = 2});
    stateful models = stateful_load(device, DECODER, (ab_model_options){0});
    shared s = {.d = dialogue_open(&models, 1, 0)};
    s.x = dialogue_input(&s.d, 1);
    run_threads(SHARERS, step_and_read, &s);
    for (int i = 0; i < SHARERS * STEPS_EACH; i++)
        ab_tensor_release(dialogue_advance(&s.d, s.x));
    dialogue_check(&s.d);
    ab_tensor_release(s.x);
    dialogue_close(&s.d);
    stateful_release(&models);
    ab_device_release(device);
}

// Order, and steps that do not succeed.

// Neither a priority nor a failure changes the order, and the state may be released meanwhile.
static void steps_keep_their_order(void **state) {
    (void)state;
    for (stateful_kind kind = RECURRENT; kind <= DECODER; kind++) {
        stateful models = load_gated(kind);
        dialogue d = dialogue_open(&models, 2, 0);
        step first = step_submit_held(&d, 14, 1);
        step bad_id = step_submit_with(&d, with_a_bad_id(dialogue_input(&d, 20)), (ab_submit_options){0});
        step bad_size = step_submit_with(&d, make_input(models.model, 3, 1, 0), (ab_submit_options){0});
        step second = step_submit(&d, 1), cancelled = step_submit(&d, 1);
        step late = step_submit_with(&d, dialogue_input(&d, 1),
                                     (ab_submit_options){.start_within = AB_MILLISECONDS(1)});
        step urgent = step_submit_with(&d, dialogue_input(&d, 3), (ab_submit_options){.priority = 100});
        assert_true(ab_future_queued(cancelled.future) && ab_future_cancel(cancelled.future));
        step_expect_failure(cancelled, AB_CANCELLED, "cancelled");
        step_expect_failure(late, AB_TIMED_OUT, "");
        assert_int_equal(stats_of(models.model).queued, 4);
        ab_state_release(d.state);
        d.state = NULL;
        gate_release();
        step_expect(&d, first);
        step_expect_failure(bad_id, AB_INVALID_ARGUMENT, "index out of range");
        step_expect_failure(bad_size, AB_INVALID_ARGUMENT, "does not suit its state");
        step_expect(&d, second);
        step_expect(&d, urgent);
        dialogue_close(&d);
        stateful_release(&models);
    }
}

// Each of these steps would fill the state's last page and take another.
static void a_stopped_step_leaves_its_state(void **state) {
    (void)state;
    for (stateful_kind kind = RECURRENT; kind <= DECODER; kind++) {
        stateful models = load_gated(kind);
        dialogue d = dialogue_open(&models, 1, 0), other = dialogue_open(&models, 1, 1);
        dialogue_step(&d, 14);
        step blocker = step_submit_held(&other, 1, 1), queued = step_submit(&d, 4);
        assert_true(ab_future_cancel(queued.future));
        step_expect_failure(queued, AB_CANCELLED, "cancelled");
        step_expect_failure(
            step_submit_with(&d, dialogue_input(&d, 4), (ab_submit_options){.start_within = -1}),
            AB_TIMED_OUT, "");
        dialogue_check(&d);
        gate_release();
        step_expect(&other, blocker);

        step running = step_submit_held(&d, 4, 1), next = step_submit(&d, 1);
        assert_false(ab_future_cancel(running.future));
        gate_release();
        step_expect_failure(running, AB_CANCELLED, "cancelled");
        step_expect(&d, next);

        running = step_submit_held(&d, 1, 1);
        next = step_submit(&d, 4);
        assert_int_equal(ab_model_close(models.model, AB_CLOSE_CANCEL, AB_NO_WAIT), AB_TIMED_OUT);
        step_expect_failure(next, AB_CANCELLED, "closed");
        gate_release();
        if (ab_future_status(running.future) == AB_OK) // a GPU's launch cannot be stopped
            step_expect(&d, running);
        else
            step_expect_failure(running, AB_CANCELLED, "cancelled");
        dialogue_check(&d);
        dialogue_close(&d);
        dialogue_close(&other);
        stateful_release(&models);
    }
}

// The slices begin and end within sequences.
static void a_prompt_runs_in_slices_and_stops_between_them(void **state) {
    (void)state;
    stateful models = load_paged(0);
    dialogue d = dialogue_open(&models, 3, 0);
    dialogue_step(&d, 3);
    set_slice_bytes(ab_model_device(models.model), 32 << 10);
    step stopped = step_submit_held(&d, 45, 2);
    assert_false(ab_future_cancel(stopped.future));
    gate_release();
    step_expect_failure(stopped, AB_CANCELLED, "cancelled");
    dialogue_check(&d);
    long before = gate_launches();
    dialogue_step(&d, 45);
    assert_true(gate_launches() > before + 3);
    dialogue_check(&d);
    dialogue_close(&d);
    stateful_release(&models);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(steps_with_different_pasts_merge),
        cmocka_unit_test(short_prompts_merge_with_steps_and_long_ones_run_alone),
        cmocka_unit_test(threads_hold_their_own_dialogues),
        cmocka_unit_test(threads_share_one_state),
        cmocka_unit_test(steps_keep_their_order),
        cmocka_unit_test(a_stopped_step_leaves_its_state),
        cmocka_unit_test(a_prompt_runs_in_slices_and_stops_between_them),
    };
    return RUN_GATED(tests, argc, argv);
}
