// The GEMM microkernels for dot-product instructions, which multiply and add four bytes, or two bfloat16s,
// in each 32-bit lane. There is one for each instruction set, and all read the same packed B.
//
// A step is that much of the depth. A panel of B is AB_DOT_COLUMNS wide, and has a cache line for each step.
#ifndef AB_CPU_DOTS_H
#define AB_CPU_DOTS_H

#include <math.h>

#include "backends/cpu/simd/simd.h"
#include "base/checked.h"

enum { AB_DOT_COLUMNS = 16, AB_STEP_BYTES = 4, AB_DOT_LINE = AB_DOT_COLUMNS * AB_STEP_BYTES };
enum { AB_MOST_DOT_ROWS = 48, AB_MOST_DOT_PANELS = AB_SUMS_WIDTH / AB_DOT_COLUMNS };

// How a microkernel wants the rows of A.
typedef enum ab_dot_form {
    AB_DOT_UNSIGNED,
    AB_DOT_SIGNED,
    AB_DOT_BFLOAT16,
} ab_dot_form;

// Rows an odd number of lines apart do not drive each other out of the cache.
static inline int64_t ab_odd_lines(int64_t bytes) {
    return (ab_ceil_div(bytes, AB_DOT_LINE) | 1) * AB_DOT_LINE;
}

// A block's rows of A, each of which is readable to a whole number of steps.
typedef struct ab_dot_rows {
    const uint8_t *first;
    int64_t stride, count, depth;
    const ab_integer_row *each; // for the zero points
    int64_t panels;             // that the rows will meet
} ab_dot_rows;

// What `prepare` may write: a header, and rows at twice their size.
enum { AB_PREPARED_HEADER_BYTES = 4 * AB_DOT_LINE };
#define AB_PREPARED_BYTES(rows, steps) (AB_PREPARED_HEADER_BYTES + (rows) * ((steps) / 8 + 2) * AB_DOT_LINE)

// sums (+)= A B, in int32 that wraps or in float32. A row's sums depend on no other row.
typedef struct ab_dot_block {
    const uint8_t *a;
    int64_t a_stride, rows; // the stride counts bytes
    int64_t steps;          // a multiple of `step_unit`
    const uint8_t *b;
    int64_t panel_stride, panels;
    uint32_t (*sums)[AB_SUMS_WIDTH]; // AB_MOST_DOT_ROWS of them, of which any may be overwritten
    bool resumes;
    uintptr_t upcoming; // bytes to prefetch, as far as there is time; the address need not be valid
    int64_t upcoming_bytes;
} ab_dot_block;

// What an epilogue's activation does, if it is none, a ReLU or a clip, and there is no gate.
typedef struct ab_clamp {
    bool is_whole_activation; // false for any other epilogue
    float low, high;
} ab_clamp;

static inline ab_clamp ab_clamp_of(const ab_epilogue_params *params) {
    const bool clips = params->activation == AB_ACTIVATION_CLIP,
               has_floor = clips || params->activation == AB_ACTIVATION_RELU;
    return (ab_clamp){(has_floor || params->activation == AB_ACTIVATION_NONE) && !params->gated,
                      has_floor ? params->alpha : -INFINITY, clips ? params->beta : INFINITY};
}

// How floats become bfloat16s.
typedef struct ab_bfloat16_routines {
    void (*narrow)(const float *x, int64_t count, void *bfloat16s);
    // Writes one step of B from two of its rows, as a line in each panel. The second row may be NULL for
    // zeros.
    void (*interleave)(const float *first, const float *second, int64_t columns, uint8_t *line,
                       int64_t panel_stride);
    // The GEMM epilogue in one pass, from rows of AB_SUMS_WIDTH. It has no gate, and is a clamp or GELU. A
    // residual of bfloat16s is given apart.
    void (*finish)(const ab_epilogue *epilogue, const uint16_t *residual, const float *sums, int64_t rows,
                   int64_t columns, uint16_t *c, int64_t c_stride);
} ab_bfloat16_routines;

typedef struct ab_dots {
    ab_dot_form form;
    int rows;      // the most in a block
    int row_unit;  // A is read to a multiple of this many rows
    int step_unit; // a power of 2
    void (*multiply)(const ab_dot_block *block);
    void (*open)(void), (*close)(void);   // NULL, or what a thread calls around its multiplications
    const ab_bfloat16_routines *bfloat16; // NULL for integers
    // NULL, or it rewrites a block's rows in memory that starts a cache line, which `multiply` then takes as
    // A. It subtracts their zero points, so the sums need no correction for those.
    void (*prepare)(const ab_dot_rows *rows, void *prepared);
    // NULL, or one that is faster for fewer than `row_unit` rows, and has the same form and results.
    const struct ab_dots *for_few_rows;
} ab_dots;

extern const ab_dots ab_dots_portable, ab_dots_neon, ab_dots_avx2, ab_dots_avx_vnni, ab_dots_avx512_vnni,
    ab_dots_avx512_bfloat16, ab_dots_amx_integer, ab_dots_amx_bfloat16;

// AMX has no conversions of its own, and borrows these.
extern const ab_bfloat16_routines ab_bfloat16_avx512;

#endif
