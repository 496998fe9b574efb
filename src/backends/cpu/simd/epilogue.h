// The GEMM epilogue. Most of it is applied while the accumulators are in registers. A gate, and the
// activations that are rare or need more registers than a tile leaves free, are applied in a second pass,
// just after the accumulators are stored.
#ifndef AB_CPU_EPILOGUE_H
#define AB_CPU_EPILOGUE_H

#include "backends/cpu/simd/functions.h"

enum { PANEL_WIDTH = TILE_VECTORS * LANES };
enum { MOST_VECTORS = 4 }; // in a row of a tile: those of one panel, or of a pair of narrow ones
_Static_assert(MOST_VECTORS *LANES <= (int)AB_MAX_PANEL_WIDTH, "raise the limit");

typedef vec tile_accumulators[AB_TILE_ROWS][MOST_VECTORS];

// `rows` and `vectors` are constants wherever this is used, so the loops unroll into registers.
#define FOR_TILE(i, j)                                                                                       \
    AB_UNROLL for (int64_t i = 0; (i) < rows; (i)++) AB_UNROLL for (int64_t j = 0; (j) < vectors; (j)++)

// The first part, for vectors of `count` lanes from column `at`.
AB_INLINE void finish_accumulators(const ab_epilogue *epilogue, int64_t row, int64_t at, int64_t count,
                                   int rows, int vectors, tile_accumulators accumulators) {
    static const float no_bias[MOST_VECTORS * LANES];
    const float *bias = epilogue->bias ? epilogue->bias + at : no_bias;
    FOR_TILE(i, j) {
        accumulators[i][j] =
            vec_fma(accumulators[i][j], vec_splat(epilogue->scale), vec_load(bias + j * LANES, count));
    }
    if (epilogue->residual && !epilogue->params.gated) {
        const float *residual = epilogue->residual + row * epilogue->residual_stride + at;
        FOR_TILE(i, j) {
            accumulators[i][j] += vec_load(residual + i * epilogue->residual_stride + j * LANES, count);
        }
    }
    if (epilogue->params.activation == AB_ACTIVATION_RELU) {
        FOR_TILE(i, j) {
            accumulators[i][j] = vec_relu(accumulators[i][j]);
        }
    } else if (epilogue->params.activation == AB_ACTIVATION_CLIP) {
        FOR_TILE(i, j) {
            accumulators[i][j] = vec_clip(accumulators[i][j], epilogue->params.alpha, epilogue->params.beta);
        }
    }
}

AB_INLINE vec finish_sum(const ab_epilogue *epilogue, vec sum, int64_t row, int64_t at, int64_t count) {
    tile_accumulators accumulators;
    accumulators[0][0] = sum;
    finish_accumulators(epilogue, row, at, count, 1, 1, accumulators);
    return accumulators[0][0];
}

#define ACTIVATE_ROWS(formula)                                                                               \
    for (; rows > 0; rows--, y += stride)                                                                    \
    FOR_VECTORS(count, vec x = vec_load(y + at, n); vec_store(y + at, n, formula))

// One call takes many short rows, since these functions are several times faster when their long chains of
// dependent operations can overlap.
static void activate_rows(const ab_epilogue_params *params, float *y, int64_t stride, int64_t rows,
                          int64_t count) {
    const float alpha = params->alpha, beta = params->beta;
    if (stride == count) {
        count *= rows;
        rows = 1;
    }
    switch (params->activation) {
    case AB_ACTIVATION_GELU: ACTIVATE_ROWS(vec_gelu(x)); break;
    case AB_ACTIVATION_GELU_TANH: ACTIVATE_ROWS(vec_gelu_tanh(x)); break;
    case AB_ACTIVATION_SILU: ACTIVATE_ROWS(vec_silu(x)); break;
    case AB_ACTIVATION_SIGMOID: ACTIVATE_ROWS(vec_sigmoid(x)); break;
    case AB_ACTIVATION_LEAKY_RELU: ACTIVATE_ROWS(vec_leaky_relu(x, alpha)); break;
    case AB_ACTIVATION_HARD_SIGMOID: ACTIVATE_ROWS(vec_hard_sigmoid(x, alpha, beta)); break;
    case AB_ACTIVATION_HARD_SWISH: ACTIVATE_ROWS(vec_hard_sigmoid(x, alpha, beta) * x); break;
    default: break;
    }
}

// The second part, for rows whose first has the number `row`.
AB_INLINE void finish_rows(const ab_epilogue *epilogue, int64_t row, float *y, int64_t stride, int64_t rows,
                           int64_t count) {
    ab_activation activation = epilogue->params.activation;
    if (activation != AB_ACTIVATION_NONE && activation != AB_ACTIVATION_RELU &&
        activation != AB_ACTIVATION_CLIP)
        activate_rows(&epilogue->params, y, stride, rows, count);
    for (int64_t i = 0; epilogue->params.gated && i < rows; i++)
        map_MUL(y + i * stride, epilogue->residual + (row + i) * epilogue->residual_stride, count,
                y + i * stride);
}

static void finish_sums(const ab_epilogue *given, const float *sums, int64_t rows, int64_t columns, float *c,
                        int64_t c_stride) {
    const ab_epilogue epilogue = *given; // which no store can now change
    for (int64_t i = 0; i < rows; i++)
        FOR_VECTORS(columns,
                    vec_store(c + i * c_stride + at, n,
                              finish_sum(&epilogue, vec_load(sums + i * AB_SUMS_WIDTH + at, n), i, at, n)));
    finish_rows(&epilogue, 0, c, c_stride, rows, columns);
}

#endif
