// What the host hands to kernels. Compiled both as C and as GLSL, which lay out 32-bit fields alike.
#ifndef AB_VULKAN_PARAMS_H
#define AB_VULKAN_PARAMS_H

// GLSL cannot read the library's enumerations, so their values are repeated here, and checked.
// clang-format off
#define AB_VULKAN_BORROWED_CONSTANTS(X)                                                                      \
    X(AB_DTYPE_NONE, 0) X(AB_FLOAT32, 1) X(AB_UINT8, 2) X(AB_INT8, 3) X(AB_UINT16, 4) X(AB_INT16, 5)         \
    X(AB_INT32, 6) X(AB_INT64, 7) X(AB_BOOL, 9) X(AB_FLOAT16, 10) X(AB_UINT32, 12) X(AB_UINT64, 13)          \
    X(AB_BFLOAT16, 16)                                                                                       \
    X(AB_MAX_RANK, 8) X(AB_MAX_INPUTS, 8) X(AB_MAX_INSTRUCTIONS, 32) X(AB_VECTOR_BYTES, 16)                  \
    X(AB_MATMUL_A, 0) X(AB_MATMUL_B, 1) X(AB_MATMUL_BIAS, 2) X(AB_MATMUL_RESIDUAL, 3)                          \
    X(AB_CONV_X, 0) X(AB_CONV_WEIGHTS, 1) X(AB_CONV_BIAS, 2) X(AB_CONV_RESIDUAL, 3)                            \
    X(AB_ATTENTION_Q, 0) X(AB_ATTENTION_K, 1) X(AB_ATTENTION_V, 2) X(AB_ATTENTION_MASK, 3)                   \
    X(AB_ATTENTION_KEEP, 4) X(AB_GUARD_NONE, 0) X(AB_GUARD_ALL_NAN_ROWS, 2)                                  \
    X(AB_ATTENTION_QUERY_OFFSETS, 5) X(AB_ATTENTION_KEY_OFFSETS, 6) X(AB_REDUCE_X, 0) X(AB_REDUCE_OFFSETS, 1)\
    X(AB_NORM_X, 0) X(AB_NORM_SCALE, 1) X(AB_NORM_BIAS, 2) X(AB_NORM_RESIDUAL, 3) X(AB_GATHER_DATA, 0)       \
    X(AB_SCAN_X, 0) X(AB_SCAN_CARRIES, 1) X(AB_WEIGHT_ONLY_SCALES, 4) X(AB_WEIGHT_ONLY_ZEROS, 5)             \
    X(AB_ACTIVATION_RELU, 1) X(AB_ACTIVATION_GELU, 2) X(AB_ACTIVATION_GELU_TANH, 3)                          \
    X(AB_ACTIVATION_SILU, 4) X(AB_ACTIVATION_SIGMOID, 5) X(AB_ACTIVATION_LEAKY_RELU, 6)                      \
    X(AB_ACTIVATION_CLIP, 7) X(AB_ACTIVATION_HARD_SIGMOID, 8) X(AB_ACTIVATION_HARD_SWISH, 9)                 \
    X(AB_ACTIVATION_COUNT, 10) X(AB_POOL_MAX, 0) X(AB_POOL_MEAN, 1) X(AB_POOL_SUM, 3)                        \
    X(AB_SUM, 0) X(AB_MEAN, 1) X(AB_MAX, 2) X(AB_MIN, 3) X(AB_PRODUCT, 4)                                    \
    X(AB_OP_INPUT, 0) X(AB_OP_CONSTANT, 1) X(AB_OP_INDEX, 2) X(AB_OP_CAST, 4) X(AB_OP_NEG, 5)                \
    X(AB_OP_ABS, 6) X(AB_OP_SIGN, 7) X(AB_OP_RELU, 8) X(AB_OP_SQRT, 9) X(AB_OP_EXP, 10) X(AB_OP_LOG, 11)     \
    X(AB_OP_SIN, 12) X(AB_OP_COS, 13) X(AB_OP_TANH, 14) X(AB_OP_ERF, 15) X(AB_OP_SIGMOID, 16)                \
    X(AB_OP_GELU, 17) X(AB_OP_GELU_TANH, 18) X(AB_OP_FLOOR, 19) X(AB_OP_CEIL, 20) X(AB_OP_ROUND, 21)         \
    X(AB_OP_IS_NAN, 22) X(AB_OP_IS_INF, 23) X(AB_OP_ADD, 24) X(AB_OP_SUB, 25) X(AB_OP_MUL, 26)               \
    X(AB_OP_MIN, 27) X(AB_OP_MAX, 28) X(AB_OP_DIV, 29) X(AB_OP_MOD, 30) X(AB_OP_FMOD, 31) X(AB_OP_POW, 32)   \
    X(AB_OP_EQUAL, 33) X(AB_OP_LESS, 34) X(AB_OP_LESS_EQUAL, 35) X(AB_OP_NOT, 36) X(AB_OP_AND, 37)           \
    X(AB_OP_OR, 38) X(AB_OP_XOR, 39) X(AB_OP_SELECT, 40) X(AB_OPCODE_COUNT, 41)            \
    X(AB_RECURRENT_X, 0) X(AB_RECURRENT_WEIGHTS, 1) X(AB_RECURRENT_STATE, 2) X(AB_RECURRENT_CELLS, 3)        \
    X(AB_RECURRENT_LENGTHS, 4) X(AB_RECURRENT_EXTRA, 5) X(AB_CELL_PLAIN, 0) X(AB_CELL_GRU, 1)                \
    X(AB_CELL_GRU_LATE_RESET, 2) X(AB_CELL_LSTM, 3) X(AB_CELL_SIGMOID, 0) X(AB_CELL_TANH, 1)                 \
    X(AB_CELL_RELU, 2) X(AB_CELL_AFFINE, 3) X(AB_CELL_LEAKY_RELU, 4) X(AB_CELL_THRESHOLDED_RELU, 5)          \
    X(AB_CELL_SCALED_TANH, 6) X(AB_CELL_HARD_SIGMOID, 7) X(AB_CELL_ELU, 8) X(AB_CELL_SOFTSIGN, 9)

// The arithmetic that the interpreter of runs has. It also compares, selects, and casts to floats.
#define AB_RUN_ARITHMETIC(X)                                                                                 \
    X(AB_OP_NEG) X(AB_OP_ABS) X(AB_OP_RELU) X(AB_OP_SQRT) X(AB_OP_EXP) X(AB_OP_TANH) X(AB_OP_SIGMOID)        \
    X(AB_OP_GELU) X(AB_OP_ADD) X(AB_OP_SUB) X(AB_OP_MUL) X(AB_OP_MIN) X(AB_OP_MAX) X(AB_OP_DIV)
// clang-format on

#ifdef VULKAN // which the GLSL compiler defines
#define AB_BORROW(name, value) const int name = value;
#define AB_STRUCT(name) struct name
#else
#include "backends/gpu/vectors.h"
#define AB_BORROW(name, value) _Static_assert((name) == (value), "the kernels have another " #name);
#define AB_STRUCT(name)                                                                                      \
    typedef struct name name;                                                                                \
    struct name
#endif
AB_VULKAN_BORROWED_CONSTANTS(AB_BORROW)

// An input is bound at its position, and the rest after the inputs.
#define AB_BINDING_OUTPUT 8
#define AB_BINDING_FAULTS 9
#define AB_BINDING_PARAMS 10

// The specialisation constants. M, N and K are the cooperative kernels'.
#define AB_CONSTANT_DTYPE 0
#define AB_CONSTANT_FORM 1
#define AB_CONSTANT_THREADS 2
#define AB_CONSTANT_M 3
#define AB_CONSTANT_N 4
#define AB_CONSTANT_K 5
#define AB_CONSTANT_TILING 6 // and on, for each field of ab_vulkan_tiling

#define AB_GROUP 128         // threads in a workgroup, unless its variant says otherwise
#define AB_RUN 8             // elements that a thread takes together: one vector of a half type
#define AB_NARROWEST_HEAD 32 // attention's form is the number of times that this is doubled
#define AB_WIDEST_HEAD 128
#define AB_PLAIN_QUERIES 32      // in a workgroup of attention without matrix units
#define AB_PLAIN_TILE_QUADS 1280 // the shared memory of a GEMM without them, in fours of floats

AB_STRUCT(ab_vulkan_operand) {
    int first; // bytes from the start of the binding to the first element
    int dtype; // AB_DTYPE_NONE if it is absent
    int strides[AB_MAX_RANK + 1];
};

// The frame is a dispatch's index space: `count` positions over some axes, with each operand's strides along
// them. It is the first part of every shader's parameters.
AB_STRUCT(ab_vulkan_frame) {
    int count, rank;
    int dims[AB_MAX_RANK + 1];
    ab_vulkan_operand operands[AB_BINDING_OUTPUT + 1];
};

// The axes are those of the units.
AB_STRUCT(ab_vulkan_copy) {
    int unit_bytes;
};

// The last axis counts a row's vectors.
AB_STRUCT(ab_vulkan_pad_rows) {
    int width, step; // a row's elements, and their stride
};

AB_STRUCT(ab_vulkan_index) {
    int binding, size, pitch;
};

AB_STRUCT(ab_vulkan_gather) {
    int unit_bytes, fault_axis, fault_tag, index_count;
    ab_vulkan_index indices[AB_MAX_RANK];
};

AB_STRUCT(ab_vulkan_instruction) {
    int opcode, dtype;
    int arguments[3];
    int low, high; // the immediate, as a kernel carries a value
};

AB_STRUCT(ab_vulkan_elementwise) {
    int count;
    ab_vulkan_instruction instructions[AB_MAX_INSTRUCTIONS];
};

// An argument comes from a slot of shared memory, which has a number from 0 up, or from one of these.
#define AB_SOURCE_LATEST (-1)
#define AB_SOURCE_CONSTANT (-2)
#define AB_RUN_SLOTS 4

// How a run of an input lies in memory.
#define AB_ACCESS_ELEMENTS 0
#define AB_ACCESS_VECTORS 1
#define AB_ACCESS_REPEATED 2

// The first two sources of an AB_OP_INPUT are its binding and its access.
AB_STRUCT(ab_vulkan_run_instruction) {
    int opcode, dtype;
    int sources[3];
    float constants[3];
    int slot; // in which the result is saved, unless this is negative
};

// The axes are the output's, but the frame's count is that of the runs.
AB_STRUCT(ab_vulkan_run_program) {
    int count, elements, in_vectors;
    ab_vulkan_run_instruction instructions[AB_MAX_INSTRUCTIONS];
};

AB_STRUCT(ab_vulkan_side) {
    int image, pitch; // the pixels of the input, and their stride
    int size, stride, dilation, pad_before, pad_after;
};

AB_STRUCT(ab_vulkan_epilogue) {
    int activation, gated;
    float alpha, beta;
};

// The axes are the output's but for its last, so a position is a row. A convolution's groups come before
// them, and are its matrices.
#define AB_GEMM_PLAIN 0
#define AB_GEMM_CONVOLUTION 1
#define AB_GEMM_WEIGHT_ONLY 2
AB_STRUCT(ab_vulkan_gemm) {
    int rows, columns, vectors; // of one matrix
    int b_pitch, output_pitch, in_vectors;
    int bias_pitch; // from one matrix to the next
    ab_vulkan_epilogue epilogue;
    float scale;
    int pixel_vectors; // this and the sides are a convolution's
    ab_vulkan_side down, across;
    int bits, block; // a weight-only product's
};

AB_STRUCT(ab_vulkan_pool) {
    int pooling, channels, in_vectors;
    ab_vulkan_side down, across;
};

AB_STRUCT(ab_vulkan_im2row) {
    int channels, channel_pitch;
    ab_vulkan_side across;
};

AB_STRUCT(ab_vulkan_depthwise) {
    ab_vulkan_epilogue epilogue;
    int channels, tap_pitch, in_vectors;
    ab_vulkan_side down, across;
};

// The axes are the output's.
#define AB_GROUPED_CONV_WHOLE 0
#define AB_GROUPED_CONV_REPAIR 1 // it computes only the results that a GEMM has left as NaN
AB_STRUCT(ab_vulkan_grouped_conv) {
    ab_vulkan_epilogue epilogue;
    int group_inputs, group_outputs, channel_pitch;
    int tap_pitch, merged; // of the filters; see gpu/grouped_conv.h
    ab_vulkan_side down, across;
};

// The axes are batch, head and query. With offsets, `keys` and the last axis are the most that a sequence
// has.
AB_STRUCT(ab_vulkan_attention) {
    int keys, key_vectors, value_width, value_vectors;
    int query_pitch, key_pitch, value_pitch, output_pitch, mask_pitch, keep_pitch;
    int group_size; // how many heads share one of K's and V's
    int guard, in_vectors;
    float scale, fill;
};

// A position is a row, which `parts` threads share.
#define AB_ROWS_SOFTMAX 0
#define AB_ROWS_NORM 1
#define AB_ROWS_SHORT_NORM 2 // in vectors, with at most AB_SHORT_RUNS runs for each thread
#define AB_SHORT_RUNS 4
AB_STRUCT(ab_vulkan_rows) {
    int width, parts, in_vectors;
    int logarithm, root_mean_square;
    float epsilon;
};

// The kept axes come first. Each of `count` results reduces one slice of the terms, which `parts` threads
// share.
#define AB_SLICE_TERMS 16384
AB_STRUCT(ab_vulkan_reduce) {
    int kept_rank, terms, slices, slice_terms, parts;
    int reduction, divisor;
    int sequence_results; // with offsets: the results that each sequence has
    int pass, is_last;    // with offsets: the passes before this one, and whether none follows
    int identity_low, identity_high;
};

// The axes are those of the rows. A position is one of a row's tiles, which `parts` threads share.
#define AB_SCAN_TILE 1024 // a run for each thread of a workgroup
AB_STRUCT(ab_vulkan_scan) {
    int width, row_tiles, parts;
    int reduction, exclusive, reverse, writes_totals;
};

AB_STRUCT(ab_vulkan_cell_activation) {
    int function;
    float alpha, beta;
};

// A position is a row, and the form is the ab_cell.
#define AB_MOST_UNITS 1024
AB_STRUCT(ab_vulkan_recurrent) {
    int units, times, first_step, end_step;
    int time_pitch, weights_pitch;
    int reverse, couples_gates, fault_axis, fault_tag;
    float clip;
    ab_vulkan_cell_activation activations[3];
};

#endif
