#include "serve/models/load.h"

#include <stdlib.h>

#include "common/elements.h"
#include "common/shapes.h"
#include "serve/models/file_guard.h"

typedef struct model_load {
    const serve_source *source;
    ab_device *device;
    ab_model_options options;
    serve_model_spec spec;
    bool *is_foreign;
    serve_http_error *error;
} model_load;

enum { LARGEST_SAMPLE = 256 << 20 }; // bytes of an input to warm up with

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
    ab_pad *own = calloc(given->pad_count + 1, sizeof *own);
    if (!own) {
        (void)AB_SERVE_NO_MEMORY(load->error);
        return NULL;
    }
    size_t count = 0;
    ab_model *model = load_file(load, path, NULL, 0);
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

static bool make_sample(cli_request *sample) {
    ab_port *ports = ab_cli_choose_shapes(sample, CLI_ONE_NEW_TOKEN);
    bool made = ports != NULL;
    for (size_t i = 0; made && i < sample->input_count; i++) {
        ab_tensor **tensor = &sample->inputs[i].tensor;
        made = ab_tensor_create(ports[i].dtype, ports[i].rank, ports[i].shape, tensor) == AB_OK &&
               ab_tensor_bytes(*tensor) <= LARGEST_SAMPLE;
        if (made)
            ab_cli_fill_with_zeros(*tensor);
    }
    free(ports);
    return made;
}

// The shapes are a guess. So a model that refuses them, or has no room for them, is no worse for it.
static bool warm_up(const model_load *load, ab_model *model) {
    cli_request sample;
    ab_status status = AB_OK;
    if (ab_cli_request_init(&sample, model) && make_sample(&sample))
        status =
            ab_model_warmup_interruptible(model, sample.inputs, sample.input_count, load->options.interrupt);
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
    if (!ab_serve_read_config(folder, config, load->error))
        return false;
    bool is_onnx = config->names_onnx || config->file_name;
    if (!is_onnx && !config->other_backend && !ab_serve_has_usual_file(folder, &is_onnx, load->error))
        return false;
    *load->is_foreign = !is_onnx;
    if (config->other_backend)
        return AB_SERVE_REFUSE(load->error, "it is a model for '%.100s', and not an ONNX one",
                               config->other_backend);
    if (!is_onnx)
        return AB_SERVE_REFUSE(load->error, "%.500s has no VERSION/model.onnx", folder);
    if (load->options.carry_count == 0) {
        load->options.carry = config->carry;
        load->options.carry_count = config->carry_count;
    }
    return ab_serve_choose_versions(folder, config, &load->spec.versions, load->error);
}

serve_model *ab_serve_load(const serve_source *source, const serve_placement *placement,
                           ab_interrupt interrupt, json_t *details, bool *is_foreign,
                           serve_http_error *error) {
    *is_foreign = false;
    if (source->namesake) {
        ab_serve_report(
            error, SERVE_BAD_REQUEST,
            "two models would be named '%s', %.300s and %.300s: rename one, or give it as NAME=PATH",
            source->name, source->path, source->namesake);
        return NULL;
    }
    model_load load = {source,
                       placement->device,
                       placement->options->model_options,
                       {.name = source->name, .versions = {{1}, 1}},
                       is_foreign,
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
