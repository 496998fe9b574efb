// Where models come from: the files and folders that the command line names. A model is always found by
// comparing its name with this list, so no client's text ever becomes part of a path.
#ifndef ABREAST_SERVE_SOURCES_H
#define ABREAST_SERVE_SOURCES_H

#include "serve/protocol/http_error.h"
#include "serve/protocol/text.h"

typedef enum serve_source_kind {
    SERVE_FILE,
    SERVE_MODEL_FOLDER,
    SERVE_REPOSITORY,        // a folder of models' folders
    SERVE_REPOSITORY_FOLDER, // one of those
} serve_source_kind;

typedef struct serve_source {
    serve_source_kind kind;
    char *name; // as `ab_serve_text` spells it
    char *path;
    char *namesake; // NULL, or the path of another model that would have this name
} serve_source;

// It owns the strings. Both functions that fill one in take it zeroed, and it needs `deinit` even after a
// failure.
typedef struct serve_sources {
    serve_source *items;
    size_t count;
} serve_sources;

// Decides once what each operand is, so that a repository which is missing for a while stays one.
bool ab_serve_read_operands(serve_sources *roots, const char *const *operands, size_t count,
                            serve_http_error *error);

// Lists the models that there are now: the roots, with each repository's folders in its place. Any thread.
bool ab_serve_list_sources(serve_sources *sources, const serve_sources *roots, serve_http_error *error);

// NULL if there is none.
const serve_source *ab_serve_find_source(const serve_sources *sources, const char *name);

void ab_serve_sources_deinit(serve_sources *sources);

#endif
