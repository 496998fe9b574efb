// A client's connection, and the request that is under way on it. All of it belongs to its loop's thread,
// once the main thread has posted it there.
#ifndef ABREAST_SERVE_CONNECTION_H
#define ABREAST_SERVE_CONNECTION_H

#include <microhttpd.h>

#include "common/clock.h"
#include "serve/http/route.h"
#include "serve/http/server.h"
#include "serve/models/encode.h"

#define SERVE_NEVER INT64_MAX

typedef enum serve_phase {
    SERVE_ARRIVING,  // on its way to its loop
    SERVE_WAITING,   // for a request's headers
    SERVE_RECEIVING, // its body
    SERVE_RUNNING,   // suspended. Nothing closes it or times it out, until it has been posted back
    SERVE_REPLYING,
    SERVE_LINGERING, // libmicrohttpd has done with it, and the client has yet to close its side
} serve_phase;

// One request and its reply.
typedef struct serve_exchange {
    int64_t start;
    char method[16], path[256]; // their beginnings, for the log
    serve_route route;
    serve_account account;
    serve_http_error error;
    char *body;
    size_t body_size, body_capacity;
    size_t body_limit; // its stated length, or for a chunked one --max-body
    serve_head head;
    serve_request request;
    serve_sequence *sequence;
    ab_future *future; // while it runs; NULL for an order
    serve_order order;
    serve_result result;
} serve_exchange;

typedef struct serve_connection {
    serve_message message;  // first, so that it can be cast to the connection; guarded by the mailbox's lock
    serve_mailbox *mailbox; // immutable: its loop's
    serve_server *server;
    struct serve_connection *previous, *next; // among its loop's
    int socket;
    struct sockaddr_storage client;
    struct MHD_Connection *http;
    serve_phase phase;
    int64_t deadline;   // when it is cut off
    uint64_t delivered; // bytes of replies that have already extended the deadline
    bool is_surplus;    // past --max-connections: gets one request, and only a health probe succeeds
    bool has_left;      // the client has closed its side
    serve_exchange exchange;
} serve_connection;

static inline serve_span ab_serve_body(const serve_exchange *exchange) {
    return (serve_span){exchange->body ? exchange->body : "", exchange->body_size};
}

void ab_serve_drop_body(serve_exchange *exchange);

// Hands a connection that is running back to its loop. Any thread.
void ab_serve_post_back(void *context);

// Sets the connection's deadline to --idle-timeout from now.
void ab_serve_allow_time(serve_connection *connection);

// Puts the deadline off by the time that `bytes` take at the slowest rate that is tolerated, but not past
// --idle-timeout from now.
void ab_serve_earn_time(serve_connection *connection, size_t bytes);

// Calls `ab_serve_earn_time` for the bytes that have reached the client since the last call.
void ab_serve_credit_delivery(serve_connection *connection);

// Brings the connection's deadline forward to at most `span` nanoseconds from now.
void ab_serve_hurry(serve_connection *connection, int64_t span);

// Returns a connection that owns `socket` and is counted in the server's totals, or NULL. Main thread only.
serve_connection *ab_serve_connection_create(serve_server *server, int socket);

// Returns whether another connection may be created. If not, the client waits in the kernel's backlog.
bool ab_serve_has_room(const serve_server *server);
enum { SERVE_MAX_SURPLUS = 256 };

// Closes `socket`, unless that is -1.
void ab_serve_connection_destroy(serve_connection *connection);

#endif
