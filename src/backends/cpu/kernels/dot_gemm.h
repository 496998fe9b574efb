// The operands of GEMMs that run on dot-product instructions: the packed form of B, and the rows of A.
#ifndef AB_CPU_DOT_GEMM_H
#define AB_CPU_DOT_GEMM_H

#include "backends/cpu/kernels/strided.h"

// The microkernel for a primitive with these weights, or NULL if it runs in float32.
const ab_dots *ab_dots_for(const ab_cpu_target *target, const ab_primitive *primitive,
                           const ab_layout *weights);

// A packed matrix is a series of panels, filled out with zeros. Each starts with a line that has the total of
// each column, or 0 if the sums need no correction for A's zero points. A convolution has a matrix [KH * KW *
// C / groups, O / groups] for each group.
typedef struct ab_dot_matrices {
    int64_t count, depth, columns;
    int64_t steps, panel_bytes, matrix_bytes;
} ab_dot_matrices;

ab_dot_matrices ab_dot_matrices_of(const ab_dots *dots, const ab_primitive *primitive,
                                   const ab_layout *weights);
size_t ab_dot_packed_size(const ab_dots *dots, const ab_primitive *primitive, const ab_layout *weights);
void ab_dot_pack(const ab_dots *dots, const ab_primitive *primitive, const ab_layout *weights,
                 const void *data, uint8_t *packed);
// Adds a stage that packs the step's weights, unless they are packed. A matmul's strides along its leading
// axes then count matrices.
ab_status ab_plan_dot_packing(ab_planner *planner, const ab_dots *dots, ab_step *step);

// What the microkernel's form adds to each byte of this type: 0, 128 or -128.
int32_t ab_dot_shift(const ab_dots *dots, ab_dtype dtype);
// Brings a row of `count` bytes into the microkernel's form, in place, and fills it out to `steps`. If
// `total` is not NULL, the shifted bytes are added to it.
void ab_dot_convert_row(const ab_dots *dots, ab_dtype dtype, uint8_t *row, int64_t count, int64_t steps,
                        uint32_t *total);

// A vector with an element for each column, as an operand gives it.
typedef struct ab_column_vector {
    const void *data; // NULL if absent
    int64_t stride;
} ab_column_vector;

typedef struct ab_column_operands {
    ab_column_vector zeros, scales, integer_biases, biases;
} ab_column_operands;

// Reads up to AB_SUMS_WIDTH columns, whose first panel is `panel`, and whose operands start at `columns`.
void ab_dot_read_columns(const uint8_t *panel, int64_t panel_bytes, const ab_column_operands *operands,
                         ab_span columns, ab_integer_columns *result);

#endif
