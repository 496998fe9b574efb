// The server's reader of a repository. The first line lists what a model's folder holds, with a slash after
// each folder, and the rest is its config.pbtxt. No path that comes of it may leave the model's folder.
#define _XOPEN_SOURCE 700
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "fuzz.h"
#include "serve/repository/folder.h"
#include "serve/repository/sources.h"

enum { MOST_ENTRIES = 8 };

static void write_file(const char *path, serve_span content) {
    FILE *file = fopen(path, "wb");
    if (file) {
        fwrite(content.bytes, 1, content.size, file);
        fclose(file);
    }
}

static void make_entries(const char *folder, serve_span line) {
    const char *at = line.bytes, *end = at + line.size;
    for (int count = 0; at < end && count < MOST_ENTRIES; count++) {
        const char *start = at;
        while (at < end && *at != ' ' && *at != '/')
            at++;
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%.*s", folder, (int)(at - start), start);
        if (at < end && *at == '/')
            mkdir(path, 0700);
        else
            write_file(path, ab_serve_span_of(""));
        at += at < end;
        at += at < end && *at == ' ';
    }
}

static void check_reshape(const serve_reshape *reshape) {
    serve_shape shape = reshape->outer;
    for (int axis = 0; axis < shape.rank; axis++)
        shape.sizes[axis] = shape.sizes[axis] < 0 ? axis + 2 : shape.sizes[axis];
    serve_shape original = shape;
    require(ab_serve_translate_shape(&reshape->outer, &reshape->inner, &shape));
    require(ab_serve_translate_shape(&reshape->inner, &reshape->outer, &shape));
    require(shape.rank == original.rank &&
            memcmp(shape.sizes, original.sizes, shape.rank * sizeof(int64_t)) == 0);
}

static void check_paths(const char *folder, const serve_config *config, const serve_versions *versions) {
    for (int i = 0; i < versions->count; i++) {
        char path[PATH_MAX];
        require(i == 0 || versions->numbers[i] < versions->numbers[i - 1]);
        if (ab_serve_version_path(path, folder, config, versions->numbers[i], &(serve_http_error){0}))
            require(strncmp(path, folder, strlen(folder)) == 0 && !strstr(path + strlen(folder), "/../"));
    }
}

static void read_model(const char *folder) {
    serve_config config = {0};
    serve_versions versions;
    serve_http_error error = {0};
    bool accepted = ab_serve_read_config(folder, &config, &error) &&
                    ab_serve_choose_versions(folder, &config, &versions, &error);
    require(accepted == !error.status);
    for (size_t i = 0; accepted && i < config.reshape_count; i++)
        check_reshape(&config.reshapes[i].reshape);
    if (accepted)
        check_paths(folder, &config, &versions);
    ab_serve_config_deinit(&config);
}

// Before it has a config, the folder is read as a repository, in which the entries are models' names.
static void read_repository(const char *folder) {
    serve_sources roots = {0}, sources = {0};
    serve_http_error error;
    require(ab_serve_read_operands(&roots, &folder, 1, &error));
    ab_serve_list_sources(&sources, &roots, &error);
    for (size_t i = 0; i < sources.count; i++) {
        json_t *name = json_string(sources.items[i].name);
        require(name);
        json_decref(name);
    }
    ab_serve_sources_deinit(&sources);
    ab_serve_sources_deinit(&roots);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    const char *text = (const char *)bytes, *newline = size > 0 ? memchr(text, '\n', size) : NULL;
    size_t start = newline ? (size_t)(newline - text + 1) : 0;
    char folder[] = P_tmpdir "/abreast-fuzz-XXXXXX", config[PATH_MAX];
    require(mkdtemp(folder) && ab_serve_join_path(config, folder, SERVE_CONFIG_NAME, &(serve_http_error){0}));
    make_entries(folder, (serve_span){text, start - (start > 0)});
    read_repository(folder);
    write_file(config, (serve_span){text + start, size - start});
    read_model(folder);
    // NOLINTNEXTLINE(concurrency-mt-unsafe): the fuzzer has one thread
    require(nftw(folder, remove_entry, MOST_ENTRIES, FTW_DEPTH | FTW_PHYS) == 0);
    return 0;
}
