// The inner loops. They are written once, in the headers that routines.h gathers, and compiled for
// each instruction set by a file that defines a few vector operations and then includes routines.h.
//
// No routine touches memory beyond its operands, and none gives bits that depend on an address or on which
// lane an element falls in: a loop's tail goes through the same vector code as its body.
#ifndef AB_CPU_SIMD_H
#define AB_CPU_SIMD_H

#include "primitives/primitive.h"

#define AB_INLINE static inline __attribute__((always_inline))

// For a loop whose count is a constant once it is inlined. Clang would apply a count before that.
#ifdef __clang__
#define AB_UNROLL _Pragma("clang loop unroll(full)")
#else
#define AB_UNROLL _Pragma("GCC unroll 16")
#endif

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

// round(x / scales) + zeros. The scales and zeros may be NULL, and the rounding left out.
typedef struct ab_unquantized {
    const float *x, *scales, *zeros;
    bool rounds;
} ab_unquantized;

// The kernels for narrow weights leave their sums in rows of this many, on a cache line, and then finish
// them.
enum { AB_SUMS_WIDTH = AB_MAX_PANEL_WIDTH };

// What turns raw sums of products of bytes into AB_INTEGER_MATMUL's. The arrays of columns are whole rows.
typedef struct ab_integer_columns {
    int32_t totals[AB_SUMS_WIDTH], zeros[AB_SUMS_WIDTH], integer_biases[AB_SUMS_WIDTH];
    float scales[AB_SUMS_WIDTH], biases[AB_SUMS_WIDTH];
    bool has_zeros;
} ab_integer_columns;

typedef struct ab_integer_row {
    int32_t zero, centered_total; // the total is needed only if a column has a zero point
    float scale;
} ab_integer_row;

// Where those sums go: as int32, as float32 with their scales and bias, or requantised to bytes.
typedef struct ab_integer_results {
    void *data; // it may be the sums themselves, unless they become bytes
    int64_t rows, columns, stride;
    ab_dtype dtype;
    float low, high; // bytes are held between these before they are rounded, as well as within their type
    int32_t zero;
    const uint8_t *residual; // of bytes, or NULL
    int64_t residual_stride;
    ab_quantized_add add;
} ab_integer_results;

// A panel of AB_WEIGHT_ONLY_MATMUL's B, which is AB_WEIGHT_ONLY_VECTORS wide. Each word has the next few
// weights of one column.
enum { AB_WEIGHT_ONLY_VECTORS = 4, AB_WEIGHT_ONLY_ROWS = 2 };

typedef struct ab_packed_panel {
    const uint32_t *words;
    const float *scales;  // like the zeros, [blocks][stride], from the panel's first column on
    const uint8_t *zeros; // NULL if absent
    int64_t stride, columns;
    int bits, block;
} ab_packed_panel;

typedef struct ab_simd {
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
    // For int8 and uint8. The first gives (bytes - zero) * scale. The second ends in a cast and a store.
    void (*bytes_to_floats)(ab_dtype dtype, const void *bytes, int64_t count, float zero, float scale,
                            float *y);
    void (*floats_to_bytes)(ab_dtype dtype, const ab_unquantized *floats, int64_t count, void *bytes);
    // The sums of int32s, which wrap, as floats.
    void (*sums_to_floats)(const void *a, const void *b, int64_t count, float *y);
    // Any other opcode with one or two arguments, which are of type `dtype`. For one, `b` is `a`.
    void (*apply)(ab_opcode opcode, ab_dtype dtype, const void *a, const void *b, int64_t count,
                  void *results);

    // On float32.
    //
    // Fills each of the dense rows of `y` with one element of x, which are `stride` apart.
    void (*repeat)(const float *x, int64_t stride, int64_t rows, int64_t columns, float *y);
    // results = a < b ? x : y
    void (*select_if_less)(const float *a, const float *b, const float *x, const float *y, int64_t count,
                           float *results);
    // These fold by ADD, MUL, MIN or MAX. The first reduces each row to a result, in the order of reduce.c.
    // The second folds row t into row t % AB_PARTIALS of the dense `totals`, which it starts unless
    // `resumes`.
    void (*fold_along)(ab_opcode opcode, const ab_fold_terms *terms, double *results);
    void (*fold_across)(ab_opcode opcode, const ab_fold_terms *terms, bool resumes, double *totals);
    // The MIN or MAX of one or more terms, in any order. It is NaN where that order might
    // show: beside a term that is not finite, and for a 0 that may have either sign.
    float (*extreme)(ab_opcode opcode, const float *x, int64_t count);
    void (*multiply)(const ab_panel_gemm *gemm);
    // The GEMM epilogue, from rows of AB_SUMS_WIDTH to `c`, which may be the same memory.
    void (*finish)(const ab_epilogue *epilogue, const float *sums, int64_t rows, int64_t columns, float *c,
                   int64_t c_stride);
    void (*dequantize_sums)(const ab_integer_columns *columns, const ab_integer_row *rows, const void *sums,
                            const ab_integer_results *results);
    // Requantises floats, which lie in rows of AB_SUMS_WIDTH, to bytes.
    void (*requantize)(const float *x, const ab_integer_results *results);
    // Writes `depth` rows of weights as floats, from a multiple of AB_WEIGHT_BLOCK_UNIT on. It may write to
    // the next such multiple.
    void (*unpack)(const ab_packed_panel *panel, int64_t first, int64_t depth, float *weights);
    // The sums that `multiply` would give for the unpacked panel, for at most AB_WEIGHT_ONLY_ROWS rows.
    void (*multiply_packed)(const ab_packed_panel *panel, const float *const *a, int64_t rows, int64_t depth,
                            float *sums);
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
