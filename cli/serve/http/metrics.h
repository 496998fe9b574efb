// The server's and the models' statistics, in Prometheus's text format.
#ifndef ABREAST_SERVE_METRICS_H
#define ABREAST_SERVE_METRICS_H

#include "serve/http/server.h"

#define SERVE_METRICS_TYPE "text/plain; version=0.0.4; charset=utf-8"

// For `free`; NULL if memory ran out. Any thread.
char *ab_serve_metrics(serve_server *server);

#endif
