#include "serve/protocol/json_skeleton.h"

#include <stdio.h>

enum { TENSOR_DEPTH = 3 }; // inside {"inputs": [{

typedef struct json_scan {
    serve_span json;
    size_t at;
    int depth;
    bool in_string, escaped;
    size_t given; // bytes that Jansson has had
    size_t shift; // from a position in its latest piece to that in `json`; it may wrap around
} json_scan;

static bool has_more(const json_scan *scan) {
    return scan->at < scan->json.size && scan->depth <= SERVE_MAX_DEPTH;
}

static bool is_at_array_to_lift(const json_scan *scan) {
    return scan->depth == TENSOR_DEPTH && !scan->in_string && scan->json.bytes[scan->at] == '[';
}

static inline void step(json_scan *scan) {
    char byte = scan->json.bytes[scan->at++];
    if (scan->in_string) {
        scan->in_string = scan->escaped || byte != '"';
        scan->escaped = !scan->escaped && byte == '\\';
    } else if (byte == '"') {
        scan->in_string = true;
    } else if (byte == '[' || byte == '{') {
        scan->depth++;
    } else if (byte == ']' || byte == '}') {
        scan->depth--;
    }
}

// Replaces the array with its byte offsets, as [start, end]. Every array at this depth is replaced, so a
// client cannot forge a pair of offsets.
static size_t lift_array(json_scan *outer, char *piece, size_t room) {
    json_scan scan = *outer; // a copy stays in registers
    do
        step(&scan);
    while (has_more(&scan) && scan.depth > TENSOR_DEPTH);
    size_t size = (size_t)snprintf(piece, room, "[%zu,%zu]", outer->at, scan.at);
    *outer = scan;
    return size < room ? size : 0;
}

// Returns the number of digits of a member's value that is a uint64 and no int64, as half of all random
// sequence ids are; or 0.
static size_t large_integer_size(const json_scan *scan) {
    static const char least[] = "9223372036854775808";
    const char *start = scan->json.bytes + scan->at;
    size_t size = 0, left = scan->json.size - scan->at;
    if (scan->in_string || scan->at == 0 || (start[-1] != ':' && !ab_serve_is_space(start[-1])))
        return 0;
    while (size < left && size <= sizeof least && start[size] >= '0' && start[size] <= '9')
        size++;
    bool is_large = size == sizeof least || (size == sizeof least - 1 && memcmp(start, least, size) >= 0);
    return is_large && size < left && !strchr(".eE", start[size]) ? size : 0;
}

// Jansson would refuse the whole text for such a number, so it gets the digits as a string.
static size_t quote_integer(json_scan *scan, char *piece, size_t room) {
    size_t digits = large_integer_size(scan);
    size_t size = (size_t)snprintf(piece, room, "\"%.*s\"", (int)digits, scan->json.bytes + scan->at);
    scan->at += digits;
    return size < room ? size : 0;
}

static size_t copy_text(json_scan *scan, char *piece, size_t room) {
    size_t size = 0;
    for (; size < room && has_more(scan) && !is_at_array_to_lift(scan) && !large_integer_size(scan);
         step(scan))
        piece[size++] = scan->json.bytes[scan->at];
    return size;
}

// Feeds Jansson the next piece of the skeleton. Passing a limit ends the text early, so the parse fails.
static size_t next_piece(void *piece, size_t room, void *context) {
    json_scan *scan = context;
    if (!has_more(scan) || scan->given > SERVE_MAX_SKELETON)
        return 0;
    size_t size = is_at_array_to_lift(scan)  ? lift_array(scan, piece, room)
                  : large_integer_size(scan) ? quote_integer(scan, piece, room)
                                             : copy_text(scan, piece, room);
    scan->given += size;
    scan->shift = scan->at - scan->given;
    return size;
}

static bool is_within_limits(const json_scan *scan, serve_http_error *error) {
    if (scan->depth > SERVE_MAX_DEPTH)
        return AB_SERVE_REFUSE(error, "the JSON is nested more than %d deep", SERVE_MAX_DEPTH);
    return scan->given <= SERVE_MAX_SKELETON ||
           AB_SERVE_FAIL(error, SERVE_TOO_LARGE, "the JSON has more than %d bytes outside its tensors' data",
                         SERVE_MAX_SKELETON);
}

// Refuses text after the JSON. That is most often binary data whose header was forgotten, so the message says
// so.
static bool ends_at(serve_span json, size_t end, serve_http_error *error) {
    size_t at = end;
    while (at < json.size && ab_serve_is_space(json.bytes[at]))
        at++;
    return at == json.size ||
           AB_SERVE_REFUSE(error,
                           "more follows the JSON's %zu bytes; if it is binary data, send that length as "
                           "the header " SERVE_JSON_SIZE_HEADER,
                           end);
}

json_t *ab_serve_json_skeleton(serve_span json, serve_http_error *error) {
    json_scan scan = {.json = json, .at = ab_serve_byte_order_mark_size(json)};
    json_error_t syntax;
    json_t *root = json_load_callback(
        next_piece, &scan, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL | JSON_DISABLE_EOF_CHECK, &syntax);
    size_t end = (size_t)syntax.position + scan.shift; // which Jansson also sets when it succeeds
    if (root && ends_at(json, end, error))
        return root;
    if (!root && is_within_limits(&scan, error))
        ab_serve_report(error, SERVE_BAD_REQUEST, "invalid JSON at byte %zu: %s", end, syntax.text);
    json_decref(root);
    return NULL;
}

bool ab_serve_lifted(serve_span json, const json_t *member, serve_span *array) {
    if (!json_is_array(member))
        return false;
    json_int_t start = json_integer_value(json_array_get(member, 0));
    json_int_t end = json_integer_value(json_array_get(member, 1));
    *array = (serve_span){json.bytes + start, (size_t)(end - start)};
    return true;
}
