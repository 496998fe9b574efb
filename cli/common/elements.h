// Single elements of any type, by index.
#ifndef ABREAST_CLI_ELEMENTS_H
#define ABREAST_CLI_ELEMENTS_H

#include <string.h>

#include "common/half.h"

static inline bool ab_cli_is_float(ab_dtype dtype) {
    return dtype == AB_FLOAT16 || dtype == AB_BFLOAT16 || dtype == AB_FLOAT32 || dtype == AB_FLOAT64;
}

static inline bool ab_cli_is_integer(ab_dtype dtype) {
    return dtype != AB_BOOL && !ab_cli_is_float(dtype);
}

static inline bool ab_cli_is_signed(ab_dtype dtype) {
    return dtype == AB_INT8 || dtype == AB_INT16 || dtype == AB_INT32 || dtype == AB_INT64;
}

static inline size_t ab_cli_element_count(const ab_tensor *tensor) {
    return ab_tensor_bytes(tensor) / ab_dtype_size(ab_tensor_dtype(tensor));
}

static inline void ab_cli_fill_with_zeros(ab_tensor *tensor) {
    if (ab_tensor_bytes(tensor) > 0)
        memset(ab_tensor_data(tensor), 0, ab_tensor_bytes(tensor));
}

// A uint64 past INT64_MAX comes back negative.
static inline int64_t ab_cli_load_integer(ab_dtype dtype, const void *data, size_t index) {
    switch (dtype) {
    case AB_INT8: return ((const int8_t *)data)[index];
    case AB_INT16: return ((const int16_t *)data)[index];
    case AB_INT32: return ((const int32_t *)data)[index];
    case AB_BOOL:
    case AB_UINT8: return ((const uint8_t *)data)[index];
    case AB_UINT16: return ((const uint16_t *)data)[index];
    case AB_UINT32: return ((const uint32_t *)data)[index];
    default: return ((const int64_t *)data)[index];
    }
}

// Keeps the low bits.
static inline void ab_cli_store_integer(ab_dtype dtype, void *data, size_t index, int64_t value) {
    switch (ab_dtype_size(dtype)) {
    case 1: ((uint8_t *)data)[index] = (uint8_t)value; break;
    case 2: ((uint16_t *)data)[index] = (uint16_t)value; break;
    case 4: ((uint32_t *)data)[index] = (uint32_t)value; break;
    default: ((int64_t *)data)[index] = value; break;
    }
}

// Copies between tensors of one size and two integer types. Returns the index of the first element whose
// value would change, or else their number.
static inline size_t ab_cli_convert_integers(const ab_tensor *from, ab_tensor *to) {
    ab_dtype given = ab_tensor_dtype(from), wanted = ab_tensor_dtype(to);
    const void *source = ab_tensor_data(from);
    void *target = ab_tensor_data(to);
    bool same_signedness = ab_cli_is_signed(given) == ab_cli_is_signed(wanted);
    size_t count = ab_cli_element_count(from);
    for (size_t i = 0; i < count; i++) {
        int64_t value = ab_cli_load_integer(given, source, i);
        ab_cli_store_integer(wanted, target, i, value);
        if (ab_cli_load_integer(wanted, target, i) != value || (value < 0 && !same_signedness))
            return i;
    }
    return count;
}

static inline double ab_cli_load_number(ab_dtype dtype, const void *data, size_t index) {
    switch (dtype) {
    case AB_FLOAT16:
    case AB_BFLOAT16: return ab_cli_half_to_float(dtype, ((const uint16_t *)data)[index]);
    case AB_FLOAT32: return ((const float *)data)[index];
    case AB_FLOAT64: return ((const double *)data)[index];
    default: return (double)ab_cli_load_integer(dtype, data, index);
    }
}

// Rounds to the nearest value of a floating-point type.
static inline void ab_cli_store_float(ab_dtype dtype, void *data, size_t index, float value) {
    switch (dtype) {
    case AB_FLOAT16:
    case AB_BFLOAT16: ((uint16_t *)data)[index] = ab_cli_half_from_double(dtype, value); break;
    case AB_FLOAT32: ((float *)data)[index] = value; break;
    default: ((double *)data)[index] = value; break;
    }
}

#endif
