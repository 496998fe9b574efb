#include "serve/models/head.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/options.h"
#include "serve/protocol/json_skeleton.h"
#include "serve/protocol/parameters.h"

// An id of 0, or an empty one, means that there is no sequence.
static bool read_sequence_id(const json_t *id, serve_step *step, serve_http_error *error) {
    const char *text = json_string_value(id);
    if (text && json_string_length(id) <= SERVE_MAX_SEQUENCE_ID && strlen(text) == json_string_length(id))
        snprintf(step->id, sizeof step->id, "%s", text);
    else if (json_integer_value(id) > 0)
        snprintf(step->id, sizeof step->id, "%" PRId64, (int64_t)json_integer_value(id));
    else if (id && !(json_is_integer(id) && json_integer_value(id) == 0))
        return AB_SERVE_REFUSE(error,
                               "the parameter 'sequence_id' must be an unsigned integer, or a string of up "
                               "to %d bytes with no NUL",
                               SERVE_MAX_SEQUENCE_ID);
    return true;
}

static bool read_step(const json_t *root, serve_step *step, serve_http_error *error) {
    return read_sequence_id(ab_serve_parameter(root, "sequence_id"), step, error) &&
           (!*step->id || (ab_serve_read_switch(root, "sequence_start", &step->starts, error) &&
                           ab_serve_read_switch(root, "sequence_end", &step->ends, error)));
}

bool ab_serve_read_head(serve_span body, const char *json_size, serve_head *head, serve_http_error *error) {
    int64_t size = (int64_t)body.size;
    if (json_size && (ab_cli_parse_numbers(json_size, ',', &size, 1) != 1 || size > (int64_t)body.size))
        return AB_SERVE_REFUSE(error, SERVE_JSON_SIZE_HEADER " is '%.100s', but the body has %zu bytes",
                               json_size, body.size);
    head->json = (serve_span){body.bytes, (size_t)size};
    head->binary = (serve_span){body.bytes + size, body.size - head->json.size};
    if (json_size && size == 0)
        return true;
    head->root = ab_serve_json_skeleton(head->json, error);
    const char *id = json_string_value(ab_serve_member(head->root, "id"));
    if (id)
        snprintf(head->id, sizeof head->id, "%s", id);
    return head->root && read_step(head->root, &head->step, error);
}
