// What the operators that slide a window share.
//
// The primitives want channels last and two spatial axes. So a 1-D signal becomes an image of height 1, a
// volume is taken a plane at a time, and transposes go around each operator. Those between layers cancel
// later.
#ifndef AB_ONNX_OPS_NN_WINDOWS_H
#define AB_ONNX_OPS_NN_WINDOWS_H

#include "onnx/ops/formula.h"

enum { AB_FIRST_SPATIAL = 2, AB_MAX_SPATIAL = 3 };

typedef enum ab_padding_rule { AB_EXPLICIT, AB_VALID, AB_SAME_UPPER, AB_SAME_LOWER } ab_padding_rule;

// The window along one axis.
typedef struct ab_slide {
    int32_t size, stride, dilation;
    ab_sym before, after; // padding
} ab_slide;

typedef struct ab_slides {
    int count; // 2 or 3
    int first; // that the node has: 1 for a signal, else 0
    ab_slide axes[AB_MAX_SPATIAL];
    ab_padding_rule rule;
} ab_slides;

static inline int64_t ab_slide_span(const ab_slide *slide) {
    return (int64_t)(slide->size - 1) * slide->dilation + 1;
}

// A size that must be fixed, and from `least` up to 2^20.
int32_t ab_op_setting(ab_op *op, ab_sym size, const char *name, int least);
// The list with an entry for each of `slides`: those that it lacks are `fallback`.
ab_size_list ab_op_per_slide(ab_op *op, const ab_slides *slides, ab_size_list list, const char *name,
                             ab_sym fallback);
// Reads the strides, dilations and pads for `spatial` axes, and the rule without applying it.
ab_slides ab_op_read_slides(ab_op *op, int spatial, ab_size_list sizes);
// The same for a convolution, whose inputs it checks. Has no axes after a failure.
ab_slides ab_op_read_kernel(ab_op *op);

ab_value *ab_op_channels_last(ab_op *op, const ab_slides *slides, ab_value *x);
ab_value *ab_op_channels_first(ab_op *op, const ab_slides *slides, ab_value *image);
// With a rule of SAME, pads so that the output's size is the input's over the stride, rounded up.
void ab_op_apply_padding_rule(ab_op *op, ab_slides *slides, const ab_value *image);
// The primitives take only static padding, so this applies any other to the image, and drops it from
// `slides`.
ab_value *ab_op_write_out_padding(ab_op *op, ab_slides *slides, ab_value *image, double fill);
ab_window ab_op_window(ab_op *op, const ab_slide plane[2]);
// The image and the weights have their channels last. `bias` may be absent.
ab_value *ab_op_convolve(ab_op *op, ab_slides slides, int64_t groups, ab_value *image, ab_value *weights,
                         ab_value *bias);
// MaxPool's second output: the first place of each maximum in the flattened input.
ab_value *ab_op_indices_of_maxima(ab_op *op, const ab_slides *slides, const ab_value *maxima);

#endif
