// A group that loses members: what fails, what moves, and what goes on working.
#include "testing.h"

#include "engine/groups.h"
#include "engine/schedule/future.h"
#include "engine/schedule/spinning.h"
#include "engine/stateful.h"

static void expect_ruin(ab_future *future) {
    assert_fails(ab_future_status(future), AB_DEVICE_ERROR, FAULTY_RUIN_MESSAGE);
    ab_future_release(future);
}

static void count_callback(ab_future *future, void *count) {
    (void)future;
    atomic_fetch_add_explicit((atomic_int *)count, 1, memory_order_release); // before the count's scope ends
}

static void a_loss_fails_what_runs_or_is_tied_there_and_moves_the_rest(void **state) {
    (void)state;
    enum { MEMBERS = 3, QUEUED = 4 * MEMBERS };
    served s = serve(MEMBERS, LINEAR, 1);
    ab_tensor *resident = copy_to(s.members[1], AB_MEMORY_DEVICE, s.x), *y = NULL;
    atomic_int callbacks = 0;
    const ab_submit_options options = {
        .size = sizeof options, .start_within = PATIENCE, .callback = count_callback, .context = &callbacks};
    ab_future *running[MEMBERS], *queued[QUEUED], *tied;
    occupy_members(&s, running);
    for (size_t i = 0; i < QUEUED; i++)
        queued[i] = submit_served(&s, &options);
    assert_ok(submit_x(s.model, resident, NULL, &tied));

    faulty_ruin(s.members[1]);
    expect_ruin(running[1]);
    expect_ruin(tied);
    assert_int_equal(outstanding_on(s.members[0]), 1 + QUEUED / 2);
    assert_int_equal(outstanding_on(s.members[2]), 1 + QUEUED / 2);
    resume_members(&s);
    assert_true(ends_right(&s, running[0]) && ends_right(&s, running[2]));
    for (size_t i = 0; i < QUEUED; i++)
        assert_true(ends_right(&s, queued[i]));
    EVENTUALLY(atomic_load_explicit(&callbacks, memory_order_acquire) == QUEUED);
    assert_int_equal(stats_of(s.model).requests, 1 + MEMBERS + QUEUED + 1);
    assert_int_equal(stats_of(s.model).failures, 2);

    assert_ok(ab_device_health(s.group));
    assert_fails(run_x(s.model, resident, &y), AB_DEVICE_ERROR,
                 "input 'x' is on faulty:0 (member 1), which is lost: " FAULTY_RUIN_MESSAGE);
    assert_fails(ab_device_synchronize(s.group, PATIENCE), AB_DEVICE_ERROR, "faulty:0: " FAULTY_RUIN_MESSAGE);
    ab_tensor_release(resident);
    served_close(&s);
}

// The first member is ruined with one request queued, which ends up behind the second's `*running`.
static ab_future *move_one(const served *s, const ab_submit_options *options, ab_future **running) {
    ab_future *occupants[2];
    occupy_members(s, occupants);
    ab_future *moved = submit_served(s, options);
    faulty_ruin(s->members[0]);
    expect_ruin(occupants[0]);
    EVENTUALLY(outstanding_on(s->members[0]) == 0 && stats_of(s->model).queued == 1);
    *running = occupants[1];
    return moved;
}

static void a_moved_request_can_be_cancelled(void **state) {
    (void)state;
    served s = serve(2, LINEAR, 1);
    ab_future *running, *moved = move_one(&s, NULL, &running);
    assert_true(ab_future_queued(moved) && ab_future_cancel(moved));
    assert_int_equal(ab_future_status(moved), AB_CANCELLED);
    resume_members(&s);
    assert_true(ends_right(&s, running));
    served_close(&s);
    assert_false(ab_future_cancel(moved)); // which takes both schedulers' locks, after their devices
    ab_future_release(moved);
}

// A cancellation that finds the request in neither queue leaves nothing but the flag.
static void a_request_that_was_cancelled_as_it_moved_does_not_wait(void **state) {
    (void)state;
    served s = serve(2, LINEAR, 1);
    ab_future *running[2];
    occupy_members(&s, running);
    ab_future *moved = submit_served(&s, NULL);
    atomic_store_explicit(&moved->request.is_cancelled, true, memory_order_relaxed); // the ruin publishes it
    faulty_ruin(s.members[0]);
    expect_ruin(running[0]);
    assert_true(ab_future_wait(moved, PATIENCE));
    assert_int_equal(ab_future_status(moved), AB_CANCELLED);
    ab_future_release(moved);
    resume_members(&s);
    assert_true(ends_right(&s, running[1]));
    served_close(&s);
}

static void a_member_without_memory_does_not_attract_the_requests(void **state) {
    (void)state;
    served s = serve(2, LINEAR, 1);
    ab_tensor *larger = make_input(s.model, 20000, 0, 0), *y = NULL;
    faulty_exhaust_memory(s.members[0]);
    assert_int_equal(run_x(s.model, larger, &y), AB_OUT_OF_MEMORY); // its lane cannot grow
    assert_ok(run_x(s.model, larger, &y));
    assert_int_equal(requests_on(s.model, s.members[1]), 1);
    release_tensors(larger, y);
    served_close(&s);
}

static void a_request_that_finds_no_memory_in_its_checks_goes_elsewhere(void **state) {
    (void)state;
    const ab_submit_options options = {.size = sizeof options, .output_memory = AB_MEMORY_DEVICE};
    served s = serve(2, LINEAR, 1);
    faulty_exhaust_memory(s.members[0]);
    ab_future *future = submit_served(&s, &options);
    assert_ok(ab_future_status(future));
    assert_ptr_equal(ab_tensor_device(ab_future_output(future, 0)), s.members[1]);
    ab_future_release(future);
    faulty_exhaust_memory(s.members[1]);
    ab_tensor *larger = make_input(s.model, 20000, 0, 0);
    assert_int_equal(submit_x(s.model, larger, &options, &future), AB_OUT_OF_MEMORY);
    ab_tensor_release(larger);
    served_close(&s);
}

static void a_moved_request_gives_up_its_bounce_buffers(void **state) {
    (void)state;
    served s = serve(2, GELU, 128);
    uint64_t before = memory_stats(s.members[0], AB_MEMORY_PINNED).allocations;
    ab_add_gpu_waiters(1); // callers bounce only in a crowd
    ab_future *running,
        *moved =
            move_one(&s, &(ab_submit_options){.size = sizeof(ab_submit_options), .run_here = true}, &running);
    ab_add_gpu_waiters(-1);
    ab_memory_stats pinned = memory_stats(s.members[0], AB_MEMORY_PINNED);
    assert_int_equal(pinned.allocations, before + 2);
    assert_true(pinned.cached >= ab_tensor_bytes(s.x) + ab_tensor_bytes(s.wanted));
    resume_members(&s);
    assert_true(ends_right(&s, running) && ends_right(&s, moved));
    served_close(&s);
}

static void a_request_that_meets_the_loss_in_its_checks_goes_elsewhere(void **state) {
    (void)state;
    served s = serve(2, LINEAR, 1);
    faulty_doom(s.members[0]);
    ab_future *future = submit_served(
        &s, &(ab_submit_options){.size = sizeof(ab_submit_options), .output_memory = AB_MEMORY_DEVICE});
    assert_int_equal(ab_device_health(s.members[0]), AB_DEVICE_ERROR);
    assert_ok(ab_future_status(future));
    assert_true(same_bits_anywhere(ab_future_output(future, 0), s.wanted));
    assert_int_equal(stats_of(s.model).failures, 0);
    ab_future_release(future);
    served_close(&s);
}

static void when_all_are_lost_the_error_is_the_devices(void **state) {
    (void)state;
    served s = serve(2, LINEAR, 1);
    ab_future *running, *moved = move_one(&s, NULL, &running);
    faulty_ruin(s.members[1]);
    expect_ruin(running);
    expect_ruin(moved);
    ab_tensor *y = NULL;
    ab_model *another;
    assert_fails(ab_device_health(s.group), AB_DEVICE_ERROR, FAULTY_RUIN_MESSAGE);
    assert_fails(run_x(s.model, s.x, &y), AB_DEVICE_ERROR, FAULTY_RUIN_MESSAGE);
    assert_fails(ab_model_warmup(s.model, &(ab_input){"x", s.x}, 1), AB_DEVICE_ERROR, FAULTY_RUIN_MESSAGE);
    assert_fails(ab_model_load_memory(s.group, "", 0, NULL, &another), AB_DEVICE_ERROR, FAULTY_RUIN_MESSAGE);
    assert_ok(ab_model_close(s.model, AB_CLOSE_DRAIN, PATIENCE));
    served_close(&s);
}

static void a_group_that_has_lost_a_member_takes_new_models(void **state) {
    (void)state;
    served s = serve(3, LINEAR, 1);
    faulty_doom(s.members[0]);
    assert_ok(ab_model_warmup(s.model, &(ab_input){"x", s.x}, 1));
    faulty_doom(s.members[1]); // which the load then finds
    ab_model_release(s.model);
    ab_model *whole = load_model(s.group, LINEAR,
                                 &(ab_model_options){.size = sizeof(ab_model_options), .reproducible = true});
    assert_ok(ab_model_select_outputs(whole, (const char *[]){"y"}, 1, &s.model));
    ab_model_release(whole);
    ab_tensor *given = s.x;
    s.x = copy_to(s.group, AB_MEMORY_PINNED, given);
    ab_tensor_release(given);
    assert_ptr_equal(ab_tensor_device(s.x), s.members[2]);
    assert_true(runs_right(&s));
    served_close(&s);
}

static void a_state_on_a_lost_member_fails_by_name(void **state) {
    (void)state;
    ab_device *group;
    assert_ok(open_faulty_group(2, &group));
    stateful models = stateful_load(group, RECURRENT, (ab_model_options){0});
    dialogue lost = dialogue_open(&models, 1, 0), kept = dialogue_open(&models, 1, 1);
    dialogue_step(&lost, 1);
    faulty_ruin(ab_device_member(group, 0));
    ab_tensor *x = dialogue_input(&lost, 1), *y = NULL;
    assert_fails(dialogue_run(&lost, x, &y), AB_DEVICE_ERROR,
                 "the state is on faulty:0 (member 0), which is lost: " FAULTY_RUIN_MESSAGE);
    dialogue_close(&lost);
    dialogue fresh = dialogue_open(&models, 1, 2);
    dialogue_step(&fresh, 1);
    dialogue_step(&kept, 1);

    ab_state *none;
    faulty_ruin(ab_device_member(group, 1));
    assert_fails(ab_model_new_state(models.model, &none), AB_DEVICE_ERROR, FAULTY_RUIN_MESSAGE);
    ab_tensor_release(x);
    dialogue_close(&fresh);
    dialogue_close(&kept);
    stateful_release(&models);
    ab_device_release(group);
}

enum { CALLERS = 8, CALLS = 60 };

// A caller has one request at a time, so one loss can fail at most one of its requests.
static void call_through_a_loss(int index, void *context) {
    const served *s = context;
    int failures = 0;
    for (int call = 0; call < CALLS; call++) {
        if (index == 0 && call == CALLS / 4)
            faulty_ruin(s->members[0]);
        if (index % 2 ? runs_right(s) : ends_right(s, submit_served(s, NULL)))
            continue;
        CHECK(strstr(ab_error_message(), FAULTY_RUIN_MESSAGE) && ++failures == 1);
    }
}

static void callers_go_on_through_a_loss(void **state) {
    (void)state;
    for (int round = 0; round < 5; round++) {
        served s = serve(3, LINEAR, 1);
        run_threads(CALLERS, call_through_a_loss, &s);
        assert_int_equal(stats_of(s.model).requests, 1 + CALLERS * CALLS);
        assert_in_range(stats_of(s.model).failures, 0, CALLERS - 1);
        served_close(&s);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        UNTRACKED_TEST(callers_go_on_through_a_loss),
        LEAKLESS_TEST(a_loss_fails_what_runs_or_is_tied_there_and_moves_the_rest),
        LEAKLESS_TEST(a_moved_request_can_be_cancelled),
        LEAKLESS_TEST(a_request_that_was_cancelled_as_it_moved_does_not_wait),
        LEAKLESS_TEST(a_member_without_memory_does_not_attract_the_requests),
        LEAKLESS_TEST(a_request_that_finds_no_memory_in_its_checks_goes_elsewhere),
        LEAKLESS_TEST(a_moved_request_gives_up_its_bounce_buffers),
        LEAKLESS_TEST(a_request_that_meets_the_loss_in_its_checks_goes_elsewhere),
        LEAKLESS_TEST(when_all_are_lost_the_error_is_the_devices),
        LEAKLESS_TEST(a_group_that_has_lost_a_member_takes_new_models),
        LEAKLESS_TEST(a_state_on_a_lost_member_fails_by_name),
    };
    return RUN_ON_BACKEND(tests, argc, argv);
}
