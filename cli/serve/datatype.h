// The protocol's types of element.
#ifndef ABREAST_SERVE_DATATYPE_H
#define ABREAST_SERVE_DATATYPE_H

#include <abreast/abreast.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "binary tensors are sent as they lie in memory");

// A static string, such as "FP32".
const char *ab_serve_datatype(ab_dtype dtype);

// For AB_FLOAT16 and AB_BFLOAT16. Narrowing rounds to the nearest, and overflows to infinity.
uint16_t ab_serve_narrow(ab_dtype dtype, double value);
float ab_serve_widen(ab_dtype dtype, uint16_t bits);

#endif
