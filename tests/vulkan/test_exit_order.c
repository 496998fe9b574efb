// The order of the exit hook and the handlers that a library registers while it is being loaded. Each case
// runs in a child, whose exit status says whether the hook came first.
#include "testing.h"

#include <dlfcn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/exit.h"

enum { HOOK_FIRST = 10, HANDLER_FIRST, NO_HANDLER };

static bool watched, hook_has_run; // a child has one thread

static bool is_watched(void) {
    return watched;
}

static void note_hook(void *unused) {
    (void)unused;
    hook_has_run = true;
}

static void report_order(void) {
    _exit(hook_has_run ? HOOK_FIRST : HANDLER_FIRST);
}

static void *load(bool on_watched_thread) {
    static const ab_early_exit_hook hook = {note_hook, is_watched};
    ab_before_exit_handlers_of("a_symbol_that_no_library_exports", &hook);
    watched = on_watched_thread;
    void *library = dlopen(LIBRARY_PATH, RTLD_NOW);
    watched = false;
    *(void (**)(void))dlsym(library, "on_handler") = report_order;
    return library;
}

static int order_after(bool on_watched_thread, bool exits) {
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        dlclose(load(on_watched_thread));
        if (exits)
            exit(NO_HANDLER); // NOLINT(concurrency-mt-unsafe): a child has one thread
        _exit(NO_HANDLER);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status);
}

static void the_hook_precedes_a_handler_from_a_watched_threads_load(void **state) {
    (void)state;
    assert_int_equal(order_after(true, true), HOOK_FIRST);
}

static void closing_such_a_library_runs_neither(void **state) {
    (void)state;
    assert_int_equal(order_after(true, false), NO_HANDLER);
}

static void another_threads_library_is_unloaded_as_ever(void **state) {
    (void)state;
    assert_int_equal(order_after(false, false), HANDLER_FIRST);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_hook_precedes_a_handler_from_a_watched_threads_load),
        cmocka_unit_test(closing_such_a_library_runs_neither),
        cmocka_unit_test(another_threads_library_is_unloaded_as_ever),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
