#include "text.h"

#include <stdio.h>
#include <stdlib.h>

enum { LONGEST_CHARACTER = 4, ESCAPE_SIZE = sizeof "\\xNN" };

// Bytes in the character that `bytes` begin with, or 0. Jansson is the judge, since it must accept the
// result.
static size_t character_size(const char *bytes) {
    for (size_t size = 1; size <= LONGEST_CHARACTER && bytes[size - 1]; size++) {
        json_t *character = json_stringn(bytes, size);
        if (character) {
            json_decref(character);
            return size;
        }
    }
    return 0;
}

json_t *ab_serve_text(const char *bytes) {
    json_t *text = json_string(bytes);
    char *spelled = text ? NULL : malloc(ESCAPE_SIZE * (strlen(bytes) + 1));
    if (!spelled)
        return text;
    size_t length = 0;
    while (*bytes) {
        size_t size = character_size(bytes);
        memcpy(spelled + length, bytes, size);
        length += size ? size : (size_t)snprintf(spelled + length, ESCAPE_SIZE, "\\x%02x", *bytes & 0xFF);
        bytes += size ? size : 1;
    }
    text = json_stringn(spelled, length);
    free(spelled);
    return text;
}

char *ab_serve_dump(json_t *value) {
    char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
    json_decref(value);
    return text;
}
