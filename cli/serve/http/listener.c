#define _GNU_SOURCE
#include "serve/http/listener.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/console.h"
#include "serve/http/address.h"
#include "serve/http/loop.h"
#include "serve/support/log.h"
#include "serve/support/signals.h"

// With two loops or more, one large body does not hold up everybody.
enum { MIN_LOOPS = 2, MAX_LOOPS = 16 };
enum { OTHER_DESCRIPTORS = 256 };                // the loops' and the drivers'
enum { SHORT_WAIT = 10, UPKEEP_INTERVAL = 250 }; // milliseconds

// After --drain-timeout, how long cancelled requests and their replies may take.
#define TIME_TO_CANCEL (2 * AB_CLI_SECOND)

typedef struct serve_listener {
    serve_server *server;
    int socket, stops;
    serve_loop *loops[MAX_LOOPS];
    int loop_count, next_loop;
    int64_t next_upkeep;
    bool *is_lost; // for each single device: whether the log has told of its loss
} serve_listener;

// Returns whether a signal to stop came. `socket` may be -1.
static bool await(const serve_listener *listener, int socket, int milliseconds) {
    struct pollfd watched[] = {{.fd = listener->stops, .events = POLLIN}, {.fd = socket, .events = POLLIN}};
    poll(watched, 2, milliseconds);
    return eventfd_read(listener->stops, &(eventfd_t){0}) == 0;
}

// Raises the limit on open files to fit --max-connections, or else lowers that option. Connections past the
// process's limit would get silence, rather than a refusal.
static void fit_descriptors(cli_serve_options *options) {
    const rlim_t others = SERVE_MAX_SURPLUS + OTHER_DESCRIPTORS;
    rlim_t wanted = (rlim_t)options->max_connections + others;
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= wanted)
        return;
    limit.rlim_cur = wanted < limit.rlim_max ? wanted : limit.rlim_max;
    if (setrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur == wanted)
        return;
    options->max_connections = limit.rlim_cur > others ? (int)(limit.rlim_cur - others) : 1;
    ab_cli_note("warning: the limit on open files allows only %d connections", options->max_connections);
}

static bool start_loops(serve_listener *listener) {
    cpu_set_t cores;
    int count = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : MAX_LOOPS;
    listener->loop_count = count < MIN_LOOPS ? MIN_LOOPS : count > MAX_LOOPS ? MAX_LOOPS : count;
    for (int i = 0; i < listener->loop_count; i++) {
        listener->loops[i] = ab_serve_loop_start(listener->server);
        if (!listener->loops[i])
            return false;
    }
    return true;
}

// Accepts one connection. On false, errno is EAGAIN if no client was waiting, and anything else if there is
// no room for now.
static bool accept_one(serve_listener *listener) {
    struct sockaddr_storage client;
    errno = EMFILE;
    int socket = ab_serve_has_room(listener->server) ? accept4(listener->socket, (struct sockaddr *)&client,
                                                               &(socklen_t){sizeof client}, SOCK_CLOEXEC)
                                                     : -1;
    if (socket < 0)
        return errno == ECONNABORTED;
    serve_connection *connection = ab_serve_connection_create(listener->server, socket);
    if (!connection) {
        close(socket);
        return false;
    }
    connection->client = client;
    ab_serve_loop_give(listener->loops[listener->next_loop], connection);
    listener->next_loop = (listener->next_loop + 1) % listener->loop_count;
    return true;
}

static void check_devices(const serve_listener *listener) {
    ab_device *device;
    for (size_t i = 0; (device = ab_serve_single_device(&listener->server->placements, i)); i++) {
        if (listener->is_lost[i] || ab_device_health(device) == AB_OK)
            continue;
        listener->is_lost[i] = true;
        ab_serve_log("device", json_pack("{ss,ss,so}", "device", ab_device_name(device), "message",
                                         "the device is lost until the server is restarted", "error",
                                         ab_serve_text(ab_error_message())));
    }
}

static void keep_up(serve_listener *listener) {
    int64_t now = ab_cli_now();
    if (now < listener->next_upkeep)
        return;
    listener->next_upkeep = now + AB_MILLISECONDS(UPKEEP_INTERVAL);
    check_devices(listener);
    ab_serve_expire_sequences(&listener->server->sequences);
}

static void accept_until_signalled(serve_listener *listener) {
    bool is_blocked = false;
    while (!(is_blocked ? await(listener, -1, SHORT_WAIT)
                        : await(listener, listener->socket, UPKEEP_INTERVAL))) {
        is_blocked = !accept_one(listener) && errno != EAGAIN;
        keep_up(listener);
    }
}

static int count_connections(const serve_server *server) {
    return atomic_load_explicit(&server->connections, memory_order_relaxed) +
           atomic_load_explicit(&server->surplus_connections, memory_order_relaxed);
}

// Clients in the kernel's backlog are connected already, and may have sent a request, so they are accepted
// too.
static void stop_accepting(serve_listener *listener) {
    atomic_store_explicit(&listener->server->draining, true, memory_order_relaxed);
    for (int i = 0; i < SERVE_BACKLOG && accept_one(listener); i++) {
    }
}

static void log_drain(const serve_server *server, const char *key, const char *text) {
    ab_serve_log("drain", json_pack("{si,ss}", "connections", count_connections(server), key, text));
}

static bool is_busy(const serve_server *server) {
    return count_connections(server) > 0 || ab_serve_is_reloading(&server->loader);
}

// Ends the process, and all its running requests with it. It calls nothing in the library first, since the
// reason may be a device that hangs.
static _Noreturn void give_up(const serve_server *server) {
    log_drain(server, "error", "stopped before all requests had ended");
    ab_serve_log_flush();
    _Exit(EXIT_FAILURE);
}

static bool await_idleness(const serve_listener *listener, int64_t span) {
    for (int64_t deadline = ab_cli_now() + span; is_busy(listener->server) && ab_cli_now() < deadline;) {
        if (await(listener, -1, SHORT_WAIT))
            give_up(listener->server);
    }
    return !is_busy(listener->server);
}

// Returns whether the open connections finished in time.
static bool drain(const serve_listener *listener) {
    serve_server *server = listener->server;
    log_drain(server, "message", "draining; a second signal ends the server at once");
    if (await_idleness(listener, server->options.drain_seconds * AB_CLI_SECOND))
        return true;
    log_drain(server, "error", "--drain-timeout has passed, so what is left is cancelled");
    atomic_store_explicit(&server->overdue, true, memory_order_relaxed);
    if (!await_idleness(listener, TIME_TO_CANCEL))
        give_up(server);
    return false;
}

static bool start(serve_listener *listener) {
    size_t devices = 0;
    while (ab_serve_single_device(&listener->server->placements, devices))
        devices++;
    listener->is_lost = ab_cli_allocate(devices, sizeof(bool));
    listener->stops = ab_serve_catch_stops();
    fit_descriptors(&listener->server->options);
    return listener->is_lost && listener->stops >= 0 && start_loops(listener) &&
           ab_serve_listen(listener->socket, listener->server->token.size > 0);
}

bool ab_serve_until_signalled(serve_server *server, int socket) {
    serve_listener listener = {.server = server, .socket = socket};
    bool started = start(&listener);
    if (started) {
        accept_until_signalled(&listener);
        stop_accepting(&listener);
    }
    close(socket);
    bool drained = started && drain(&listener);
    for (int i = 0; i < listener.loop_count; i++)
        ab_serve_loop_stop(listener.loops[i]);
    if (started)
        check_devices(&listener);
    free(listener.is_lost);
    return drained && ab_serve_health(&server->placements) == AB_OK;
}
