// A request's line in the log.
#ifndef ABREAST_SERVE_REQUEST_LOG_H
#define ABREAST_SERVE_REQUEST_LOG_H

#include "serve/http/connection.h"

// Logs the connection's request if it has failed, which the exchange's error tells, or if --log-requests
// asks.
void ab_serve_log_request(const serve_connection *connection);

#endif
