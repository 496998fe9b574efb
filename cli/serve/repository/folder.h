// One model's folder in Triton's layout: VERSION/model.onnx, and perhaps a config.pbtxt.
#ifndef ABREAST_SERVE_FOLDER_H
#define ABREAST_SERVE_FOLDER_H

#include <limits.h>

#include "serve/repository/config.h"

enum { SERVE_MAX_VERSIONS = 64 }; // of one model, served at once

typedef struct serve_versions {
    int64_t numbers[SERVE_MAX_VERSIONS]; // the latest first
    int count;
} serve_versions;

// The functions here take an error that has no status yet.

// Fails if the result is too long.
bool ab_serve_join_path(char path[static PATH_MAX], const char *folder, const char *name,
                        serve_http_error *error);

// Only what is certainly absent counts as that. Otherwise a passing fault, such as a link whose target is
// away, would unload a model or bring an older version back.
typedef enum serve_presence { SERVE_ABSENT, SERVE_NO_FOLDER, SERVE_FOLDER, SERVE_UNREADABLE } serve_presence;
serve_presence ab_serve_look_at(const char *path, serve_http_error *error);

// Finds whether any version has a model.onnx.
bool ab_serve_has_usual_file(const char *folder, bool *has_one, serve_http_error *error);

// Whether it has such a version or a config.pbtxt, or may have for all that can be read.
bool ab_serve_is_model_folder(const char *path);

// Fills in a zeroed config, which needs `deinit` even after a failure. The file need not exist.
bool ab_serve_read_config(const char *folder, serve_config *config, serve_http_error *error);

// Finds those that the config's policy asks for, of which there must be one at least.
bool ab_serve_choose_versions(const char *folder, const serve_config *config, serve_versions *versions,
                              serve_http_error *error);

bool ab_serve_version_path(char path[static PATH_MAX], const char *folder, const serve_config *config,
                           int64_t version, serve_http_error *error);

#endif
