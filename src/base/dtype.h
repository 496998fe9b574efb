// Element types, and conversions between them.
#ifndef AB_BASE_DTYPE_H
#define AB_BASE_DTYPE_H

#include <abreast/tensor.h>

// No tensor is larger, so sums of a few byte counts and products of a size and a stride cannot overflow.
#define AB_MAX_TENSOR_BYTES ((int64_t)1 << 44)

static inline bool ab_dtype_is_half(ab_dtype dtype) {
    return dtype == AB_FLOAT16 || dtype == AB_BFLOAT16;
}

static inline bool ab_dtype_is_single_or_half(ab_dtype dtype) {
    return dtype == AB_FLOAT32 || ab_dtype_is_half(dtype);
}

static inline bool ab_dtype_is_float(ab_dtype dtype) {
    return dtype == AB_FLOAT64 || ab_dtype_is_single_or_half(dtype);
}

static inline bool ab_dtype_is_signed_integer(ab_dtype dtype) {
    return dtype == AB_INT8 || dtype == AB_INT16 || dtype == AB_INT32 || dtype == AB_INT64;
}

// Narrowing rounds to nearest, ties to even, and overflows to infinity.
float ab_float16_to_float(uint16_t bits);
uint16_t ab_float_to_float16(float value);
uint16_t ab_float_to_bfloat16(float value);

// Inline, so that loops of it are vectorised.
static inline float ab_bfloat16_to_float(uint16_t bits) {
    return (union {
               uint32_t bits;
               float value;
           }){(uint32_t)bits << 16}
        .value;
}

// One element at any alignment, for code that is not hot. Integer forms are for integer types and bool.
double ab_element_load(ab_dtype dtype, const void *element);
int64_t ab_element_load_integer(ab_dtype dtype, const void *element);
void ab_element_store(ab_dtype dtype, double value,
                      void *element); // integers truncate and saturate; NaN is 0
void ab_element_store_integer(ab_dtype dtype, int64_t value, void *element); // wraps

// Bytes in a dense tensor. False if a size is negative or the tensor, empty axes aside, is past the limit.
bool ab_dense_bytes(ab_dtype dtype, int rank, const int64_t *shape, size_t *bytes);

// "[2, 128]", for messages: `ab_shape_text(rank, shape).text`.
typedef struct ab_shape_string {
    char text[AB_MAX_RANK * 22 + 3];
} ab_shape_string;
ab_shape_string ab_shape_text(int rank, const int64_t *shape);

#endif
