// Takes a request through its phases. Only a connection's loop calls these. Those with a result return false
// if the connection can only be closed.
#ifndef ABREAST_SERVE_EXCHANGE_H
#define ABREAST_SERVE_EXCHANGE_H

#include "connection.h"

// The headers have come; a piece of the body has; all of it has.
bool ab_serve_on_headers(serve_connection *connection, const char *method, const char *path);
void ab_serve_on_piece(serve_connection *connection, serve_span piece);
bool ab_serve_on_body(serve_connection *connection);

// The future's callback has posted the connection back.
void ab_serve_on_completion(serve_connection *connection);

// The reply has been sent, or the connection is closing. Never while it is running.
void ab_serve_on_end(serve_connection *connection);

#endif
