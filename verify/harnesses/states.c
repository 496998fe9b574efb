// The order of a state's steps, and what they leave in its pages. See mock_decoder.h for the model, whose
// state is a text that each step appends to.
#include <string.h>

#include "mock_decoder.h"

#define PROMPT "a page, and more: " // so a state has a page that is full, and one that is not
#define LONGEST_GATHERING (AB_MILLISECONDS(1) / 2)

static ab_scheduler *scheduler;
static ab_model *model, *other;
static ab_state *state;
static job a = {.text = "a"}, b = {.text = "b"}, x = {.text = "x"};
static bool go; // for launches that last until the scenario lets them end

// Each lane has one worker, as on the CPU, and none has been started when this returns.
static void load(int lanes, int max_batch) {
    ab_device *device = mock_open(lanes);
    device->info.computes_on_caller = true;
    model = mock_load_decoder(device, max_batch);
    other = mock_load_decoder(device, 1);
    scheduler = model->replicas->scheduler;
    explore_allow_timeouts(LONGEST_GATHERING);
    ab_device_release(device);
    REQUIRE_OK(ab_model_new_state(model, &state));
    a.state = b.state = x.state = state;
    REQUIRE_OK(mock_run(model, &(job){.state = state, .text = PROMPT}));
}

// A page that is left over would keep the device open.
static void unload(void) {
    ab_state_release(state);
    ab_model_release(model);
    ab_model_release(other);
    lazy_require_closed();
}

static ab_future *submit(ab_model *to, job *work) {
    ab_future *future;
    REQUIRE_OK(mock_submit(to, work, (ab_submit_options){0}, &future));
    return future;
}

static bool saw(const job *work, const char *text) {
    return strcmp(work->seen, text) == 0;
}

static bool holds(ab_state *holder, const char *text) {
    ab_tensor *read;
    REQUIRE_OK(ab_state_read(holder, &read, 1));
    bool is_equal =
        read ? read->bytes == strlen(text) && memcmp(read->place.host, text, read->bytes) == 0 : !*text;
    ab_tensor_release(read);
    return is_equal;
}

// Lets the other threads fall asleep first, so that the search does not try every order of the closing again.
static void end_with(const char *text) {
    explore_settle();
    REQUIRE(ab_state_length(state) == (int64_t)strlen(text) && holds(state, text));
    REQUIRE(model->replicas->queue.blocked == 0 && model->replicas->queue.traffic.active == 0);
    unload();
}

// Order.

static void run_a(void) {
    REQUIRE_OK(mock_run(model, &a));
}

static void run_b(void) {
    REQUIRE_OK(mock_run(model, &b));
}

// Either may come first, but they never run together, though there is a lane for each.
static void two_callers_share_a_state(void) {
    load(2, 2);
    EXPLORE_TOGETHER(run_a, run_b);
    const job *last = saw(&a, PROMPT "a") ? &b : &a;
    REQUIRE(saw(last, last == &b ? PROMPT "ab" : PROMPT "ba"));
    end_with(last->seen);
}

static void submit_a_and_x(void) {
    ab_future_release(submit(model, &a));
    ab_future_release(submit(other, &x));
    go = true;
}

static void run_b_after_those(void) {
    explore_await(&go);
    run_b();
    REQUIRE(ab_state_length(state) == (int64_t)strlen(b.seen));
}

// The order holds across threads and across models.
static void steps_keep_their_order(void) {
    load(1, 2);
    EXPLORE_TOGETHER(submit_a_and_x, run_b_after_those);
    REQUIRE(saw(&a, PROMPT "a") && saw(&x, PROMPT "ax") && saw(&b, PROMPT "axb"));
    end_with(PROMPT "axb");
}

// Steps that do not succeed. In each of these, `x` comes between `a` and `b`.

static ab_future *first, *middle, *last;

static void submit_three(ab_timeout start_within) {
    first = submit(model, &a);
    REQUIRE_OK(mock_submit(model, &x, (ab_submit_options){.start_within = start_within}, &middle));
    last = submit(model, &b);
}

static void end_three(ab_status middle_status) {
    REQUIRE(mock_finish(first, &a) == AB_OK && mock_finish(last, &b) == AB_OK);
    REQUIRE(saw(&b, middle_status == AB_OK ? PROMPT "axb" : PROMPT "ab"));
    end_with(b.seen);
}

// It fails its check, or else its launch, when it has taken a new page and written to the old one.
static void a_failed_step_passes_the_turn_on(void) {
    load(1, 1);
    x.text = "past a full page";
    *(explore_choose(2) ? &x.fails : &x.is_ill_sized) = true;
    a.lasts_until[0] = &go;
    submit_three(0);
    go = true;
    ab_status status = mock_finish(middle, &x);
    REQUIRE(status == (x.fails ? AB_DEVICE_ERROR : AB_INVALID_ARGUMENT));
    end_three(status);
}

static void run_x_in_vain(void) {
    REQUIRE(mock_run(model, &x) == AB_INVALID_ARGUMENT);
}

// The other step may come while this one is being checked.
static void a_refused_step_passes_the_turn_on(void) {
    load(1, 1);
    x.is_ill_sized = true;
    EXPLORE_TOGETHER(run_x_in_vain, run_b);
    end_with(PROMPT "b");
}

// It is blocked, being checked, queued, running or done. Unless it has ended by then, it must leave no trace.
static void cancelling_a_step(void) {
    load(1, 1);
    submit_three(0);
    const bool *const moments[] = {&a.has_begun, &a.has_run, &x.has_begun, &x.has_run};
    explore_await(moments[explore_choose(AB_COUNT_OF(moments))]);
    bool was_unlaunched = ab_future_cancel(middle), has_ended = ab_future_wait(middle, AB_NO_WAIT);
    ab_status status = mock_finish(middle, &x);
    REQUIRE(status == AB_CANCELLED || (status == AB_OK && has_ended));
    REQUIRE(!was_unlaunched || (status == AB_CANCELLED && !x.has_begun));
    end_three(status);
}

// The step has its turn, but no lane.
static void stopping_a_queued_step(void) {
    load(1, 1);
    ab_lane *lane = ab_scheduler_borrow(scheduler, 0);
    REQUIRE_OK(mock_submit(model, &x, (ab_submit_options){.start_within = AB_MILLISECONDS(1)}, &middle));
    explore_settle();
    last = submit(model, &b);
    bool expires = explore_choose(2);
    if (expires)
        explore_pass_time(AB_MILLISECONDS(2));
    else
        ab_future_cancel(middle);
    ab_status status = mock_finish(middle, &x);
    REQUIRE(status == AB_TIMED_OUT || (status == AB_CANCELLED && !expires));
    ab_scheduler_give_back(scheduler, lane);
    REQUIRE_OK(mock_finish(last, &b));
    end_with(PROMPT "b");
}

// Its time runs out as the step before it ends, or else while that one goes on.
static void a_blocked_step_expires(void) {
    load(1, 1);
    a.lasts_until[0] = &go;
    first = submit(model, &a);
    explore_settle();
    REQUIRE_OK(mock_submit(model, &x, (ab_submit_options){.start_within = AB_MILLISECONDS(1)}, &middle));
    last = submit(model, &b);
    explore_settle();
    explore_pass_time(AB_MILLISECONDS(2));
    go = explore_choose(2);
    REQUIRE(mock_finish(middle, &x) == AB_TIMED_OUT);
    go = true;
    end_three(AB_TIMED_OUT);
}

// The scenario counts all but one of the queue's places as taken. The step that has it fails in its turn.
static void a_failed_step_makes_room(void) {
    load(1, 1);
    model->replicas->queue.pending_callbacks = AB_MAX_QUEUED - 1;
    x.is_ill_sized = true;
    a.lasts_until[0] = &go;
    first = submit(other, &a);
    middle = submit(model, &x);
    go = true;
    REQUIRE_OK(mock_submit(model, &b, (ab_submit_options){.wait_for_room = AB_FOREVER}, &last));
    REQUIRE(mock_finish(middle, &x) == AB_INVALID_ARGUMENT);
    end_three(AB_INVALID_ARGUMENT);
}

// Closing and releasing.

// Only the middle step is the closed model's. Once closing returns it is complete, and the others go on.
static void closing_with_a_blocked_step(void) {
    load(1, 1);
    bool cancels = explore_choose(2), stays_blocked = cancels && explore_choose(2);
    a.lasts_until[0] = &go;
    first = submit(other, &a);
    middle = submit(model, &x);
    last = submit(other, &b);
    go = !stays_blocked;
    REQUIRE_OK(ab_model_close(model, cancels ? AB_CLOSE_CANCEL : AB_CLOSE_DRAIN, AB_FOREVER));
    REQUIRE(ab_future_wait(middle, AB_NO_WAIT));
    go = true;
    ab_status status = mock_finish(middle, &x);
    REQUIRE(status == AB_OK || (cancels && status == AB_CANCELLED));
    end_three(status);
}

static void submit_x_and_close(void) {
    explore_await(&a.has_begun);
    middle = submit(model, &x);
    go = true;
    REQUIRE_OK(ab_model_close(model, AB_CLOSE_DRAIN, AB_FOREVER));
    REQUIRE(ab_future_wait(middle, AB_NO_WAIT) && mock_finish(middle, &x) == AB_EXHAUSTED);
}

// A caller runs its own step, and then there is no thread for the next.
static void no_worker_for_a_blocked_step(void) {
    load(1, 1);
    explore_limit_threads(0);
    a.lasts_until[0] = &go;
    EXPLORE_TOGETHER(run_a, submit_x_and_close);
    end_with(PROMPT "a");
}

// A worker frees the pages, the state, the models and the device.
static void releasing_with_steps_pending(void) {
    load(1, 1);
    submit_a_and_x();
    unload();
    REQUIRE(saw(&x, PROMPT "ax"));
}

// A future that is kept holds none of its state's pages.
static void a_future_outlives_its_state(void) {
    load(1, 1);
    first = submit(model, &a);
    ab_state_release(state);
    state = NULL;
    REQUIRE(ab_future_status(first) == AB_OK && scheduler->device->page_bytes == 0);
    ab_future_release(first);
    explore_settle();
    unload();
}

// Reading, copying and resetting.

static void reading_waits_for_steps(void) {
    load(1, 1);
    submit_a_and_x();
    REQUIRE(holds(state, PROMPT "ax"));
    end_with(PROMPT "ax");
}

static void reset(void) {
    REQUIRE_OK(ab_state_reset(state));
}

static void resetting_beside_a_step(void) {
    load(1, 1);
    EXPLORE_TOGETHER(run_a, reset);
    REQUIRE(saw(&a, "a") || saw(&a, PROMPT "a"));
    end_with(saw(&a, "a") ? "a" : "");
}

static void copy_and_run_b(void) {
    REQUIRE_OK(ab_state_copy(state, &b.state));
    run_b();
}

// The copy is from before the step or after it. Either way, it has the full page when its original has gone.
static void copying_beside_a_step(void) {
    load(1, 2);
    EXPLORE_TOGETHER(run_a, copy_and_run_b);
    explore_settle();
    REQUIRE(saw(&a, PROMPT "a") && (saw(&b, PROMPT "b") || saw(&b, PROMPT "ab")));
    REQUIRE(holds(state, PROMPT "a"));
    ab_state_release(state);
    state = b.state;
    end_with(b.seen);
}

const scenario scenarios[] = {
    {"two_callers_share_a_state", two_callers_share_a_state},
    {"steps_keep_their_order", steps_keep_their_order},
    {"a_failed_step_passes_the_turn_on", a_failed_step_passes_the_turn_on},
    {"a_refused_step_passes_the_turn_on", a_refused_step_passes_the_turn_on},
    {"cancelling_a_step", cancelling_a_step},
    {"stopping_a_queued_step", stopping_a_queued_step},
    {"a_blocked_step_expires", a_blocked_step_expires},
    {"a_failed_step_makes_room", a_failed_step_makes_room},
    {"closing_with_a_blocked_step", closing_with_a_blocked_step},
    {"no_worker_for_a_blocked_step", no_worker_for_a_blocked_step},
    {"releasing_with_steps_pending", releasing_with_steps_pending},
    {"a_future_outlives_its_state", a_future_outlives_its_state},
    {"reading_waits_for_steps", reading_waits_for_steps},
    {"resetting_beside_a_step", resetting_beside_a_step},
    {"copying_beside_a_step", copying_beside_a_step},
    {NULL, NULL},
};
