// The primitives: the language between the graph and the back ends.
//
// Each has inputs at fixed positions, some optional, and one output. Unless its entry says otherwise:
//   - the output is dense, and shares no memory with an input;
//   - float operands have the output's type, and half types are summed in float32;
//   - an input has the strides that descriptor.c promises, and is aligned only to its element size;
//   - the output has at least one element, though an axis that is summed over may be empty;
//   - "like the output" means equal dims, with broadcasting already expressed as strides of 0.
//
// In a packed batch, R sequences lie end to end along one axis of T tokens. An offsets input, int32 [R + 1],
// says where: sequence r has the tokens from offsets[r] up to offsets[r + 1]. The offsets start at 0, never
// decrease, and end at or before T, and no back end checks that. Tokens after the last sequence are spare:
// they affect no result, and their own results are unspecified. On the CPU, and on a GPU with `reproducible`,
// a sequence's result has the bits that the primitive gives for that sequence alone, with any strides.
//
// Under the same conditions, some padding leaves the other results' bits as they are: -infinity at the end of
// a softmax's row, anything at the end of a forward scan's, and in a matmul whose B is not packed weights,
// more rows, more columns, or zeros at the end of K in both A and B. (Those zeros may turn a sum that
// underflowed to -0 into +0.)
#ifndef AB_PRIMITIVES_PRIMITIVE_H
#define AB_PRIMITIVES_PRIMITIVE_H

#include "primitives/expression.h"
#include "primitives/layout.h"

enum { AB_MAX_INPUTS = 8 };

typedef enum ab_primitive_kind {
    // output = input. It takes any type, and any strides on both sides, so that a concatenation or a pad can
    // write part of a tensor.
    AB_COPY,
    // output = expression(inputs). The inputs are like the output, with any types and any strides.
    AB_ELEMENTWISE,
    // A GEMM with its epilogue:
    // output[..., M, N] = activation(scale * A[..., M, K] B[..., K, N] + bias[N] + residual[..., M, N]).
    // A and B have the output's rank and leading dims, and any strides. If B is the same for every leading
    // index, as weights are, all the leading axes are flattened into M and the rank is 2.
    AB_MATMUL,
    // output[N, OH, OW, O] = activation(x[N, H, W, C] * weights[O, KH, KW, C / groups] + bias[O] + residual).
    // x may have any strides, so that a first layer reads a channels-first image in place.
    AB_CONV,
    // output[N, OH, OW, C] = the maximum, mean or sum of each window of x[N, H, W, C]. A maximum may also be
    // of uint8.
    AB_POOL,
    // output[B, S, H, E] = softmax(scores + mask[B, H, S, T]) V[B, T, H, E], where a score is
    // scale * Q[B, S, H, D] K[B, T, H, D]', or `fill` where the bool keep[B, H, S, T] is false. A score that
    // is replaced leaves no trace, even if it was NaN. The mask is float32 or of the output's type. It may
    // hold -infinity or the type's lowest value, and is added in float32. The mask and `keep` have any
    // strides. In grouped-query attention (GQA), K and V have H / G heads, and head h reads number h / G.
    //
    // Varlen attention has offsets for the queries, the keys or both, and B counts sequences. With query
    // offsets, Q and the output are [1, tokens, ...] and S is `max_queries`. With key offsets, K and V are
    // [1, tokens, ...] and T is `max_keys`. The mask and `keep` are still [B, H, S, T], indexed by position
    // within a sequence, and their elements beyond its length leave no trace.
    AB_ATTENTION,
    // LayerNorm or RMSNorm over the last axis. With v = x + residual, where the residual is like the output,
    // output = (v - mean(v)) / sqrt(variance(v) + epsilon) * scale[C] + bias[C].
    AB_NORM,
    // output = softmax(x), or its logarithm, over the last axis.
    AB_SOFTMAX,
    // A reduction over the last `axis_count` axes of x, which has any strides. The output has the other axes.
    // With offsets it is a segmented reduction: `axis_count` is 1, x is [..., T], and output[R, ...] holds
    // each
    // sequence's reduction over its own tokens.
    AB_REDUCE,
    // output[i] = data[j], where each axis of j either follows an axis of i or is read from an index input.
    // The index inputs are int32 or int64 and like the output; all inputs have any strides. An index may be
    // negative, to count from the end. One out of range gives 0 and raises the step's fault.
    AB_GATHER,
    // output = data, and then output[j] = updates[i], or a reduction of the two, for each i in row-major
    // order. Each axis of j comes from i as in a gather, and the index inputs are like the updates. It takes
    // any type and strides. An index out of range changes nothing and raises the step's fault, whose row axis
    // is not an indexed one.
    AB_SCATTER,
    // An argsort or top-k: output[..., K] = the first K indices in a stable sort of x[..., N], as int64. x is
    // float32, float64, int64 or uint64, and NaN is greater than any number.
    AB_SORT,
    // output = the cumulative sums or products of x along the last axis. x is neither bool nor of a half
    // type,
    // and integers wrap. Floats are accumulated in float64, or in float32 by a back end that cannot scan
    // float64, as Vulkan cannot. The CPU takes the terms one by one. A GPU first combines runs of
    // neighbouring
    // terms, so a result has the rounding errors of a tree, and is infinite or NaN if such a run overflows by
    // itself. On either, the order of the arithmetic depends only on how many terms come before the result.
    AB_SCAN,
    // A GEMM of bytes, with the axes of AB_MATMUL. A is uint8 or int8, and B is int8. The sums are exact, and
    // wrap in int32:
    //   sums[..., M, N] = (A - row_zero) (B - column_zero[N]) + bias[N], if the bias is int32.
    // They are the output if its type is int32. Otherwise they become float32, are multiplied by
    // (row_scale * column_scale[N]), and go through AB_MATMUL's epilogue with a float32 bias and residual.
    // Each product and addition there is rounded. An output of bytes is then requantised: it is rounded to
    // the nearest even integer, has `output_zero` added, and saturates. NaN gives 0. A residual of those same
    // bytes is added only after that, as ab_quantized_add says.
    //
    // `row_zero` has A's type, `column_zero` is int32, and the scales are float32. The two operands of rows
    // are like the output, and the same throughout each row. All four have any strides.
    AB_INTEGER_MATMUL,
    // The same for a convolution, with the axes of AB_CONV. `row_zero` is the same throughout each image, and
    // is the value of its padding.
    AB_INTEGER_CONV,
    // AB_MATMUL with weight-only quantisation. Each column of the uint8 B[L, N] packs at least K
    // unsigned numbers q of `bits` bits, low bits first. With b = k / `block`, the weight [k, n] is
    // (q - zeros[b, n]) * scales[b, n], rounded to float32 and then to the output's type. The scales are
    // float32, and the uint8 zeros are 2^(bits - 1) if absent.
    AB_WEIGHT_ONLY_MATMUL,
    // One direction of an RNN, GRU or LSTM layer with H hidden units and G gates. x[B, T, G * H] is the
    // input's projection for each gate, and weights[H, G * H] project the hidden state. output[B, T + 2, H]
    // holds the hidden state at each time step, then the last hidden state, then an LSTM's last cell state (0
    // for other cells). The initial hidden and cell states are [B, H], or 0 if absent. With int32 lengths[B],
    // a row ends early and is 0 from there. A row of length 0 is 0 throughout, as is one whose length is out
    // of range, which also raises the step's fault.
    //
    // A `quantized` LSTM has int8 weights, with a scale and an optional zero for each column as in
    // AB_INTEGER_MATMUL. At each time step a row's hidden state is quantised for the product, as ONNX's
    // DynamicQuantizeLinear would quantise that row alone.
    AB_RECURRENT,
    // Non-maximum suppression (NMS): output[..., N] = whether each of the float32 boxes[..., N, 4], given by
    // two opposite corners, is kept. In order, an eligible[..., N] box is kept unless `limit` boxes have
    // been, or its intersection over union with one of them is above `overlap`. Those two are scalars, int64
    // and float32.
    AB_SUPPRESS,
    // output[...] = the determinant of x[..., N, N], taken in float64.
    AB_DETERMINANT,
    // A tree ensemble: output[..., targets] = the votes of one leaf of each tree, combined for each target.
    // Each row of x[..., F], which is float32 or float64, walks from each of the int32 roots[T] through the
    // branches to a leaf. Votes are combined in float64, in the trees' order, and a target with none is 0.
    // The branches and votes are uint8 vectors that hold the structs of trees.h, and are aligned for them. No
    // back end checks the promises that are made there.
    AB_TREES,
    // Attention over KV caches, which lie outside the slots. For each token's Q[T, H, D], output[T, H, E] has
    // the attention over the keys that the table (page_table.h) lets it see. Those are rows of the caches,
    // followed by K[T, H / G, D] and V[T, H / G, E] of its sequence's tokens. The step also appends K and V,
    // so it runs even if nothing reads its output. Without K and V it only reads the caches. Caches have the
    // output's type, and a spare token gives 0. The table is uint8, and reaches beyond its dims.
    //
    // No row past a sequence's keys is read. A value that only another token of its sequence sees may meet a
    // weight of 0. But for that, on the CPU and on a GPU with `reproducible`, a token's bits depend on no
    // other token.
    AB_PAGED_ATTENTION,
    AB_PRIMITIVE_KIND_COUNT
} ab_primitive_kind;

// These are the positions of the inputs. A primitive that is not listed has one input, x, at position 0.
enum { AB_MATMUL_A, AB_MATMUL_B, AB_MATMUL_BIAS /* optional */, AB_MATMUL_RESIDUAL /* optional */ };
enum { AB_CONV_X, AB_CONV_WEIGHTS, AB_CONV_BIAS /* optional */, AB_CONV_RESIDUAL /* optional */ };
enum {
    AB_ATTENTION_Q,
    AB_ATTENTION_K,
    AB_ATTENTION_V,
    AB_ATTENTION_MASK, // optional, as are the rest
    AB_ATTENTION_KEEP,
    AB_ATTENTION_QUERY_OFFSETS,
    AB_ATTENTION_KEY_OFFSETS,
};
enum { AB_NORM_X, AB_NORM_SCALE /* optional, as are the rest */, AB_NORM_BIAS, AB_NORM_RESIDUAL };
enum { AB_REDUCE_X, AB_REDUCE_OFFSETS /* optional */ };
enum { AB_SCAN_X, AB_SCAN_CARRIES /* only in a GPU's own passes (backends/gpu/scan.h) */ };
enum { AB_GATHER_DATA, AB_GATHER_FIRST_INDEX };
enum { AB_SCATTER_DATA, AB_SCATTER_UPDATES, AB_SCATTER_FIRST_INDEX };
enum {
    AB_INTEGER_ROW_ZERO = AB_MATMUL_RESIDUAL + 1, // optional, as are the rest
    AB_INTEGER_ROW_SCALE,
    AB_INTEGER_COLUMN_ZERO,
    AB_INTEGER_COLUMN_SCALE,
};
enum { AB_WEIGHT_ONLY_SCALES = AB_MATMUL_RESIDUAL + 1, AB_WEIGHT_ONLY_ZEROS /* optional */ };
enum {
    AB_RECURRENT_X,
    AB_RECURRENT_WEIGHTS,
    AB_RECURRENT_STATE, // optional, as are the rest
    AB_RECURRENT_CELLS,
    AB_RECURRENT_LENGTHS,
    AB_RECURRENT_EXTRA, // see ab_cell
    AB_RECURRENT_COLUMN_ZERO,
    AB_RECURRENT_COLUMN_SCALE,
};
enum { AB_SUPPRESS_BOXES, AB_SUPPRESS_ELIGIBLE, AB_SUPPRESS_LIMIT, AB_SUPPRESS_OVERLAP };
enum { AB_PAGED_Q, AB_PAGED_TABLE, AB_PAGED_K /* optional, with V */, AB_PAGED_V };
enum { AB_TREES_X, AB_TREES_ROOTS, AB_TREES_BRANCHES, AB_TREES_VOTES };

typedef enum ab_activation {
    AB_ACTIVATION_NONE,
    AB_ACTIVATION_RELU,
    AB_ACTIVATION_GELU, // the exact form, with erf
    AB_ACTIVATION_GELU_TANH,
    AB_ACTIVATION_SILU,
    AB_ACTIVATION_SIGMOID,
    AB_ACTIVATION_LEAKY_RELU,   // x, or alpha x where x is negative
    AB_ACTIVATION_CLIP,         // x held between alpha and beta, where alpha <= beta; each may be infinite
    AB_ACTIVATION_HARD_SIGMOID, // alpha x + beta, held between 0 and 1
    AB_ACTIVATION_HARD_SWISH,   // x times that
    AB_ACTIVATION_COUNT,
} ab_activation;

// Parameters are hashed and compared as bytes (descriptor.h), so their structs may have no padding. That is
// why some flags below are int32_t. Such a flag is 0 or 1.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"

// A window sliding over height and width. Output position o reads o * stride - pad_before + k * dilation.
typedef struct ab_window {
    int32_t size[2], stride[2], dilation[2], pad_before[2], pad_after[2];
} ab_window;

// Strict math is for a matmul or convolution whose sums nearly cancel, as a DFT's do, or are exact and must
// stay so. Its operands are never narrowed to a half type, rounded to TF32 or transformed by Winograd's
// method, and it accumulates in the order that the `reproducible` option gives.
//
// AB_MATH_MODE_BFLOAT16 lets a back end that has no bfloat16 tensors round both float32 factors to bfloat16.
// Unless there are groups, A and the residual may be bfloat16 already. AB_MATH_MODE_BFLOAT16_OUTPUT is the
// same with an output of that type.
//
// FP8 is for a float16 matmul by packed weights. Each row of A and each column of B is divided by the
// least power of two that brings it within the range of FP8 (E4M3), and is rounded to that type. One that is
// not finite gives NaN. Sums may keep as few as 13 bits. Without `reproducible`, an A that only passes from
// one such matmul to the next may skip its rounding to float16, and be divided by a larger power.
typedef enum ab_math_mode {
    AB_MATH_MODE_DEFAULT,
    AB_MATH_MODE_STRICT,
    AB_MATH_MODE_BFLOAT16,
    AB_MATH_MODE_BFLOAT16_OUTPUT,
    AB_MATH_MODE_FLOAT8
} ab_math_mode;

// How a matmul or convolution finishes its sums. Every activation passes NaN on.
typedef struct ab_epilogue_params {
    ab_activation activation;
    float alpha, beta; // not NaN, and 0 where the activation has none
    // The residual is present, and is not added. It multiplies the activation's result instead, as in a gated
    // linear unit.
    int32_t gated;
} ab_epilogue_params;

typedef struct ab_matmul_params {
    float scale;
    ab_epilogue_params epilogue;
    ab_math_mode math_mode;
} ab_matmul_params;

typedef struct ab_conv_params {
    ab_window window;
    int32_t groups;
    ab_epilogue_params epilogue;
    ab_math_mode math_mode;
} ab_conv_params;

// The skip connection of a quantised network. With q the requantised product and r the residual,
//   (q - output_zero) * scale + (r - residual_zero) * residual_scale
// is requantised in turn, with `zero`. Each product and the addition is rounded, and NaN stays NaN until
// then.
typedef struct ab_quantized_add {
    float scale, residual_scale; // finite
    int32_t residual_zero, zero;
} ab_quantized_add;

typedef struct ab_integer_params {
    ab_epilogue_params epilogue;
    ab_dtype output; // int32, float32, uint8 or int8
    int32_t output_zero;
    // Strict if the file itself multiplies integers, so that passes must keep its roundings of the sums.
    ab_math_mode math_mode;
    ab_quantized_add add; // all 0 unless the residual is of bytes
} ab_integer_params;

typedef struct ab_integer_conv_params {
    ab_integer_params integer;
    ab_window window;
    int32_t groups;
} ab_integer_conv_params;

enum { AB_WEIGHT_BLOCK_UNIT = 16 };

typedef struct ab_weight_only_params {
    ab_epilogue_params epilogue;
    int32_t bits;  // 2, 4 or 8
    int32_t block; // a multiple of AB_WEIGHT_BLOCK_UNIT
} ab_weight_only_params;

typedef enum ab_pooling {
    AB_POOL_MAX,
    AB_POOL_MEAN,        // over the window's part inside the image
    AB_POOL_MEAN_PADDED, // over its part inside the padded image
    AB_POOL_SUM,
} ab_pooling;

typedef struct ab_pool_params {
    ab_window window;
    ab_pooling pooling;
} ab_pool_params;

// A softmax is NaN throughout a row whose scores are all -infinity, or include NaN or +infinity. A guard
// gives some of those rows weights of 0 instead.
typedef enum ab_softmax_guard { AB_GUARD_NONE, AB_GUARD_MASKED_ROWS, AB_GUARD_ALL_NAN_ROWS } ab_softmax_guard;

typedef struct ab_attention_params {
    float scale, fill;
    ab_softmax_guard guard;
    // No sequence is longer than these. Each is 0 if its side has no offsets. In a graph they are symbolic
    // sizes (ab_sym), which binding replaces by numbers.
    int32_t max_queries, max_keys;
    ab_math_mode math_mode; // the default, or bfloat16 for the factors of both products
} ab_attention_params;

enum { AB_MAX_PAGED_WIDTH = 256 }; // of a head

typedef struct ab_paged_params {
    float scale;
    ab_softmax_guard guard;
    int32_t mask, key_cache, value_cache; // numbers in the table
    int32_t kv_heads, value_width;
    int32_t heads_first; // within a page a cache is [heads, rows, width], or else [rows, heads, width]
} ab_paged_params;

typedef struct ab_norm_params {
    float epsilon;
    int32_t root_mean_square; // RMSNorm: the mean is taken to be 0
} ab_norm_params;

typedef struct ab_softmax_params {
    bool logarithm;
    bool exact_near_one; // the logarithm must keep its relative accuracy where the probability is near 1
} ab_softmax_params;

// Over no elements these give 0, NaN (0 for integers), the type's least value or -infinity, its greatest
// value or infinity, and 1. MAX and MIN pass NaN on.
typedef enum ab_reduction { AB_SUM, AB_MEAN, AB_MAX, AB_MIN, AB_PRODUCT } ab_reduction;

typedef struct ab_reduce_params {
    ab_reduction reduction;
    int32_t axis_count;
} ab_reduce_params;

// These say, for each axis of the data, where the position along it comes from.
typedef struct ab_gather_params {
    struct ab_gather_axis {
        bool indexed;  // from an index input, or else from an axis of the output
        int8_t source; // that input's position, or that axis
    } axes[AB_MAX_RANK];
} ab_gather_params;

typedef struct ab_scatter_params {
    ab_gather_params places; // as in a gather whose output is the updates
    int32_t reduces; // an update is combined with the old element by `reduction`, which is not AB_MEAN
    ab_reduction reduction;
} ab_scatter_params;

typedef struct ab_sort_params {
    bool descending;
} ab_sort_params;

typedef struct ab_scan_params {
    bool product;
    bool exclusive; // an element is not part of its own result
    bool reverse;
} ab_scan_params;

// These are the recurrent cells. h is the hidden state, s = x + h weights is a gate's sum, and f, g and k are
// the three activations.
typedef enum ab_cell {
    AB_CELL_PLAIN, // h = f(s)
    // Gates z, r, n: h = (1 - f(z)) g(n) + f(z) h, where n's sum is taken over f(r) h in place of h.
    AB_CELL_GRU,
    // This is a GRU with ONNX's linear_before_reset: n = x + f(r) (h weights + extra[H]).
    AB_CELL_GRU_LATE_RESET,
    // Gates i, o, e, n: c = f(e) c + f(i) g(n), and h = f(o) k(c). extra[3 * H] times the cells is added to
    // the first three sums; o sees the new cells.
    AB_CELL_LSTM,
} ab_cell;

enum { AB_MAX_RECURRENT_UNITS = 8192 };

typedef enum ab_cell_function {
    AB_CELL_SIGMOID,
    AB_CELL_TANH,
    AB_CELL_RELU,
    AB_CELL_AFFINE,           // alpha x + beta
    AB_CELL_LEAKY_RELU,       // x, or alpha x where x is negative
    AB_CELL_THRESHOLDED_RELU, // x where it is above alpha, and else 0
    AB_CELL_SCALED_TANH,      // alpha tanh(beta x)
    AB_CELL_HARD_SIGMOID,     // alpha x + beta, held between 0 and 1
    AB_CELL_ELU,              // x, or alpha (exp(x) - 1) where x is negative
    AB_CELL_SOFTSIGN,         // x / (1 + |x|)
    AB_CELL_SOFTPLUS,         // log(1 + exp(x))
    AB_CELL_FUNCTION_COUNT
} ab_cell_function;

typedef struct ab_cell_activation {
    ab_cell_function function;
    float alpha, beta; // finite, and 0 where the function has none
} ab_cell_activation;

typedef struct ab_recurrent_params {
    ab_cell cell;
    ab_cell_activation activations[3];
    int32_t reverse;
    float clip;            // unless this is 0, it bounds the magnitude of what f and g are given
    int32_t couples_gates; // an LSTM has 1 - f(i) in place of f(e)
    int32_t quantized;
} ab_recurrent_params;

enum { AB_MAX_TREE_TARGETS = 1 << 16 };

typedef struct ab_trees_params {
    ab_reduction reduction; // AB_SUM, AB_MIN or AB_MAX
    int32_t targets;
    int32_t features; // F is at least this
} ab_trees_params;

#pragma GCC diagnostic pop

static inline int ab_cell_gates(ab_cell cell) {
    return cell == AB_CELL_PLAIN ? 1 : cell == AB_CELL_LSTM ? 4 : 3;
}

// X(kind, type, member), for each primitive that has parameters. The union below and the code that hashes it
// both come from this list.
#define AB_PRIMITIVE_PARAMETERS(X)                                                                           \
    X(AB_ELEMENTWISE, ab_expression, expression)                                                             \
    X(AB_MATMUL, ab_matmul_params, matmul)                                                                   \
    X(AB_CONV, ab_conv_params, conv)                                                                         \
    X(AB_INTEGER_MATMUL, ab_integer_params, integer_matmul)                                                  \
    X(AB_INTEGER_CONV, ab_integer_conv_params, integer_conv)                                                 \
    X(AB_WEIGHT_ONLY_MATMUL, ab_weight_only_params, weight_only)                                             \
    X(AB_POOL, ab_pool_params, pool)                                                                         \
    X(AB_ATTENTION, ab_attention_params, attention)                                                          \
    X(AB_PAGED_ATTENTION, ab_paged_params, paged)                                                            \
    X(AB_NORM, ab_norm_params, norm)                                                                         \
    X(AB_SOFTMAX, ab_softmax_params, softmax)                                                                \
    X(AB_REDUCE, ab_reduce_params, reduce)                                                                   \
    X(AB_GATHER, ab_gather_params, gather)                                                                   \
    X(AB_SCATTER, ab_scatter_params, scatter)                                                                \
    X(AB_SORT, ab_sort_params, sort)                                                                         \
    X(AB_SCAN, ab_scan_params, scan)                                                                         \
    X(AB_TREES, ab_trees_params, trees)                                                                      \
    X(AB_RECURRENT, ab_recurrent_params, recurrent)

typedef struct ab_primitive {
    ab_primitive_kind kind;
    union {
#define AB_PARAMETERS_MEMBER(kind, type, member) type member;
        AB_PRIMITIVE_PARAMETERS(AB_PARAMETERS_MEMBER)
#undef AB_PARAMETERS_MEMBER
    };
} ab_primitive;

// These two are NULL unless the primitive is a matmul or a convolution, of integers or of any kind. As with
// `strchr`, a caller who may change the primitive may change the result.
static inline ab_integer_params *ab_integer_params_of(const ab_primitive *primitive) {
    return (ab_integer_params *)(primitive->kind == AB_INTEGER_MATMUL ? &primitive->integer_matmul
                                 : primitive->kind == AB_INTEGER_CONV ? &primitive->integer_conv.integer
                                                                      : NULL);
}

static inline ab_epilogue_params *ab_epilogue_of(const ab_primitive *primitive) {
    switch (primitive->kind) {
    case AB_MATMUL: return (ab_epilogue_params *)&primitive->matmul.epilogue;
    case AB_CONV: return (ab_epilogue_params *)&primitive->conv.epilogue;
    case AB_INTEGER_MATMUL:
    case AB_INTEGER_CONV: return &ab_integer_params_of(primitive)->epilogue;
    case AB_WEIGHT_ONLY_MATMUL: return (ab_epilogue_params *)&primitive->weight_only.epilogue;
    default: return NULL;
    }
}

static inline bool ab_primitive_convolves(const ab_primitive *primitive) {
    return primitive->kind == AB_CONV || primitive->kind == AB_INTEGER_CONV;
}

// For a convolution of either kind, or a pool.
static inline const ab_window *ab_window_of(const ab_primitive *primitive) {
    return primitive->kind == AB_CONV           ? &primitive->conv.window
           : primitive->kind == AB_INTEGER_CONV ? &primitive->integer_conv.window
                                                : &primitive->pool.window;
}

// This is NULL unless the primitive is a matmul or convolution of floats, or attention. A caller who may
// change the primitive may change the result.
static inline ab_math_mode *ab_math_mode_in(const ab_primitive *primitive) {
    return (ab_math_mode *)(primitive->kind == AB_MATMUL      ? &primitive->matmul.math_mode
                            : primitive->kind == AB_CONV      ? &primitive->conv.math_mode
                            : primitive->kind == AB_ATTENTION ? &primitive->attention.math_mode
                                                              : NULL);
}

static inline ab_math_mode ab_math_mode_of(const ab_primitive *primitive) {
    const ab_math_mode *mode = ab_math_mode_in(primitive);
    return mode ? *mode : AB_MATH_MODE_DEFAULT;
}

static inline bool ab_primitive_rounds_to_bfloat16(const ab_primitive *primitive) {
    return ab_math_mode_of(primitive) == AB_MATH_MODE_BFLOAT16 ||
           ab_math_mode_of(primitive) == AB_MATH_MODE_BFLOAT16_OUTPUT;
}

// The primitives that round their factors may have bfloat16 operands too, unless they have groups or attend.
static inline bool ab_primitive_takes_bfloat16_values(const ab_primitive *primitive) {
    return ab_primitive_rounds_to_bfloat16(primitive) &&
           (primitive->kind == AB_MATMUL || (primitive->kind == AB_CONV && primitive->conv.groups == 1));
}

// The type of such a primitive's output.
static inline ab_dtype ab_rounded_product_dtype(const ab_primitive *primitive) {
    return ab_math_mode_of(primitive) == AB_MATH_MODE_BFLOAT16_OUTPUT ? AB_BFLOAT16 : AB_FLOAT32;
}

static inline bool ab_primitive_needs_strict_math(const ab_primitive *primitive) {
    return ab_math_mode_of(primitive) == AB_MATH_MODE_STRICT;
}

// The name of an activation in lower case, as graphs and tests print it.
const char *ab_activation_name(ab_activation activation);

// These two read the table in descriptor.c.
bool ab_primitive_can_fault(ab_primitive_kind kind);
const char *ab_primitive_name(ab_primitive_kind kind);

#endif
