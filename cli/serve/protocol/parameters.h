// Reads the members and the `parameters` of a request's objects.
#ifndef ABREAST_SERVE_PARAMETERS_H
#define ABREAST_SERVE_PARAMETERS_H

#include "serve/protocol/http_error.h"
#include "serve/protocol/text.h"

// NULL if it is absent or null: many clients write null for a field that they leave unset.
static inline json_t *ab_serve_member(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

static inline json_t *ab_serve_parameter(const json_t *object, const char *key) {
    return ab_serve_member(ab_serve_member(object, "parameters"), key);
}

// These two read a parameter, and leave the result as it is if that is absent.
bool ab_serve_read_switch(const json_t *object, const char *key, bool *result, serve_http_error *error);
bool ab_serve_read_count(const json_t *object, const char *key, int64_t *result, serve_http_error *error);

#endif
