// The main thread's work: it deals connections to the loops until a signal comes, and then drains them.
#ifndef ABREAST_SERVE_LISTENER_H
#define ABREAST_SERVE_LISTENER_H

#include "serve/http/server.h"

// Takes over `socket`, which is bound. It says why it failed. A second signal ends the process, and so
// does a drain that neither finishes nor can be cancelled.
bool ab_serve_until_signalled(serve_server *server, int socket);

#endif
