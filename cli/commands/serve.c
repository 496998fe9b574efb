// abreast serve: replaces the process with abreast-serve, a separate program that lies beside the command.
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "commands/commands.h"
#include "common/console.h"
#include "common/own_path.h"

extern char **environ;

enum { LOADER_FAILURE = 127 };

// Returns whether the dynamic loader fails to start the server. This is tried in a child process, because
// after `exec` the command could no longer say what to install.
static bool lacks_libraries(char *path) {
    posix_spawn_file_actions_t quiet;
    if (posix_spawn_file_actions_init(&quiet) != 0)
        return false;
    pid_t child;
    int status;
    bool ran = posix_spawn_file_actions_addopen(&quiet, STDOUT_FILENO, "/dev/null", O_WRONLY, 0) == 0 &&
               posix_spawn(&child, path, &quiet, NULL, (char *[]){path, "--help", NULL}, environ) == 0 &&
               waitpid(child, &status, 0) == child;
    posix_spawn_file_actions_destroy(&quiet);
    return ran && WIFEXITED(status) && WEXITSTATUS(status) == LOADER_FAILURE;
}

// Returns NULL, having filled `path`, or else why there is no server to start.
static const char *find_server(char path[static PATH_MAX]) {
    static const char name[] = "/abreast-serve";
    if (!ab_cli_own_path(path, PATH_MAX - sizeof name))
        return "the server cannot be found, since /proc/self/exe cannot be read: mount /proc";
    memcpy(strrchr(path, '/'), name, sizeof name);
    if (access(path, F_OK) != 0)
        return "this build has no server: install libmicrohttpd-dev and libjansson-dev (those are Debian's "
               "names), then build or install Abreast again";
    if (lacks_libraries(path))
        return "the server cannot load its libraries: install libmicrohttpd12 and libjansson4 (those are "
               "Debian's names)";
    return NULL;
}

const char *ab_cli_server_fault(void) {
    char path[PATH_MAX];
    return find_server(path);
}

bool ab_cli_serve(char *const *arguments) {
    char path[PATH_MAX];
    const char *fault = find_server(path);
    if (fault)
        return AB_CLI_FAIL("%s", fault);
    size_t count = 0;
    while (arguments[count])
        count++;
    char **line = ab_cli_allocate(count + 2, sizeof *line);
    if (!line)
        return false;
    line[0] = path;
    memcpy(line + 1, arguments, count * sizeof *line);
    execv(path, line);
    ab_cli_system_error("run", path);
    free(line);
    return false;
}
