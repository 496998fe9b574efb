// A job's tasks are dealt as one range to each core that can help. A thread takes from the front of its own
// range, then from the back of the others. The ranges live in the pool, and a worker reads the job only after
// it has taken a task from one; so the holder waits for tasks, and never for a worker that has none.
#include "backends/cpu/pool.h"

#include "base/alloc.h"
#include "base/checked.h"
#include "os/system.h"

enum {
    SPIN_NANOSECONDS = 200 * 1000, // a worker spins for longer than the gap between one caller's requests
    // A core that was just released is about to be taken again, and is not worth waking its worker for.
    LINGER_NANOSECONDS = 100 * 1000,
    TURNS_PER_YIELD = 128,
    MOST_RANGES = 64,     // beyond this, cores share them
    MOST_TASKS_EACH = 64, // for each range of a job, since the holder can yield or stop only between jobs
    SLEEPER = 1 << 30,    // set in a countdown while its waiter sleeps
};

// A range of tasks in one word: the first is in the low half, and the end in the high half.
typedef struct range {
    _Alignas(AB_CACHE_LINE) atomic_uint_least64_t bounds;
} range;

// Written by the core's holder while every range is empty; read by those who have taken a task.
typedef struct job {
    ab_pool_task *run;
    const void *context;
    int64_t first_task;
} job;

// Fields are grouped on cache lines by who writes them.
struct ab_core { // NOLINT(clang-analyzer-optin.performance.Padding)
    ab_pool *pool;
    range *ranges;
    void *workspace; // the holder's, or the worker's while `helping`
    ab_thread worker;
    bool has_worker;    // set by whoever starts the workers; read when the pool is destroyed
    atomic_uint asleep; // the worker is, or is about to be

    _Alignas(AB_CACHE_LINE) atomic_bool held; // written under the pool's lock
    _Atomic(ab_time) released_at;
    int claim; // the holder's: how many cores it may keep busy

    _Alignas(AB_CACHE_LINE) atomic_uint helping; // a countdown: 1 while the worker may be running a task

    _Alignas(AB_CACHE_LINE) job job;
    _Alignas(AB_CACHE_LINE) atomic_uint unfinished; // a countdown of the job's tasks
};

struct ab_pool { // NOLINT(clang-analyzer-optin.performance.Padding): as above
    ab_core *cores;
    int core_count, range_count;
    size_t bytes; // of the pages that hold all this
    atomic_bool started, closing;
    // The workers of this many cores, from the first, may help. It is written under `lock`, and not lowered
    // by a release, so that they keep spinning between one caller's launches.
    atomic_int open_count;

    _Alignas(AB_CACHE_LINE) atomic_uint jobs_posted;

    _Alignas(AB_CACHE_LINE) ab_mutex lock;
    ab_cond turn;
    uint64_t tickets_given, tickets_served; // under `lock`
    int held_count, claimed_count;          // under `lock`
};

// The state of a spin loop. It starts as all zero.
typedef struct spinner {
    unsigned turns;
    ab_time deadline;
} spinner;

// Spins once, and returns false when it is time to sleep instead. It yields now and then, because the awaited
// thread may be waiting for this very core.
static bool spin(spinner *state) {
    ab_thread_relax();
    if (++state->turns % TURNS_PER_YIELD != 0)
        return true;
    if (state->deadline == 0) {
        state->deadline = ab_clock_after(SPIN_NANOSECONDS);
        return true;
    }
    ab_thread_yield();
    return ab_clock_now() < state->deadline;
}

// A countdown has at most one waiter, who sets SLEEPER in it before sleeping.
static void count_down(atomic_uint *countdown, unsigned amount) {
    ab_race_release(countdown);
    // Release: the waiter sees what was done.
    if (atomic_fetch_sub_explicit(countdown, amount, memory_order_release) == (SLEEPER | amount))
        ab_word_wake_all(countdown);
}

static void wait_for_zero(atomic_uint *countdown) {
    spinner state = {0};
    // Acquire pairs with `count_down`; sequential consistency is for `ab_core_acquire`.
    while (atomic_load_explicit(countdown, memory_order_seq_cst) & ~SLEEPER) {
        if (spin(&state))
            continue;
        // Relaxed: the flag carries no data, and the loop's load does the acquiring.
        unsigned left = atomic_fetch_or_explicit(countdown, SLEEPER, memory_order_relaxed) | SLEEPER;
        if (left != SLEEPER)
            ab_word_wait(countdown, left, AB_NEVER);
        atomic_fetch_and_explicit(countdown, ~SLEEPER, memory_order_relaxed);
    }
    ab_race_acquire(countdown);
}

// Relaxed: a hint. Where it must be exact, the lock is held or the ordering is spelled out.
static bool is_held(const ab_core *core) {
    return atomic_load_explicit(&core->held, memory_order_relaxed);
}

// Relaxed: a hint, since a holder runs whatever tasks no worker takes.
static bool is_open(const ab_core *core) {
    return core - core->pool->cores < atomic_load_explicit(&core->pool->open_count, memory_order_relaxed);
}

static int home_range(const ab_core *core) {
    return (int)(core - core->pool->cores) % core->pool->range_count;
}

// Returns a task, or -1. It does not matter if a later job has put back the same bounds meanwhile: then the
// task is that job's.
static int64_t take_task(range *from, bool at_front) {
    const uint64_t one_from_back = (uint64_t)1 << 32;
    // Relaxed: only a first guess.
    uint64_t bounds = atomic_load_explicit(&from->bounds, memory_order_relaxed);
    while ((uint32_t)bounds < bounds >> 32) {
        // Acquire pairs with `deal`, and shows the job and all that came before it.
        if (atomic_compare_exchange_weak_explicit(&from->bounds, &bounds,
                                                  at_front ? bounds + 1 : bounds - one_from_back,
                                                  memory_order_acquire, memory_order_relaxed))
            return at_front ? (uint32_t)bounds : (int64_t)(bounds >> 32) - 1;
    }
    return -1;
}

// Runs tasks of `owner`'s job on core `self` until none is left, or a launch wants the core.
static void work_on(ab_core *owner, ab_core *self) {
    int range_count = self->pool->range_count, home = home_range(self);
    unsigned done = 0;
    for (int i = 0; i < range_count; i++) {
        range *from = &owner->ranges[(home + i) % range_count];
        while (self == owner || !is_held(self)) {
            int64_t task = take_task(from, i == 0);
            if (task < 0)
                break;
            ab_race_acquire(&owner->job);
            owner->job.run(owner->job.context, owner->job.first_task + task, self->workspace);
            done++;
        }
    }
    if (done > 0)
        count_down(&owner->unfinished, done);
}

static void help(ab_core *self) {
    ab_pool *pool = self->pool;
    // Sequentially consistent, with `ab_core_acquire`: either this sees the core held, or its holder sees
    // this helping. The load also acquires the workspace from the last holder.
    atomic_fetch_add_explicit(&self->helping, 1, memory_order_seq_cst);
    if (!atomic_load_explicit(&self->held, memory_order_seq_cst)) {
        ab_race_acquire(&self->held);
        for (int i = 1, at = (int)(self - pool->cores); i < pool->core_count; i++) {
            ab_core *other = &pool->cores[(at + i) % pool->core_count];
            if (is_held(other))
                work_on(other, self);
        }
    }
    count_down(&self->helping, 1);
}

// Returns when a job later than number `seen` may have been posted. The operations on `asleep` and
// `jobs_posted` are sequentially consistent, with `post`: either this sees the job, or its poster sees this
// asleep.
static void wait_for_job(ab_core *self, unsigned seen) {
    atomic_uint *posted = &self->pool->jobs_posted;
    // Relaxed: the caller loads it again.
    for (spinner state = {0}; !is_held(self) && is_open(self) && spin(&state);)
        if (atomic_load_explicit(posted, memory_order_relaxed) != seen)
            return;
    atomic_store_explicit(&self->asleep, 1, memory_order_seq_cst);
    if (atomic_load_explicit(posted, memory_order_seq_cst) != seen)
        atomic_store_explicit(&self->asleep, 0, memory_order_seq_cst);
    while (atomic_load_explicit(&self->asleep, memory_order_seq_cst))
        ab_word_wait(&self->asleep, 1, AB_NEVER);
}

static void worker_main(void *argument) {
    ab_core *self = argument;
    for (;;) {
        // Acquire: the ranges of the jobs counted here are visible, and so is `closing`, which is then
        // relaxed.
        unsigned seen = atomic_load_explicit(&self->pool->jobs_posted, memory_order_acquire);
        if (atomic_load_explicit(&self->pool->closing, memory_order_relaxed))
            return;
        if (is_open(self))
            help(self);
        wait_for_job(self, seen);
    }
}

// If the system refuses to start a worker, the other threads take its range.
static void start_workers(ab_pool *pool) {
    // Relaxed: this only picks who does it.
    if (atomic_load_explicit(&pool->started, memory_order_relaxed) ||
        atomic_exchange_explicit(&pool->started, true, memory_order_relaxed))
        return;
    for (ab_core *core = pool->cores; core < pool->cores + pool->core_count; core++)
        core->has_worker = ab_spawn("abreast-cpu", worker_main, core, &core->worker) == AB_OK;
}

// The orderings on `asleep` and `jobs_posted` from here on are explained at `wait_for_job`.
static bool is_asleep(ab_core *core) {
    return atomic_load_explicit(&core->asleep, memory_order_seq_cst);
}

static void wake(ab_core *core) {
    if (atomic_exchange_explicit(&core->asleep, 0, memory_order_seq_cst))
        ab_word_wake_all(&core->asleep);
}

static void post(ab_pool *pool) {
    atomic_fetch_add_explicit(&pool->jobs_posted, 1, memory_order_seq_cst);
}

static bool can_help(ab_core *core) {
    if (is_held(core) || !is_open(core))
        return false;
    // Relaxed: a hint.
    return !is_asleep(core) ||
           ab_clock_now() - atomic_load_explicit(&core->released_at, memory_order_relaxed) >
               LINGER_NANOSECONDS;
}

double ab_core_share(const ab_core *core) {
    const ab_pool *pool = core->pool;
    int held = 1, usable = 1;
    for (const ab_core *other = pool->cores; other < pool->cores + pool->core_count; other++) {
        const bool is_taken = is_held(other);
        held += other != core && is_taken;
        usable += other != core && (is_taken || is_open(other));
    }
    return (double)usable / held;
}

// A bit for each range that would be worked on, for a job of `count` tasks.
static uint64_t choose_ranges(ab_core *self, int64_t count) {
    ab_pool *pool = self->pool;
    uint64_t chosen = (uint64_t)1 << home_range(self);
    for (int i = 0; i < pool->core_count && __builtin_popcountll(chosen) < count; i++)
        if (can_help(&pool->cores[i]))
            chosen |= (uint64_t)1 << home_range(&pool->cores[i]);
    return chosen;
}

static void deal(ab_core *self, uint64_t chosen, int64_t count) {
    // Relaxed: the stores below publish it.
    atomic_store_explicit(&self->unfinished, (unsigned)count, memory_order_relaxed);
    ab_race_release(&self->job);
    uint64_t hands = __builtin_popcountll(chosen), begin = 0;
    for (uint64_t hand = 1; hand <= hands; hand++, chosen &= chosen - 1) {
        uint64_t end = count * hand / hands;
        // Release: whoever takes a task sees the job, and the results of earlier ones.
        atomic_store_explicit(&self->ranges[__builtin_ctzll(chosen)].bounds, begin | end << 32,
                              memory_order_release);
        begin = end;
    }
}

static void share(ab_core *self, uint64_t chosen, int64_t count) {
    ab_pool *pool = self->pool;
    deal(self, chosen, count);
    post(pool);
    start_workers(pool);
    for (ab_core *core = pool->cores; core < pool->cores + pool->core_count; core++)
        if (chosen >> home_range(core) & 1 && !is_held(core) && is_asleep(core))
            wake(core);
    work_on(self, self);
    wait_for_zero(&self->unfinished);
}

int64_t ab_core_run_some(ab_core *core, ab_pool_task *run, const void *context, int64_t first, int64_t end) {
    uint64_t chosen = choose_ranges(core, end - first);
    if (!(chosen & (chosen - 1))) { // no helper is free now, but one may be by the next task
        run(context, first, core->workspace);
        return first + 1;
    }
    int64_t jobs = ab_ceil_div(end - first, (int64_t)MOST_TASKS_EACH * __builtin_popcountll(chosen));
    int64_t count = ab_ceil_div(end - first, jobs);
    core->job = (job){run, context, first};
    share(core, chosen, count);
    return first + count;
}

// Under the pool's lock.
static void claim_cores(ab_core *core, int64_t most_cores) {
    ab_pool *pool = core->pool;
    core->claim = most_cores > 0 ? (int)ab_min(most_cores, pool->core_count) : pool->core_count;
    pool->claimed_count += core->claim;
    int open_count = (int)ab_min(pool->claimed_count, pool->core_count);
    // Relaxed: see `is_open`. A needless store would take the line from every worker's cache.
    if (atomic_load_explicit(&pool->open_count, memory_order_relaxed) != open_count)
        atomic_store_explicit(&pool->open_count, open_count, memory_order_relaxed);
}

ab_core *ab_core_acquire(ab_pool *pool, int64_t most_cores) {
    ab_mutex_lock(&pool->lock);
    uint64_t ticket = pool->tickets_given++;
    while (ticket != pool->tickets_served || pool->held_count == pool->core_count)
        ab_cond_wait(&pool->turn, &pool->lock, AB_NEVER);
    pool->tickets_served++;
    if (++pool->held_count < pool->core_count)
        ab_cond_broadcast(&pool->turn);
    ab_core *core = pool->cores;
    while (is_held(core))
        core++;
    assert(core < pool->cores + pool->core_count);
    claim_cores(core, most_cores);
    // Sequentially consistent: see `help`.
    atomic_store_explicit(&core->held, true, memory_order_seq_cst);
    ab_mutex_unlock(&pool->lock);
    wait_for_zero(&core->helping);
    return core;
}

void ab_core_release(ab_core *core) {
    ab_pool *pool = core->pool;
    // Relaxed: a hint.
    atomic_store_explicit(&core->released_at, ab_clock_now(), memory_order_relaxed);
    ab_race_release(&core->held);
    ab_mutex_lock(&pool->lock);
    // Release hands the workspace to the worker; sequentially consistent like the other uses in `help`.
    atomic_store_explicit(&core->held, false, memory_order_seq_cst);
    assert(pool->held_count > 0);
    pool->held_count--;
    pool->claimed_count -= core->claim;
    ab_cond_broadcast(&pool->turn);
    ab_mutex_unlock(&pool->lock);
}

ab_core *ab_core_yield(ab_core *core) {
    ab_pool *pool = core->pool;
    ab_mutex_lock(&pool->lock);
    bool is_awaited = pool->tickets_given != pool->tickets_served;
    ab_mutex_unlock(&pool->lock);
    if (!is_awaited)
        return core;
    int claim = core->claim;
    ab_core_release(core);
    return ab_core_acquire(pool, claim);
}

ab_status ab_pool_create(int core_count, size_t workspace_bytes, ab_pool **pool) {
    size_t cores = core_count, range_count = ab_min(core_count, MOST_RANGES);
    workspace_bytes = ab_align(workspace_bytes, AB_CACHE_LINE);
    size_t bytes =
        sizeof(ab_pool) + cores * (sizeof(ab_core) + range_count * sizeof(range) + workspace_bytes);
    ab_pool *made = ab_fault_point() ? NULL : ab_pages_alloc(bytes);
    if (!made)
        return AB_FAIL_NO_MEMORY();
    made->cores = (ab_core *)(made + 1);
    made->core_count = core_count;
    made->range_count = (int)range_count;
    made->bytes = bytes;
    ab_mutex_init(&made->lock, AB_LOCK_BACKEND);
    ab_cond_init(&made->turn);
    range *ranges = (range *)(made->cores + cores);
    char *workspaces = (char *)(ranges + cores * range_count);
    for (size_t i = 0; i < cores; i++) {
        made->cores[i].pool = made;
        made->cores[i].ranges = ranges + i * range_count;
        made->cores[i].workspace = workspaces + i * workspace_bytes;
    }
    *pool = made;
    return AB_OK;
}

void ab_pool_destroy(ab_pool *pool) {
    // Relaxed: `post` publishes it.
    atomic_store_explicit(&pool->closing, true, memory_order_relaxed);
    post(pool);
    for (int i = 0; i < pool->core_count; i++)
        wake(&pool->cores[i]);
    for (int i = 0; i < pool->core_count; i++)
        if (pool->cores[i].has_worker)
            ab_thread_join(&pool->cores[i].worker);
    ab_cond_deinit(&pool->turn);
    ab_mutex_deinit(&pool->lock);
    ab_pages_free(pool, pool->bytes);
}
