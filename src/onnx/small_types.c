#include "onnx/small_types.h"

#include <limits.h>
#include <math.h>

#include "base/dtype.h"

const ab_small_type *ab_small_type_of(int64_t element_type) {
    static const ab_small_type types[] = {
        [17] = {"float8e4m3", 448, 8, .bias = 7, .fraction_bits = 3},
        [18] = {"float8e4m3fnuz", 240, 8, .bias = 8, .fraction_bits = 3, .has_unsigned_zero = true},
        [19] = {"float8e5m2", 57344, 8, .bias = 15, .fraction_bits = 2, .has_infinity = true},
        [20] = {"float8e5m2fnuz", 57344, 8, .bias = 16, .fraction_bits = 2, .has_unsigned_zero = true},
        [21] = {"uint4", 15, .bits = 4},
        [22] = {"int4", 7, .bits = 4},
        [23] = {"float4e2m1", 6, 4, .bias = 1, .fraction_bits = 1},
        [25] = {"uint2", 3, .bits = 2},
        [26] = {"int2", 1, .bits = 2},
    };
    bool is_known =
        element_type >= 0 && element_type < (int64_t)AB_COUNT_OF(types) && types[element_type].name;
    return is_known ? &types[element_type] : NULL;
}

static double value_of(const ab_small_type *type, int code) {
    if (type->bias == 0)
        return code > type->greatest ? code - (1 << type->bits) : code;
    const int sign = 1 << (type->bits - 1), one = 1 << type->fraction_bits;
    const int exponent = (code & ~sign) / one, fraction = code % one;
    double size =
        ldexp(exponent > 0 ? one + fraction : 2 * fraction, exponent - type->bias - type->fraction_bits);
    if (size > type->greatest)
        size = type->has_infinity && fraction == 0 ? INFINITY : NAN;
    return type->has_unsigned_zero && code == sign ? NAN : code & sign ? -size : size;
}

void ab_small_type_widen(const ab_small_type *type, const uint8_t *packed, size_t count, void *elements) {
    const size_t bits = (size_t)type->bits;
    uint16_t halves[UINT8_MAX + 1] = {0};
    int8_t integers[UINT8_MAX + 1] = {0};
    for (int code = 0; code < 1 << bits; code++) {
        if (type->bias != 0)
            ab_element_store(AB_FLOAT16, value_of(type, code), &halves[code]);
        else
            integers[code] = (int8_t)value_of(type, code);
    }
    for (size_t i = 0; packed && i < count; i++) {
        int code = packed[i * bits / CHAR_BIT] >> (i * bits % CHAR_BIT) & ((1 << bits) - 1);
        if (type->bias != 0)
            ((uint16_t *)elements)[i] = halves[code];
        else
            ((int8_t *)elements)[i] = integers[code];
    }
}
