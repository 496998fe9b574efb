// libmicrohttpd runs inside this loop's own epoll. That also watches every socket for its client's leaving,
// which libmicrohttpd does not do for a suspended connection.
#include "serve/http/loop.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "common/console.h"
#include "serve/http/exchange.h"

enum { MAX_EVENTS = 128, SWEEP_MILLISECONDS = 100 };

#define LINGER_TIME (5 * AB_CLI_SECOND)
// How long a connection that is being closed may still receive bytes that are on their way. This applies once
// its client has left, and during a drain.
#define LAST_CHANCE (AB_CLI_SECOND / 2)

// All but `mailbox` is the thread's own, while it runs.
struct serve_loop {
    serve_server *server;
    serve_mailbox mailbox;
    pthread_t thread;
    int epoll; // an event's pointer is a connection, `mailbox` or `daemon`
    struct MHD_Daemon *daemon;
    serve_connection *connections;
    serve_connection *arriving; // the one being added, until libmicrohttpd reports it as started
    int64_t next_sweep;
};

static bool watch(const serve_loop *loop, int descriptor, uint32_t events, void *subject) {
    struct epoll_event event = {events, {.ptr = subject}};
    return epoll_ctl(loop->epoll, EPOLL_CTL_ADD, descriptor, &event) == 0;
}

static void enlist(serve_loop *loop, serve_connection *connection) {
    connection->next = loop->connections;
    if (connection->next)
        connection->next->previous = connection;
    loop->connections = connection;
}

static void discard(serve_loop *loop, serve_connection *connection) {
    *(connection->previous ? &connection->previous->next : &loop->connections) = connection->next;
    if (connection->next)
        connection->next->previous = connection->previous;
    ab_serve_connection_destroy(connection);
}

static void on_open(serve_loop *loop, serve_connection *connection, struct MHD_Connection *http) {
    enlist(loop, connection);
    connection->http = http;
    connection->phase = SERVE_WAITING;
    ab_serve_allow_time(connection);
    if (!watch(loop, connection->socket, EPOLLRDHUP | EPOLLONESHOT, connection))
        shutdown(connection->socket, SHUT_RDWR);
}

// Closing a socket with unread bytes resets it, and a client that is still sending would never see why it was
// refused. So a copy of the socket stays open until the client has done.
static void on_close(serve_loop *loop, serve_connection *connection) {
    epoll_ctl(loop->epoll, EPOLL_CTL_DEL, connection->socket, NULL);
    connection->socket = connection->has_left ? -1 : fcntl(connection->socket, F_DUPFD_CLOEXEC, 0);
    connection->http = NULL;
    connection->phase = SERVE_LINGERING;
    connection->deadline = ab_cli_now() + LINGER_TIME;
    if (connection->socket < 0 || !watch(loop, connection->socket, EPOLLIN, connection))
        discard(loop, connection);
    else
        shutdown(connection->socket, SHUT_WR);
}

static void notice_connection(void *context, struct MHD_Connection *http, void **connection,
                              enum MHD_ConnectionNotificationCode what) {
    serve_loop *loop = context;
    if (what == MHD_CONNECTION_NOTIFY_STARTED) {
        *connection = loop->arriving;
        loop->arriving = NULL;
        on_open(loop, *connection, http);
    } else {
        on_close(loop, *connection);
    }
}

static serve_connection *connection_of(struct MHD_Connection *http) {
    return MHD_get_connection_info(http, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static enum MHD_Result notice_request(void *context, struct MHD_Connection *http, const char *path,
                                      const char *method, const char *version, const char *bytes,
                                      size_t *size, void **state) {
    (void)context, (void)version, (void)state;
    serve_connection *connection = connection_of(http);
    if (connection->phase == SERVE_WAITING)
        return ab_serve_on_headers(connection, method, path) ? MHD_YES : MHD_NO;
    if (connection->phase != SERVE_RECEIVING)
        return MHD_NO;
    if (*size == 0)
        return ab_serve_on_body(connection) ? MHD_YES : MHD_NO;
    ab_serve_on_piece(connection, (serve_span){bytes, *size});
    *size = 0;
    return MHD_YES;
}

static void notice_end(void *context, struct MHD_Connection *http, void **state,
                       enum MHD_RequestTerminationCode why) {
    (void)context, (void)state, (void)why;
    ab_serve_on_end(connection_of(http));
}

static size_t keep_escapes(void *context, struct MHD_Connection *http, char *path) {
    (void)context, (void)http;
    return strlen(path);
}

// libmicrohttpd owns the socket from here on, even if it fails. Later versions announce it on their next run.
static void adopt(serve_loop *loop, serve_connection *connection) {
    struct sockaddr_storage nobody = {.ss_family = AF_INET};
    loop->arriving = connection;
    MHD_add_connection(loop->daemon, connection->socket, (struct sockaddr *)&nobody, sizeof nobody);
    if (loop->arriving)
        MHD_run(loop->daemon);
    if (loop->arriving) {
        loop->arriving = NULL;
        connection->socket = -1;
        ab_serve_connection_destroy(connection);
    }
}

// Handles the messages in the loop's mailbox. Returns false once the mailbox is closed.
static bool read_messages(serve_loop *loop) {
    bool is_closed;
    for (serve_message *message = ab_serve_collect(&loop->mailbox, &is_closed); message;) {
        serve_connection *connection = (serve_connection *)message;
        message = message->next;
        if (connection->phase == SERVE_ARRIVING)
            adopt(loop, connection);
        else
            ab_serve_on_completion(connection);
    }
    return !is_closed;
}

static void skip_unread_bytes(serve_loop *loop, serve_connection *connection) {
    char unread[64 << 10];
    ssize_t size = recv(connection->socket, unread, sizeof unread, MSG_DONTWAIT);
    if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR))
        discard(loop, connection);
}

// Handles an event on a client's socket. Unless the connection is lingering, the client has left, and its
// request is cancelled. Whether that takes effect at once, later or never, the future's callback runs exactly
// once, and the request ends in `ab_serve_on_completion`.
static void notice_socket(serve_loop *loop, serve_connection *connection) {
    if (connection->phase == SERVE_LINGERING) {
        skip_unread_bytes(loop, connection);
        return;
    }
    connection->has_left = true;
    if (connection->exchange.future)
        ab_future_cancel(connection->exchange.future);
}

static bool is_expendable(const serve_connection *connection) {
    if (connection->phase != SERVE_RUNNING && ab_serve_is_overdue(connection->server))
        return true;
    if (connection->phase == SERVE_RUNNING || connection->phase == SERVE_REPLYING)
        return false;
    return connection->has_left ||
           (connection->phase != SERVE_RECEIVING && ab_serve_is_draining(connection->server));
}

// Cuts off the connections that are past their deadlines. To libmicrohttpd, a socket that is shut down looks
// like one that the client has closed.
static void sweep(serve_loop *loop) {
    int64_t now = ab_cli_now();
    if (now < loop->next_sweep)
        return;
    loop->next_sweep = now + AB_MILLISECONDS(SWEEP_MILLISECONDS);
    for (serve_connection *connection = loop->connections, *next; connection; connection = next) {
        next = connection->next;
        if (ab_serve_is_overdue(loop->server) && connection->exchange.future)
            ab_future_cancel(connection->exchange.future);
        if (!ab_serve_is_overdue(loop->server) && connection->phase == SERVE_REPLYING)
            ab_serve_credit_delivery(connection);
        if (is_expendable(connection))
            ab_serve_hurry(connection, LAST_CHANCE);
        if (now >= connection->deadline && connection->phase == SERVE_LINGERING)
            discard(loop, connection);
        else if (now >= connection->deadline)
            shutdown(connection->socket, SHUT_RDWR);
    }
}

static int milliseconds_to_sleep(const serve_loop *loop) {
    MHD_UNSIGNED_LONG_LONG wanted;
    if (MHD_get_timeout(loop->daemon, &wanted) == MHD_YES && wanted < SWEEP_MILLISECONDS)
        return (int)wanted;
    return loop->connections ? SWEEP_MILLISECONDS : -1;
}

// The events are all handled before libmicrohttpd runs, since that may free the connections that they name.
static void *run(void *context) {
    serve_loop *loop = context;
    for (bool goes_on = true; goes_on;) {
        struct epoll_event events[MAX_EVENTS];
        int count = epoll_wait(loop->epoll, events, MAX_EVENTS, milliseconds_to_sleep(loop));
        bool has_messages = false;
        for (int i = 0; i < count; i++) {
            if (events[i].data.ptr == &loop->mailbox)
                has_messages = true;
            else if (events[i].data.ptr != loop->daemon)
                notice_socket(loop, events[i].data.ptr);
        }
        goes_on = !has_messages || read_messages(loop);
        MHD_run(loop->daemon);
        sweep(loop);
    }
    return NULL;
}

static bool start_daemon(serve_loop *loop) {
    // clang-format off
    loop->daemon = MHD_start_daemon(MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME, 0,
                                    NULL, NULL, notice_request, NULL,
                                    MHD_OPTION_NOTIFY_CONNECTION, notice_connection, loop,
                                    MHD_OPTION_NOTIFY_COMPLETED, notice_end, NULL,
                                    MHD_OPTION_UNESCAPE_CALLBACK, keep_escapes, NULL,
                                    MHD_OPTION_CONNECTION_LIMIT, (unsigned)INT_MAX, // the listener has its own
                                    MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)32 << 10,
                                    MHD_OPTION_END);
    // clang-format on
    return loop->daemon && watch(loop, MHD_get_daemon_info(loop->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd,
                                 EPOLLIN, loop->daemon);
}

static void destroy(serve_loop *loop) {
    if (loop->daemon)
        MHD_stop_daemon(loop->daemon);
    if (loop->epoll >= 0)
        close(loop->epoll);
    ab_serve_mailbox_deinit(&loop->mailbox);
    free(loop);
}

serve_loop *ab_serve_loop_start(serve_server *server) {
    serve_loop *loop = ab_cli_allocate(1, sizeof *loop);
    if (!loop)
        return NULL;
    loop->server = server;
    loop->epoll = epoll_create1(EPOLL_CLOEXEC);
    if (ab_serve_mailbox_init(&loop->mailbox) && loop->epoll >= 0 &&
        watch(loop, loop->mailbox.eventfd, EPOLLIN, &loop->mailbox) && start_daemon(loop)) {
        errno = pthread_create(&loop->thread, NULL, run, loop);
        if (errno == 0)
            return loop;
    }
    ab_cli_system_error("start", "the server's threads");
    destroy(loop);
    return NULL;
}

void ab_serve_loop_give(serve_loop *loop, serve_connection *connection) {
    connection->mailbox = &loop->mailbox;
    ab_serve_post(&loop->mailbox, &connection->message);
}

void ab_serve_loop_stop(serve_loop *loop) {
    if (!loop)
        return;
    ab_serve_mailbox_close(&loop->mailbox);
    pthread_join(loop->thread, NULL);
    destroy(loop);
}
