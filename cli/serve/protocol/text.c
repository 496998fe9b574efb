#include "serve/protocol/text.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/utf8.h"

enum { ESCAPE_SIZE = sizeof "\\xNN" };

json_t *ab_serve_text(const char *bytes) {
    json_t *text = json_string(bytes);
    char *spelled = text ? NULL : malloc(ESCAPE_SIZE * (strlen(bytes) + 1));
    if (!spelled)
        return text;
    size_t length = 0;
    for (const char *end = bytes + strlen(bytes); bytes < end;) {
        size_t size = ab_cli_utf8_size(bytes, (size_t)(end - bytes));
        memcpy(spelled + length, bytes, size);
        length += size ? size : (size_t)snprintf(spelled + length, ESCAPE_SIZE, "\\x%02x", *bytes & 0xFF);
        bytes += size ? size : 1;
    }
    text = json_stringn(spelled, length);
    free(spelled);
    return text;
}

json_t *ab_serve_append(json_t *array, json_t *item) {
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

char *ab_serve_dump(json_t *value) {
    char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
    json_decref(value);
    return text;
}
