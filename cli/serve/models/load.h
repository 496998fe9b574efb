// Loads the versions of one model, and warms them up. It touches nothing that serves.
#ifndef ABREAST_SERVE_LOAD_H
#define ABREAST_SERVE_LOAD_H

#include "serve/models/model.h"
#include "serve/models/placement.h"
#include "serve/repository/sources.h"

// Returns a list with the latest version first, which the caller owns; or NULL, if any version fails. The
// error's status is SERVE_NOT_IMPLEMENTED for a folder that holds no ONNX model. `details` is an object,
// which gets fields for the log.
serve_model *ab_serve_load(const serve_source *source, const serve_placement *placement,
                           ab_interrupt interrupt, json_t *details, serve_http_error *error);

bool ab_serve_has_input(const ab_model *model, const char *name);

#endif
