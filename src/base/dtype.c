#include "base/dtype.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/status.h"

static const struct {
    const char *name;
    size_t size;
} dtypes[] = {
    [AB_FLOAT32] = {"float32", 4},   [AB_FLOAT64] = {"float64", 8}, [AB_FLOAT16] = {"float16", 2},
    [AB_BFLOAT16] = {"bfloat16", 2}, [AB_INT8] = {"int8", 1},       [AB_INT16] = {"int16", 2},
    [AB_INT32] = {"int32", 4},       [AB_INT64] = {"int64", 8},     [AB_UINT8] = {"uint8", 1},
    [AB_UINT16] = {"uint16", 2},     [AB_UINT32] = {"uint32", 4},   [AB_UINT64] = {"uint64", 8},
    [AB_BOOL] = {"bool", 1},         [AB_FLOAT8] = {"float8", 0},
};

size_t ab_dtype_size(ab_dtype dtype) {
    return (size_t)dtype < AB_COUNT_OF(dtypes) ? dtypes[dtype].size : 0;
}

const char *ab_dtype_name(ab_dtype dtype) {
    return (size_t)dtype < AB_COUNT_OF(dtypes) && dtypes[dtype].name ? dtypes[dtype].name : "unknown";
}

typedef union scalar {
    float f32;
    double f64;
    int8_t i8;
    int16_t i16;
    int32_t i32;
    int64_t i64;
    uint8_t u8;
    uint16_t u16;
    uint32_t u32;
    uint64_t u64;
} scalar;

static float from_bits(uint32_t bits) {
    return (scalar){.u32 = bits}.f32;
}

static uint32_t to_bits(float value) {
    return (scalar){.f32 = value}.u32;
}

// value / 2^shift, to nearest with ties to even.
static uint32_t shift_rounding(uint32_t value, int shift) {
    return (value + (1U << (shift - 1)) - 1 + (value >> shift & 1)) >> shift;
}

float ab_float16_to_float(uint16_t bits) {
    uint32_t sign = (uint32_t)(bits & 0x8000) << 16, magnitude = bits & 0x7FFF;
    if (magnitude >= 0x7C00)
        return from_bits(sign | 0x7F800000 | magnitude << 13);
    if (magnitude < 0x0400)
        return from_bits(sign | to_bits((float)magnitude * 0x1p-24F));
    return from_bits(sign | ((magnitude << 13) + ((127 - 15) << 23)));
}

uint16_t ab_float_to_float16(float value) {
    uint32_t sign = to_bits(value) >> 16 & 0x8000, magnitude = to_bits(value) & 0x7FFFFFFF;
    int exponent = (int)(magnitude >> 23) - 127;
    if (magnitude > 0x7F800000)
        return sign | 0x7E00;
    if (exponent > 15)
        return sign | 0x7C00;
    if (exponent >= -14) // rounding up may carry into the exponent, as far as infinity
        return sign | shift_rounding(magnitude - ((127 - 15) << 23), 13);
    if (exponent >= -25)
        return sign | shift_rounding((magnitude & 0x7FFFFF) | 0x800000, -1 - exponent);
    return sign;
}

uint16_t ab_float_to_bfloat16(float value) {
    return isnan(value) ? to_bits(value) >> 16 | 0x40 : shift_rounding(to_bits(value), 16);
}

static scalar load(ab_dtype dtype, const void *element) {
    scalar value = {.u64 = 0};
    memcpy(&value, element, ab_dtype_size(dtype));
    return value;
}

int64_t ab_element_load_integer(ab_dtype dtype, const void *element) {
    scalar value = load(dtype, element);
    switch (dtype) {
    case AB_BOOL: return value.u8 != 0;
    case AB_INT8: return value.i8;
    case AB_INT16: return value.i16;
    case AB_INT32: return value.i32;
    case AB_UINT8: return value.u8;
    case AB_UINT16: return value.u16;
    case AB_UINT32: return value.u32;
    default: return value.i64;
    }
}

double ab_element_load(ab_dtype dtype, const void *element) {
    scalar value = load(dtype, element);
    switch (dtype) {
    case AB_FLOAT16: return ab_float16_to_float(value.u16);
    case AB_BFLOAT16: return ab_bfloat16_to_float(value.u16);
    case AB_FLOAT32: return value.f32;
    case AB_FLOAT64: return value.f64;
    case AB_UINT64: return (double)value.u64;
    default: return (double)ab_element_load_integer(dtype, element);
    }
}

void ab_element_store_integer(ab_dtype dtype, int64_t value, void *element) {
    scalar stored = {.i64 = dtype == AB_BOOL ? value != 0 : value};
    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
                   "the low bytes must come first, as in ONNX files");
    memcpy(element, &stored, ab_dtype_size(dtype));
}

static scalar saturate(ab_dtype dtype, double value) {
    bool is_signed = ab_dtype_is_signed_integer(dtype);
    int value_bits = 8 * (int)ab_dtype_size(dtype) - is_signed;
    uint64_t greatest = value_bits >= 64 ? UINT64_MAX : ((uint64_t)1 << value_bits) - 1;
    double limit = ldexp(1, value_bits);
    if (value >= limit)
        return (scalar){.u64 = greatest};
    if (value >= 0)
        return (scalar){.u64 = (uint64_t)value};
    if (!is_signed || isnan(value))
        return (scalar){.u64 = 0};
    return value <= -limit ? (scalar){.u64 = ~greatest} : (scalar){.i64 = (int64_t)value};
}

void ab_element_store(ab_dtype dtype, double value, void *element) {
    scalar stored;
    switch (dtype) {
    case AB_FLOAT16: stored.u16 = ab_float_to_float16((float)value); break;
    case AB_BFLOAT16: stored.u16 = ab_float_to_bfloat16((float)value); break;
    case AB_FLOAT32: stored.f32 = (float)value; break;
    case AB_FLOAT64: stored.f64 = value; break;
    case AB_BOOL: stored.u8 = value != 0; break;
    case AB_DTYPE_NONE: return;
    default: stored = saturate(dtype, value); break;
    }
    memcpy(element, &stored, ab_dtype_size(dtype));
}

bool ab_dense_bytes(ab_dtype dtype, int rank, const int64_t *shape, size_t *bytes) {
    int64_t total = (int64_t)ab_dtype_size(dtype);
    bool empty = false;
    for (int axis = 0; axis < rank; axis++) {
        empty |= shape[axis] == 0;
        if (shape[axis] < 0 || !AB_CHECKED_MUL(total, ab_max(shape[axis], 1), &total) ||
            total > AB_MAX_TENSOR_BYTES)
            return false;
    }
    *bytes = empty ? 0 : (size_t)total;
    return true;
}

ab_shape_string ab_shape_text(int rank, const int64_t *shape) {
    ab_shape_string result = {"["};
    size_t length = 1;
    for (int axis = 0; axis < rank && axis < AB_MAX_RANK; axis++)
        length += (size_t)snprintf(result.text + length, sizeof result.text - length, "%s%" PRId64,
                                   axis ? ", " : "", shape[axis]);
    result.text[length] = ']';
    return result;
}
