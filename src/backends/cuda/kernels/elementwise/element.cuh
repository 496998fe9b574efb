// Elements whose type is known only at run time. Integers and bool are carried as int64.
#pragma once

#include "backends/cuda/kernels/common.cuh"

AB_DEVICE bool is_float(int dtype) {
    return dtype == AB_FLOAT32 || dtype == AB_FLOAT16 || dtype == AB_BFLOAT16 || dtype == AB_FLOAT64;
}

// Loads an element of float32, a half type or bool.
AB_DEVICE float load_float(int dtype, const void *base, int64_t offset) {
    switch (dtype) {
    case AB_FLOAT16: return widen(static_cast<const f16 *>(base)[offset]);
    case AB_BFLOAT16: return widen(static_cast<const bf16 *>(base)[offset]);
    case AB_BOOL: return static_cast<const uint8_t *>(base)[offset] != 0;
    default: return static_cast<const float *>(base)[offset];
    }
}

AB_DEVICE void store_float(int dtype, void *base, int64_t offset, float value) {
    switch (dtype) {
    case AB_FLOAT16: static_cast<f16 *>(base)[offset] = narrow<f16>(value); break;
    case AB_BFLOAT16: static_cast<bf16 *>(base)[offset] = narrow<bf16>(value); break;
    case AB_BOOL: static_cast<uint8_t *>(base)[offset] = value != 0; break;
    default: static_cast<float *>(base)[offset] = value;
    }
}

// Calls `use` with a zero of an unsigned type that has this many bytes.
template <class Use> AB_DEVICE void with_unit(int bytes, Use use) {
    switch (bytes) {
    case 1: use(uint8_t()); break;
    case 2: use(uint16_t()); break;
    case 4: use(uint32_t()); break;
    case 8: use(uint64_t()); break;
    default: use(uint4());
    }
}

AB_DEVICE int integer_bits(int dtype) {
    switch (dtype) {
    case AB_BOOL:
    case AB_INT8:
    case AB_UINT8: return 8;
    case AB_INT16:
    case AB_UINT16: return 16;
    case AB_INT32:
    case AB_UINT32: return 32;
    default: return 64;
    }
}

AB_DEVICE bool is_signed(int dtype) {
    return dtype == AB_INT8 || dtype == AB_INT16 || dtype == AB_INT32 || dtype == AB_INT64;
}

// Truncates `value` to the integer type, and extends it to 64 bits again.
AB_DEVICE int64_t wrap(int dtype, uint64_t value) {
    if (dtype == AB_BOOL)
        return value != 0;
    int unused = 64 - integer_bits(dtype);
    return is_signed(dtype) ? int64_t(value << unused) >> unused : int64_t(value << unused >> unused);
}

AB_DEVICE int64_t greatest_integer(int dtype) {
    return dtype == AB_BOOL ? 1 : int64_t(~uint64_t(0) >> (64 - integer_bits(dtype) + is_signed(dtype)));
}

AB_DEVICE int64_t least_integer(int dtype) {
    return is_signed(dtype) ? ~greatest_integer(dtype) : 0;
}

AB_DEVICE int64_t load_integer(int dtype, const void *base, int64_t offset) {
    switch (integer_bits(dtype)) {
    case 8: return wrap(dtype, static_cast<const uint8_t *>(base)[offset]);
    case 16: return wrap(dtype, static_cast<const uint16_t *>(base)[offset]);
    case 32: return wrap(dtype, static_cast<const uint32_t *>(base)[offset]);
    default: return static_cast<const int64_t *>(base)[offset];
    }
}

AB_DEVICE void store_integer(int dtype, void *base, int64_t offset, int64_t value) {
    switch (integer_bits(dtype)) {
    case 8: static_cast<uint8_t *>(base)[offset] = uint8_t(wrap(dtype, value)); break;
    case 16: static_cast<uint16_t *>(base)[offset] = uint16_t(value); break;
    case 32: static_cast<uint32_t *>(base)[offset] = uint32_t(value); break;
    default: static_cast<int64_t *>(base)[offset] = value;
    }
}
