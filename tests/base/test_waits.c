// Waits on words and conditions. It is built once with each file of src/os/waits.
#define _GNU_SOURCE
#include "testing.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"

// A lost wake-up hangs, and this ends that.
enum { PATIENCE_SECONDS = 60 };

static void await_value(atomic_uint *word, unsigned value) {
    for (unsigned seen; (seen = atomic_load_explicit(word, memory_order_acquire)) != value;)
        ab_word_wait(word, seen, AB_NEVER);
}

static void announce(atomic_uint *word, unsigned value) {
    atomic_store_explicit(word, value, memory_order_release); // pairs with `await_value`
    ab_word_wake_all(word);
}

static void a_word_wait_ends_at_its_deadline(void **state) {
    (void)state;
    atomic_uint word = 0;
    ab_time deadline = ab_clock_after(AB_MILLISECONDS(5));
    int wakings = 0;
    while (ab_word_wait(&word, 0, deadline))
        wakings++;
    assert_true(ab_clock_now() >= deadline);
    assert_in_range(wakings, 0, 3); // it slept
    assert_false(ab_word_wait(&word, 0, 0));
    assert_false(ab_word_wait(&word, 0, INT64_MIN));
    assert_true(ab_word_wait(&word, 1, AB_NEVER));
    assert_true(ab_clock_after(AB_FOREVER) == AB_NEVER);
}

static void a_condition_wait_ends_at_its_deadline(void **state) {
    (void)state;
    ab_mutex lock = AB_MUTEX_INIT(AB_LOCK_LEAF);
    ab_cond never;
    ab_cond_init(&never);
    ab_mutex_lock(&lock);
    ab_time deadline = ab_clock_after(AB_MILLISECONDS(5));
    int wakings = 0;
    while (ab_cond_wait(&never, &lock, deadline))
        wakings++;
    assert_true(ab_clock_now() >= deadline);
    assert_in_range(wakings, 0, 3);
    assert_false(ab_cond_wait(&never, &lock, 0));
    ab_mutex_unlock(&lock);
    ab_cond_deinit(&never);
}

typedef struct sleeper {
    atomic_uint *word;
    ab_time deadline;
    bool timed_out;
    ab_thread thread;
} sleeper;

static void sleep_while_zero(void *argument) {
    sleeper *self = argument;
    while (atomic_load_explicit(self->word, memory_order_acquire) == 0) // pairs with `announce`
        self->timed_out |= !ab_word_wait(self->word, 0, self->deadline);
}

// More words than the portable form has rooms, so that some share one.
static void every_waiter_of_every_word_is_woken(void **state) {
    (void)state;
    enum { WORDS = 260, SLEEPERS = WORDS + 20 };
    static atomic_uint words[WORDS];
    static sleeper sleepers[SLEEPERS];
    for (int i = 0; i < SLEEPERS; i++) {
        sleepers[i] = (sleeper){.word = &words[i < WORDS ? i : 0], .deadline = AB_NEVER - i % 2};
        assert_ok(ab_spawn("sleeper", sleep_while_zero, &sleepers[i], &sleepers[i].thread));
    }
    ab_clock_sleep(AB_MILLISECONDS(5));
    for (int i = 0; i < WORDS; i++)
        announce(&words[i], 1);
    for (int i = 0; i < SLEEPERS; i++) {
        ab_thread_join(&sleepers[i].thread);
        assert_false(sleepers[i].timed_out);
    }
}

enum { STROKES = 4000 };

static void play(atomic_uint *ball, unsigned first) {
    for (unsigned stroke = first; stroke < STROKES; stroke += 2) {
        await_value(ball, stroke);
        announce(ball, stroke + 1);
    }
}

static void return_the_ball(void *ball) {
    play(ball, 1);
}

static void no_wake_is_lost_between_looking_and_sleeping(void **state) {
    (void)state;
    atomic_uint ball = 0;
    ab_thread partner;
    assert_ok(ab_spawn("partner", return_the_ball, &ball, &partner));
    play(&ball, 0);
    ab_thread_join(&partner);
    assert_int_equal(atomic_load_explicit(&ball, memory_order_relaxed), STROKES); // ordered by the join
}

static void waking_does_not_touch_the_word(void **state) {
    (void)state;
    atomic_uint *forbidden = mmap(NULL, sizeof *forbidden, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(forbidden != MAP_FAILED);
    ab_word_wake_all(forbidden); // a touch would be a fault, which cmocka reports
    assert_int_equal(munmap(forbidden, sizeof *forbidden), 0);
}

static void wake_while_zero(void *word) {
    while (atomic_load_explicit((atomic_uint *)word, memory_order_relaxed) == 0) // relaxed: only a flag
        ab_word_wake_all(word);
}

static bool child_can_wait_on(atomic_uint *word) {
    pid_t child = fork();
    if (child == 0) {
        alarm(PATIENCE_SECONDS / 6);
        ab_word_wake_all(word);
        bool woken = ab_word_wait(word, 0, ab_clock_after(1000));
        ab_word_wake_all(word);
        _exit(woken);
    }
    int status;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

static void a_child_inherits_no_waiter_and_no_lock(void **state) {
    (void)state;
    atomic_uint word = 0;
    sleeper parents = {.word = &word, .deadline = AB_NEVER};
    ab_thread waker;
    assert_ok(ab_spawn("sleeper", sleep_while_zero, &parents, &parents.thread));
    assert_ok(ab_spawn("waker", wake_while_zero, &word, &waker));
    bool can = true;
    for (int i = 0; can && i < 30; i++)
        can = child_can_wait_on(&word);
    announce(&word, 1);
    ab_thread_join(&waker);
    ab_thread_join(&parents.thread);
    assert_true(can);
}

typedef struct cancelled {
    atomic_uint word;
    bool returned;
} cancelled;

static void *wait_with_cancel_pending(void *argument) {
    cancelled *self = argument;
    pthread_cancel(pthread_self());
    ab_word_wait(&self->word, 0, ab_clock_after(AB_MILLISECONDS(1)));
    ab_thread_defer_cancel();
    self->returned = true;
    return NULL;
}

static void a_word_wait_is_no_cancellation_point(void **state) {
    (void)state;
    cancelled victim = {0};
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, wait_with_cancel_pending, &victim), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_true(victim.returned);
}

int main(void) {
    alarm(PATIENCE_SECONDS);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_word_wait_ends_at_its_deadline),
        cmocka_unit_test(a_condition_wait_ends_at_its_deadline),
        cmocka_unit_test(no_wake_is_lost_between_looking_and_sleeping),
        cmocka_unit_test(waking_does_not_touch_the_word),
        cmocka_unit_test(a_child_inherits_no_waiter_and_no_lock),
        cmocka_unit_test(a_word_wait_is_no_cancellation_point),
        cmocka_unit_test(every_waiter_of_every_word_is_woken),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
