// Takes an inference request from its body to the model, and from its future to its result. Only a
// connection's loop calls these. On false, the exchange has its error.
#ifndef ABREAST_SERVE_INFERENCE_H
#define ABREAST_SERVE_INFERENCE_H

#include "serve/http/connection.h"

// After true, the connection will be posted back to its loop.
bool ab_serve_start_inference(serve_connection *connection);

// For a connection that has been posted back.
bool ab_serve_finish_inference(serve_connection *connection);

#endif
