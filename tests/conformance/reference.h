// The primitives as their headers define them, in float64, each with the error that its arithmetic may make.
#ifndef AB_CONFORMANCE_REFERENCE_H
#define AB_CONFORMANCE_REFERENCE_H

#include <float.h>
#include <math.h>

#include "image.h"

// What an element must be. A float must be the rounding of a number within `slack` of `real`.
typedef struct wanted {
    double real;
    int64_t integer; // for other types, and the bits of an element that is only moved
    double slack;    // infinite where the contract leaves the value open
    bool faulted;
} wanted;

typedef struct problem {
    const ab_step *step;
    const image *memory;
    bool tf32;
    double *reals[AB_MAX_INPUTS]; // each input, dense, for primitives that read them many times; else NULL
} problem;

// Computes row number `row` of the output.
typedef void reference(const problem *given, int64_t row, wanted *result);
reference reference_matmul, reference_conv, reference_pool, reference_attention, reference_norm,
    reference_softmax, reference_sort, reference_scan, reference_suppress, reference_integer_matmul,
    reference_integer_conv, reference_weight_only, reference_recurrent, reference_determinant,
    reference_trees;

// Computes element number `index` of the output.
typedef wanted element_reference(const problem *given, int64_t index);
element_reference reference_copy, reference_gather, reference_scatter, reference_reduce,
    reference_elementwise;

// The tokens of one sequence of a packed batch.
typedef struct token_range {
    int64_t first, count;
} token_range;
token_range tokens_of(const image *memory, const ab_operand *offsets, int64_t sequence);

typedef struct dot {
    double sum, magnitude; // of the terms, and of their absolute values
} dot;

static inline void accumulate(dot *total, double term) {
    total->sum += term;
    total->magnitude += fabs(term);
}

// An element of a matmul or convolution, from its sum of so many terms.
wanted finish_product(const problem *given, dot total, int64_t terms, int64_t row, int64_t column);
double activate_epilogue(const ab_epilogue_params *params, double x);

double gelu(double x);
double gelu_tanh(double x);
double round_to(ab_dtype dtype, double value);
// Scales a row or a column as AB_MATH_MODE_FLOAT8 says, rounds it, and scales it back.
void round_to_float8(double *first, int64_t count, int64_t stride);
// Whether a small error in an argument makes a small error in the result.
bool is_smooth(ab_opcode opcode);

// The relative error of one rounding in the arithmetic that carries a type. For float64 it also covers the
// reference's own.
static inline double roundoff(ab_dtype dtype) {
    return dtype == AB_FLOAT64 ? 0x1p-51 : 0x1p-24;
}

// The error of a sum of like-signed terms, in any order, relative to that sum.
static inline double summing_error(ab_dtype dtype, int64_t terms) {
    return roundoff(dtype) * (4 + sqrt((double)terms));
}

static inline bool integer_less(ab_dtype dtype, int64_t a, int64_t b) {
    return dtype == AB_UINT64 ? (uint64_t)a < (uint64_t)b : a < b;
}

// Results this small may be flushed to 0.
static inline double underflow(ab_dtype dtype) {
    return 4 * (dtype == AB_FLOAT64 ? DBL_MIN : FLT_MIN);
}

#endif
