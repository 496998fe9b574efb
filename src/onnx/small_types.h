// ONNX's floats of 8 bits or fewer, and integers of 4 or fewer. Graphs have no such types. The quantisation
// operators take and give them in a wider type that holds each value exactly.
#ifndef AB_ONNX_SMALL_TYPES_H
#define AB_ONNX_SMALL_TYPES_H

#include "graph/ir/graph.h"

typedef struct ab_small_type {
    const char *name;
    double greatest; // finite value
    int bits;
    int bias, fraction_bits; // both are 0 for an integer
    bool has_infinity;
    bool has_unsigned_zero; // the bits of -0 are then its only NaN
} ab_small_type;

typedef struct ab_small_tensor {
    ab_value *value;
    const ab_small_type *type;
} ab_small_tensor;

// NULL for any other element type.
const ab_small_type *ab_small_type_of(int64_t element_type);

static inline ab_dtype ab_small_type_holder(const ab_small_type *type) {
    return type->bias != 0 ? AB_FLOAT16 : AB_INT8;
}

// Writes `count` packed elements in the type that holds them.
void ab_small_type_widen(const ab_small_type *type, const uint8_t *packed, size_t count, void *elements);

#endif
