// Blocks of values of any type, as simd.h has them: loading, storing, casting and choosing. These are plain
// loops, which the compiler vectorises for each instruction set.
#ifndef AB_CPU_BLOCKS_H
#define AB_CPU_BLOCKS_H

#include <string.h>

#include "backends/cpu/simd/vector.h"

// Sets each of `count` results of type `type` to an expression in `i`.
#define EACH(type, results, ...)                                                                             \
    for (int64_t i = 0; i < count; i++)                                                                      \
    ((type *)(results))[i] = (type)(__VA_ARGS__)

// X(dtype, C type, least, greatest) for the integers that are narrower than their values.
#define NARROW_INTEGERS(X)                                                                                   \
    X(AB_INT8, int8_t, INT8_MIN, INT8_MAX)                                                                   \
    X(AB_UINT8, uint8_t, 0, UINT8_MAX)                                                                       \
    X(AB_INT16, int16_t, INT16_MIN, INT16_MAX)                                                               \
    X(AB_UINT16, uint16_t, 0, UINT16_MAX)                                                                    \
    X(AB_INT32, int32_t, INT32_MIN, INT32_MAX)                                                               \
    X(AB_UINT32, uint32_t, 0, UINT32_MAX)

static const void *load_values(ab_dtype dtype, const void *elements, int64_t count, void *buffer) {
    const uint16_t *halves = elements;
    switch (dtype) {
#define X(name, type, least, greatest)                                                                       \
    case name: EACH(int64_t, buffer, ((const type *)elements)[i]); return buffer;
        NARROW_INTEGERS(X)
#undef X
    case AB_BOOL: EACH(int64_t, buffer, ((const uint8_t *)elements)[i] != 0); return buffer;
    case AB_FLOAT16: EACH(float, buffer, ab_float16_to_float(halves[i])); return buffer;
    case AB_BFLOAT16: EACH(float, buffer, ab_bfloat16_to_float(halves[i])); return buffer;
    default: return elements;
    }
}

static void store_values(ab_dtype dtype, const void *values, int64_t count, void *elements) {
    const int64_t *integers = values;
    const float *floats = values;
    switch (dtype) {
#define X(name, type, least, greatest)                                                                       \
    case name: EACH(type, elements, integers[i]); break;
        NARROW_INTEGERS(X)
#undef X
    case AB_BOOL: EACH(uint8_t, elements, integers[i]); break;
    case AB_FLOAT16: EACH(uint16_t, elements, ab_float_to_float16(floats[i])); break;
    case AB_BFLOAT16: EACH(uint16_t, elements, ab_float_to_bfloat16(floats[i])); break;
    default: memcpy(elements, values, count * ab_dtype_size(dtype));
    }
}

// Brings integers into the range of their type.
static void wrap(ab_dtype dtype, int64_t count, int64_t *values) {
    switch (dtype) {
#define X(name, type, least, greatest)                                                                       \
    case name: EACH(int64_t, values, (type)values[i]); break;
        NARROW_INTEGERS(X)
#undef X
    case AB_BOOL: EACH(int64_t, values, values[i] != 0); break;
    default: break;
    }
}

static int64_t saturate(ab_dtype dtype, double x) {
    if (dtype == AB_BOOL)
        return x != 0;
    if (isnan(x))
        return 0;
    switch (dtype) {
#define X(name, type, least, greatest)                                                                       \
    case name: return x <= (least) ? (least) : x >= (greatest) ? (int64_t)(greatest) : (int64_t)x;
        NARROW_INTEGERS(X)
#undef X
    case AB_UINT64: return x <= 0 ? 0 : x >= 0x1p64 ? -1 : (int64_t)(uint64_t)x;
    default: return x <= -0x1p63 ? INT64_MIN : x >= 0x1p63 ? INT64_MAX : (int64_t)x;
    }
}

static float round_to_half(ab_dtype dtype, double x) {
    uint16_t bits;
    ab_element_store(dtype, x, &bits);
    return dtype == AB_FLOAT16 ? ab_float16_to_float(bits) : ab_bfloat16_to_float(bits);
}

#define CAST_FROM(type, to_integer)                                                                          \
    do {                                                                                                     \
        const type *x = values;                                                                              \
        if (to == AB_FLOAT32)                                                                                \
            EACH(float, results, x[i]);                                                                      \
        else if (to == AB_FLOAT64)                                                                           \
            EACH(double, results, x[i]);                                                                     \
        else if (ab_dtype_is_half(to))                                                                       \
            EACH(float, results, round_to_half(to, (double)x[i]));                                           \
        else                                                                                                 \
            EACH(int64_t, results, to_integer);                                                              \
    } while (0)

static bool is_small_integer(ab_dtype dtype) {
    return dtype == AB_INT8 || dtype == AB_UINT8 || dtype == AB_INT16 || dtype == AB_UINT16;
}

static int32_t clamp(float x, float least, float greatest) {
    x = isnan(x) ? 0 : x;
    x = x > least ? x : least;
    return (int32_t)(x < greatest ? x : greatest);
}

// Quantised models live on these casts. They go through 32 bits, because that is where processors convert
// whole vectors.
static bool cast_steps(ab_dtype from, const void *values, ab_dtype to, int64_t count, void *results) {
    if (ab_dtype_is_single_or_half(from) && is_small_integer(to)) {
        float least = (float)saturate(to, -INFINITY), greatest = (float)saturate(to, INFINITY);
        EACH(int64_t, results, clamp(((const float *)values)[i], least, greatest));
        return true;
    }
    if (to != AB_FLOAT32 || !(is_small_integer(from) || from == AB_INT32 || from == AB_BOOL))
        return false;
    EACH(float, results, (int32_t)((const int64_t *)values)[i]);
    return true;
}

static void cast_values(ab_dtype from, const void *values, ab_dtype to, int64_t count, void *results) {
    if (cast_steps(from, values, to, count, results))
        return;
    if (ab_dtype_is_single_or_half(from))
        CAST_FROM(float, saturate(to, x[i]));
    else if (from == AB_FLOAT64)
        CAST_FROM(double, saturate(to, x[i]));
    else if (from == AB_UINT64)
        CAST_FROM(uint64_t, x[i]);
    else
        CAST_FROM(int64_t, x[i]);
    wrap(to, count, results);
}

// Both sides are read, or the loop could not be vectorised.
#define SELECT(type)                                                                                         \
    for (int64_t i = 0; i < count; i++) {                                                                    \
        type first = ((const type *)a)[i], second = ((const type *)b)[i];                                    \
        ((type *)results)[i] = conditions[i] ? first : second;                                               \
    }

static void select_values(ab_dtype dtype, const int64_t *conditions, const void *a, const void *b,
                          int64_t count, void *results) {
    if (ab_dtype_is_single_or_half(dtype)) {
        SELECT(float);
    } else if (dtype == AB_FLOAT64) {
        SELECT(double);
    } else {
        SELECT(int64_t);
    }
}

static void repeat(const float *x, int64_t stride, int64_t rows, int64_t columns, float *y) {
    for (int64_t i = 0; i < rows; i++, y += columns) {
        const vec element = vec_splat(x[i * stride]);
        FOR_VECTORS(columns, vec_store(y + at, n, element));
    }
}

static void select_if_less(const float *a, const float *b, const float *x, const float *y, int64_t count,
                           float *results) {
    FOR_VECTORS(count, vec_store(results + at, n,
                                 vec_if_less(vec_load(a + at, n), vec_load(b + at, n), vec_load(x + at, n),
                                             vec_load(y + at, n))));
}

#endif
