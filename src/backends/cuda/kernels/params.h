// The arguments that the host passes to kernels. This file is compiled both as C and as CUDA.
//
// Every kernel takes the addresses of its operands, which differ for each execution context, and its
// parameters, which are fixed with the program. TMA kernels also take their tensor maps.
#ifndef AB_CUDA_KERNELS_PARAMS_H
#define AB_CUDA_KERNELS_PARAMS_H

#include <stdalign.h>

#include "backends/gpu/vectors.h"

enum {
    AB_WARP = 32,
    AB_VEC8 = 8, // neighbouring elements that one thread takes in the kernels that work along rows
    AB_LINE_BYTES = 128,
    AB_WARP_ROWS = 16,                    // of a tensor core's A
    AB_MAX_SHARED_BYTES = 96 * 1024,      // every chip from sm_80 on grants a block this much
    AB_KERNEL_INPUTS = AB_MAX_INPUTS + 2, // a step's, and some that other kernels make for it
};

// Absent operands are NULL.
typedef struct ab_addresses {
    const void *inputs[AB_KERNEL_INPUTS];
    void *output;
    uint32_t *faults;
} ab_addresses;

// A divisor with its magic number, so that kernels divide numbers under 2^31 by a multiplication and a shift.
typedef struct ab_divisor {
    uint32_t value, multiplier, shift;
} ab_divisor;

typedef struct ab_axes {
    int32_t rank;
    bool is_small; // the elements are so few that `divisors` serve
    int64_t dims[AB_MAX_RANK];
    ab_divisor divisors[AB_MAX_RANK];
} ab_axes;

typedef struct ab_strides {
    int64_t along[AB_MAX_RANK];
} ab_strides;

// Kernels have one form of code for each family of activations. In all but the first two, the formula gives a
// factor, which is the result unless it multiplies x.
typedef enum ab_activation_family {
    AB_FAMILY_CLIP,    // x held between a and b
    AB_FAMILY_GELU,    // the exact form
    AB_FAMILY_SIGMOID, // sigmoid(a x + b x^3)
    AB_FAMILY_RAMP,    // a x + b, held between 0 and 1
    AB_FAMILY_STEP,    // a where x is negative, and else 1
} ab_activation_family;

typedef struct ab_activation_form {
    ab_activation_family family;
    float a, b;
    bool times_x;
    bool gated; // as in ab_epilogue_params
} ab_activation_form;

// The upload and download kernels. Each thread block reads a copy list from pinned memory, so the host can
// give a CUDA graph new addresses and sizes without a driver call. Blocks do not share a list, because reads
// of one cache line of host memory cross the bus one at a time, at a microsecond each.

enum {
    AB_TRANSFER_BLOCKS = 32,
    AB_TRANSFER_THREADS = 256,
    AB_PIECE_BYTES = 2048, // what a warp moves at a time
    AB_COPY_LIST_CAPACITY = 10,
};

typedef struct ab_copy_descriptor {
    uint64_t from, to, bytes;
} ab_copy_descriptor;

typedef struct ab_copy_list {
    uint64_t count, padding;
    ab_copy_descriptor descriptors[AB_COPY_LIST_CAPACITY];
} ab_copy_list;

// Copy, gather and the padding of rows. A unit is an element, or several that can move as one.

typedef struct ab_copy_args {
    int64_t units;
    int32_t unit_bytes;
    ab_axes axes;
    ab_strides from, to;
} ab_copy_args;

enum { AB_COPY_TILE = 2048, AB_COPY_TILE_THREADS = 256 };

// One of the two axes of a tiled copy.
typedef struct ab_tile_side {
    int64_t size, filled; // the source has only the first `filled` positions, and zeros follow
    int64_t from, to;     // strides
    int32_t shift;        // a tile has 2^shift positions
    ab_divisor tiles;
} ab_tile_side;

// Loads are coalesced along the first side, and stores along the second if `turns`, or else the first too.
typedef struct ab_tile_copy_args {
    ab_tile_side sides[2];
    bool turns;
    int32_t unit_bytes; // at most 4
    ab_axes others;
    ab_strides from, to;
} ab_tile_copy_args;

typedef struct ab_gather_index {
    int32_t input;
    bool wide;            // int64 rather than int32
    int64_t limit, pitch; // the size and stride of the data's axis
    ab_strides strides;
} ab_gather_index;

typedef struct ab_gather_args {
    int64_t units;
    int32_t unit_bytes, index_count, fault_axis;
    uint32_t fault_tag;
    ab_axes axes;
    ab_strides data; // how far the data moves along each axis of the output, the indices aside
    ab_gather_index indices[AB_MAX_RANK];
} ab_gather_args;

typedef struct ab_pad_args {
    int64_t rows, vectors, width, step; // a row has `width` elements, `step` apart, and fills `vectors`
    int32_t element_bytes;
    ab_axes axes; // of the rows
    ab_strides strides;
} ab_pad_args;

typedef struct ab_im2row_args {
    int64_t vectors, width; // of the whole output; pixels across the input
    int32_t element_bytes;
    ab_divisor height, out_width, pixel_vectors, channels;
    ab_strides x;
    ab_window window;
} ab_im2row_args;

// Elementwise programs.

enum { AB_ELEMENTWISE_THREADS = 128, AB_VECTOR_AXES = 6, AB_LONGEST_RUN = 8 };

// `axes` are the threads', so the last is shorter than a row of the output.
typedef struct ab_elementwise_args {
    int64_t threads, row_threads, row_length;
    int32_t last_axis, run; // the most elements that a thread has
    ab_axes axes;
    ab_strides strides[AB_MAX_INPUTS], output;
    ab_expression expression;
} ab_elementwise_args;

// Vector code is an elementwise program for a machine with an accumulator. A slot is one vector of a thread's
// shared memory.
typedef struct ab_vector_operand {
    uint8_t dtype; // of the values in the slot, or AB_DTYPE_NONE for a constant
    uint8_t slot;
    float constant;
} ab_vector_operand;

// accumulator = opcode(`loads` ? first : accumulator, second). AB_OP_INPUT only loads.
typedef struct ab_vector_instruction {
    uint8_t opcode;
    uint8_t dtype; // of a CAST
    bool loads;
    bool keeps_if; // a SELECT keeps the accumulator where the condition is this, and else takes `second`
    bool saves;
    uint8_t result_slot;
    ab_vector_operand first, second, condition;
} ab_vector_instruction;

// The output's shape, from the last axis on.
typedef struct ab_vector_space {
    uint32_t count; // of elements
    int32_t rank;
    ab_divisor dims[AB_VECTOR_AXES];
} ab_vector_space;

typedef struct ab_vector_input {
    uint8_t input, dtype, slot;
    int32_t strides[AB_VECTOR_AXES];
} ab_vector_input;

typedef struct ab_vector_code_args {
    ab_vector_space space;
    int32_t input_count, instruction_count;
    int32_t whole_inputs; // these come first, and are loaded in whole chunks of 8 elements
    ab_dtype output_dtype;
    ab_vector_input inputs[AB_MAX_INPUTS];
    ab_vector_instruction instructions[AB_MAX_INSTRUCTIONS];
} ab_vector_code_args;

enum { AB_AFFINE_FACTORS = 4, AB_AFFINE_CHUNKS = 2 };

typedef enum ab_factor_kind {
    AB_FACTOR_ABSENT,
    AB_FACTOR_CONSTANT,
    AB_FACTOR_REPEATED, // an input with one value for each chunk
    AB_FACTOR_VECTOR,
} ab_factor_kind;

typedef struct ab_affine_factor {
    ab_factor_kind kind;
    float constant;
    ab_vector_input from;
} ab_affine_factor;

typedef struct ab_affine_args {
    ab_vector_space space;
    ab_affine_factor factors[AB_AFFINE_FACTORS]; // a, b, c and d; only a must be present
    bool is_activated;
    ab_activation_form activation;
} ab_affine_args;

// Norm and softmax.

enum {
    AB_ROW_BLOCK = 128,             // the fewest threads in a block
    AB_SHORT_VEC8S = 4,             // the most that a thread holds, in the short norm and in rounding to FP8
    AB_SOFTMAX_SUMS = AB_NORM_BIAS, // the input that has the first launch's results
};

typedef struct ab_rows_args {
    int64_t rows, width;
    ab_axes axes;
    ab_strides x, residual;
    ab_norm_params norm;
    ab_softmax_params softmax;
    bool only_sums; // the first of the two launches of a softmax whose rows several blocks share
} ab_rows_args;

// Reductions.

enum { AB_TERMS_PER_PART = 4, AB_VECTOR_REDUCE_THREADS = 256 };

typedef struct ab_reduce_args {
    int64_t outputs, terms;
    int64_t sequence_outputs; // in a segmented reduction, the outputs that each sequence has
    int32_t parts;            // threads that share an output; a power of two
    bool parts_adjacent;      // those threads are neighbours, because the terms are contiguous
    ab_dtype dtype;
    ab_reduction reduction;
    ab_axes kept, reduced;
    ab_strides kept_strides, reduced_strides;
} ab_reduce_args;

typedef struct ab_vector_reduce_args {
    int64_t outputs, terms, terms_per_block, term_stride;
    int32_t lanes; // a power of two
    int32_t width; // of a row of outputs, if those are contiguous
    ab_divisor column_tiles;
    float divisor; // of each result
    ab_dtype output_dtype;
    ab_reduction reduction;
    ab_axes kept; // but for the contiguous outputs' axis
    ab_strides kept_strides;
} ab_vector_reduce_args;

// Sorting and scatter.

enum { AB_SORT_TILE = 2048 };
enum { AB_SORT_RUNS = 1 };                                              // the input of a merge, beside x
enum { AB_SCATTER_TARGETS = AB_SCATTER_FIRST_INDEX, AB_SCATTER_ORDER }; // the inputs that replace the indices

typedef struct ab_sort_args {
    int64_t rows, span;         // each kernel says what it does with `span` elements, or threads
    int32_t length, kept, runs; // of a row
    ab_dtype dtype;
    bool descending;
    ab_axes axes; // of the rows
    ab_strides x;
} ab_sort_args;

// The updates are cut into slices, whose elements have the same indices and go to different places. Both
// `slices` and `within` have the updates' axes, with a size of 1 for those of the other.
typedef struct ab_scatter_args {
    int64_t slice_count, slice_elements;
    int32_t element_bytes;
    ab_dtype dtype;
    bool reduces;
    ab_reduction reduction;
    uint32_t fault_tag;
    ab_axes slices, within;
    ab_strides updates, output, fault_row;
} ab_scatter_args;

// Recurrent layers.

enum {
    AB_RECURRENT_THREADS = 256,
    AB_RECURRENT_HELD = 32, // the rows of the weights of which a thread keeps four columns in registers
    AB_RECURRENT_ROWS = 4,  // that a team takes at once, unless it takes one
    AB_RECURRENT_COUNTER_WORDS = 32, // a cache line for a team's barrier, before its two copies of the state
    AB_RECURRENT_ROOM =
        AB_RECURRENT_EXTRA + 1, // the input that holds those, zeroed, for a cooperative launch
};

typedef struct ab_recurrent_args {
    int64_t rows;
    int32_t times, units, gates;
    int32_t block_units;       // a multiple of 4
    int32_t parts, part_units; // the threads that share a sum over the state, and the terms of each
    int32_t state_pitch, room_pitch;
    int64_t x[2];       // the strides along the rows and the time steps
    int64_t weights[2]; // along the state and the gates
    bool constant_weights, has_usual_activations;
    ab_fault fault;
    ab_recurrent_params params;
} ab_recurrent_args;

// Scans.

enum {
    AB_SCAN_RUN = 4,       // neighbouring terms that one thread takes
    AB_SCAN_THREADS = 512, // that share a whole tile
    AB_SCAN_TILE = AB_SCAN_RUN * AB_SCAN_THREADS,
};

typedef struct ab_scan_args {
    int64_t tiles;             // in all rows
    int64_t row_tiles, length; // of one row
    int32_t parts;             // threads that share a tile; a power of two
    bool writes_totals;
    ab_scan_params params;
    ab_axes rows;
    ab_strides x;
} ab_scan_args;

// Small products of strided operands.

enum { AB_STRIDED_THREADS = 128, AB_STRIDED_TERMS = 8 };

typedef struct ab_strided_matmul_args {
    int32_t outputs, depth;
    int32_t lanes; // threads that share an output, each with AB_STRIDED_TERMS at most; a power of two
    float scale;
    ab_dtype dtype;
    ab_axes axes; // of the output
    ab_strides a, b;
    int64_t a_step, b_step; // between the terms
} ab_strided_matmul_args;

// Pooling, and the convolutions that are not GEMMs.

typedef struct ab_window_args {
    int64_t count;               // a pool's threads with work, or a convolution's results
    int64_t height, width;       // of the input
    int64_t channels;            // of the output
    int64_t group_in, group_out; // channels in a group
    int64_t tap_pitch, merged;   // of the filters; see gpu/grouped_conv.h
    int64_t out_height, out_width;
    ab_strides x;
    ab_window window;
    ab_pooling pooling;
    ab_activation_form activation;
} ab_window_args;

enum {
    AB_DEPTHWISE_THREADS = 256,    // at most
    AB_DEPTHWISE_CHANNELS = 32,    // in a block
    AB_DEPTHWISE_OWN_CHANNELS = 4, // in a thread
    // A thread has one of these numbers of pixels. Being odd, they put neighbouring runs in different banks.
    AB_DEPTHWISE_SHORT_RUN = 3,
    AB_DEPTHWISE_LONG_RUN = 7,
};

// Each pair is for the height and the width.
typedef struct ab_depthwise_args {
    int32_t channels, size[2], out_size[2];
    int32_t tile[2], patch_pixels; // a block's outputs, and the inputs that they read
    ab_divisor patch_width, runs;  // across a block
    ab_divisor channel_tiles, tiles[2], phases[2];
    int64_t x[3];       // the strides along N, H and W
    int64_t tap_stride; // the weights have a row of channels for each tap
    bool constant_weights;
    ab_window window;
    ab_activation_form activation;
} ab_depthwise_args;

// GEMM, and convolution as an implicit GEMM. Both operands are K-major: rows of 16-byte vectors along K, with
// strides that count vectors. A step is one iteration of the main loop, and a stage is the shared memory that
// holds one step's operands.

enum {
    AB_STEP_VECTORS = 8, // the vectors of each row in one stage
    AB_TILE_PADDING = 8, // floats after each accumulator row in shared memory, against bank conflicts
    AB_MOST_STAGES = 8,
    AB_TURING_STAGES = 2, // in every tile on sm_75, which has 64 KB and no asynchronous copies
    AB_GEMV_MAX_ROWS = 4,
    AB_GEMV_COLUMNS = 4, // in a block
    // A block of the skinny GEMM computes a square of this side, with a thread for each element.
    AB_SKINNY_SIDE = 16,
};

// The tiles of gemm_sm80.cu: X(name, rows, columns, warps along M, N and K, stages, blocks per SM).
// Factors of one byte have only the second list.
#define AB_TILES(X) X(32x32, 32, 32, 1, 1, 4, 8, 3) X(64x32, 64, 32, 2, 2, 1, 6, 3) AB_BYTE_TILES(X)
#define AB_BYTE_TILES(X)                                                                                     \
    X(64x64, 64, 64, 2, 2, 1, 4, 3) X(128x64, 128, 64, 4, 2, 1, 3, 3) X(128x128, 128, 128, 2, 4, 1, 3, 2)

// The tiles of gemm_sm90_tma.cu: X(name, rows, columns, most stages, blocks per SM).
#define AB_TMA_TILES(X)                                                                                      \
    X(tma_64x64, 64, 64, 6, 4)                                                                               \
    X(tma_64x128, 64, 128, 4, 3)                                                                             \
    X(tma_128x64, 128, 64, 4, 3)                                                                             \
    X(tma_128x128, 128, 128, 3, 2)                                                                           \
    X(tma_128x192, 128, 192, 4, 1)

// Those of them that it has for 3xTF32, whose stages and accumulators are larger.
#define AB_X3_TILES(X)                                                                                       \
    X(tma_64x64, 64, 64, 4, 2)                                                                               \
    X(tma_128x64, 128, 64, 5, 1)                                                                             \
    X(tma_128x128, 128, 128, 4, 1)

typedef struct ab_image {
    uint32_t height, width;
    uint32_t strides[3]; // along N, H and W
    ab_divisor out_height, out_width, pixel_vectors, window_width;
    ab_divisor tap_steps; // in a TMA kernel, which starts each tap in a new step
    ab_window window;
} ab_image;

// The floats that round to bytes, before the zero point is added.
typedef struct ab_step_range {
    float low, high;
} ab_step_range;

typedef struct ab_integer_args {
    ab_dtype bias, output; // the first is AB_DTYPE_NONE if there is no bias
    bool signed_a;
    bool adds_bytes; // the residual is of bytes
    uint32_t depth;  // the terms of a sum, without any padding of the rows
    ab_step_range steps;
    int32_t zero; // of the output
    ab_quantized_add add;
    int64_t column_zero_stride, column_scale_stride;
    int64_t row_batch; // the rows of the output from one matrix to the next
    ab_axes rows;      // of the output
    ab_strides row_zero, row_scale;
} ab_integer_args;

// An integer GEMM's further inputs, as uint32. Each is there if the other factor has zero points.
enum { AB_INTEGER_ROW_TOTALS = AB_MAX_INPUTS, AB_INTEGER_COLUMN_TOTALS };

// A row of an FP8 matrix has the values of its bytes times `scale`. `norm` is their Euclidean norm before
// rounding, or NaN if that is not known.
typedef struct ab_float8_row {
    alignas(8) float scale;
    float norm;
} ab_float8_row;

// An FP8 GEMM's further inputs. The kernels that round to FP8 have the first as a result.
enum {
    AB_FLOAT8_ROWS = AB_MATMUL_RESIDUAL + 1,
    AB_FLOAT8_COLUMN_SCALES, // powers of two, as bfloat16
    AB_FLOAT8_COLUMN_NORM,   // the greatest, as one float
    AB_FLOAT8_OUTPUT_ROWS,   // with these the output is of FP8 too
    AB_FLOAT8_BYTES,         // a norm's result once more, in FP8
};

typedef struct ab_gemm_args {
    int32_t rows, columns, vectors;
    int32_t steps, steps_per_split;
    int32_t stages; // in the ring of a TMA kernel
    uint32_t a_stride, b_stride;
    int64_t residual_stride, output_stride;
    float scale;
    ab_activation_form activation;
    bool constant_b;      // no earlier kernel writes B, so it may be read before `pdl_wait`
    bool rows_first;      // consecutive blocks walk down the rows, and so share their part of B
    bool tma_epilogue;    // TMA also loads the residual and stores the output
    bool static_epilogue; // see static_epilogue.cuh
    ab_divisor row_tiles, column_tiles;
    ab_image image; // a convolution's A
    ab_axes batch;
    ab_strides a_batch, b_batch, residual_batch;
    int64_t bias_batch, output_batch;
    union {
        ab_integer_args integer;
        struct {                 // for the skinny GEMM
            ab_norm_params norm; // of A, where it applies one
            struct {
                int64_t offset; // in bytes from B
                int32_t lines;
            } next_weights[2]; // the next GEMM's, which it prefetches
        };
    };
} ab_gemm_args;

// The skinny GEMM's further inputs. With the first, A is normalised as it is read. With the third, the
// residual is the product of A and those weights, which lie as B does.
enum {
    AB_SKINNY_NORM_SCALE = AB_MATMUL_RESIDUAL + 1,
    AB_SKINNY_NORM_BIAS,
    AB_SKINNY_SECOND_B,
    AB_SKINNY_SECOND_BIAS
};

// The image is [N, height, width, groups * channels]. Output pixel (y, x) has `taps` pixels of row y - top,
// from column x * step - left on.
typedef struct ab_pad_image_args {
    int64_t vectors, height, width;
    int64_t x[3], zero_stride; // the image's strides, and the zero point's along N
    int32_t top, left, step, taps, dilation;
    bool adjacent_taps; // their bytes follow each other in the image
    ab_divisor out_height, out_width, groups, group_vectors, channels;
} ab_pad_image_args;

// There are `count` rows of so many `vectors`, and the strides count vectors.
typedef struct ab_row_totals_args {
    int64_t count, vectors;
    bool is_signed;
    ab_axes rows, terms;
    ab_strides row_strides, term_strides;
} ab_row_totals_args;

enum {
    AB_WEIGHT_ONLY_THREADS = 256,
    AB_WEIGHT_ONLY_COLUMNS = 16, // in a block
    // A block has so many rows on the tensor cores, or without.
    AB_WEIGHT_ONLY_MMA_ROWS = 32,
    AB_WEIGHT_ONLY_FMA_ROWS = 8,
};

// Both factors are vectorized, and their strides count vectors. A unit is AB_WEIGHT_BLOCK_UNIT weights.
typedef struct ab_weight_only_args {
    int32_t rows, columns, units, a_vectors, bits;
    int64_t a_stride, b_stride, residual_stride;
    ab_divisor block_units, row_tiles;
    bool constant_weights;
    ab_activation_form activation;
} ab_weight_only_args;

// The driver's CUtensorMap.
typedef struct ab_tensor_map {
    alignas(128) uint64_t words[16];
} ab_tensor_map;

// The third argument of a TMA kernel.
typedef struct ab_gemm_tensor_maps {
    ab_tensor_map a, b, residual, output;
} ab_gemm_tensor_maps;

// Attention. Strides count elements.

enum {
    AB_PLAIN_THREADS = 128,
    AB_PLAIN_QUERIES = 16, // in a block
    AB_PLAIN_KEYS = 32,    // in a stage
    AB_PLAIN_WIDTH = 128,  // of Q, K and V in a stage, at most
    AB_WIDEST_FLASH = 256,
    AB_PART_HEADER = 2, // under split-KV, the greatest score and the total weight precede a part's sums
    AB_MASK_TILE = 64,  // the queries and the keys that an ab_mask_tile describes
    AB_SUMMARY_THREADS = 256,
    // This optional input has the ab_mask_tiles, and then a float for each tile of each head's keys.
    AB_ATTENTION_SUMMARY = AB_ATTENTION_KEY_OFFSETS + 1,
};

typedef struct ab_mask_tile {
    float greatest;   // the most that the masks add to a score
    uint32_t changes; // 0 if they change none
} ab_mask_tile;

// The shapes of flash attention: X(name, head size, queries in a block, keys in a stage, stages, blocks per
// SM). In a half type, flash_sm80.cu has the narrow one everywhere, and the wide ones where wgmma is missing.
#define AB_NARROW_FLASH_SHAPES(X) X(32, 32, 64, 64, 3, 4)
#define AB_WIDE_FLASH_SHAPES(X) X(64, 64, 64, 64, 2, 3) X(128, 128, 64, 32, 2, 3) X(256, 256, 64, 32, 2, 1)
#define AB_WGMMA_FLASH_SHAPES(X)                                                                             \
    X(wgmma_64, 64, 64, 64, 3, 3)                                                                            \
    X(wgmma_64_long, 64, 64, 128, 2, 3) X(wgmma_128, 128, 64, 64, 2, 2) X(wgmma_256, 256, 64, 32, 2, 2)
#define AB_X3_FLASH_SHAPES(X)                                                                                \
    X(x3_32, 32, 64, 32, 3, 4) X(x3_64, 64, 64, 32, 2, 3) X(x3_128, 128, 64, 32, 2, 2)

// How flash attention learns that the masks leave a tile of scores as it is, and so need not be read.
typedef enum ab_blank_test {
    AB_BLANK_ALWAYS,
    AB_BLANK_NEVER,
    AB_BLANK_BY_KEYS, // there is only a paired mask, which is the same for every query
    AB_BLANK_BY_SUMMARY,
} ab_blank_test;

typedef struct ab_attention_args {
    int32_t queries, keys; // in a sequence; with offsets, the most that it may have
    int32_t key_width, value_width;
    int32_t keys_per_part; // that a block of flash attention visits; the blocks along y divide the keys
    ab_divisor query_tiles, heads;
    ab_divisor group, kv_heads;          // each head of K and V serves a group of Q's
    int64_t q[3], k[3], v[3], output[3]; // along the batch, the sequence and the heads
    int64_t mask[4], keep[4];
    bool float_mask;
    bool paired_mask; // the mask's entries for an even key and the next can be loaded as one
    ab_blank_test blank_test;
    bool reproducible;
    ab_divisor key_tiles, summary_rows, summary_heads; // the dims of the ab_mask_tiles
    int64_t summary[3];  // their strides along the batch, the heads and the rows
    int64_t key_lengths; // the floats that they take
    ab_attention_params params;
} ab_attention_args;

// Paged attention. A row is one head of one token.

enum {
    AB_PAGED_COS = AB_PAGED_V + 1, // RoPE's tables, if the kernel also rotates Q and K
    AB_PAGED_SIN,
    AB_PAGED_PARTS, // scratch memory, where blocks share a row's keys
};

enum {
    AB_NARROW_PAGED_WIDTH = 64, // the tensor cores also take heads of twice this
    AB_PAGED_MMA_WARPS = 12,    // at most
    AB_PAGED_MMA_CHUNK = 32,    // keys
    AB_PAGED_STAGES = 2,
    AB_PAGED_SCALAR_THREADS = 256,
    AB_PAGED_SCALAR_CHUNK = 16,
    AB_PAGED_SCALAR_ROWS = 4,
    AB_PARTIAL_HEADER = 8, // floats before a partial result's sums
};

// gridDim.x counts the tokens and then the sets of heads, and gridDim.y the most parts of their keys.
typedef struct ab_paged_args {
    ab_paged_params params;
    int32_t heads, key_width;
    // A block has up to `block_heads` of the `group` heads that share a KV head, for up to `block_tokens`
    // tokens.
    int32_t group;
    ab_divisor tokens, block_heads, block_tokens, blocks_per_group;
    ab_divisor part_keys; // another block helps for each so many keys
    int32_t width_shift;  // rows in shared memory are padded to 2^width_shift elements
    bool early_table;     // the previous kernel does not write the table, so it may be read before `pdl_wait`
    int32_t cache_strides[2];             // from one key to the next, and one value
    int32_t strides[AB_PAGED_SIN + 1][2]; // of each input, along its tokens and its heads
} ab_paged_args;

typedef union ab_kernel_args {
    ab_copy_args copy;
    ab_tile_copy_args tile_copy;
    ab_strided_matmul_args strided_matmul;
    ab_gather_args gather;
    ab_pad_args pad;
    ab_im2row_args im2row;
    ab_elementwise_args elementwise;
    ab_vector_code_args vector_code;
    ab_affine_args affine;
    ab_rows_args rows;
    ab_reduce_args reduce;
    ab_vector_reduce_args vector_reduce;
    ab_sort_args sort;
    ab_scatter_args scatter;
    ab_recurrent_args recurrent;
    ab_depthwise_args depthwise;
    ab_scan_args scan;
    ab_window_args window;
    ab_gemm_args gemm;
    ab_pad_image_args pad_image;
    ab_row_totals_args row_totals;
    ab_weight_only_args weight_only;
    ab_attention_args attention;
    ab_paged_args paged;
} ab_kernel_args;

#endif
