// Arithmetic on blocks of values of any type.
//
// A value is carried in one of three forms: a float for float32 and the half types, a double for float64, and
// an int64_t for bool (0 or 1) and the integers (uint64 by its bits). A result may take the place of an
// argument of the same form.
#ifndef AB_CPU_VALUES_H
#define AB_CPU_VALUES_H

#include "backends/cpu/kernels/kernel.h"

enum { AB_BLOCK = 512 };

// Room for a block in any form.
typedef union ab_block {
    float floats[AB_BLOCK];
    double doubles[AB_BLOCK];
    int64_t integers[AB_BLOCK];
} ab_block;

// Whether elements of this type lie in memory as they are carried.
bool ab_values_are_plain(ab_dtype dtype);
// Elements as values: `elements` itself if they are plain, or else `buffer`.
const void *ab_values_load(ab_dtype dtype, const void *elements, int64_t count, void *buffer);
void ab_values_store(ab_dtype dtype, const void *values, int64_t count, void *elements);

// Long sums are taken in a wide type, of 8 bytes. These convert at most a block of elements to it, and back.
ab_dtype ab_values_wide_type(ab_dtype dtype);
void ab_values_widen(ab_dtype dtype, const void *elements, int64_t count, void *wide);
void ab_values_narrow(ab_dtype dtype, const void *wide, int64_t count, void *elements);
// How a reduction takes one more term in.
ab_opcode ab_reduction_opcode(ab_reduction reduction);

void ab_values_fill(ab_dtype dtype, double real, int64_t integer, int64_t count, void *values);
void ab_values_cast(ab_dtype from, const void *values, ab_dtype to, int64_t count, void *results);
void ab_values_select(ab_dtype dtype, const int64_t *conditions, const void *a, const void *b, int64_t count,
                      void *results);
// Any other opcode with one or two arguments, which are of type `dtype`. For one, `b` is `a`.
void ab_values_apply(const ab_simd *simd, ab_opcode opcode, ab_dtype dtype, const void *a, const void *b,
                     int64_t count, void *results);

#endif
