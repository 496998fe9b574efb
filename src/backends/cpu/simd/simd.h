// The inner loops. They are written once, in the headers that routines.h gathers, and compiled for
// each instruction set by a file that defines a few vector operations and then includes routines.h.
//
// No routine touches memory beyond its operands, and none gives bits that depend on an address or on which
// lane an element falls in: a loop's tail goes through the same vector code as its body.
#ifndef AB_CPU_SIMD_H
#define AB_CPU_SIMD_H

#include "primitives/primitive.h"

#define AB_INLINE static inline __attribute__((always_inline))

// The largest tile of C that the GEMM microkernel holds in registers.
enum { AB_TILE_ROWS = 6, AB_MAX_PANEL_WIDTH = 64 };

// A long reduction keeps this many partial results side by side.
enum { AB_PARTIALS = 16 };

// Some terms of a reduction, as a matrix with dense rows.
typedef struct ab_fold_terms {
    const float *first;
    int64_t rows, columns, stride;
} ab_fold_terms;

// The GEMM epilogue: activation(scale * accumulator + bias + residual), unless the residual is a gate.
typedef struct ab_epilogue {
    float scale;
    ab_epilogue_params params;
    const float *bias, *residual; // NULL where absent
    int64_t residual_stride;
} ab_epilogue;

// C (+)= A B for one panel of B, which is at most `panel_width` columns wide, or for two whole ones if there
// are at most `paired_rows`. Each element of C is one chain of multiply-adds in the order of B's rows,
// however the work is cut up.
//
// A row of A is made of segments, each found through a pointer, so that a convolution reads its windows in
// place.
typedef struct ab_panel_gemm {
    const float *const *a; // [segments][rows]
    int64_t rows, segments;
    int64_t start, depth; // the part of each segment to use
    const float *b;       // segments * depth rows, each readable to a whole number of vectors
    int64_t b_stride;
    int64_t next_panel; // from `b` to the same row of the second panel
    float *c;
    int64_t c_stride, columns;
    bool resumes;                // C holds sums so far
    const ab_epilogue *epilogue; // NULL to leave the sums as they are
    // The microkernel prefetches as many bytes as B has from this address, which need not be valid. If it is
    // 0, A is prefetched instead.
    uintptr_t upcoming;
} ab_panel_gemm;

// A run of windows over a channels-last image, each of which is reduced to one pixel.
typedef struct ab_patch {
    const float *x, *weights; // the first tap of each
    int64_t rows, columns, channels, pixels;
    int64_t row_stride, column_stride, pixel_stride;
    int64_t depth; // a tap of a convolution has this many rows of `channels`, in `x` and in the weights
    int64_t weights_row_stride; // the weights are dense within a row
    float divisor;              // of a mean
} ab_patch;

typedef struct ab_norm_row {
    const float *x, *residual, *scale, *bias; // all but x may be NULL
    int64_t count;
    ab_norm_params params;
} ab_norm_row;

typedef struct ab_simd {
    const char *name;
    int lanes, panel_width;
    // With this few rows, one narrow panel has too few accumulators to keep the FMA units busy, so two are
    // paired.
    int paired_rows;

    // On values of any type. Each is carried in one of three forms: a float for float32 and the half types, a
    // double for float64, and an int64_t for bool (0 or 1) and the integers (uint64 by its bits). A result
    // may take the place of an argument of the same form.
    //
    // Elements as values: `elements` itself if they lie as they are carried, or else `buffer`.
    const void *(*load)(ab_dtype dtype, const void *elements, int64_t count, void *buffer);
    void (*store)(ab_dtype dtype, const void *values, int64_t count, void *elements);
    void (*cast)(ab_dtype from, const void *values, ab_dtype to, int64_t count, void *results);
    void (*select)(ab_dtype dtype, const int64_t *conditions, const void *a, const void *b, int64_t count,
                   void *results);
    // Any other opcode with one or two arguments, which are of type `dtype`. For one, `b` is `a`.
    void (*apply)(ab_opcode opcode, ab_dtype dtype, const void *a, const void *b, int64_t count,
                  void *results);

    // On float32.
    //
    // results = a < b ? x : y
    void (*select_if_less)(const float *a, const float *b, const float *x, const float *y, int64_t count,
                           float *results);
    // These fold by ADD, MUL, MIN or MAX. The first reduces each row to a result, in the order of reduce.c.
    // The second folds row t into row t % AB_PARTIALS of the dense `totals`, which it starts unless
    // `resumes`.
    void (*fold_along)(ab_opcode opcode, const ab_fold_terms *terms, double *results);
    void (*fold_across)(ab_opcode opcode, const ab_fold_terms *terms, bool resumes, double *totals);
    void (*multiply)(const ab_panel_gemm *gemm);
    void (*patch_max)(const ab_patch *patch, float *y);
    void (*patch_mean)(const ab_patch *patch, float *y);
    void (*patch_dot)(const ab_patch *patch, const ab_epilogue *epilogue, float *y);
    // Winograd's F(2x2, 3x3) for one tile. The 16 terms of a channel lie `stride` apart. The 4 x 4 input
    // pixels are `taps[i * tap_stride]`; the 2 x 2 output pixels are rows of `y` and the residual, or -1.
    // Terms are read to a whole number of vectors.
    void (*winograd_spread)(const float *const *taps, int64_t tap_stride, int64_t channels, float *terms,
                            int64_t stride);
    void (*winograd_collect)(const float *terms, int64_t stride, int64_t channels,
                             const ab_epilogue *epilogue, const int64_t *pixels, float *y, int64_t y_stride);
    void (*normalize)(const ab_norm_row *row, float *y);
    // x = fill + mask wherever `keep` is 0. The mask may be NULL.
    void (*fill_masked)(const uint8_t *keep, float fill, const float *residual, int64_t count, float *x);
    // Whether mask, plus `fill` wherever `keep` is 0, is below `limit` throughout. Either may be NULL.
    bool (*is_masked)(const uint8_t *keep, float fill, const float *mask, int64_t count, float limit);
    // The greatest absolute value, or NaN if there is one.
    float (*magnitude)(const float *x, int64_t count);
    // The greatest of `least` and those x that are not NaN.
    float (*peak)(const float *x, int64_t count, float least);
    // y = exp(x - shift), for x that are at most `shift`; returns their sum. y may be x.
    float (*exponentiate)(const float *x, int64_t count, float shift, float *y);
    // log(sum(exp(x - peak))) for the greatest x, with all its digits even where it is near 0.
    float (*log_sum)(const float *x, int64_t count, float peak);
    // y = (x - shift) * factor + offset. y may be x.
    void (*rescale)(const float *x, int64_t count, float shift, float factor, float offset, float *y);
} ab_simd;

extern const ab_simd ab_simd_portable;
extern const ab_simd ab_simd_avx2, ab_simd_avx512; // on x86-64
extern const ab_simd ab_simd_neon;                 // on 64-bit Arm

#endif
