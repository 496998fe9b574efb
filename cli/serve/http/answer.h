// The answers that need neither a model to run nor the loader.
#ifndef ABREAST_SERVE_ANSWER_H
#define ABREAST_SERVE_ANSWER_H

#include "serve/http/route.h"
#include "serve/http/server.h"

// Returns the reply's text, for `free`; NULL if memory ran out. If the answer is a failure, it sets `error`
// too.
char *ab_serve_answer(serve_server *server, const serve_route *route, serve_span body,
                      serve_http_error *error);

// Returns the body of an error reply, for `free`; NULL if memory ran out.
char *ab_serve_explain(const serve_http_error *error);

#endif
