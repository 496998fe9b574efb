// Loads the versions of one model, and warms them up. It touches nothing that serves.
#ifndef ABREAST_SERVE_LOAD_H
#define ABREAST_SERVE_LOAD_H

#include "serve/models/model.h"
#include "serve/models/placement.h"
#include "serve/repository/sources.h"

// Returns a list with the latest version first, which the caller owns; or NULL, if any version fails. Then
// `is_foreign` tells whether the folder holds no ONNX model at all. `details` is an object, which gets fields
// for the log, and `error` has no status yet.
serve_model *ab_serve_load(const serve_source *source, const serve_placement *placement,
                           ab_interrupt interrupt, json_t *details, bool *is_foreign,
                           serve_http_error *error);

bool ab_serve_has_input(const ab_model *model, const char *name);

#endif
