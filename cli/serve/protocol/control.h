// Reads the bodies of the repository's routes. Each may be empty.
#ifndef ABREAST_SERVE_CONTROL_H
#define ABREAST_SERVE_CONTROL_H

#include "serve/protocol/http_error.h"
#include "serve/protocol/text.h"

bool ab_serve_read_index_request(serve_span body, bool *only_ready, serve_http_error *error);

// For a load or an unload. Triton lets a load bring its own configuration and files, which is refused.
bool ab_serve_check_order(serve_span body, serve_http_error *error);

#endif
