// The engine's scheduler, from the public calls down to the launches and up to the device's closing. See
// mock_model.h for what stands in for the launches, and for how a scenario shows that nobody is starved.
#include "mock_model.h"

#include "device/lifetime/group.h"

enum { WITH_SPARE_LANES = 0, LARGE = 8 * MOCK_SLICE_BYTES };
#define LONGEST_GATHERING (AB_MILLISECONDS(1) / 2)
#define PAST_ANY_TIMER AB_MILLISECONDS(5000)

static ab_scheduler *scheduler;
static ab_model *model, *other;
static job jobs[4];
static int jobs_taken;
static bool go; // for launches that last until the scenario lets them end

// The models hold the only references to the device. Only `model` merges, and only if `max_batch` allows.
static void load(int lanes, int max_batch) {
    ab_device *device = mock_open(lanes);
    model = mock_load(device, max_batch);
    other = mock_load(device, 1);
    scheduler = model->replicas->scheduler;
    explore_allow_timeouts(LONGEST_GATHERING);
    ab_device_release(device);
}

// The CPU has one worker for each lane, so there a missing worker shows.
static void load_on_cpu(int lanes) {
    load(lanes, 1);
    scheduler->device->info.computes_on_caller = true;
}

static void unload(void) {
    ab_model_release(model);
    ab_model_release(other);
    lazy_require_closed();
}

static ab_future *submit(ab_model *to, job *work) {
    ab_future *future;
    REQUIRE_OK(mock_submit(to, work, (ab_submit_options){0}, &future));
    return future;
}

// Once this returns the request is in a launch, which must be one that lasts.
static ab_future *start(ab_model *on, job *work) {
    ab_future *future = submit(on, work);
    explore_settle();
    REQUIRE(work->has_begun);
    return future;
}

// Lets the other threads fall asleep first, so that the search does not try every order of the closing again.
static void settle_and_unload(void) {
    explore_settle();
    unload();
}

static void run_next(void) {
    REQUIRE_OK(mock_run(model, &jobs[jobs_taken++]));
}

static void submit_next_and_wait(void) {
    job *work = &jobs[jobs_taken++];
    REQUIRE_OK(mock_finish(submit(model, work), work));
}

// Queueing, merging and closing.

static void callers_share_a_lane(void) {
    load(1, 2);
    explore_limit_threads(1);
    EXPLORE_TOGETHER(run_next, run_next, submit_next_and_wait);
    settle_and_unload();
}

// A worker drops the last reference to the device.
static void shutdown_with_work_in_flight(void) {
    load(2, 2);
    ab_future_release(submit(model, &jobs[0]));
    ab_future_release(submit(other, &jobs[1]));
    unload();
    REQUIRE(jobs[0].has_run && jobs[1].has_run);
}

static void count_callback(ab_future *future, void *work) {
    REQUIRE(!explore_holds_lock() && ab_future_wait(future, AB_NO_WAIT));
    ((job *)work)->callbacks++;
}

static void cancel_expire_or_launch(void) {
    load(1, 1);
    ab_submit_options options = {
        .start_within = AB_MILLISECONDS(1), .callback = count_callback, .context = &jobs[0]};
    ab_future *future;
    REQUIRE_OK(mock_submit(model, &jobs[0], options, &future));
    ab_model_release(model);
    ab_model_release(other);
    bool was_unlaunched = ab_future_cancel(future);
    ab_status status = mock_finish(future, &jobs[0]);
    REQUIRE(!was_unlaunched || (status == AB_CANCELLED && !jobs[0].has_begun));
    lazy_require_closed();
    REQUIRE(jobs[0].callbacks == 1);
}

// After a crowd, a lone request gathers while a batch of two runs, though a lane is free.
static void gathering_ends(void) {
    load(2, 2);
    explore_limit_threads(2);
    model->replicas->queue.traffic.recent_concurrency = 12;
    ab_future *futures[3];
    for (int i = 0; i < 3; i++)
        futures[i] = submit(model, &jobs[i]);
    for (int i = 0; i < 3; i++)
        REQUIRE_OK(mock_finish(futures[i], &jobs[i]));
    settle_and_unload();
}

// After a crowd, a request gathers. The caller who joins it launches both, unless the wait has run out.
static void a_caller_leads_a_batch(void) {
    load(2, 2);
    model->replicas->queue.traffic.recent_concurrency = 4;
    model->replicas->queue.traffic.cost = (ab_cost){.work = 1, .time = (double)AB_MILLISECONDS(1)};
    EXPLORE_TOGETHER(run_next, run_next);
    settle_and_unload();
}

// With cores to spare, a worker spins after its batch. A request may come before, during or after that.
static void a_worker_spins(void) {
    load_on_cpu(1);
    scheduler->cores_to_spin_on = 7;
    for (int i = 0; i < 3; i++)
        submit_next_and_wait();
    unload();
}

static void run_next_unless_closed(void) {
    ab_status status = mock_run(model, &jobs[jobs_taken++]);
    REQUIRE(status == AB_OK || status == AB_CLOSED || status == AB_CANCELLED);
}

static int rows_at_close;

static void close_either_way(void) {
    REQUIRE_OK(ab_model_close(model, explore_choose(2) ? AB_CLOSE_CANCEL : AB_CLOSE_DRAIN, AB_FOREVER));
    rows_at_close = jobs[0].rows_run + jobs[1].rows_run;
}

static void closing_drains_or_cancels(void) {
    load(1, 2);
    explore_limit_threads(1);
    EXPLORE_TOGETHER(run_next_unless_closed, run_next_unless_closed, close_either_way);
    REQUIRE(rows_at_close == jobs[0].rows_run + jobs[1].rows_run);
    settle_and_unload();
}

// With no thread to run it, a request is refused and leaves no trace. A blocking run needs none.
static void no_worker_can_start(void) {
    load(1, 1);
    explore_limit_threads(0);
    ab_future *refused;
    REQUIRE(mock_submit(model, &jobs[1], (ab_submit_options){0}, &refused) == AB_EXHAUSTED);
    run_next();
    REQUIRE_OK(ab_model_close(model, AB_CLOSE_DRAIN, AB_FOREVER));
    unload();
}

// Slices.

// Its first slice lasts until `go`, and its second until the small job has run. So it must yield in between.
static job large_job(const job *small) {
    return (job){.rows = 4, .lasts_until = {&go, &small->has_run}};
}

static ab_model *second_model;

// Submits `jobs[1]` during the first launch of `jobs[0]`, which lasts until then.
static void submit_second_and_wait(void) {
    explore_await(&jobs[0].has_begun);
    ab_future *future = submit(second_model, &jobs[1]);
    go = true;
    REQUIRE_OK(mock_finish(future, &jobs[1]));
}

// The caller launches its own first slice, when no worker exists. A worker launches the rest.
static void a_lone_caller_yields(void) {
    load_on_cpu(1);
    jobs[0] = large_job(&jobs[1]);
    second_model = explore_choose(2) ? other : model;
    EXPLORE_TOGETHER(run_next, submit_second_and_wait);
    settle_and_unload();
}

static bool has_borrowed;

static void borrow_the_lane(void) {
    explore_await(&jobs[0].has_begun);
    ab_scheduler_give_back(scheduler, ab_scheduler_borrow(scheduler, 0));
    has_borrowed = true;
}

static void go_once_settled(void) {
    explore_settle();
    go = true;
}

// Warming up borrows the lane. It queues no request, so nothing has started a worker when the caller yields.
static void a_lone_caller_yields_to_a_borrower(void) {
    load_on_cpu(1);
    jobs[0] = (job){.rows = 2, .lasts_until = {&go, &has_borrowed}};
    EXPLORE_TOGETHER(run_next, borrow_the_lane, go_once_settled);
    settle_and_unload();
}

static void finish_two_large_and_a_small(void (*between)(void)) {
    jobs[0] = jobs[1] = large_job(&jobs[2]);
    ab_future *first = start(model, &jobs[0]), *second = submit(model, &jobs[1]);
    explore_settle();
    between();
    ab_future *small = submit(model, &jobs[2]);
    go = true;
    explore_settle();
    explore_pass_time(LONGEST_GATHERING);
    explore_settle();
    REQUIRE(jobs[2].has_run && mock_finish(small, &jobs[2]) == AB_OK);
    REQUIRE(mock_finish(first, &jobs[0]) == AB_OK && mock_finish(second, &jobs[1]) == AB_OK);
    unload();
}

// One large request runs, and another is queued ahead of the small one.
static void small_passes_two_large(void) {
    load_on_cpu(1);
    finish_two_large_and_a_small(explore_yield);
}

static void remember_a_crowd(void) {
    model->replicas->queue.traffic.recent_concurrency = 12;
}

// Both large requests run. A lane is free, but the policy holds the small one back until a batch ends.
static void gathering_does_not_outwait_slices(void) {
    load(3, 2);
    explore_limit_threads(2);
    finish_two_large_and_a_small(remember_a_crowd);
}

// Cancellation.

// Cancels the request, or else closes its model without waiting.
static void stop(ab_future *future) {
    if (explore_choose(2))
        REQUIRE(!ab_future_cancel(future));
    else
        ab_model_close(model, AB_CLOSE_CANCEL, AB_NO_WAIT);
}

// The request is in a slice, between two, or back in the queue. It must end without getting the lane again,
// which the other model keeps until then.
static void stopping_a_sliced_request(void) {
    static bool has_stopped;
    load_on_cpu(1);
    jobs[0] = (job){.rows = 2, .lasts_until = {&go}};
    jobs[1].lasts_until[0] = &has_stopped;
    ab_future *sliced = start(model, &jobs[0]), *rival = submit(other, &jobs[1]);
    go = true;
    explore_await(explore_choose(2) ? &go : &jobs[1].has_begun);
    stop(sliced);
    REQUIRE(mock_finish(sliced, &jobs[0]) == AB_CANCELLED);
    has_stopped = true;
    REQUIRE_OK(mock_finish(rival, &jobs[1]));
    settle_and_unload();
}

// A merged batch stops only when none of its requests is wanted.
static void stopping_a_merged_request(void) {
    load(1, 2);
    jobs[0].lasts_until[0] = &go;
    ab_lane *lane = ab_scheduler_borrow(scheduler, 0);
    ab_future *first = submit(model, &jobs[0]), *second = submit(model, &jobs[1]);
    explore_settle();
    ab_scheduler_give_back(scheduler, lane);
    explore_await(&jobs[1].has_begun);
    stop(first);
    bool stops_both = explore_choose(2);
    if (stops_both)
        stop(second);
    go = true;
    ab_status expected = stops_both || model->replicas->queue.is_closed ? AB_CANCELLED : AB_OK;
    REQUIRE(mock_finish(first, &jobs[0]) == expected && mock_finish(second, &jobs[1]) == expected);
    settle_and_unload();
}

// Spare lanes. In each of these, one model keeps the ordinary lane until the other's request has run.

// The idle model's request may come before the ordinary lane is taken, or after.
static void an_idle_model_gets_a_spare_lane(void) {
    load_on_cpu(WITH_SPARE_LANES);
    jobs[0].lasts_until[0] = &jobs[1].has_run;
    ab_future *slow = submit(other, &jobs[0]);
    REQUIRE_OK(mock_finish(submit(model, &jobs[1]), &jobs[1]));
    REQUIRE_OK(mock_finish(slow, &jobs[0]));
    settle_and_unload();
}

// The second request is queued while its model is busy, on a caller's thread. The model is idle only later.
static void a_model_becomes_idle(void) {
    load_on_cpu(WITH_SPARE_LANES);
    jobs[0].lasts_until[0] = &go;
    jobs[2].lasts_until[0] = &jobs[1].has_run;
    ab_future *slow = start(other, &jobs[2]);
    second_model = model;
    EXPLORE_TOGETHER(run_next, submit_second_and_wait);
    REQUIRE_OK(mock_finish(slow, &jobs[2]));
    settle_and_unload();
}

// A caller gives up the ordinary lane between slices, and the only worker takes it for the other model.
static void a_yielded_request_gets_a_worker(void) {
    load_on_cpu(WITH_SPARE_LANES);
    jobs[0] = (job){.rows = 2, .lasts_until = {&go}};
    jobs[1].lasts_until[0] = &jobs[0].has_run;
    second_model = other;
    EXPLORE_TOGETHER(run_next, submit_second_and_wait);
    settle_and_unload();
}

// Memory. There is room for one large launch at a time.

// Two requests are short of memory at once, since a third has it. None of them may fail.
static void lanes_take_turns_with_memory(void) {
    static bool both_have_lanes;
    load_on_cpu(3);
    mock_memory_limit = 1;
    jobs[0] = (job){.rows = 2, .lane_bytes = 1, .waits_to_allocate = &both_have_lanes};
    jobs[1] = (job){.lane_bytes = 1, .waits_to_allocate = &both_have_lanes};
    jobs[2] = (job){.rows = 2, .lane_bytes = 1, .lasts_until = {&go}};
    ab_future *holder = start(other, &jobs[2]), *first = submit(model, &jobs[0]);
    explore_settle();
    ab_future *second = submit(model, &jobs[1]);
    explore_settle();
    both_have_lanes = true;
    explore_settle();
    REQUIRE(scheduler->oom_waiters == 2);
    go = true;
    explore_settle();
    REQUIRE(mock_finish(first, &jobs[0]) == AB_OK && mock_finish(second, &jobs[1]) == AB_OK);
    REQUIRE_OK(mock_finish(holder, &jobs[2]));
    unload();
}

// Leaves `jobs[0]` waiting for the memory that `jobs[1]` has until `go`.
static void wait_for_memory(size_t bytes, ab_future **waiter, ab_future **holder) {
    mock_memory_limit = bytes;
    jobs[0] = (job){.lane_bytes = bytes};
    jobs[1] = (job){.lane_bytes = bytes, .lasts_until = {&go}};
    *holder = start(other, &jobs[1]);
    *waiter = submit(model, &jobs[0]);
    explore_settle();
}

// The request ends while the memory is still taken, and the one that it held up then runs.
static void stopping_a_wait_for_memory(void) {
    load_on_cpu(2);
    ab_future *waiter, *holder;
    wait_for_memory(1, &waiter, &holder);
    ab_future *held_up = submit(other, &jobs[2]);
    stop(waiter);
    REQUIRE(mock_finish(waiter, &jobs[0]) == AB_CANCELLED);
    REQUIRE_OK(mock_finish(held_up, &jobs[2]));
    go = true;
    REQUIRE_OK(mock_finish(holder, &jobs[1]));
    settle_and_unload();
}

// Warming up borrows a lane, whose memory the retry then could not free.
static void borrowing_during_a_retry(void) {
    load_on_cpu(2);
    ab_future *waiter, *holder;
    wait_for_memory(1, &waiter, &holder);
    go = true;
    REQUIRE_OK(mock_finish(holder, &jobs[1]));
    ab_lane *lane = ab_scheduler_borrow(scheduler, 0);
    explore_settle();
    ab_scheduler_give_back(scheduler, lane);
    REQUIRE_OK(mock_finish(waiter, &jobs[0]));
    settle_and_unload();
}

// The completion thread's timer falls due just as a retry needs the memory of the lane that it would shrink.
static void shrinking_during_a_retry(void) {
    static bool is_due;
    load_on_cpu(2);
    ab_future *waiter, *holder;
    wait_for_memory(LARGE, &waiter, &holder);
    jobs[0].waits_to_allocate = &is_due;
    go = true;
    explore_settle();
    explore_pass_time(PAST_ANY_TIMER);
    is_due = true;
    explore_settle();
    REQUIRE(mock_finish(waiter, &jobs[0]) == AB_OK && mock_finish(holder, &jobs[1]) == AB_OK);
    unload();
}

// The timer is due as a small request comes. Whoever gets the lane first, the memory goes back.
static void a_lane_shrinks(void) {
    load_on_cpu(1);
    jobs[0].lane_bytes = LARGE;
    run_next();
    explore_settle();
    if (explore_choose(2)) {
        explore_pass_time(PAST_ANY_TIMER);
        run_next();
    } else {
        jobs[1].lasts_until[0] = &go;
        ab_future *future = start(model, &jobs[1]);
        explore_pass_time(PAST_ANY_TIMER);
        explore_settle();
        go = true;
        REQUIRE_OK(mock_finish(future, &jobs[1]));
    }
    explore_settle();
    explore_pass_time(PAST_ANY_TIMER);
    explore_settle();
    REQUIRE(mock_memory_used == 0);
    unload();
}

static void shrinking_during_close(void) {
    load_on_cpu(1);
    jobs[0].lane_bytes = LARGE;
    run_next();
    explore_pass_time(PAST_ANY_TIMER);
    explore_yield();
    unload();
    REQUIRE(mock_memory_used == 0);
}

// Bounce buffers.

static ab_future *shared_future;

static void wait_for_the_outputs(void) {
    REQUIRE(ab_future_status(shared_future) == AB_OK && jobs[0].fetches == 1);
}

static void give_the_lane_back(void) {
    ab_scheduler_give_back(scheduler, &scheduler->slots[0].lane);
}

static void one_waiter_fetches(void) {
    load_on_cpu(1);
    jobs[0].is_bounced = true;
    ab_add_gpu_waiters(1); // outputs are bounced only when others are waiting
    ab_scheduler_borrow(scheduler, 0);
    REQUIRE_OK(mock_submit(model, &jobs[0], (ab_submit_options){.run_here = true}, &shared_future));
    explore_settle();
    EXPLORE_TOGETHER(wait_for_the_outputs, wait_for_the_outputs, give_the_lane_back);
    REQUIRE(mock_finish(shared_future, &jobs[0]) == AB_OK && jobs[0].fetches == 1);
    settle_and_unload();
}

// The bounds on streams and on the queue. The scenarios count all but one of the places as taken.

static void enqueue_next_and_end(void) {
    job *work = &jobs[jobs_taken++];
    ab_future *future;
    if (mock_enqueue(model, work, 0, &future) != AB_OK)
        return;
    explore_yield();
    REQUIRE(model->replicas->queue.on_streams == AB_MAX_QUEUED);
    mock_end_on_stream(work);
    REQUIRE_OK(mock_finish(future, work));
}

// One waits for the other's place, which comes free when that one ends, or when its launch is refused.
static void enqueue_waits_for_room(void) {
    load(1, 1);
    model->replicas->queue.on_streams = AB_MAX_QUEUED - 1;
    bool refuses_one = mock_streams_refuse = explore_choose(2);
    EXPLORE_TOGETHER(enqueue_next_and_end, enqueue_next_and_end);
    REQUIRE(jobs[0].has_run + jobs[1].has_run == 2 - refuses_one);
    REQUIRE(model->replicas->queue.on_streams == AB_MAX_QUEUED - 1);
    unload();
}

static void enqueue_in_vain(void) {
    ab_future *future;
    REQUIRE(mock_enqueue(model, &jobs[1], 0, &future) == AB_CLOSED);
}

static void close_before_the_stream_ends(void) {
    REQUIRE(ab_model_close(model, AB_CLOSE_CANCEL, AB_NO_WAIT) == AB_TIMED_OUT);
}

// Closing turns away a caller that waits for room, and waits for the request that is on its stream.
static void closing_with_full_streams(void) {
    load(1, 1);
    model->replicas->queue.on_streams = AB_MAX_QUEUED - 1;
    ab_future *accepted, *refused;
    REQUIRE_OK(mock_enqueue(model, &jobs[0], 0, &accepted));
    REQUIRE(mock_enqueue(model, &jobs[1], -1, &refused) == AB_EXHAUSTED);
    EXPLORE_TOGETHER(enqueue_in_vain, close_before_the_stream_ends);
    model->replicas->queue.on_streams = 1;
    mock_end_on_stream(&jobs[0]);
    REQUIRE_OK(ab_model_close(model, AB_CLOSE_CANCEL, AB_NO_WAIT));
    REQUIRE_OK(mock_finish(accepted, &jobs[0]));
    unload();
}

static void submit_waits_for_room(void) {
    load_on_cpu(1);
    model->replicas->queue.pending_callbacks = AB_MAX_QUEUED - 1;
    ab_future *first = submit(model, &jobs[0]), *second;
    REQUIRE_OK(mock_submit(model, &jobs[1], (ab_submit_options){.wait_for_room = AB_FOREVER}, &second));
    REQUIRE(mock_finish(first, &jobs[0]) == AB_OK && mock_finish(second, &jobs[1]) == AB_OK);
    settle_and_unload();
}

// Failover.

static ab_future *stranded;
static ab_lane *borrowed;

// The first of two devices is lost with a request in its queue, which waits for the borrowed lane.
static void strand_a_request(void) {
    ab_device *members[] = {mock_open(1), mock_open(1)}, *group;
    REQUIRE_OK(ab_device_group_create(members, 2, &group));
    model = mock_load(group, 1);
    scheduler = model->replicas->scheduler;
    ab_device_release(group);
    ab_device_release(members[0]);
    ab_device_release(members[1]);
    borrowed = ab_scheduler_borrow(scheduler, 0);
    stranded = submit(model, &jobs[0]);
    lazy_ruin_one(members[0]);
    explore_settle();
}

static void cancelling_during_failover(void) {
    strand_a_request();
    ab_scheduler_give_back(scheduler, borrowed);
    ab_model_release(model);
    bool was_unlaunched = ab_future_cancel(stranded);
    ab_status status = mock_finish(stranded, &jobs[0]);
    REQUIRE(was_unlaunched ? status == AB_CANCELLED && !jobs[0].has_begun : status != AB_DEVICE_ERROR);
    lazy_require_closed();
}

static void closing_during_failover(void) {
    strand_a_request();
    ab_scheduler_give_back(scheduler, borrowed);
    REQUIRE_OK(ab_model_close(model, AB_CLOSE_DRAIN, AB_FOREVER));
    REQUIRE(ab_future_wait(stranded, AB_NO_WAIT));
    mock_finish(stranded, &jobs[0]);
    settle_and_unload();
}

const scenario scenarios[] = {
    {"callers_share_a_lane", callers_share_a_lane},
    {"shutdown_with_work_in_flight", shutdown_with_work_in_flight},
    {"cancel_expire_or_launch", cancel_expire_or_launch},
    {"gathering_ends", gathering_ends},
    {"a_caller_leads_a_batch", a_caller_leads_a_batch},
    {"a_worker_spins", a_worker_spins},
    {"closing_drains_or_cancels", closing_drains_or_cancels},
    {"no_worker_can_start", no_worker_can_start},
    {"a_lone_caller_yields", a_lone_caller_yields},
    {"a_lone_caller_yields_to_a_borrower", a_lone_caller_yields_to_a_borrower},
    {"small_passes_two_large", small_passes_two_large},
    {"gathering_does_not_outwait_slices", gathering_does_not_outwait_slices},
    {"stopping_a_sliced_request", stopping_a_sliced_request},
    {"stopping_a_merged_request", stopping_a_merged_request},
    {"an_idle_model_gets_a_spare_lane", an_idle_model_gets_a_spare_lane},
    {"a_model_becomes_idle", a_model_becomes_idle},
    {"a_yielded_request_gets_a_worker", a_yielded_request_gets_a_worker},
    {"lanes_take_turns_with_memory", lanes_take_turns_with_memory},
    {"stopping_a_wait_for_memory", stopping_a_wait_for_memory},
    {"borrowing_during_a_retry", borrowing_during_a_retry},
    {"shrinking_during_a_retry", shrinking_during_a_retry},
    {"a_lane_shrinks", a_lane_shrinks},
    {"shrinking_during_close", shrinking_during_close},
    {"one_waiter_fetches", one_waiter_fetches},
    {"enqueue_waits_for_room", enqueue_waits_for_room},
    {"closing_with_full_streams", closing_with_full_streams},
    {"submit_waits_for_room", submit_waits_for_room},
    {"cancelling_during_failover", cancelling_during_failover},
    {"closing_during_failover", closing_during_failover},
    {NULL, NULL},
};
