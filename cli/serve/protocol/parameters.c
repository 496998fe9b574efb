#include "serve/protocol/parameters.h"

bool ab_serve_read_switch(const json_t *object, const char *key, bool *result, serve_http_error *error) {
    const json_t *value = ab_serve_parameter(object, key);
    if (value && !json_is_boolean(value))
        return AB_SERVE_REFUSE(error, "the parameter '%s' must be true or false", key);
    *result = value ? json_is_true(value) : *result;
    return true;
}

bool ab_serve_read_count(const json_t *object, const char *key, int64_t *result, serve_http_error *error) {
    const json_t *value = ab_serve_parameter(object, key);
    if (value && (!json_is_integer(value) || json_integer_value(value) < 0))
        return AB_SERVE_REFUSE(error, "the parameter '%s' must be an integer, 0 or more", key);
    *result = value ? json_integer_value(value) : *result;
    return true;
}
