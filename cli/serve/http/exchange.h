// Takes a request through its phases. Only a connection's loop calls these. Those with a result return false
// if the connection can only be closed.
#ifndef ABREAST_SERVE_EXCHANGE_H
#define ABREAST_SERVE_EXCHANGE_H

#include "serve/http/connection.h"

// These are called when the headers have come, for each piece of the body, and when all of the body has come.
bool ab_serve_on_headers(serve_connection *connection, const char *method, const char *path);
void ab_serve_on_piece(serve_connection *connection, serve_span piece);
bool ab_serve_on_body(serve_connection *connection);

// Called when the future's callback or the loader has posted the connection back to its loop.
void ab_serve_on_completion(serve_connection *connection);

// Called when the reply has been sent, or the connection is closing, but never in the phase SERVE_RUNNING.
void ab_serve_on_end(serve_connection *connection);

#endif
