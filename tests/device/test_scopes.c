// Release scopes and the object tracker.
#include "device/support.h"

static char released[16];

static void note_release(void *letter) {
    released[strlen(released)] = *(const char *)letter;
}

static ab_scope begin_with(const char *letters) {
    ab_scope scope;
    CHECK_OK(ab_scope_begin(&scope));
    for (; *letters; letters++)
        CHECK_OK(ab_scope_add(note_release, (void *)letters));
    return scope;
}

static void check_released(const char *letters) {
    assert_string_equal(released, letters);
    memset(released, 0, sizeof(released));
}

static void check_reported(size_t count, const char *text) {
    char report[4096];
    assert_int_equal(ab_tracker_report(report, sizeof(report)), count);
    require(strstr(report, text), "\"%s\" lacks \"%s\"", report, text);
    ab_tracker_enable(true); // forgets the misuses
}

static void scopes_release_the_newest_first(void **state) {
    (void)state;
    ab_scope outer = begin_with("ab"), inner = begin_with("cd");
    assert_ok(ab_scope_end(inner));
    check_released("dc");
    assert_ok(ab_scope_add(note_release, "e"));
    assert_ok(ab_scope_end(outer));
    check_released("eba");
}

static void what_is_retained_outlives_the_scope(void **state) {
    (void)state;
    ab_scope scope = begin_with("");
    ab_tensor *kept = make_vector(NULL, AB_MEMORY_HOST, 4, 1);
    assert_ok(ab_scope_add_tensor(kept));
    assert_ok(ab_scope_add_tensor(make_vector(NULL, AB_MEMORY_HOST, 4, 2)));
    ab_tensor_retain(kept);
    assert_ok(ab_scope_end(scope));
    check_reported(1, "alive: 1 x tensor");
    assert_true(holds(kept, 1));
    ab_tensor_release(kept);
}

static void end_from_afar(int index, void *scope) {
    (void)index;
    CHECK(ab_scope_end(*(ab_scope *)scope) == AB_INVALID_ARGUMENT);
}

static void misuse_is_refused_and_reported(void **state) {
    (void)state;
    assert_fails(ab_scope_add(note_release, "x"), AB_INVALID_ARGUMENT, "no scope is open");
    check_reported(1, "misuse: 1 x temporary with no scope");

    ab_scope outer = begin_with("a"), inner = begin_with("b");
    run_threads(1, end_from_afar, &outer);
    check_released("");
    check_reported(3, "alive: 2 x scope");
    assert_fails(ab_scope_end(outer), AB_INVALID_ARGUMENT, "unbalanced");
    check_released("ba");
    check_reported(1, "scope that was not ended");
    assert_fails(ab_scope_end(inner), AB_INVALID_ARGUMENT, "ended already");
    check_reported(1, "scope that was not open");
}

static void add_from_a_release(void *unused) {
    (void)unused;
    CHECK_OK(ab_scope_add(note_release, "a"));
}

static void what_a_release_adds_goes_to_the_scope_around(void **state) {
    (void)state;
    ab_scope outer = begin_with(""), inner = begin_with("");
    assert_ok(ab_scope_add(add_from_a_release, NULL));
    assert_ok(ab_scope_end(inner));
    check_released("");
    assert_ok(ab_scope_end(outer));
    check_released("a");
}

static void forget_a_scope(ab_status status, void *context) {
    (void)status, (void)context;
    CHECK_OK(ab_scope_add(note_release, "a"));
    begin_with("b");
}

static void a_callback_has_a_scope_of_its_own(void **state) {
    (void)state;
    ab_device *device = open_real(DEFAULTS);
    ab_stream stream;
    assert_ok(ab_stream_default(device, &stream));
    assert_ok(ab_stream_add_callback(stream, forget_a_scope, NULL));
    assert_ok(ab_device_close(device, LONG_WAIT));
    check_released("ba");
    check_reported(1, "scope that was not ended");
}

static void live_objects_are_listed_by_type_and_site(void **state) {
    (void)state;
    ab_device *device = open_real(DEFAULTS);
    ab_stream stream = acquire(device);
    ab_event *event;
    ab_block block;
    assert_ok(ab_event_record(stream, false, &event));
    assert_ok(ab_block_alloc(stream, AB_MEMORY_PINNED, 1, &block));
    ab_tracker_enable(false);
    ab_tensor *untracked = make_vector(NULL, AB_MEMORY_HOST, 1, 0);
    ab_tracker_enable(true);

    const char *lines[] = {"1 x device, from ", "1 x stream", "1 x event", "1 x block", "test_scopes+0x"};
    for (size_t i = 0; i < AB_COUNT_OF(lines); i++)
        check_reported(4, lines[i]);
    char cut[8];
    assert_int_equal(ab_tracker_report(cut, sizeof(cut)), 4);
    assert_string_equal(cut, "alive: ");

    ab_tensor_release(untracked);
    ab_event_release(event);
    assert_ok(ab_block_free(block));
    assert_ok(ab_stream_release(stream));
    ab_device_release(device);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        LEAKLESS_TEST(scopes_release_the_newest_first),
        LEAKLESS_TEST(what_is_retained_outlives_the_scope),
        LEAKLESS_TEST(misuse_is_refused_and_reported),
        LEAKLESS_TEST(what_a_release_adds_goes_to_the_scope_around),
        LEAKLESS_TEST(a_callback_has_a_scope_of_its_own),
        LEAKLESS_TEST(live_objects_are_listed_by_type_and_site),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
