#include "serve/http/connection.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <unistd.h>

// Each byte extends a connection's deadline by this much, which sets a least rate of 4 KB/s. An idle timeout
// alone would let a byte a minute hold a connection, and its memory, for ever.
#define TIME_FOR_A_BYTE (AB_CLI_SECOND / 4096)
#define SURPLUS_TIMEOUT (2 * AB_CLI_SECOND)

void ab_serve_drop_body(serve_exchange *exchange) {
    ab_serve_refund(&exchange->account, exchange->body_capacity);
    free(exchange->body);
    exchange->body = NULL;
    exchange->body_size = exchange->body_capacity = 0;
}

void ab_serve_post_back(void *context) {
    serve_connection *connection = context;
    ab_serve_post(connection->mailbox, &connection->message);
}

static int64_t idle_deadline(const serve_connection *connection) {
    int64_t timeout = connection->server->options.idle_seconds * AB_CLI_SECOND;
    return ab_cli_now() + (connection->is_surplus ? SURPLUS_TIMEOUT : timeout);
}

void ab_serve_allow_time(serve_connection *connection) {
    connection->deadline = idle_deadline(connection);
}

void ab_serve_earn_time(serve_connection *connection, size_t bytes) {
    int64_t latest = idle_deadline(connection), earned = (int64_t)bytes * TIME_FOR_A_BYTE;
    connection->deadline = connection->deadline < latest - earned ? connection->deadline + earned : latest;
}

// Progress is read from TCP's count of acknowledged bytes. Writes would not show it, because a full socket
// takes nothing more until a megabyte or so has gone.
void ab_serve_credit_delivery(serve_connection *connection) {
    struct tcp_info tcp = {0};
    if (getsockopt(connection->socket, IPPROTO_TCP, TCP_INFO, &tcp, &(socklen_t){sizeof tcp}) != 0)
        return;
    ab_serve_earn_time(connection, tcp.tcpi_bytes_acked - connection->delivered);
    connection->delivered = tcp.tcpi_bytes_acked;
}

void ab_serve_hurry(serve_connection *connection, int64_t span) {
    int64_t latest = ab_cli_now() + span;
    connection->deadline = connection->deadline < latest ? connection->deadline : latest;
}

static bool is_full(const serve_server *server) {
    return atomic_load_explicit(&server->connections, memory_order_relaxed) >=
           server->options.max_connections;
}

bool ab_serve_has_room(const serve_server *server) {
    return !is_full(server) ||
           atomic_load_explicit(&server->surplus_connections, memory_order_relaxed) < SERVE_MAX_SURPLUS;
}

static atomic_int *counter_of(const serve_connection *connection) {
    serve_server *server = connection->server;
    return connection->is_surplus ? &server->surplus_connections : &server->connections;
}

serve_connection *ab_serve_connection_create(serve_server *server, int socket) {
    serve_connection *connection = malloc(sizeof *connection);
    if (!connection)
        return NULL;
    *connection = (serve_connection){
        .server = server,
        .socket = socket,
        .is_surplus = is_full(server),
        .exchange.account.budget = &server->budget,
    };
    atomic_fetch_add_explicit(counter_of(connection), 1, memory_order_relaxed);
    return connection;
}

void ab_serve_connection_destroy(serve_connection *connection) {
    atomic_fetch_sub_explicit(counter_of(connection), 1, memory_order_relaxed);
    if (connection->socket >= 0)
        close(connection->socket);
    free(connection);
}
