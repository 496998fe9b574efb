// The pool's promises. Its size is given here, so none of this depends on the machine's cores.
#include <time.h>

#include "backends/cpu/pool.h"
#include "base/alloc.h"
#include "base/checked.h"
#include "testing.h"

enum { MOST_TASKS = 300, MOST_CALLERS = 12, WORKSPACE_BYTES = 64 };
static void run_all(ab_core *core, ab_pool_task *run, const void *context, int64_t count) {
    for (int64_t task = 0; task < count;)
        task = ab_core_run_some(core, run, context, task, count);
}

static const int64_t patience = AB_MILLISECONDS(30000);

// The atomics in this file are all relaxed, so that they hide no ordering that the pool lacks.
static int add(atomic_int *counter, int amount) {
    return atomic_fetch_add_explicit(counter, amount, memory_order_relaxed) + amount;
}

static bool reaches(atomic_int *counter, int wanted) {
    for (ab_time deadline = ab_clock_after(patience); add(counter, 0) < wanted; ab_clock_sleep(50000))
        if (ab_clock_now() > deadline)
            return false;
    return true;
}

static ab_pool *pool_of(int cores) {
    ab_pool *pool;
    assert_ok(ab_pool_create(cores, WORKSPACE_BYTES, &pool));
    return pool;
}

typedef struct census {
    ab_pool *pool;
    int cores;
    atomic_int busy, crowded, mistakes;
} census;

typedef struct caller {
    census *shared;
    ab_thread thread;
    int runs[MOST_TASKS]; // plain, so that ThreadSanitizer checks the hand-offs between jobs
} caller;

static void count_task(const void *context, int64_t task, void *workspace) {
    caller *self = *(caller *const *)context;
    census *shared = self->shared;
    add(&shared->crowded, add(&shared->busy, 1) > shared->cores);
    int *volatile *mine = workspace;
    *mine = &self->runs[task];
    if (task % 8 == 0) // lets the others pile up, however few real cores there are
        ab_thread_yield();
    add(&shared->mistakes, *mine != &self->runs[task]);
    self->runs[task]++;
    add(&shared->busy, -1);
}

static void call_often(void *argument) {
    caller *self = argument;
    for (int launch = 0; launch < 20; launch++) {
        ab_core *core = ab_core_acquire(self->shared->pool, 0);
        for (int count = launch % 3; count < MOST_TASKS; count = count * 3 + 1) {
            memset(self->runs, 0, sizeof self->runs);
            run_all(core, count_task, &self, count);
            for (int task = 0; task < MOST_TASKS; task++)
                add(&self->shared->mistakes, self->runs[task] != (task < count));
        }
        ab_core_release(core);
        if (launch % 4 == 0) // long enough for workers to step in, and to fall asleep
            ab_clock_sleep(400000);
    }
}

static void check_census(int cores, int caller_count) {
    census shared = {.pool = pool_of(cores), .cores = cores};
    caller callers[MOST_CALLERS];
    for (int i = 0; i < caller_count; i++) {
        callers[i].shared = &shared;
        assert_ok(ab_spawn("caller", call_often, &callers[i], &callers[i].thread));
    }
    for (int i = 0; i < caller_count; i++)
        ab_thread_join(&callers[i].thread);
    ab_pool_destroy(shared.pool);
    assert_int_equal(add(&shared.mistakes, 0), 0);
    assert_int_equal(add(&shared.crowded, 0), 0);
}

static void tasks_run_once_and_never_on_more_threads_than_cores(void **state) {
    (void)state;
    static const int mixes[][2] = {{1, 1}, {1, 3}, {2, 1}, {2, 2}, {2, MOST_CALLERS},
                                   {4, 2}, {4, 3}, {5, 8}, {70, 2}};
    for (size_t i = 0; i < AB_COUNT_OF(mixes); i++)
        check_census(mixes[i][0], mixes[i][1]);
}

typedef struct meeting {
    int expected;
    atomic_int arrived, stood_up;
} meeting;

// Returns only when `expected` tasks are running at once.
static void meet_task(const void *context, int64_t task, void *workspace) {
    (void)task, (void)workspace;
    meeting *shared = *(meeting *const *)context;
    add(&shared->arrived, 1);
    add(&shared->stood_up, !reaches(&shared->arrived, shared->expected));
}

static void check_meeting(ab_core *core, int expected) {
    meeting *shared = &(meeting){.expected = expected};
    run_all(core, meet_task, &shared, expected);
    assert_int_equal(add(&shared->stood_up, 0), 0);
}

static void a_caller_gets_every_core_that_is_free(void **state) {
    (void)state;
    enum { CORES = 6 };
    ab_pool *pool = pool_of(CORES);
    ab_core *first = ab_core_acquire(pool, 0);
    check_meeting(first, CORES);
    ab_clock_sleep(AB_MILLISECONDS(20)); // the workers must now be woken
    check_meeting(first, CORES);
    ab_core *second = ab_core_acquire(pool, 0);
    check_meeting(second, CORES - 1);
    ab_core_release(first);
    ab_clock_sleep(AB_MILLISECONDS(1));
    check_meeting(second, CORES);
    ab_core_release(second);
    ab_pool_destroy(pool);
}

typedef struct crowd {
    int most;
    atomic_int running, excesses;
} crowd;

static void crowd_task(const void *context, int64_t task, void *workspace) {
    (void)task, (void)workspace;
    crowd *shared = *(crowd *const *)context;
    add(&shared->excesses, add(&shared->running, 1) > shared->most);
    ab_clock_sleep(AB_MILLISECONDS(1));
    add(&shared->running, -1);
}

static void check_exactly(ab_core *core, int cores) {
    ab_clock_sleep(AB_MILLISECONDS(20)); // a worker may still be looking for tasks under an earlier claim
    crowd *shared = &(crowd){.most = cores};
    run_all(core, crowd_task, &shared, 30);
    assert_int_equal(add(&shared->excesses, 0), 0);
    check_meeting(core, cores);
}

static void holders_get_the_cores_that_they_claim_together(void **state) {
    (void)state;
    enum { CORES = 6 };
    ab_pool *pool = pool_of(CORES);
    static const int claims[] = {3, CORES + 1, 1, 2};
    for (size_t i = 0; i < sizeof claims / sizeof *claims; i++) {
        ab_core *core = ab_core_acquire(pool, claims[i]);
        check_exactly(core, (int)ab_min(claims[i], CORES));
        ab_core_release(core);
    }
    ab_core *first = ab_core_acquire(pool, 1), *second = ab_core_acquire(pool, 3);
    check_exactly(second, 3);
    ab_core_release(first);
    ab_core_release(second);
    ab_pool_destroy(pool);
}

typedef struct long_job {
    ab_pool *pool;
    atomic_int started, hurry, overran;
    ab_time deadline;
} long_job;

static void slow_task(const void *context, int64_t task, void *workspace) {
    (void)task, (void)workspace;
    long_job *job = *(long_job *const *)context;
    add(&job->started, 1);
    if (ab_clock_now() > job->deadline)
        add(&job->overran, 1);
    else if (!add(&job->hurry, 0))
        ab_clock_sleep(AB_MILLISECONDS(1));
}

static void run_long_job(void *argument) {
    long_job *job = argument;
    ab_core *core = ab_core_acquire(job->pool, 0);
    run_all(core, slow_task, &job, 100000);
    ab_core_release(core);
}

static void a_worker_steps_aside_in_the_middle_of_a_job(void **state) {
    (void)state;
    long_job job = {.pool = pool_of(2), .deadline = ab_clock_after(patience)};
    ab_thread thread;
    assert_ok(ab_spawn("caller", run_long_job, &job, &thread));
    assert_true(reaches(&job.started, 20));
    ab_core *core = ab_core_acquire(job.pool, 0);
    add(&job.hurry, 1);
    ab_thread_join(&thread);
    ab_core_release(core);
    ab_pool_destroy(job.pool);
    assert_int_equal(add(&job.overran, 0), 0);
}

static void the_work_is_done_without_workers_that_cannot_start(void **state) {
    (void)state;
    for (int nth = 1; nth <= 4; nth++) {
        census shared = {.pool = pool_of(4), .cores = 4};
        ab_fault_arm(nth, true);
        call_often(&(caller){.shared = &shared});
        assert_true(ab_fault_fired());
        ab_fault_arm(0, false);
        ab_pool_destroy(shared.pool);
        assert_int_equal(add(&shared.mistakes, 0), 0);
    }
}

static void an_idle_pool_sleeps(void **state) {
    (void)state;
    ab_pool *pool = pool_of(4);
    ab_core *core = ab_core_acquire(pool, 0);
    check_meeting(core, 4);
    ab_core_release(core);
    ab_clock_sleep(AB_MILLISECONDS(100));
    clock_t before = clock();
    ab_clock_sleep(AB_MILLISECONDS(300));
    assert_in_range(clock() - before, 0, CLOCKS_PER_SEC / 100);
    ab_pool_destroy(pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tasks_run_once_and_never_on_more_threads_than_cores),
        cmocka_unit_test(a_caller_gets_every_core_that_is_free),
        cmocka_unit_test(holders_get_the_cores_that_they_claim_together),
        cmocka_unit_test(a_worker_steps_aside_in_the_middle_of_a_job),
        cmocka_unit_test(the_work_is_done_without_workers_that_cannot_start),
        cmocka_unit_test(an_idle_pool_sleeps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
