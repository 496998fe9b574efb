// Reads JSON arrays of numbers straight into their own type. A number that the type cannot hold is refused.
#ifndef ABREAST_SERVE_PARSE_H
#define ABREAST_SERVE_PARSE_H

#include "serve/protocol/http_error.h"
#include "serve/protocol/reshape.h"
#include "serve/protocol/text.h"

bool ab_serve_parse_shape(serve_span array, serve_shape *shape, serve_http_error *error);

// The array is flat, or nested exactly as `shape` is, which has as many elements as the tensor.
bool ab_serve_parse_elements(serve_span array, const serve_shape *shape, ab_tensor *tensor,
                             serve_http_error *error);

#endif
