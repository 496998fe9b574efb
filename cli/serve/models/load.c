#include "serve/models/load.h"

#include <stdlib.h>

#include "common/shapes.h"
#include "serve/models/file_guard.h"

typedef struct model_load {
    const serve_source *source;
    ab_device *device;
    ab_model_options options;
    serve_model_spec spec;
    serve_http_error *error;
} model_load;

bool ab_serve_has_input(const ab_model *model, const char *name) {
    for (size_t i = 0; i < ab_model_input_count(model); i++) {
        if (strcmp(ab_model_input(model, i)->name, name) == 0)
            return true;
    }
    return false;
}

static ab_model *load_file(const model_load *load, const char *path, const ab_pad *pads, size_t pad_count) {
    ab_model_options options = load->options;
    options.pad = pads;
    options.pad_count = pad_count;
    ab_model *model;
    return ab_serve_load_guarded(load->device, path, &options, &model, load->error) ? model : NULL;
}

// Each --pad is for the models that have such an input, which only loading can tell.
static ab_model *load_with_own_pads(const model_load *load, const char *path) {
    const ab_model_options *given = &load->options;
    ab_model *model = load_file(load, path, given->pad, given->pad_count);
    if (model || given->pad_count == 0)
        return model;
    ab_pad *own = calloc(given->pad_count, sizeof *own);
    size_t count = 0;
    model = own ? load_file(load, path, NULL, 0) : NULL;
    for (size_t i = 0; model && i < given->pad_count; i++) {
        if (ab_serve_has_input(model, given->pad[i].name))
            own[count++] = given->pad[i];
    }
    if (count > 0) {
        ab_model_release(model);
        model = load_file(load, path, own, count);
    }
    free(own);
    return model;
}

// The shapes are a guess. So a model that refuses them, or has no room for them, is no worse for it.
static bool warm_up(const model_load *load, ab_model *model) {
    cli_request sample;
    ab_status status = AB_OK;
    if (ab_cli_request_init(&sample, model) && ab_cli_create_missing_inputs(&sample, CLI_ONE_NEW_TOKEN)) {
        for (size_t i = 0; i < sample.input_count; i++) {
            ab_tensor *tensor = sample.inputs[i].tensor;
            if (ab_tensor_bytes(tensor) > 0)
                memset(ab_tensor_data(tensor), 0, ab_tensor_bytes(tensor));
        }
        status =
            ab_model_warmup_interruptible(model, sample.inputs, sample.input_count, load->options.interrupt);
    }
    bool is_sound =
        (status != AB_DEVICE_ERROR && status != AB_CANCELLED) || ab_serve_check_load(load->error, status);
    ab_cli_request_deinit(&sample);
    return is_sound;
}

static serve_model *load_version(const model_load *load, int64_t version) {
    char inside[PATH_MAX];
    const char *path = load->source->kind == SERVE_FILE ? load->source->path : inside;
    if (path == inside &&
        !ab_serve_version_path(inside, load->source->path, &load->spec.config, version, load->error))
        return NULL;
    ab_model *loaded = load_with_own_pads(load, path);
    if (loaded && warm_up(load, loaded))
        return ab_serve_model_create(&load->spec, version, loaded, load->error);
    ab_model_release(loaded);
    return NULL;
}

static serve_model *load_versions(const model_load *load) {
    serve_model *models = NULL;
    for (int i = load->spec.versions.count - 1; i >= 0; i--) {
        serve_model *model = load_version(load, load->spec.versions.numbers[i]);
        if (!model) {
            for (serve_model *next; models; models = next) {
                next = models->next;
                ab_serve_model_destroy(models);
            }
            return NULL;
        }
        model->next = models;
        models = model;
    }
    return models;
}

static bool read_folder(model_load *load) {
    const char *folder = load->source->path;
    serve_config *config = &load->spec.config;
    if (!ab_serve_is_model_folder(folder))
        return AB_SERVE_FAIL(load->error, SERVE_NOT_IMPLEMENTED,
                             "%.500s has neither a VERSION/model.onnx nor a " SERVE_CONFIG_NAME, folder);
    if (!ab_serve_read_config(folder, config, load->error))
        return false;
    if (config->other_backend)
        return AB_SERVE_FAIL(load->error, SERVE_NOT_IMPLEMENTED,
                             "it is a model for '%.100s', and not an ONNX one", config->other_backend);
    if (load->options.carry_count == 0) {
        load->options.carry = config->carry;
        load->options.carry_count = config->carry_count;
    }
    return ab_serve_choose_versions(folder, config, &load->spec.versions, load->error);
}

serve_model *ab_serve_load(const serve_source *source, const serve_placement *placement,
                           ab_interrupt interrupt, json_t *details, serve_http_error *error) {
    model_load load = {source,
                       placement->device,
                       placement->options->model_options,
                       {.name = source->name, .versions = {{1}, 1}},
                       error};
    load.options.interrupt = interrupt;
    serve_model *models = source->kind == SERVE_FILE || read_folder(&load) ? load_versions(&load) : NULL;
    json_t *versions = json_array();
    for (const serve_model *model = models; model; model = model->next)
        versions = ab_serve_append(versions, json_string(model->version));
    if (models)
        json_object_set(details, "versions", versions);
    if (json_array_size(load.spec.config.ignored) > 0)
        json_object_set(details, "ignored", load.spec.config.ignored);
    json_decref(versions);
    ab_serve_config_deinit(&load.spec.config);
    return models;
}
