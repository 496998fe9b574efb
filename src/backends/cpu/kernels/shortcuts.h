// Runs of instructions that the interpreter of elementwise programs does in one pass, with the same results.
// It carries a bool or any integer in 8 bytes, so writing those out would take most of the time of a function
// such as leaky ReLU, or of a quantised addition.
#ifndef AB_CPU_SHORTCUTS_H
#define AB_CPU_SHORTCUTS_H

#include "primitives/expression.h"

// A value that is (input - zero) * scale, for an input of bytes.
typedef struct ab_dequantization {
    ab_dtype dtype; // AB_DTYPE_NONE for any other value
    int input;
    float zero, scale;
} ab_dequantization;

// A value that is the sum of two int32 inputs, cast to float32: an integer product and its bias.
typedef struct ab_integer_sum {
    bool is_present;
    uint8_t inputs[2];
} ab_integer_sum;

// A result that is a cast to bytes of round(source / scale) + zero, all of which are float32 values.
typedef struct ab_quantization {
    bool is_present, rounds;
    int source, scale, zero; // the last two are -1 where absent
} ab_quantization;

typedef struct ab_shortcuts {
    // Its users do its work. A selection whose condition is skipped makes that comparison itself.
    bool is_skipped[AB_MAX_INSTRUCTIONS];
    ab_dequantization dequantizations[AB_MAX_INSTRUCTIONS];
    ab_integer_sum integer_sums[AB_MAX_INSTRUCTIONS];
    ab_quantization quantization;
} ab_shortcuts;

ab_shortcuts ab_find_shortcuts(const ab_expression *expression);

#endif
