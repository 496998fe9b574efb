#include "check/child.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check/worker.h"
#include "common/clock.h"
#include "common/console.h"
#include "common/own_path.h"

extern char **environ;

enum { MILLISECONDS = 1000, EXIT_POLL_MILLISECONDS = 5 };

// Returns an error number. What a driver prints goes to standard error, and so stays out of the report.
static int spawn(char *const *line, const int ends[2], pid_t *id) {
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions);
    if (error)
        return error;
    error = posix_spawn_file_actions_addclose(&actions, ends[0]);
    if (!error)
        error = posix_spawn_file_actions_adddup2(&actions, ends[1], CLI_RESULTS_DESCRIPTOR);
    if (!error)
        error = posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    if (!error)
        error = posix_spawn(id, line[0], &actions, NULL, line, environ);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

// The command is run anew, and not just forked, because Metal does not work in a forked child.
bool ab_cli_child_start(cli_child *child, const char *device_name, int first, int seconds) {
    char path[PATH_MAX], number[16];
    if (!ab_cli_own_path(path, sizeof path))
        return AB_CLI_FAIL("the command cannot find its own file; on Linux, mount /proc");
    snprintf(number, sizeof number, "%d", first);
    int ends[2];
    if (pipe(ends) != 0) {
        ab_cli_system_error("make", "a pipe");
        return false;
    }
    signal(SIGCHLD, SIG_DFL); // if it was inherited as ignored, the worker's status would be lost
    pid_t id = 0;
    int error = spawn((char *[]){path, "doctor", "--check", (char *)device_name, "--worker", number, NULL},
                      ends, &id);
    close(ends[1]);
    if (error) {
        close(ends[0]);
        errno = error;
        ab_cli_system_error("run", path);
        return false;
    }
    *child = (cli_child){id, ends[0], seconds};
    return true;
}

static void forget(cli_child *child) {
    close(child->results);
    child->id = 0;
}

// A process that is stuck in a driver's ioctl may outlast SIGKILL, so this does not wait for it.
static cli_result abandon(cli_child *child) {
    kill(child->id, SIGKILL);
    forget(child);
    cli_result result = {0};
    ab_cli_conclude(&result, CLI_HUNG, "it did not end within %d s", child->seconds);
    return result;
}

cli_result ab_cli_child_finish(cli_child *child) {
    int64_t deadline = ab_cli_now() + child->seconds * AB_CLI_SECOND;
    int status = 0;
    while (waitpid(child->id, &status, WNOHANG) != child->id) {
        if (ab_cli_now() > deadline)
            return abandon(child);
        poll(NULL, 0, EXIT_POLL_MILLISECONDS);
    }
    forget(child);
    cli_result result = {0};
    int number = WTERMSIG(status);
    if (WIFSIGNALED(status)) // NOLINTNEXTLINE(concurrency-mt-unsafe): the supervisor has one thread
        ab_cli_conclude(&result, CLI_CRASHED, "signal %d (%s)", number, strsignal(number));
    else if (WEXITSTATUS(status) != 0)
        ab_cli_conclude(&result, CLI_CRASHED, "the process exited with status %d", WEXITSTATUS(status));
    return result;
}

cli_result ab_cli_child_receive(cli_child *child) {
    int ready;
    do {
        ready =
            poll(&(struct pollfd){.fd = child->results, .events = POLLIN}, 1, child->seconds * MILLISECONDS);
    } while (ready < 0 && errno == EINTR);
    if (ready == 0)
        return abandon(child);
    cli_result result;
    if (read(child->results, &result, sizeof result) == (ssize_t)sizeof result &&
        (unsigned)result.outcome <= CLI_FAILED) {
        result.note[sizeof result.note - 1] = '\0';
        return result;
    }
    result = ab_cli_child_finish(child);
    if (result.outcome == CLI_PASSED)
        ab_cli_conclude(&result, CLI_CRASHED, "the process exited before the check was done");
    return result;
}
