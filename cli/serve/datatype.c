#include "datatype.h"

#include <math.h>

const char *ab_serve_datatype(ab_dtype dtype) {
    switch (dtype) {
    case AB_BOOL: return "BOOL";
    case AB_INT8: return "INT8";
    case AB_INT16: return "INT16";
    case AB_INT32: return "INT32";
    case AB_INT64: return "INT64";
    case AB_UINT8: return "UINT8";
    case AB_UINT16: return "UINT16";
    case AB_UINT32: return "UINT32";
    case AB_UINT64: return "UINT64";
    case AB_FLOAT16: return "FP16";
    case AB_BFLOAT16: return "BF16";
    case AB_FLOAT32: return "FP32";
    case AB_FLOAT64: return "FP64";
    default: return ab_dtype_name(dtype);
    }
}

enum { SIGN = 0x8000 };

typedef struct half_format {
    int fraction_bits, bias, infinity;
} half_format;

static half_format format_of(ab_dtype dtype) {
    return dtype == AB_FLOAT16 ? (half_format){10, 15, 0x7C00} : (half_format){7, 127, 0x7F80};
}

uint16_t ab_serve_narrow(ab_dtype dtype, double value) {
    half_format format = format_of(dtype);
    int sign = signbit(value) ? SIGN : 0;
    if (isnan(value))
        return (uint16_t)(format.infinity | 1 << (format.fraction_bits - 1));
    int exponent = (int)fmin(fmax(logb(value), 1 - format.bias), format.bias + 1);
    if (exponent > format.bias)
        return (uint16_t)(sign | format.infinity);
    // The significand's leading one, or a carry out of it, adds to the exponent's field.
    int significand = (int)nearbyint(ldexp(fabs(value), format.fraction_bits - exponent));
    return (uint16_t)(sign | (((exponent + format.bias - 1) << format.fraction_bits) + significand));
}

float ab_serve_widen(ab_dtype dtype, uint16_t bits) {
    half_format format = format_of(dtype);
    int magnitude = bits & ~SIGN, field = magnitude >> format.fraction_bits;
    int exponent = field > 0 ? field : 1;
    int significand = magnitude - ((exponent - 1) << format.fraction_bits);
    float value = magnitude > format.infinity ? NAN : INFINITY;
    if (magnitude < format.infinity)
        value = ldexpf((float)significand, exponent - format.bias - format.fraction_bits);
    return bits & SIGN ? -value : value;
}
