#include "print.h"

#include <math.h>
#include <stdio.h>

#include "datatype.h"
#include "elements.h"

enum { FLOAT_DIGITS = 9 }; // enough to tell any two float32 apart

// Each has room for a comma where the terminator is.
enum {
    FLOAT_WIDTH = sizeof "-0.000123456789",
    DOUBLE_WIDTH = sizeof "-1.2345678901234567e-308",
};

static size_t width_of(ab_dtype dtype) {
    if (ab_cli_is_float(dtype))
        return dtype == AB_FLOAT64 ? DOUBLE_WIDTH : FLOAT_WIDTH;
    return dtype == AB_BOOL ? sizeof "false" : 2 + 3 * ab_dtype_size(dtype);
}

size_t ab_serve_array_bound(ab_dtype dtype, size_t count) {
    return count * width_of(dtype) + sizeof "[]";
}

static char *print_bytes(char *at, const char *bytes, int count) {
    for (int i = 0; i < count; i++)
        *at++ = bytes[i];
    return at;
}

static char *print_integer(char *at, int64_t value, bool is_signed) {
    uint64_t magnitude = (uint64_t)value;
    if (is_signed && value < 0) {
        *at++ = '-';
        magnitude = -magnitude;
    }
    char digits[20];
    int first = sizeof digits;
    do
        digits[--first] = (char)('0' + magnitude % 10);
    while (magnitude /= 10);
    return print_bytes(at, digits + first, (int)sizeof digits - first);
}

static char *print_non_finite(char *at, double value) {
    return stpcpy(at, isnan(value) ? "\"NaN\"" : value > 0 ? "\"Infinity\"" : "\"-Infinity\"");
}

// `digits` has FLOAT_DIGITS of them, of which the first stands for 10^exponent.
typedef struct decimal {
    uint32_t digits;
    int exponent;
} decimal;

static double power_of_ten(int exponent) {
#define DECADE(n)                                                                                            \
    1e##n##0, 1e##n##1, 1e##n##2, 1e##n##3, 1e##n##4, 1e##n##5, 1e##n##6, 1e##n##7, 1e##n##8, 1e##n##9
    static const double powers[] = {DECADE(0), DECADE(1), DECADE(2), DECADE(3), DECADE(4), DECADE(5)};
#undef DECADE
    return exponent >= 0 ? powers[exponent] : 1 / powers[-exponent];
}

// For a value above zero. printf would take longer than many models do, and write 0.1 as 0.100000001.
//
// Any number nearer than half the gap to the next float reads back the same. A double has 29 bits to spare,
// so a margin of a millionth of that covers the rounding here, and that of a client who reads doubles.
static decimal to_decimal(float value) {
    int exponent = (int)floor(ilogbf(value) * 0.30103); // right, or one too low
    exponent += value * power_of_ten(FLOAT_DIGITS - 1 - exponent) >= 1e9;
    double scale = power_of_ten(FLOAT_DIGITS - 1 - exponent), exact = value * scale;
    double tolerance = (value - nextafterf(value, 0)) * scale * 0.4999995;
    uint32_t digits = (uint32_t)lrint(exact);
    for (uint32_t unit = 10; unit <= 1000; unit *= 10) {
        uint32_t shorter = ((uint32_t)exact + unit / 2) / unit * unit;
        digits = fabs(shorter - exact) < tolerance ? shorter : digits;
    }
    return digits < 1000000000 ? (decimal){digits, exponent} : (decimal){digits / 10, exponent + 1};
}

// Always with a point or an exponent, so that clients read a float, and keep the sign of a zero.
static char *print_decimal(char *at, decimal number) {
    char digits[FLOAT_DIGITS];
    for (int i = FLOAT_DIGITS - 1; i >= 0; i--, number.digits /= 10)
        digits[i] = (char)('0' + number.digits % 10);
    int count = FLOAT_DIGITS;
    while (count > 1 && digits[count - 1] == '0')
        count--;
    if (number.exponent >= -4 && number.exponent < 0)
        return print_bytes(print_bytes(at, "0.000", 1 - number.exponent), digits, count);
    bool is_scientific = number.exponent < 0 || number.exponent >= FLOAT_DIGITS;
    int whole = is_scientific ? 1 : number.exponent + 1;
    at = print_bytes(at, digits, whole);
    *at++ = '.';
    at = count > whole ? print_bytes(at, digits + whole, count - whole) : stpcpy(at, "0");
    return is_scientific ? print_integer(stpcpy(at, "e"), number.exponent, true) : at;
}

static char *print_float(char *at, float value) {
    if (!isfinite(value))
        return print_non_finite(at, value);
    *at = '-';
    at += signbit(value) != 0;
    return print_decimal(at, value == 0 ? (decimal){0, 0} : to_decimal(fabsf(value)));
}

static char *print_double(char *at, double value) {
    if (!isfinite(value))
        return print_non_finite(at, value);
    char *end = at + snprintf(at, DOUBLE_WIDTH, "%.17g", value);
    return strpbrk(at, ".e") ? end : stpcpy(end, ".0");
}

static char *print_element(char *at, ab_dtype dtype, const void *elements, size_t index) {
    switch (dtype) {
    case AB_FLOAT32: return print_float(at, ((const float *)elements)[index]);
    case AB_FLOAT64: return print_double(at, ((const double *)elements)[index]);
    case AB_FLOAT16:
    case AB_BFLOAT16: return print_float(at, ab_serve_widen(dtype, ((const uint16_t *)elements)[index]));
    case AB_BOOL: return stpcpy(at, ab_cli_load_integer(dtype, elements, index) ? "true" : "false");
    default: return print_integer(at, ab_cli_load_integer(dtype, elements, index), ab_cli_is_signed(dtype));
    }
}

char *ab_serve_print_array(char *at, ab_dtype dtype, const void *elements, size_t count) {
    *at++ = '[';
    for (size_t i = 0; i < count; i++) {
        at = print_element(at, dtype, elements, i);
        *at++ = ',';
    }
    at -= count > 0;
    *at++ = ']';
    return at;
}
