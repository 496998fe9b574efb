// Reads Protocol Buffers' text format, in which Triton's config.pbtxt is written. It needs no schema.
#ifndef ABREAST_SERVE_PBTXT_H
#define ABREAST_SERVE_PBTXT_H

#include "serve/protocol/http_error.h"
#include "serve/protocol/text.h"

enum { SERVE_MAX_PBTXT = 1 << 20, SERVE_MAX_PBTXT_DEPTH = 32 };

// A message becomes an object with an array of values for each field, since any field may be repeated. A
// value is a message, or else a string: the text of a number or a word, or the bytes between quotes, which
// need not be UTF-8. The caller owns the result.
json_t *ab_serve_parse_pbtxt(serve_span text, serve_http_error *error);

#endif
