#define _XOPEN_SOURCE 700 // for realpath
#include "serve/repository/sources.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "serve/repository/folder.h"

static bool add(serve_sources *sources, serve_source_kind kind, const char *name, const char *path,
                serve_http_error *error) {
    serve_source *items = realloc(sources->items, (sources->count + 1) * sizeof *items);
    if (!items)
        return AB_SERVE_NO_MEMORY(error);
    sources->items = items;
    serve_source *added = &items[sources->count++];
    *added = (serve_source){kind, strdup(name), strdup(path), NULL};
    return (added->name && added->path) || AB_SERVE_NO_MEMORY(error);
}

static bool add_spelled(serve_sources *sources, serve_source_kind kind, const char *name, const char *path,
                        serve_http_error *error) {
    json_t *spelled = ab_serve_text(name);
    bool added =
        spelled ? add(sources, kind, json_string_value(spelled), path, error) : AB_SERVE_NO_MEMORY(error);
    json_decref(spelled);
    return added;
}

// A file is named by its stem, and a folder by its whole name. For "." and the like, that is its real one.
static void name_after(const char *path, bool is_folder, char name[static NAME_MAX + 1]) {
    char real[PATH_MAX];
    size_t end = strlen(path);
    while (end > 1 && path[end - 1] == '/')
        end--;
    if (is_folder && path[end - 1] == '.' && realpath(path, real))
        end = strlen(path = real);
    size_t start = end;
    while (start > 0 && path[start - 1] != '/')
        start--;
    snprintf(name, NAME_MAX + 1, "%.*s", (int)(end - start), path + start);
    char *dot = strrchr(name, '.');
    if (!is_folder && dot && dot != name)
        *dot = '\0';
}

// A path may have an '=' in it too, as in runs/lr=0.1/model.onnx.
static bool read_operand(serve_sources *roots, const char *operand, serve_http_error *error) {
    size_t name_size = strcspn(operand, "=/");
    bool is_named = operand[name_size] == '=' && access(operand, F_OK) != 0;
    const char *path = is_named ? operand + name_size + 1 : operand;
    serve_source_kind kind = ab_serve_look_at(path, &(serve_http_error){0}) != SERVE_FOLDER ? SERVE_FILE
                             : ab_serve_is_model_folder(path) ? SERVE_MODEL_FOLDER
                                                              : SERVE_REPOSITORY;
    if (is_named && (name_size == 0 || name_size > NAME_MAX))
        return AB_SERVE_REFUSE(error, "the name in '%.500s' must have 1 to %d bytes", operand, NAME_MAX);
    if (is_named && kind == SERVE_REPOSITORY)
        return AB_SERVE_REFUSE(error, "%.500s takes no name, since it is a folder with no VERSION/model.onnx",
                               path);
    char name[NAME_MAX + 1];
    if (is_named)
        snprintf(name, sizeof name, "%.*s", (int)name_size, operand);
    else
        name_after(path, kind != SERVE_FILE, name);
    return add_spelled(roots, kind, name, path, error);
}

bool ab_serve_read_operands(serve_sources *roots, const char *const *operands, size_t count,
                            serve_http_error *error) {
    for (size_t i = 0; i < count; i++) {
        if (!read_operand(roots, operands[i], error))
            return false;
    }
    return true;
}

static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.' && strcmp(entry->d_name, "lost+found") != 0;
}

static bool may_be_folder(const char *path) {
    serve_presence presence = ab_serve_look_at(path, &(serve_http_error){0});
    return presence == SERVE_FOLDER || presence == SERVE_UNREADABLE;
}

// Every folder counts, even one with no model in it, so that a model whose file is missing for a moment
// fails to reload, rather than seeming to have been removed.
static bool add_repository(serve_sources *sources, const char *folder, serve_http_error *error) {
    struct dirent **entries;
    int count = scandir(folder, &entries, is_visible, alphasort);
    if (count < 0)
        return ab_serve_cannot_read(error, folder);
    bool succeeded = true;
    for (int i = 0; i < count; i++) {
        char path[PATH_MAX];
        const char *name = entries[i]->d_name;
        succeeded =
            succeeded && ab_serve_join_path(path, folder, name, error) &&
            (!may_be_folder(path) || add_spelled(sources, SERVE_REPOSITORY_FOLDER, name, path, error));
        free(entries[i]);
    }
    free(entries);
    return succeeded;
}

static bool may_be_model(const serve_source *source) {
    return source->kind != SERVE_REPOSITORY_FOLDER || ab_serve_is_model_folder(source->path);
}

// Leaves one source for each name. A folder that holds no model gives way to any other.
static void merge_namesakes(serve_sources *sources) {
    size_t count = sources->count;
    sources->count = 0;
    for (size_t i = 0; i < count; i++) {
        serve_source later = sources->items[i],
                     *first = (serve_source *)ab_serve_find_source(sources, later.name);
        if (!first) {
            sources->items[sources->count++] = later;
            continue;
        }
        if (!may_be_model(first)) {
            serve_source earlier = *first;
            *first = later;
            later = earlier;
        } else if (!first->namesake && may_be_model(&later)) {
            first->namesake = later.path;
            later.path = NULL;
        }
        free(later.name);
        free(later.path);
    }
}

bool ab_serve_list_sources(serve_sources *sources, const serve_sources *roots, serve_http_error *error) {
    for (const serve_source *root = roots->items; root < roots->items + roots->count; root++) {
        if (root->kind == SERVE_REPOSITORY ? !add_repository(sources, root->path, error)
                                           : !add(sources, root->kind, root->name, root->path, error))
            return false;
    }
    merge_namesakes(sources);
    return true;
}

const serve_source *ab_serve_find_source(const serve_sources *sources, const char *name) {
    for (size_t i = 0; i < sources->count; i++) {
        if (strcmp(sources->items[i].name, name) == 0)
            return &sources->items[i];
    }
    return NULL;
}

void ab_serve_sources_deinit(serve_sources *sources) {
    for (size_t i = 0; i < sources->count; i++) {
        free(sources->items[i].name);
        free(sources->items[i].path);
        free(sources->items[i].namesake);
    }
    free(sources->items);
}
