// The protocol's types of element.
#ifndef ABREAST_SERVE_DATATYPE_H
#define ABREAST_SERVE_DATATYPE_H

#include <abreast/abreast.h>

#include "serve/protocol/text.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "binary tensors are sent as they lie in memory");

// A static string, such as "FP32".
const char *ab_serve_datatype(ab_dtype dtype);

// AB_DTYPE_NONE unless it is the name of an integer type.
ab_dtype ab_serve_integer_named(serve_span name);

#endif
