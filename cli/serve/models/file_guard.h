// Survives a file that is overwritten while it loads, as when a deployment copies one model during the reload
// of another. The library maps its files, and reading a mapping past a truncated file's end raises SIGBUS.
#ifndef ABREAST_SERVE_FILE_GUARD_H
#define ABREAST_SERVE_FILE_GUARD_H

#include "serve/protocol/http_error.h"

// `ab_model_load`, which also fails if the file changed meanwhile. For one thread at a time.
bool ab_serve_load_guarded(ab_device *device, const char *path, const ab_model_options *options,
                           ab_model **model, serve_http_error *error);

#endif
