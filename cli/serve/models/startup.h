// The first loads, whose failures stop the server from starting.
#ifndef ABREAST_SERVE_STARTUP_H
#define ABREAST_SERVE_STARTUP_H

#include "serve/models/loader.h"

// For a loader that has not started. It says why it failed. Main thread only.
bool ab_serve_load_at_start(serve_loader *loader, bool may_be_empty);

#endif
