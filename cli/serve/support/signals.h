// Turns signals into eventfds, which threads poll beside their other descriptors.
#ifndef ABREAST_SERVE_SIGNALS_H
#define ABREAST_SERVE_SIGNALS_H

// Each returns a descriptor that is never closed, or says why it failed and returns -1. Main thread only.

// One read takes all the SIGHUPs so far, so that a burst of them is one reload. From now on SIGPIPE is
// ignored, and SIGTERM and SIGINT end the process, which in a container's first process takes a handler.
int ab_serve_catch_hangups(void);

// One read takes one SIGTERM or SIGINT.
int ab_serve_catch_stops(void);

#endif
