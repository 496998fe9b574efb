#include "serve/repository/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/options.h"
#include "serve/repository/pbtxt.h"

#define USUAL_FILE_NAME "model.onnx"

bool ab_serve_join_path(char path[static PATH_MAX], const char *folder, const char *name,
                        serve_http_error *error) {
    return snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX ||
           AB_SERVE_REFUSE(error, "a path in %.500s is too long", folder);
}

serve_presence ab_serve_look_at(const char *path, serve_http_error *error) {
    struct stat status;
    if (lstat(path, &status) != 0 && errno == ENOENT)
        return SERVE_ABSENT;
    if (stat(path, &status) == 0)
        return S_ISDIR(status.st_mode) ? SERVE_FOLDER : SERVE_NO_FOLDER;
    ab_serve_cannot_read(error, path);
    return SERVE_UNREADABLE;
}

// As in Triton, a version's folder has a decimal name with no leading zero.
static bool parse_version(const char *name, int64_t *version) {
    return (name[0] != '0' || !name[1]) && ab_cli_parse_numbers(name, ',', version, 1) == 1;
}

static int is_version(const struct dirent *entry) {
    return parse_version(entry->d_name, &(int64_t){0});
}

static int latest_first(const struct dirent **one, const struct dirent **other) {
    const char *a = (*one)->d_name, *b = (*other)->d_name;
    return strlen(a) != strlen(b) ? (int)strlen(b) - (int)strlen(a) : strcmp(b, a);
}

// Returns whether to go on to the next version.
typedef bool version_visitor(int64_t version, void *context, serve_http_error *error);

// Visits the versions, the latest first. It fails if the visitor has reported an error.
static bool visit_versions(const char *folder, version_visitor *visit, void *context,
                           serve_http_error *error) {
    struct dirent **entries;
    int count = scandir(folder, &entries, is_version, latest_first);
    if (count < 0)
        return ab_serve_cannot_read(error, folder);
    bool goes_on = true;
    for (int i = 0; i < count; i++) {
        char path[PATH_MAX];
        int64_t version;
        if (goes_on && !error->status && parse_version(entries[i]->d_name, &version) &&
            ab_serve_join_path(path, folder, entries[i]->d_name, error) &&
            ab_serve_look_at(path, error) == SERVE_FOLDER)
            goes_on = visit(version, context, error);
        free(entries[i]);
    }
    free(entries);
    return !error->status;
}

typedef struct file_search {
    const char *folder;
    bool is_found;
} file_search;

static bool look_for_file(int64_t version, void *context, serve_http_error *error) {
    file_search *search = context;
    char path[PATH_MAX];
    search->is_found = ab_serve_version_path(path, search->folder, &(serve_config){0}, version, error) &&
                       ab_serve_look_at(path, error) != SERVE_ABSENT;
    return !search->is_found;
}

bool ab_serve_has_usual_file(const char *folder, bool *has_one, serve_http_error *error) {
    file_search search = {folder, false};
    bool succeeded = visit_versions(folder, look_for_file, &search, error);
    *has_one = search.is_found;
    return succeeded;
}

bool ab_serve_is_model_folder(const char *path) {
    char config[PATH_MAX];
    serve_http_error unused = {0};
    bool has_file;
    return !ab_serve_join_path(config, path, SERVE_CONFIG_NAME, &unused) ||
           ab_serve_look_at(config, &unused) != SERVE_ABSENT ||
           !ab_serve_has_usual_file(path, &has_file, &unused) || has_file;
}

// Reads one byte past the limit, so that the parser refuses such a file.
static bool read_config_file(int descriptor, serve_config *config, serve_http_error *error) {
    char *bytes = malloc(SERVE_MAX_PBTXT + 1);
    if (!bytes)
        return AB_SERVE_NO_MEMORY(error);
    size_t size = 0;
    ssize_t got;
    while ((got = read(descriptor, bytes + size, SERVE_MAX_PBTXT + 1 - size)) > 0)
        size += (size_t)got;
    bool succeeded = got < 0 ? ab_serve_cannot_read(error, "it")
                             : ab_serve_config_init(config, (serve_span){bytes, size}, error);
    free(bytes);
    return succeeded;
}

bool ab_serve_read_config(const char *folder, serve_config *config, serve_http_error *error) {
    char path[PATH_MAX];
    if (!ab_serve_join_path(path, folder, SERVE_CONFIG_NAME, error))
        return false;
    if (ab_serve_look_at(path, error) == SERVE_ABSENT)
        return true;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); // a pipe would wait for a writer
    if (descriptor < 0)
        return ab_serve_cannot_read(error, path);
    bool succeeded = read_config_file(descriptor, config, error);
    close(descriptor);
    if (!succeeded)
        ab_serve_locate(error, "file", path);
    return succeeded;
}

typedef struct version_choice {
    const serve_config *config;
    serve_versions *chosen;
} version_choice;

static bool contains(const int64_t *numbers, size_t count, int64_t number) {
    while (count > 0 && numbers[count - 1] != number)
        count--;
    return count > 0;
}

static bool choose_version(int64_t version, void *context, serve_http_error *error) {
    version_choice *choice = context;
    const serve_config *config = choice->config;
    if (config->versions && !contains(config->versions, config->version_count, version))
        return true;
    if (choice->chosen->count == SERVE_MAX_VERSIONS)
        return AB_SERVE_REFUSE(error, "the version policy asks for more than %d versions",
                               SERVE_MAX_VERSIONS);
    choice->chosen->numbers[choice->chosen->count++] = version;
    return config->versions || choice->chosen->count < config->latest_count;
}

bool ab_serve_choose_versions(const char *folder, const serve_config *config, serve_versions *versions,
                              serve_http_error *error) {
    versions->count = 0;
    if (!visit_versions(folder, choose_version, &(version_choice){config, versions}, error))
        return false;
    for (size_t i = 0; i < config->version_count; i++) {
        if (!contains(versions->numbers, (size_t)versions->count, config->versions[i]))
            return AB_SERVE_REFUSE(error,
                                   "the version policy lists %" PRId64 ", but %.500s has no such folder",
                                   config->versions[i], folder);
    }
    return versions->count > 0 ||
           AB_SERVE_REFUSE(error, "%.500s has no version to serve, such as 1/" USUAL_FILE_NAME, folder);
}

// A model with external data is a folder in the file's place, which has the file inside.
bool ab_serve_version_path(char path[static PATH_MAX], const char *folder, const serve_config *config,
                           int64_t version, serve_http_error *error) {
    char name[PATH_MAX], file[PATH_MAX];
    snprintf(name, sizeof name, "%" PRId64 "/%s", version,
             config->file_name ? config->file_name : USUAL_FILE_NAME);
    if (!ab_serve_join_path(file, folder, name, error))
        return false;
    serve_presence presence = ab_serve_look_at(file, error);
    return presence == SERVE_FOLDER
               ? ab_serve_join_path(path, file, USUAL_FILE_NAME, error)
               : presence != SERVE_UNREADABLE && ab_serve_join_path(path, folder, name, error);
}
