#include "serve/models/startup.h"

#include "common/console.h"
#include "serve/models/load.h"
#include "serve/support/log.h"

static bool load_at_start(serve_loader *loader, const serve_source *source) {
    serve_http_error error = {0};
    if (ab_serve_load_source(loader, source, &error) != SERVE_LOAD_FAILED)
        return true;
    ab_serve_log_flush();
    return AB_CLI_FAIL("cannot serve %s: %s", source->path, error.message);
}

static bool is_an_input(const serve_catalog *catalog, const char *name) {
    for (const serve_entry *entry = catalog->entries; entry; entry = entry->next) {
        for (const serve_model *model = entry->models; model; model = model->next) {
            if (ab_serve_has_input(model->model, name))
                return true;
        }
    }
    return false;
}

// An option that names nothing is a slip, unless a repository may yet get the model that it is for.
static bool excuse(const serve_sources *roots, const char *flag, const char *name, const char *fault) {
    for (size_t i = 0; i < roots->count; i++) {
        if (roots->items[i].kind == SERVE_REPOSITORY) {
            ab_cli_note("warning: %s names '%s', which is %s so far", flag, name, fault);
            return true;
        }
    }
    return AB_CLI_FAIL("%s names '%s', which is %s", flag, name, fault);
}

static bool check_options(const serve_loader *loader, const cli_load_options *options) {
    if (options->model_name && !ab_serve_find_entry(loader->catalog, options->model_name))
        return excuse(loader->roots, "--for", options->model_name, "none of the models");
    for (size_t i = 0; i < options->model_options.pad_count; i++) {
        const char *name = options->pad[i].name;
        if (!is_an_input(loader->catalog, name) &&
            !excuse(loader->roots, "--pad", name, "an input of none of the models"))
            return false;
    }
    return true;
}

bool ab_serve_load_at_start(serve_loader *loader, bool may_be_empty) {
    serve_sources sources = {0};
    serve_http_error error;
    bool succeeded =
        ab_serve_list_sources(&sources, loader->roots, &error) || AB_CLI_FAIL("%s", error.message);
    for (size_t i = 0; succeeded && i < sources.count; i++)
        succeeded = load_at_start(loader, &sources.items[i]);
    ab_serve_sources_deinit(&sources);
    ab_serve_log_flush();
    for (size_t i = 0; succeeded && i < loader->placements->count; i++)
        succeeded = check_options(loader, loader->placements->items[i].options);
    return succeeded &&
           (may_be_empty || atomic_load_explicit(&loader->loads, memory_order_relaxed) > 0 ||
            AB_CLI_FAIL("there is no ONNX model to serve: a folder must hold NAME/VERSION/model.onnx"));
}
