#include "serve/repository/config.h"

#include <errno.h>
#include <stdlib.h>

#include "serve/repository/pbtxt.h"

// The readers below leave their result as it is if the field is absent, or if its message is NULL.

static bool read_single(const json_t *message, const char *field, json_type type, const json_t **result,
                        serve_http_error *error) {
    const json_t *values = json_object_get(message, field), *value = json_array_get(values, 0);
    if (json_array_size(values) > 1)
        return AB_SERVE_REFUSE(error, "'%s' is given twice", field);
    if (value && json_typeof(value) != type)
        return AB_SERVE_REFUSE(error, "'%s' must %sbe a message in braces", field,
                               type == JSON_OBJECT ? "" : "not ");
    *result = value ? value : *result;
    return true;
}

// An empty string is proto3's way to leave a field out.
static bool read_string(const json_t *message, const char *field, const char **result,
                        serve_http_error *error) {
    const json_t *value = NULL;
    if (!read_single(message, field, JSON_STRING, &value, error))
        return false;
    if (value && strlen(json_string_value(value)) != json_string_length(value))
        return AB_SERVE_REFUSE(error, "'%s' has a zero byte", field);
    *result = json_string_length(value) > 0 ? json_string_value(value) : *result;
    return true;
}

static bool parse_integer(const json_t *value, const char *field, int64_t least, int64_t *result,
                          serve_http_error *error) {
    const char *text = json_is_string(value) ? json_string_value(value) : "{";
    char *end;
    errno = 0;
    *result = strtoll(text, &end, 0);
    return (end > text && !*end && errno == 0 && *result >= least) ||
           AB_SERVE_REFUSE(error, "'%s' takes integers from %d, not '%.50s'", field, (int)least, text);
}

static bool read_count(const json_t *message, const char *field, int64_t *result, serve_http_error *error) {
    const json_t *value = NULL;
    return read_single(message, field, JSON_STRING, &value, error) &&
           (!value || parse_integer(value, field, 0, result, error));
}

static bool read_backend(serve_config *config, serve_http_error *error) {
    const char *platform = NULL, *backend = NULL;
    if (!read_string(config->root, "platform", &platform, error) ||
        !read_string(config->root, "backend", &backend, error))
        return false;
    if (platform && strcmp(platform, "onnxruntime_onnx") != 0 && strcmp(platform, "onnx_onnxv1") != 0)
        config->other_backend = platform;
    if (backend && strcmp(backend, "onnxruntime") != 0)
        config->other_backend = backend;
    config->names_onnx = (platform || backend) && !config->other_backend;
    return true;
}

static bool read_file_name(serve_config *config, serve_http_error *error) {
    return read_string(config->root, "default_model_filename", &config->file_name, error) &&
           (!config->file_name || (!strchr(config->file_name, '/') && strcmp(config->file_name, "..") != 0) ||
            AB_SERVE_REFUSE(error, "'default_model_filename' must be a file's name, and not a path"));
}

static bool read_listed_versions(serve_config *config, const json_t *list, serve_http_error *error) {
    config->versions = calloc(json_array_size(list) + 1, sizeof *config->versions);
    if (!config->versions)
        return AB_SERVE_NO_MEMORY(error);
    for (size_t *i = &config->version_count; *i < json_array_size(list); ++*i) {
        if (!parse_integer(json_array_get(list, *i), "versions", 0, &config->versions[*i], error))
            return false;
    }
    return true;
}

static bool read_version_policy(serve_config *config, serve_http_error *error) {
    const json_t *policy = NULL, *latest = NULL, *all = NULL, *specific = NULL;
    if (!read_single(config->root, "version_policy", JSON_OBJECT, &policy, error) ||
        !read_single(policy, "latest", JSON_OBJECT, &latest, error) ||
        !read_single(policy, "all", JSON_OBJECT, &all, error) ||
        !read_single(policy, "specific", JSON_OBJECT, &specific, error))
        return false;
    if (json_object_size(policy) != (latest || all || specific))
        return AB_SERVE_REFUSE(error, "'version_policy' takes one of 'latest', 'all' and 'specific'");
    config->latest_count = all ? INT64_MAX : 0;
    return specific ? read_listed_versions(config, json_object_get(specific, "versions"), error)
                    : read_count(latest, "num_versions", &config->latest_count, error);
}

// With a `max_batch_size` above 0, Triton's shapes leave out a first axis for the batch.
static bool read_max_batch_size(serve_config *config, serve_http_error *error) {
    int64_t most = 0;
    bool succeeded = read_count(config->root, "max_batch_size", &most, error);
    config->has_batch = most > 0;
    return succeeded;
}

static bool read_shape(const json_t *message, const char *field, bool has_batch, serve_shape *shape,
                       serve_http_error *error) {
    const json_t *sizes = json_object_get(message, field);
    *shape = (serve_shape){has_batch, {-1}};
    if (has_batch + json_array_size(sizes) > AB_MAX_RANK)
        return AB_SERVE_REFUSE(error, "'%s' makes more than %d axes", field, AB_MAX_RANK);
    for (size_t i = 0; i < json_array_size(sizes); i++) {
        if (!parse_integer(json_array_get(sizes, i), field, -1, &shape->sizes[shape->rank++], error))
            return false;
    }
    return true;
}

// A sequence's requests have one row.
static bool read_initial_state(serve_config *config, const json_t *initial, const char *name,
                               serve_http_error *error) {
    if (json_object_get(initial, "data_file"))
        return AB_SERVE_REFUSE(error,
                               "an 'initial_state' from a 'data_file' is not supported; remove it, and send "
                               "that input in a sequence's first request");
    if (!json_object_get(initial, "dims"))
        return true;
    serve_initial_state *entry = &config->initial_states[config->initial_state_count++];
    entry->name = name;
    if (!read_shape(initial, "dims", config->has_batch, &entry->shape, error))
        return false;
    for (int axis = 0; axis < entry->shape.rank; axis++) {
        if (axis == 0 && config->has_batch)
            entry->shape.sizes[axis] = 1;
        if (entry->shape.sizes[axis] < 0)
            return AB_SERVE_REFUSE(error, "the 'dims' of an 'initial_state' may not have -1");
    }
    return true;
}

static bool read_state(serve_config *config, const json_t *state, serve_http_error *error) {
    ab_carry *pair = &config->carry[config->carry_count++];
    const json_t *initial = NULL;
    if (!read_string(state, "input_name", &pair->input, error) ||
        !read_string(state, "output_name", &pair->output, error))
        return false;
    if (!pair->input || !pair->output)
        return AB_SERVE_REFUSE(error, "a 'state' needs its 'input_name' and its 'output_name'");
    return read_single(state, "initial_state", JSON_OBJECT, &initial, error) &&
           read_initial_state(config, initial, pair->input, error);
}

static bool read_sequence_batching(serve_config *config, serve_http_error *error) {
    const json_t *batching = NULL;
    int64_t idle = 0;
    if (!read_single(config->root, "sequence_batching", JSON_OBJECT, &batching, error) ||
        !read_count(batching, "max_sequence_idle_microseconds", &idle, error))
        return false;
    config->sequence_timeout = idle < INT64_MAX / 1000 ? idle * 1000 : INT64_MAX;
    if (json_array_size(json_object_get(batching, "control_input")) > 0)
        return AB_SERVE_REFUSE(
            error, "'control_input' is not supported; remove it, and have clients send those inputs");
    const json_t *states = json_object_get(batching, "state");
    config->carry = calloc(json_array_size(states) + 1, sizeof *config->carry);
    config->initial_states = calloc(json_array_size(states) + 1, sizeof *config->initial_states);
    if (!config->carry || !config->initial_states)
        return AB_SERVE_NO_MEMORY(error);
    for (size_t i = 0; i < json_array_size(states); i++) {
        if (!read_state(config, json_array_get(states, i), error))
            return false;
    }
    return true;
}

static bool read_reshape(serve_config *config, const json_t *port, bool is_output, serve_http_error *error) {
    const json_t *reshape = NULL;
    if (!read_single(port, "reshape", JSON_OBJECT, &reshape, error))
        return false;
    if (!reshape)
        return true;
    serve_port_reshape *entry = &config->reshapes[config->reshape_count++];
    *entry = (serve_port_reshape){.name = "", .is_output = is_output};
    return read_string(port, "name", &entry->name, error) &&
           read_shape(port, "dims", config->has_batch, &entry->reshape.outer, error) &&
           read_shape(reshape, "shape", config->has_batch, &entry->reshape.inner, error) &&
           (ab_serve_reshape_is_valid(&entry->reshape) ||
            AB_SERVE_REFUSE(error, "the 'reshape' of '%.200s' has another size than its 'dims'",
                            entry->name));
}

static bool read_reshapes(serve_config *config, serve_http_error *error) {
    const json_t *lists[] = {json_object_get(config->root, "input"), json_object_get(config->root, "output")};
    config->reshapes =
        calloc(json_array_size(lists[0]) + json_array_size(lists[1]) + 1, sizeof *config->reshapes);
    if (!config->reshapes)
        return AB_SERVE_NO_MEMORY(error);
    for (int is_output = 0; is_output < 2; is_output++) {
        for (size_t i = 0; i < json_array_size(lists[is_output]); i++) {
            if (!read_reshape(config, json_array_get(lists[is_output], i), is_output, error))
                return false;
        }
    }
    return true;
}

// `max_batch_size` is among the ignored, since it does not bound batches.
static bool list_ignored(serve_config *config, serve_http_error *error) {
    static const char *const known[] = {
        "name",  "platform", "backend", "default_model_filename", "version_policy", "sequence_batching",
        "input", "output",   NULL};
    enum { MOST_LISTED = 64 };
    const char *field;
    json_t *values;
    config->ignored = json_array();
    json_object_foreach(config->root, field, values) {
        const char *const *name = known;
        while (*name && strcmp(*name, field) != 0)
            name++;
        if (!*name && json_array_size(config->ignored) < MOST_LISTED &&
            json_array_append_new(config->ignored, json_sprintf("%.100s", field)) != 0)
            return AB_SERVE_NO_MEMORY(error);
    }
    return true;
}

bool ab_serve_config_init(serve_config *config, serve_span text, serve_http_error *error) {
    config->root = ab_serve_parse_pbtxt(text, error);
    if (!config->root || !read_backend(config, error))
        return false;
    return config->other_backend ||
           (read_file_name(config, error) && read_max_batch_size(config, error) &&
            read_version_policy(config, error) && read_sequence_batching(config, error) &&
            read_reshapes(config, error) && list_ignored(config, error));
}

void ab_serve_config_deinit(serve_config *config) {
    json_decref(config->ignored);
    free(config->reshapes);
    free(config->initial_states);
    free(config->carry);
    free(config->versions);
    json_decref(config->root);
}
