#include "serve/repository/pbtxt.h"

#include <ctype.h>
#include <stdlib.h>

typedef struct pbtxt_reader {
    const char *at, *end;
    int line, depth;
    char *scratch; // for one string, which is never longer than the text
    serve_http_error *error;
} pbtxt_reader;

static bool expected(const pbtxt_reader *reader, const char *what) {
    if (reader->at == reader->end)
        return AB_SERVE_REFUSE(reader->error, "line %d: expected %s, but the file ends", reader->line, what);
    int size = 0;
    while (size < 20 && reader->at + size < reader->end && !strchr("\r\n", reader->at[size]))
        size++;
    return AB_SERVE_REFUSE(reader->error, "line %d: expected %s at '%.*s'", reader->line, what, size,
                           reader->at);
}

// Skips white space and comments, and returns the next byte, or 0 at the end.
static char peek(pbtxt_reader *reader) {
    for (bool in_comment = false; reader->at < reader->end; reader->at++) {
        char byte = *reader->at;
        bool ends_line =
            byte == '\n' || (byte == '\r' && (reader->at + 1 == reader->end || reader->at[1] != '\n'));
        in_comment = (in_comment || byte == '#') && !ends_line;
        reader->line += ends_line;
        if (!in_comment && !isspace((unsigned char)byte))
            return byte;
    }
    return '\0';
}

static bool take(pbtxt_reader *reader, char byte) {
    bool found = peek(reader) == byte;
    reader->at += found;
    return found;
}

// A field's name, an enumerator or a number.
static serve_span take_word(pbtxt_reader *reader) {
    peek(reader);
    const char *start = reader->at;
    while (reader->at < reader->end && (isalnum((unsigned char)*reader->at) || strchr("_.+-", *reader->at)))
        reader->at++;
    return (serve_span){start, (size_t)(reader->at - start)};
}

// Returns the value of up to `most` digits, or -1 if there is none.
static long take_digits(pbtxt_reader *reader, int base, int most) {
    char digits[9] = "";
    const char *allowed = base == 8 ? "01234567" : "0123456789abcdefABCDEF";
    for (int i = 0; i < most && reader->at < reader->end && strchr(allowed, *reader->at); i++)
        digits[i] = *reader->at++;
    return *digits ? strtol(digits, NULL, base) : -1;
}

static char *put_utf8(char *out, long code) {
    static const unsigned char leads[] = {0, 0xC0, 0xE0, 0xF0};
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *out++ = (char)(leads[more] | code >> 6 * more);
    while (more-- > 0)
        *out++ = (char)(0x80 | (code >> 6 * more & 0x3F));
    return out;
}

// Reads what follows a backslash. Returns the new end of the string, or NULL.
static char *read_escape(pbtxt_reader *reader, char *out) {
    static const char names[] = "abfnrtv?\\'\"", values[] = "\a\b\f\n\r\t\v?\\'\"";
    if (reader->at == reader->end)
        return NULL;
    char kind = *reader->at;
    reader->at += !isdigit((unsigned char)kind);
    if (kind == 'u' || kind == 'U') {
        long code = take_digits(reader, 16, kind == 'u' ? 4 : 8);
        return code >= 0 && code <= 0x10FFFF ? put_utf8(out, code) : NULL;
    }
    const char *name = strchr(names, kind);
    long byte = name                           ? values[name - names]
                : kind == 'x' || kind == 'X'   ? take_digits(reader, 16, 2)
                : isdigit((unsigned char)kind) ? take_digits(reader, 8, 3)
                                               : -1;
    *out = (char)byte;
    return byte >= 0 && byte <= 0xFF ? out + 1 : NULL;
}

static bool is_quote(char byte) {
    return byte == '"' || byte == '\'';
}

// Neighbouring strings are one, as in C.
static bool read_strings(pbtxt_reader *reader, serve_span *string) {
    char *out = reader->scratch;
    while (is_quote(peek(reader))) {
        char quote = *reader->at++;
        while (reader->at < reader->end && *reader->at != quote && *reader->at != '\n') {
            *out = *reader->at++;
            out = *out == '\\' ? read_escape(reader, out) : out + 1;
            if (!out)
                return AB_SERVE_REFUSE(reader->error, "line %d: a string has an invalid escape",
                                       reader->line);
        }
        if (reader->at == reader->end || *reader->at++ != quote)
            return AB_SERVE_REFUSE(reader->error, "line %d: a string has no closing quote", reader->line);
    }
    *string = (serve_span){reader->scratch, (size_t)(out - reader->scratch)};
    return true;
}

// Takes over `value`, which is NULL if it could not be made.
static bool append(const pbtxt_reader *reader, json_t *values, json_t *value) {
    return json_array_append_new(values, value) == 0 || AB_SERVE_NO_MEMORY(reader->error);
}

static bool read_fields(pbtxt_reader *reader, json_t *message, char closer);

static bool read_message(pbtxt_reader *reader, json_t *values, char closer) {
    if (++reader->depth > SERVE_MAX_PBTXT_DEPTH)
        return AB_SERVE_REFUSE(reader->error, "line %d: messages are nested more than %d deep", reader->line,
                               SERVE_MAX_PBTXT_DEPTH);
    json_t *message = json_object();
    bool succeeded = append(reader, values, message) && read_fields(reader, message, closer);
    reader->depth--;
    return succeeded;
}

static bool read_value(pbtxt_reader *reader, json_t *values) {
    if (take(reader, '{'))
        return read_message(reader, values, '}');
    if (take(reader, '<'))
        return read_message(reader, values, '>');
    serve_span text = take_word(reader);
    if (text.size == 0 && !is_quote(peek(reader)))
        return expected(reader, "a value");
    if (text.size == 0 && !read_strings(reader, &text))
        return false;
    return append(reader, values, json_stringn_nocheck(text.bytes, text.size));
}

static bool read_list(pbtxt_reader *reader, json_t *values) {
    if (take(reader, ']'))
        return true;
    do {
        if (!read_value(reader, values))
            return false;
    } while (take(reader, ','));
    return take(reader, ']') || expected(reader, "',' or ']'");
}

static json_t *values_of(const pbtxt_reader *reader, json_t *message, serve_span name) {
    char *key = memcpy(reader->scratch, name.bytes, name.size);
    key[name.size] = '\0';
    if (!json_object_get(message, key) && json_object_set_new(message, key, json_array()) != 0)
        return NULL;
    return json_object_get(message, key);
}

// `closer` is 0 for the whole file.
static bool read_fields(pbtxt_reader *reader, json_t *message, char closer) {
    while (peek(reader) != closer) {
        serve_span name = take_word(reader);
        if (name.size == 0)
            return expected(reader, closer == '}' ? "a field or '}'" : closer ? "a field or '>'" : "a field");
        json_t *values = values_of(reader, message, name);
        if (!values)
            return AB_SERVE_NO_MEMORY(reader->error);
        if (!take(reader, ':') && peek(reader) != '{' && peek(reader) != '<' && peek(reader) != '[')
            return expected(reader, "':' or '{'");
        if (!(take(reader, '[') ? read_list(reader, values) : read_value(reader, values)))
            return false;
        if (!take(reader, ','))
            take(reader, ';');
    }
    reader->at += closer != '\0';
    return true;
}

static bool read_text(serve_span text, char *scratch, json_t *root, serve_http_error *error) {
    if (text.size > SERVE_MAX_PBTXT)
        return AB_SERVE_REFUSE(error, "it is larger than %d bytes", SERVE_MAX_PBTXT);
    if (memchr(text.bytes, '\0', text.size))
        return AB_SERVE_REFUSE(error, "it has zero bytes, as UTF-16 does; save it as UTF-8");
    if (!scratch || !root)
        return AB_SERVE_NO_MEMORY(error);
    const char *start = text.bytes + ab_serve_byte_order_mark_size(text);
    return read_fields(&(pbtxt_reader){start, text.bytes + text.size, 1, 0, scratch, error}, root, '\0');
}

json_t *ab_serve_parse_pbtxt(serve_span text, serve_http_error *error) {
    char *scratch = malloc(text.size + 1);
    json_t *root = json_object();
    bool succeeded = read_text(text, scratch, root, error);
    free(scratch);
    if (succeeded)
        return root;
    json_decref(root);
    return NULL;
}
