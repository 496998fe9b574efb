// Each scope is an autorelease pool on macOS. Here a stand-in takes the place of Objective-C's runtime.
#include "device/support.h"

#include "base/alloc.h"
#include "base/scope.h"
#include "engine/models.h"
#include "os/autorelease.h"

enum { DEEPEST = 8 };

static _Thread_local int depth;
static _Thread_local char pools[DEEPEST]; // a pool is the address of its level
static atomic_int open_pools;             // of all threads; relaxed: it is polled, and carries no data

static void *push_pool(void) {
    CHECK(depth < DEEPEST);
    atomic_fetch_add_explicit(&open_pools, 1, memory_order_relaxed);
    return &pools[depth++];
}

// Only the newest, and only on its own thread.
static void pop_pool(void *pool) {
    CHECK(depth > 0 && pool == &pools[--depth]);
    atomic_fetch_sub_explicit(&open_pools, 1, memory_order_relaxed);
}

static int check_no_pool_left(void **state) {
    (void)state;
    EVENTUALLY(atomic_load_explicit(&open_pools, memory_order_relaxed) == 0);
    return 0;
}

static ab_scope begin(void) {
    ab_scope scope;
    CHECK_OK(ab_scope_begin(&scope));
    return scope;
}

// Relaxed: the number is all that it carries.
static void note_depth(void *noted) {
    atomic_store_explicit((atomic_int *)noted, depth, memory_order_relaxed);
}

static int noted_depth(atomic_int *noted) {
    EVENTUALLY(atomic_load_explicit(noted, memory_order_relaxed) >= 0);
    return atomic_load_explicit(noted, memory_order_relaxed);
}

static void pools_nest_as_scopes_do_and_outlast_their_releases(void **state) {
    (void)state;
    atomic_int in_release = -1;
    ab_scope outer = begin();
    ab_scope_frame own;
    ab_scope_push(&own);
    ab_scope inner = begin();
    assert_int_equal(depth, 3);
    assert_ok(ab_scope_add(note_depth, &in_release));
    assert_ok(ab_scope_end(inner));
    assert_int_equal(noted_depth(&in_release), 3);
    assert_int_equal(depth, 2);
    ab_scope_pop(&own);
    assert_int_equal(depth, 1);
    assert_ok(ab_scope_end(outer));
}

static void a_scope_that_fails_to_begin_has_no_pool(void **state) {
    (void)state;
    ab_scope scope;
    ab_fault_arm(1, true);
    assert_int_equal(ab_scope_begin(&scope), AB_OUT_OF_MEMORY);
    ab_fault_arm(0, false);
    assert_int_equal(depth, 0);
    assert_ok(ab_scope_end(scope));
}

static void end_in_vain(void *scope) {
    CHECK(ab_scope_end(*(ab_scope *)scope) == AB_INVALID_ARGUMENT);
}

static void end_from_afar(int index, void *scope) {
    (void)index;
    end_in_vain(scope);
}

static void misuse_pops_each_pool_once_and_in_order(void **state) {
    (void)state;
    ab_scope outer = begin(), forgotten = begin();
    begin();
    run_threads(1, end_from_afar, &outer);
    assert_int_equal(depth, 3);
    assert_fails(ab_scope_end(outer), AB_INVALID_ARGUMENT, "unbalanced");
    assert_int_equal(depth, 0);
    assert_fails(ab_scope_end(forgotten), AB_INVALID_ARGUMENT, "ended already");
}

static void leave_open(void *scope) {
    *(ab_scope *)scope = begin();
}

static void a_release_cannot_put_pools_out_of_order(void **state) {
    (void)state;
    ab_scope outer = begin(), inner = begin(), left_open;
    assert_ok(ab_scope_add(leave_open, &left_open));
    assert_ok(ab_scope_add(end_in_vain, &outer));
    assert_ok(ab_scope_add(end_in_vain, &inner));
    assert_ok(ab_scope_end(inner));
    assert_int_equal(depth, 1);
    assert_fails(ab_scope_end(left_open), AB_INVALID_ARGUMENT, "ended already");
    assert_ok(ab_scope_end(outer));
}

// Each piece of user code below also forgets a scope.
static void note_and_forget(void *noted) {
    note_depth(noted);
    begin();
}

static void on_stream(ab_status status, void *noted) {
    CHECK_OK(status);
    note_and_forget(noted);
}

static void a_stream_callback_has_a_pool(void **state) {
    (void)state;
    atomic_int first = -1, second = -1;
    ab_device *device = open_real(DEFAULTS);
    ab_stream stream;
    assert_ok(ab_stream_default(device, &stream));
    assert_ok(ab_stream_add_callback(stream, on_stream, &first));
    assert_ok(ab_stream_add_callback(stream, on_stream, &second));
    assert_int_equal(noted_depth(&first), 1);
    assert_int_equal(noted_depth(&second), 1);
    check_no_pool_left(NULL); // while its thread lives
    assert_ok(ab_device_close(device, LONG_WAIT));
}

typedef struct depths {
    atomic_int in_function, in_callback, in_release;
} depths;

static bool on_batch(void *seen, ab_tensor *const *inputs, ab_tensor *const *outputs, char *message,
                     size_t size) {
    (void)inputs, (void)outputs, (void)message, (void)size;
    note_and_forget(&((depths *)seen)->in_function);
    return true;
}

static void on_future(ab_future *future, void *seen) {
    (void)future;
    note_and_forget(&((depths *)seen)->in_callback);
}

static void on_release(void *seen) {
    note_and_forget(&((depths *)seen)->in_release);
}

static void a_batch_function_its_release_and_a_futures_callback_have_pools(void **state) {
    (void)state;
    static const ab_port port = {"x", AB_FLOAT32, 1, {-1}, {"batch"}, 0};
    depths seen = {-1, -1, -1};
    ab_function function = {sizeof function, on_batch, &seen, on_release, &port, &port, 1, 1, 0};
    ab_submit_options options = {.size = sizeof options, .callback = on_future, .context = &seen};
    ab_model *model;
    ab_future *future;
    assert_ok(ab_model_from_function(&function, NULL, &model));
    ab_tensor *x = make_input(model, 1, 0, 0);
    assert_ok(submit_x(model, x, &options, &future));
    assert_int_equal(noted_depth(&seen.in_function), 1);
    assert_int_equal(noted_depth(&seen.in_callback), 1);
    check_no_pool_left(NULL); // while their threads live
    ab_future_release(future);
    ab_tensor_release(x);
    ab_model_release(model);
    assert_int_equal(noted_depth(&seen.in_release), 1);
}

static void work_and_exit(int index, void *device) {
    ab_model *model = load_model(device, GELU, NULL);
    ab_tensor *x = make_input(model, 1, 0, (uint64_t)index), *y = NULL;
    ab_stream leased;
    ab_scope scope = begin();
    CHECK_OK(ab_stream_current(device, LONG_WAIT, &leased));
    CHECK_OK(run_x(model, x, &y));
    CHECK_OK(ab_scope_end(scope));
    release_tensors(x, y);
    ab_model_release(model);
    CHECK(depth == 0);
}

static void no_pool_waits_for_a_threads_exit(void **state) {
    (void)state;
    ab_device *device = open_real(DEFAULTS);
    run_threads(4, work_and_exit, device);
    assert_ok(ab_device_close(device, LONG_WAIT));
}

#define PAIRED_TEST(test) cmocka_unit_test_teardown(test, check_no_pool_left)

int main(void) {
    ab_autorelease = (ab_autorelease_calls){push_pool, pop_pool};
    const struct CMUnitTest tests[] = {
        PAIRED_TEST(pools_nest_as_scopes_do_and_outlast_their_releases),
        PAIRED_TEST(a_scope_that_fails_to_begin_has_no_pool),
        PAIRED_TEST(misuse_pops_each_pool_once_and_in_order),
        PAIRED_TEST(a_release_cannot_put_pools_out_of_order),
        PAIRED_TEST(a_stream_callback_has_a_pool),
        PAIRED_TEST(a_batch_function_its_release_and_a_futures_callback_have_pools),
        PAIRED_TEST(no_pool_waits_for_a_threads_exit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
