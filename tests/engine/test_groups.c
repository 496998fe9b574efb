// One model on a group of devices: where its requests and states go, and what its other calls do.
#include "testing.h"

#include <stdio.h>

#include "base/alloc.h"
#include "engine/groups.h"
#include "engine/schedule/spinning.h"
#include "engine/stateful.h"

static ab_device *open_twice_by_name(void) {
    char names[32];
    snprintf(names, sizeof names, "%s,%s", backend_name, backend_name);
    ab_device *group;
    assert_ok(ab_device_open(names, NULL, &group));
    return group;
}

static void run_many(int index, void *s) {
    (void)index;
    for (int i = 0; i < 20; i++)
        CHECK(runs_right(s));
}

static void two_instances_of_a_device_give_the_bits_of_one(void **state) {
    (void)state;
    enum { THREADS = 6 };
    const ab_model_options options = {.size = sizeof options, .reproducible = true};
    served s = {.group = open_twice_by_name()};
    ab_model *alone = load_model(ab_device_member(s.group, 0), BLOCK, &options);
    s.model = load_model(s.group, BLOCK, &options);
    assert_ptr_equal(ab_model_device(s.model), s.group);
    s.x = make_input(alone, 2, DEFAULT_LENGTH, 0);
    assert_ok(run_x(alone, s.x, &s.wanted));
    for (size_t i = 0; i < 2; i++) {
        ab_device *member = ab_device_member(s.group, i);
        ab_tensor *x = copy_to(member, AB_MEMORY_DEVICE, s.x), *y = NULL;
        assert_ok(run_x(s.model, x, &y));
        assert_true(same_bits(y, s.wanted));
        assert_int_equal(requests_on(s.model, member), 1);
        release_tensors(x, y);
    }
    run_threads(THREADS, run_many, &s);
    assert_int_equal(stats_of(s.model).requests, 2 + 20 * THREADS);
    ab_model_release(alone);
    served_close(&s);
}

static void requests_spread_evenly_and_still_merge(void **state) {
    (void)state;
    enum { MEMBERS = 4, EACH = 6 };
    served s = serve(MEMBERS, LINEAR, 1);
    assert_true(runs_right(&s));
    assert_int_equal(requests_on(s.model, s.members[0]), 2); // a lone caller stays on one device
    ab_future *futures[MEMBERS * (1 + EACH)];
    occupy_members(&s, futures);
    for (size_t i = MEMBERS; i < AB_COUNT_OF(futures); i++)
        futures[i] = submit_served(&s, NULL);
    for (size_t i = 0; i < MEMBERS; i++)
        assert_int_equal(outstanding_on(s.members[i]), 1 + EACH);
    assert_int_equal(stats_of(s.model).queued, MEMBERS * EACH);
    resume_members(&s);
    for (size_t i = 0; i < AB_COUNT_OF(futures); i++)
        assert_true(ends_right(&s, futures[i]));
    ab_stats stats = stats_of(s.model);
    assert_int_equal(stats.requests, 2 + AB_COUNT_OF(futures));
    assert_int_equal(stats.batches, 2 + 2 * MEMBERS);
    assert_int_equal(stats.batch_sizes[3], MEMBERS);
    served_close(&s);
}

static void a_quick_model_fills_one_member_before_the_next(void **state) {
    (void)state;
    enum { FILL = 5 };
    served s = serve(2, LINEAR, 1);
    ab_future *futures[FILL + 2];
    occupy_members(&s, futures);
    set_fill(s.model, 0, FILL);
    for (size_t i = 2; i < AB_COUNT_OF(futures); i++)
        futures[i] = submit_served(&s, NULL);
    assert_int_equal(outstanding_on(s.members[0]), FILL);
    assert_int_equal(outstanding_on(s.members[1]), 2);
    resume_members(&s);
    for (size_t i = 0; i < AB_COUNT_OF(futures); i++)
        assert_true(ends_right(&s, futures[i]));
    served_close(&s);
}

static void a_model_avoids_the_member_that_another_keeps_busy(void **state) {
    (void)state;
    served s = serve(2, LINEAR, 1);
    ab_model *other = load_model(s.group, GELU, NULL);
    faulty_hold_launches(s.members[0]);
    ab_future *held = submit_served(&s, NULL);
    ab_tensor *x = make_input(other, 1, DEFAULT_LENGTH, 0), *y = NULL;
    assert_ok(run_x(other, x, &y));
    assert_int_equal(requests_on(other, s.members[1]), 1);
    resume_members(&s);
    assert_true(ends_right(&s, held));
    release_tensors(x, y);
    ab_model_release(other);
    served_close(&s);
}

static void device_tensors_choose_the_member_and_must_agree(void **state) {
    (void)state;
    served s = serve(3, LINEAR, 2);
    ab_tensor *x = copy_to(s.members[2], AB_MEMORY_DEVICE, s.x);
    ab_tensor *y = copy_to(s.members[1], AB_MEMORY_DEVICE, s.wanted);
    ab_future *future;
    assert_ok(submit_x(
        s.model, x,
        &(ab_submit_options){.size = sizeof(ab_submit_options), .output_memory = AB_MEMORY_DEVICE}, &future));
    assert_ok(ab_future_status(future));
    assert_ptr_equal(ab_tensor_device(ab_future_output(future, 0)), s.members[2]);
    assert_true(same_bits_anywhere(ab_future_output(future, 0), s.wanted));
    ab_future_release(future);

    assert_ok(ab_model_run(s.model, &(ab_input){"x", s.x}, 1, &y, 1));
    assert_int_equal(requests_on(s.model, s.members[1]), 1);
    assert_fails(ab_model_run(s.model, &(ab_input){"x", x}, 1, &y, 1), AB_INVALID_ARGUMENT,
                 "input 'x' is on faulty:0 (member 2), but output 'y' is on faulty:0 (member 1)");

    ab_device *outsider = open_gpu(0);
    ab_tensor *far = copy_to(outsider, AB_MEMORY_DEVICE, s.x), *none = NULL;
    if (strcmp(backend_name, "vulkan") != 0) // where the host may see device memory, and can copy it
        assert_fails(run_x(s.model, far, &none), AB_INVALID_ARGUMENT, "not the model's");
    assert_fails(ab_model_run(s.model, NULL, 1, &none, 1), AB_INVALID_ARGUMENT, "is NULL");
    release_tensors(x, y, far);
    ab_device_release(outsider);
    served_close(&s);
}

static void pinned_tensors_of_any_member_serve_every_member(void **state) {
    (void)state;
    served s = serve(2, LINEAR, 2);
    ab_tensor *resident = copy_to(s.members[1], AB_MEMORY_DEVICE, s.x);
    ab_tensor *x = copy_to(s.members[1], AB_MEMORY_PINNED, s.x),
              *y = copy_to(s.group, AB_MEMORY_PINNED, s.wanted);
    assert_ptr_equal(ab_tensor_device(y), s.members[0]);
    ab_tensor *inputs[] = {x, resident};
    for (size_t i = 0; i < 2; i++) {
        uint64_t before = requests_on(s.model, s.members[i]);
        memset(ab_tensor_data(y), 0, ab_tensor_bytes(y));
        assert_ok(ab_model_run(s.model, &(ab_input){"x", inputs[i]}, 1, &y, 1));
        assert_true(same_bits(y, s.wanted));
        assert_int_equal(requests_on(s.model, s.members[i]), before + 1);
    }
    release_tensors(resident, x, y);
    served_close(&s);
}

static void a_stream_chooses_the_member(void **state) {
    (void)state;
    served s = serve(2, LINEAR, 2);
    ab_stream streams[] = {acquire(s.members[0]), acquire(s.members[1])};
    ab_tensor *x = copy_to(s.members[1], AB_MEMORY_DEVICE, s.x);
    const ab_submit_options options = {.size = sizeof options, .output_memory = AB_MEMORY_DEVICE};
    ab_future *future;
    assert_fails(ab_model_enqueue(s.model, streams[0], &(ab_input){"x", x}, 1, NULL, 0, &options, &future),
                 AB_INVALID_ARGUMENT, "the stream is on faulty:0 (member 0), but input 'x'");
    assert_ok(ab_model_enqueue(s.model, streams[1], &(ab_input){"x", x}, 1, NULL, 0, &options, &future));
    assert_ok(ab_device_synchronize(s.group, PATIENCE));
    assert_true(ab_future_wait(future, AB_NO_WAIT) &&
                same_bits_anywhere(ab_future_output(future, 0), s.wanted));
    assert_int_equal(requests_on(s.model, s.members[1]), 1);
    ab_future_release(future);
    ab_tensor_release(x);
    for (size_t i = 0; i < 2; i++)
        assert_ok(ab_stream_release(streams[i]));
    served_close(&s);
}

static void states_spread_and_their_steps_follow_them(void **state) {
    (void)state;
    const stateful_kind kinds[] = {RECURRENT, SHALLOW_DECODER};
    for (size_t kind = 0; kind < AB_COUNT_OF(kinds); kind++) {
        ab_device *group;
        assert_ok(open_faulty_group(2, &group));
        stateful models = stateful_load(group, kinds[kind], (ab_model_options){0});
        dialogue dialogues[4];
        for (size_t i = 0; i < AB_COUNT_OF(dialogues); i++) {
            dialogues[i] = dialogue_open(&models, 1, i);
            assert_ptr_equal(ab_state_device(dialogues[i].state), ab_device_member(group, i % 2));
        }
        dialogue_close(&dialogues[3]);
        dialogues[3] = dialogue_open(&models, 1, 9); // which fills the gap
        assert_ptr_equal(ab_state_device(dialogues[3].state), ab_device_member(group, 1));
        for (size_t i = 0; i < 2 * AB_COUNT_OF(dialogues); i++)
            dialogue_step(&dialogues[i % AB_COUNT_OF(dialogues)], 1);
        assert_int_equal(requests_on(models.model, ab_device_member(group, 1)), AB_COUNT_OF(dialogues));

        ab_tensor *given = dialogue_input(&dialogues[1], 1), *y = NULL;
        ab_tensor *x = copy_to(ab_device_member(group, 0), AB_MEMORY_DEVICE, given);
        assert_fails(dialogue_run(&dialogues[1], x, &y), AB_INVALID_ARGUMENT,
                     "the state is on faulty:0 (member 1), but input 'x' is on faulty:0 (member 0)");
        release_tensors(given, x);
        for (size_t i = 0; i < AB_COUNT_OF(dialogues); i++) {
            dialogue_check(&dialogues[i]);
            dialogue_close(&dialogues[i]);
        }
        stateful_release(&models);
        ab_device_release(group);
    }
}

static void a_selection_runs_on_every_member_without_more_weights(void **state) {
    (void)state;
    served s = serve(2, LINEAR, 1);
    uint64_t reserved = memory_stats(s.group, AB_MEMORY_DEVICE).reserved;
    ab_model *whole = s.model;
    assert_ok(ab_model_select_outputs(whole, (const char *[]){"y"}, 1, &s.model));
    ab_model_release(whole);
    assert_int_equal(memory_stats(s.group, AB_MEMORY_DEVICE).reserved, reserved);
    assert_ptr_equal(ab_model_device(s.model), s.group);
    ab_future *running[2];
    occupy_members(&s, running);
    resume_members(&s);
    assert_true(ends_right(&s, running[0]) && ends_right(&s, running[1]));
    assert_int_equal(stats_of(s.model).requests, 2);
    served_close(&s);
}

static void warming_up_prepares_every_member(void **state) {
    (void)state;
    served s = serve(2, LINEAR, 1);
    assert_ok(ab_model_warmup(s.model, &(ab_input){"x", s.x}, 1));
    uint64_t allocations = memory_stats(s.group, AB_MEMORY_DEVICE).driver_allocations;
    ab_future *running[2];
    occupy_members(&s, running);
    resume_members(&s);
    assert_true(ends_right(&s, running[0]) && ends_right(&s, running[1]));
    assert_int_equal(memory_stats(s.group, AB_MEMORY_DEVICE).driver_allocations, allocations);

    uint64_t on_second = memory_stats(s.members[1], AB_MEMORY_DEVICE).reserved;
    assert_int_equal(memory_stats(s.group, AB_MEMORY_DEVICE).reserved,
                     memory_stats(s.members[0], AB_MEMORY_DEVICE).reserved + on_second);
    assert_true(ab_memory_trim(s.group, PATIENCE) > 0);
    assert_true(memory_stats(s.members[1], AB_MEMORY_DEVICE).reserved < on_second);
    served_close(&s);
}

static void the_report_and_the_profile_know_the_members(void **state) {
    (void)state;
    served s = serve(2, LINEAR, 1);
    const char *first = strstr(ab_model_report(s.model), "device    faulty:0");
    assert_true(first && strstr(first + 1, "device    faulty:0"));
    ab_tensor *x = copy_to(s.members[1], AB_MEMORY_DEVICE, s.x);
    ab_profile *profile;
    assert_ok(ab_model_profile(s.model, &(ab_input){"x", x}, 1, 1, &profile));
    assert_non_null(ab_profile_step(profile, 0));
    assert_int_equal(faulty_peak_launches(s.members[1]), 1);
    ab_profile_release(profile);
    ab_tensor_release(x);
    served_close(&s);
}

static void closing_reaches_every_member(void **state) {
    (void)state;
    served s = serve(2, LINEAR, 1);
    ab_future *running[2], *refused;
    occupy_members(&s, running);
    ab_future *queued[] = {submit_served(&s, NULL), submit_served(&s, NULL)};
    assert_fails(ab_model_close(s.model, AB_CLOSE_DRAIN, AB_NO_WAIT), AB_TIMED_OUT,
                 "2 of its requests are still on the device and 2 are queued");
    assert_fails(submit_x(s.model, s.x, NULL, &refused), AB_CLOSED, "closed");
    assert_fails(ab_model_close(s.model, AB_CLOSE_CANCEL, AB_NO_WAIT), AB_TIMED_OUT, "and 0 are queued");
    resume_members(&s);
    assert_ok(ab_model_close(s.model, AB_CLOSE_CANCEL, PATIENCE));
    for (size_t i = 0; i < 2; i++) {
        assert_true(ab_future_wait(running[i], AB_NO_WAIT));
        assert_int_equal(ab_future_status(queued[i]), AB_CANCELLED);
        ab_future_release(running[i]);
        ab_future_release(queued[i]);
    }
    served_close(&s);
}

static void requests_outlive_their_model_and_its_group(void **state) {
    (void)state;
    served s = serve(2, LINEAR, 1);
    ab_future *running[2];
    occupy_members(&s, running);
    ab_model_release(s.model);
    ab_device_release(s.group);
    resume_members(&s); // the second member's request keeps both open
    assert_true(ends_right(&s, running[0]) && ends_right(&s, running[1]));
    release_tensors(s.x, s.wanted);
}

static void busy_members_share_the_budget_for_spinning(void **state) {
    (void)state;
    enum { MEMBERS = 5, CORES = 9 };
    served s = serve(MEMBERS, LINEAR, 1);
    assert_int_equal(ab_most_spinners(CORES, 1), (CORES - 1) / 2);
    ab_future *running[MEMBERS];
    occupy_members(&s, running);
    assert_int_equal(ab_most_spinners(CORES, 1), (CORES - MEMBERS) / 2);
    resume_members(&s);
    for (size_t i = 0; i < MEMBERS; i++)
        assert_true(ends_right(&s, running[i]));
    assert_int_equal(ab_most_spinners(CORES, 1), (CORES - 1) / 2);
    served_close(&s);
}

static ab_status load_and_select(onnx_message file, ab_model **selection) {
    ab_device *group;
    ab_model *model;
    AB_TRY(open_faulty_group(2, &group));
    ab_status status = ab_model_load_memory(group, file.bytes, file.size, NULL, &model);
    ab_device_release(group);
    if (status == AB_OK)
        status = ab_model_select_outputs(model, (const char *[]){"y"}, 1, selection);
    ab_model_release(model);
    return status;
}

static void any_allocation_of_a_load_may_fail(void **state) {
    if (!gpu_is_mock()) // opening a real GPU twice for each fault would take minutes
        skip();
    onnx_message file = model_bytes(LINEAR);
    for (int persistent = 0; persistent < 2; persistent++) {
        bool fired = true;
        for (long nth = 1; fired; nth++) {
            ab_model *model = NULL;
            ab_error_set("%s", "");
            ab_fault_arm(nth, persistent);
            ab_status status = load_and_select(file, &model);
            fired = ab_fault_fired();
            require(status == AB_OK ? ab_device_member(ab_model_device(model), 1) != NULL
                                    : fired && *ab_error_message(),
                    "fault %ld: %s", nth, ab_error_message());
            ab_model_release(model);
            ab_fault_arm(0, false);
            assert_int_equal(check_nothing_left(state), 0);
        }
    }
    free(file.bytes);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        UNTRACKED_TEST(two_instances_of_a_device_give_the_bits_of_one),
        LEAKLESS_TEST(requests_spread_evenly_and_still_merge),
        LEAKLESS_TEST(a_quick_model_fills_one_member_before_the_next),
        LEAKLESS_TEST(a_model_avoids_the_member_that_another_keeps_busy),
        LEAKLESS_TEST(device_tensors_choose_the_member_and_must_agree),
        LEAKLESS_TEST(pinned_tensors_of_any_member_serve_every_member),
        LEAKLESS_TEST(a_stream_chooses_the_member),
        LEAKLESS_TEST(states_spread_and_their_steps_follow_them),
        LEAKLESS_TEST(a_selection_runs_on_every_member_without_more_weights),
        LEAKLESS_TEST(warming_up_prepares_every_member),
        LEAKLESS_TEST(the_report_and_the_profile_know_the_members),
        LEAKLESS_TEST(closing_reaches_every_member),
        LEAKLESS_TEST(requests_outlive_their_model_and_its_group),
        LEAKLESS_TEST(busy_members_share_the_budget_for_spinning),
        LEAKLESS_TEST(any_allocation_of_a_load_may_fail),
    };
    return RUN_ON_BACKEND(tests, argc, argv);
}
