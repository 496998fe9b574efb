// Runs of bytes, and turning any bytes into JSON's text.
#ifndef ABREAST_SERVE_TEXT_H
#define ABREAST_SERVE_TEXT_H

#include <jansson.h>
#include <stdbool.h>
#include <string.h>

// Borrowed, and not terminated.
typedef struct serve_span {
    const char *bytes;
    size_t size;
} serve_span;

static inline serve_span ab_serve_span_of(const char *text) {
    return (serve_span){text, strlen(text)};
}

static inline size_t ab_serve_byte_order_mark_size(serve_span text) {
    return text.size >= 3 && memcmp(text.bytes, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
}

static inline bool ab_serve_span_is(serve_span span, const char *text) {
    return span.size == strlen(text) && memcmp(span.bytes, text, span.size) == 0;
}

static inline bool ab_serve_is_space(char byte) {
    return byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t';
}

// How much of a client's text a message quotes, for "%.*s".
static inline int ab_serve_quoted_size(serve_span span) {
    return span.size < 100 ? (int)span.size : 100;
}

// A JSON string in which each byte that is not UTF-8 is spelled \xNN, as the command prints it. NULL if
// memory ran out.
json_t *ab_serve_text(const char *bytes);

// Takes over both, and returns the array. Like `json_pack`, it passes on a failure as NULL.
json_t *ab_serve_append(json_t *array, json_t *item);

// Compact JSON for `free`, which takes over `value`. NULL if that is NULL, or memory ran out.
char *ab_serve_dump(json_t *value);

#endif
