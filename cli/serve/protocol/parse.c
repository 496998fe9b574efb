#include "serve/protocol/parse.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "common/elements.h"
#include "common/half.h"
#include "serve/protocol/datatype.h"

typedef struct array_reader {
    const char *at, *end;
    const char *member; // what is being read, for messages
    ab_dtype dtype;
    void *elements;
    size_t count; // stored so far
    serve_http_error *error;
} array_reader;

// The next byte that is not white space; 0 at the end.
static char peek(array_reader *reader) {
    while (reader->at < reader->end && ab_serve_is_space(*reader->at))
        reader->at++;
    return reader->at < reader->end ? *reader->at : '\0';
}

static bool take(array_reader *reader, char byte) {
    bool found = peek(reader) == byte;
    reader->at += found;
    return found;
}

// A token never includes the array's last byte, which is a bracket. So strtod always finds an end.
static serve_span take_token(array_reader *reader) {
    peek(reader);
    const char *start = reader->at, *at = start;
    while (at + 1 < reader->end && *at != ',' && *at != ']' && !ab_serve_is_space(*at))
        at++;
    reader->at = at;
    return (serve_span){start, (size_t)(at - start)};
}

static const char *skip_digits(const char *at, const char *end) {
    while (at < end && *at >= '0' && *at <= '9')
        at++;
    return at;
}

// By JSON's grammar, which is narrower than strtod's.
static bool is_number(serve_span token) {
    const char *end = token.bytes + token.size;
    const char *digits = token.bytes + (token.size > 0 && token.bytes[0] == '-');
    const char *at = skip_digits(digits, end);
    if (at == digits || (*digits == '0' && at > digits + 1))
        return false;
    if (at < end && *at == '.') {
        digits = at + 1;
        at = skip_digits(digits, end);
    }
    if (at > digits && at < end && (*at == 'e' || *at == 'E')) {
        digits = at + 1 + (at + 1 < end && (at[1] == '+' || at[1] == '-'));
        at = skip_digits(digits, end);
    }
    return at > digits && at == end;
}

// Bare, as Python writes them, or in quotes, as this server does.
static bool parse_non_finite(serve_span token, double *value) {
    if (token.size > 2 && token.bytes[0] == '"' && token.bytes[token.size - 1] == '"')
        token = (serve_span){token.bytes + 1, token.size - 2};
    bool is_nan = ab_serve_span_is(token, "NaN"), is_negative = ab_serve_span_is(token, "-Infinity");
    *value = is_nan ? NAN : is_negative ? -INFINITY : INFINITY;
    return is_nan || is_negative || ab_serve_span_is(token, "Infinity");
}

static bool store_float(const array_reader *reader, serve_span token) {
    double value;
    bool is_finite = is_number(token);
    if (is_finite) // a float32 that came by way of double would be rounded twice
        value = reader->dtype == AB_FLOAT32 ? strtof(token.bytes, NULL) : strtod(token.bytes, NULL);
    else if (!parse_non_finite(token, &value))
        return false;
    if (reader->dtype == AB_FLOAT64) {
        ((double *)reader->elements)[reader->count] = value;
    } else if (reader->dtype == AB_FLOAT32) {
        ((float *)reader->elements)[reader->count] = (float)value;
    } else {
        uint16_t bits = ab_cli_half_from_double(reader->dtype, value);
        ((uint16_t *)reader->elements)[reader->count] = bits;
        value = ab_cli_half_to_float(reader->dtype, bits);
    }
    return !(is_finite && isinf(value));
}

static uint64_t largest_magnitude(ab_dtype dtype, bool is_negative) {
    uint64_t all_ones = dtype == AB_BOOL ? 1 : UINT64_MAX >> (64 - 8 * ab_dtype_size(dtype));
    if (ab_cli_is_signed(dtype))
        return all_ones / 2 + is_negative;
    return is_negative ? 0 : all_ones;
}

// A fraction of zeros, as in 7.0, changes nothing and is allowed.
static bool store_integer(const array_reader *reader, serve_span token) {
    if (!is_number(token))
        return false;
    bool is_negative = token.bytes[0] == '-';
    const char *at = token.bytes + is_negative, *end = token.bytes + token.size;
    uint64_t magnitude = 0;
    for (const char *point = skip_digits(at, end); at < point; at++) {
        if (__builtin_mul_overflow(magnitude, 10, &magnitude) ||
            __builtin_add_overflow(magnitude, *at - '0', &magnitude))
            return false;
    }
    while (at < end && (*at == '.' || *at == '0'))
        at++;
    ab_cli_store_integer(reader->dtype, reader->elements, reader->count,
                         (int64_t)(is_negative ? -magnitude : magnitude));
    return at == end && magnitude <= largest_magnitude(reader->dtype, is_negative);
}

static bool store_boolean(const array_reader *reader, serve_span token) {
    bool is_true = ab_serve_span_is(token, "true");
    ((uint8_t *)reader->elements)[reader->count] = is_true;
    return is_true || ab_serve_span_is(token, "false") || store_integer(reader, token);
}

static bool read_element(array_reader *reader) {
    serve_span token = take_token(reader);
    bool stored = ab_cli_is_float(reader->dtype) ? store_float(reader, token)
                  : reader->dtype == AB_BOOL     ? store_boolean(reader, token)
                                                 : store_integer(reader, token);
    if (!stored)
        return AB_SERVE_REFUSE(reader->error, "element %zu of %s is '%.*s', which is not a value of type %s",
                               reader->count, reader->member, ab_serve_quoted_size(token), token.bytes,
                               ab_serve_datatype(reader->dtype));
    reader->count++;
    return true;
}

static bool read_exactly(array_reader *reader, const int64_t *shape, int rank);

// Reads the rest of an array whose items have `shape`. With more than `most` items, it stops and gives a
// length of `most + 1`.
static bool read_items(array_reader *reader, const int64_t *shape, int rank, int64_t most, int64_t *length) {
    for (*length = 0; !take(reader, ']');) {
        if (*length > 0 && !take(reader, ','))
            return AB_SERVE_REFUSE(reader->error, "expected ',' or ']' after %zu elements of %s",
                                   reader->count, reader->member);
        if (++*length > most)
            return true;
        if (!(rank > 0 ? read_exactly(reader, shape, rank) : read_element(reader)))
            return false;
    }
    return true;
}

static bool read_exactly(array_reader *reader, const int64_t *shape, int rank) {
    if (!take(reader, '['))
        return AB_SERVE_REFUSE(reader->error, "data must be flat, or nested as deep as the shape");
    int64_t length;
    if (!read_items(reader, shape + 1, rank - 1, shape[0], &length))
        return false;
    if (length > shape[0])
        return AB_SERVE_REFUSE(reader->error, "an array in data has more than the shape's %" PRId64 " items",
                               shape[0]);
    return length == shape[0] ||
           AB_SERVE_REFUSE(reader->error, "an array in data has %" PRId64 " of the shape's %" PRId64 " items",
                           length, shape[0]);
}

bool ab_serve_parse_shape(serve_span array, serve_shape *shape, serve_http_error *error) {
    array_reader reader = {
        array.bytes + 1, array.bytes + array.size, "shape", AB_INT64, shape->sizes, 0, error};
    int64_t length;
    if (!read_items(&reader, NULL, 0, AB_MAX_RANK, &length))
        return false;
    if (length > AB_MAX_RANK)
        return AB_SERVE_REFUSE(error, "shape has more than %d sizes", AB_MAX_RANK);
    shape->rank = (int)length;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->sizes[axis] < 0)
            return AB_SERVE_REFUSE(error, "shape has the negative size %" PRId64, shape->sizes[axis]);
    }
    return true;
}

bool ab_serve_parse_elements(serve_span array, const serve_shape *shape, ab_tensor *tensor,
                             serve_http_error *error) {
    array_reader reader = {array.bytes + 1,
                           array.bytes + array.size,
                           "data",
                           ab_tensor_dtype(tensor),
                           ab_tensor_data(tensor),
                           0,
                           error};
    bool is_nested = peek(&reader) == '[' && shape->rank > 1;
    reader.at = array.bytes;
    if (is_nested)
        return read_exactly(&reader, shape->sizes, shape->rank);
    return read_exactly(&reader, &(int64_t){(int64_t)ab_cli_element_count(tensor)}, 1);
}
