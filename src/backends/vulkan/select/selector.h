// Shader selection: a function for each primitive that turns a step into dispatches, and their helpers.
#ifndef AB_VULKAN_SELECTOR_H
#define AB_VULKAN_SELECTOR_H

#include "backends/gpu/operands.h"
#include "backends/vulkan/select/program.h"
#include "base/checked.h"

typedef struct ab_vulkan_selector {
    ab_gpu_selector base;
    ab_vulkan *vk;
    ab_vulkan_program *program;
} ab_vulkan_selector;

static inline ab_vulkan_selector *ab_vulkan_selector_of(ab_gpu_selector *base) {
    return (ab_vulkan_selector *)base;
}

// Runs before a step's selection, which may then hold the output's sizes and positions in an image in 32
// bits.
ab_status ab_vulkan_check_sizes(const ab_vulkan_chip *chip, const ab_step *step);

typedef ab_status ab_vulkan_select(ab_vulkan_selector *selector, const ab_step *step);
ab_vulkan_select ab_vulkan_select_copy, ab_vulkan_select_gather, ab_vulkan_select_elementwise,
    ab_vulkan_select_reduce, ab_vulkan_select_rowwise, ab_vulkan_select_pool, ab_vulkan_select_grouped_conv,
    ab_vulkan_select_matmul, ab_vulkan_select_conv, ab_vulkan_select_attention, ab_vulkan_select_scan,
    ab_vulkan_select_depthwise, ab_vulkan_select_im2row, ab_vulkan_select_recurrent,
    ab_vulkan_select_merged_groups_repair;

// A dispatch that is being built. Its frame (shaders/params.h) is the index space that its threads cover.
//
// `ab_vulkan_add` checks that the operands fit in their bindings, and so that their strides fit in 32 bits.
// That does not bound an axis of stride 0, whose length must show in `count` or `iterations`, or be checked.
typedef struct ab_vulkan_draft {
    ab_vulkan_variant variant;
    const ab_step *step; // for its operands
    int64_t count;       // positions in the frame
    int64_t groups;      // by default, enough for a thread at each position
    int64_t iterations;  // the most loop iterations that one thread runs
    size_t fault_bytes;
    ab_vulkan_frame frame;
} ab_vulkan_draft;

// Starts a dispatch whose frame has the dims of `walked`. Every operand's strides start as 0.
ab_vulkan_draft ab_vulkan_draft_of(const ab_step *step, ab_vulkan_variant variant, const ab_layout *walked);
// Sets an operand's strides along the frame's axes.
void ab_vulkan_follow(ab_vulkan_draft *draft, int binding, const int64_t *strides);
// Returns the axes of `output` but for its last, with an operand's `strides`.
ab_layout ab_vulkan_rows_of(const ab_layout *output, const int64_t *strides);

#define AB_VULKAN_ADD(selector, draft, params) ab_vulkan_add((selector), (draft), (params), sizeof *(params))
ab_status ab_vulkan_add(ab_vulkan_selector *selector, ab_vulkan_draft *draft, const void *params,
                        size_t size);

// The `pad_rows` function of ab_gpu_selector.
ab_status ab_vulkan_add_pad_rows(ab_gpu_selector *base, const ab_row_copy *copy);

// Whether the step's output, and its inputs from `first_input` on, can be accessed as whole, aligned vectors
// in runs of AB_RUN elements (runs.glsl).
bool ab_vulkan_runs_in_vectors(const ab_step *step, int first_input);

// Describes axis 0 (height) or 1 (width) of a step that slides `window` over its first input.
ab_vulkan_side ab_vulkan_side_of(const ab_step *step, const ab_window *window, int axis);

static inline ab_vulkan_epilogue ab_vulkan_epilogue_of(const ab_step *step) {
    const ab_epilogue_params *params = ab_epilogue_of(&step->primitive);
    return (ab_vulkan_epilogue){(int)params->activation, params->gated, params->alpha, params->beta};
}

static inline int ab_vulkan_row_vectors(const ab_layout *layout) {
    return (int)ab_ceil_div(ab_layout_last_dim(layout), ab_vector_width(layout->dtype));
}

static inline bool ab_vulkan_has_matrix_units(const ab_vulkan_selector *selector, ab_dtype dtype) {
    return dtype == AB_FLOAT16 && selector->vk->chip.matrices.m > 0;
}

// A value as types.glsl carries it.
typedef struct ab_vulkan_value {
    int low, high;
} ab_vulkan_value;
ab_vulkan_value ab_vulkan_real(double real);
ab_vulkan_value ab_vulkan_integer(ab_dtype dtype, int64_t integer);

#endif
