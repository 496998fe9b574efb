// Convolution and pooling.
#include "onnx/ops/nn/windows.h"

#include <math.h>

enum { MAX_KERNEL_DEPTH = 64 };

void ab_op_apply_padding_rule(ab_op *op, ab_slides *slides, const ab_value *image) {
    ab_syms *syms = op->syms;
    for (int i = 0; slides->rule >= AB_SAME_UPPER && i < slides->count; i++) {
        ab_slide *slide = &slides->axes[i];
        ab_sym size = image->shape.dims[1 + i];
        ab_sym last_start =
            size_times(op, size_plus(op, ab_op_ceil_div(op, size, slide->stride), -1), slide->stride);
        ab_sym excess = ab_sym_sub(syms, size_plus(op, last_start, ab_slide_span(slide)), size);
        ab_sym total = slide->size == 1 ? AB_SYM_ZERO : ab_sym_max(syms, excess, AB_SYM_ZERO);
        slide->before = size_over(op, size_plus(op, total, slides->rule == AB_SAME_LOWER), 2);
        slide->after = ab_sym_sub(syms, total, slide->before);
    }
}

static bool has_fixed_padding(const ab_op *op, const ab_slide *slide) {
    int64_t amount;
    return ab_sym_as_constant(op->syms, slide->before, &amount) &&
           ab_sym_as_constant(op->syms, slide->after, &amount);
}

// Returns the output's size along one axis. In ceil mode the last window may extend past the padding, but it
// must start before the image ends.
static ab_sym count_places(ab_op *op, const ab_slide *slide, ab_sym size, bool round_up) {
    ab_syms *syms = op->syms;
    ab_sym end = ab_sym_add(syms, size, slide->before);
    ab_sym room = size_plus(op, ab_sym_add(syms, end, slide->after), -ab_slide_span(slide));
    ab_sym count = round_up ? ab_sym_min(syms, size_plus(op, ab_op_ceil_div(op, room, slide->stride), 1),
                                         ab_op_ceil_div(op, end, slide->stride))
                            : size_plus(op, size_over(op, room, slide->stride), 1);
    ab_build_require_at_most(op->builder, AB_SYM_ONE, count);
    return count;
}

// The same for a pool. In ONNX Runtime, a window that is larger than the padded image by less than
// its stride still has one place. Where no image can be that small, the size keeps its simpler formula.
static ab_sym count_pool_places(ab_op *op, const ab_slide *slide, ab_sym size, bool round_up) {
    ab_syms *syms = op->syms;
    ab_sym least = ab_sym_sub(syms, size_of_number(op, ab_slide_span(slide)),
                              ab_sym_add(syms, slide->before, slide->after));
    if (round_up || slide->stride == 1 || !has_fixed_padding(op, slide) ||
        ab_sym_proves_at_most(syms, least, ab_sym_max(syms, size, AB_SYM_ONE)))
        return count_places(op, slide, size, round_up);
    ab_build_require_at_most(op->builder,
                             ab_sym_max(syms, size_plus(op, least, 1 - slide->stride), AB_SYM_ONE), size);
    // An earlier pool's bound of 1 makes no difference here, and without it a chain of pools is one division.
    size = ab_sym_without_bound(syms, size, AB_SYM_ONE);
    ab_sym count = size_plus(op, size_over(op, ab_sym_sub(syms, size, least), slide->stride), 1);
    return ab_sym_max(syms, count, AB_SYM_ONE);
}

ab_value *ab_op_write_out_padding(ab_op *op, ab_slides *slides, ab_value *image, double fill) {
    for (int i = 0; i < slides->count; i++) {
        ab_slide *slide = &slides->axes[i];
        if (has_fixed_padding(op, slide))
            continue;
        image = ab_op_pad(op, image, 1 + i, slide->before, slide->after, fill);
        slide->before = slide->after = AB_SYM_ZERO;
    }
    return image;
}

ab_window ab_op_window(ab_op *op, const ab_slide plane[2]) {
    ab_window window;
    for (int i = 0; i < 2; i++) {
        window.size[i] = plane[i].size;
        window.stride[i] = plane[i].stride;
        window.dilation[i] = plane[i].dilation;
        window.pad_before[i] = ab_op_setting(op, plane[i].before, "the padding", 0);
        window.pad_after[i] = ab_op_setting(op, plane[i].after, "the padding", 0);
    }
    return window;
}

// From [batch * depth, height, width, channels].
static ab_value *as_volume(ab_op *op, ab_value *planes, ab_sym batch, ab_sym depth) {
    if (!planes)
        return NULL;
    const ab_sym *dims = planes->shape.dims;
    return ab_build_reshape(op->builder, planes, &(ab_shape){5, {batch, depth, dims[1], dims[2], dims[3]}});
}

static ab_value *convolve_planes(ab_op *op, const ab_slide plane[2], int64_t groups, ab_value *image,
                                 ab_value *weights, ab_value *bias) {
    ab_primitive primitive = {.kind = AB_CONV};
    primitive.conv = (ab_conv_params){.window = ab_op_window(op, plane),
                                      .groups = ab_op_setting(op, size_of_number(op, groups), "group", 1),
                                      .math_mode = op->math_mode};
    return ab_build_primitive(op->builder, &primitive, (ab_value *[]){image, weights, bias}, bias ? 3 : 2,
                              NULL);
}

// A 3-D convolution is a sum of 2-D ones, one for each plane of the kernel.
ab_value *ab_op_convolve(ab_op *op, ab_slides slides, int64_t groups, ab_value *image, ab_value *weights,
                         ab_value *bias) {
    image = ab_op_write_out_padding(op, &slides, image, 0);
    if (!image || slides.count == 2)
        return convolve_planes(op, slides.axes, groups, image, weights, bias);
    const ab_slide *depth = &slides.axes[0];
    if (depth->size > MAX_KERNEL_DEPTH)
        return AB_OP_UNSUPPORTED(op, "a kernel is more than %d planes deep", MAX_KERNEL_DEPTH);
    ab_sym count = count_places(op, depth, image->shape.dims[1], false);
    ab_value *padded = ab_op_pad(op, image, 1, depth->before, depth->after, 0), *sum = NULL;
    for (int64_t tap = 0; tap < depth->size; tap++) {
        ab_value *planes = ab_build_slice(op->builder, padded, 1, size_of_number(op, tap * depth->dilation),
                                          count, depth->stride);
        ab_value *term =
            convolve_planes(op, slides.axes + 1, groups, ab_op_merge_axes(op, planes, 0),
                            ab_op_pick(op, weights, 1, size_of_number(op, tap)), sum ? NULL : bias);
        sum = plus_optional(op, term, sum);
    }
    return as_volume(op, sum, image->shape.dims[0], count);
}

static ab_value *conv(ab_op *op) {
    ab_slides slides = ab_op_read_kernel(op);
    ab_value *image = ab_op_channels_last(op, &slides, op->inputs[0]);
    ab_value *weights = ab_op_channels_last(op, &slides, op->inputs[1]);
    if (!image || !weights)
        return NULL;
    ab_op_apply_padding_rule(op, &slides, image);
    image = ab_op_convolve(op, slides, ab_op_count(op, "group", 1), image, weights, ab_op_input(op, 2));
    return ab_op_channels_first(op, &slides, image);
}

// A depthwise convolution of a signal that continues the one before, whose end is the state.
static ab_value *causal_conv(ab_op *op) {
    ab_value *x = op->inputs[0], *weights = op->inputs[1], *state = ab_op_input(op, 3);
    if (!ab_op_expect_rank(op, x, 3, 3) || !ab_op_expect_rank(op, weights, 3, 3))
        return NULL;
    ab_slide slide = {.size = ab_op_setting(op, weights->shape.dims[2], "the kernel's size", 1),
                      .stride = 1,
                      .dilation = (int32_t)ab_op_count(op, "dilation", 1)};
    ab_slides slides = {.count = 2, .first = 1, .axes = {{.size = 1, .stride = 1, .dilation = 1}, slide}};
    ab_sym kept = size_of_number(op, ab_slide_span(&slide) - 1), length = x->shape.dims[2];
    if (state && ab_op_expect_rank(op, state, 3, 3))
        ab_build_require_equal(op->builder, state->shape.dims[2], kept);
    ab_value *whole = state ? ab_build_concat(op->builder, (ab_value *[]){state, x}, 2, 2)
                            : ab_op_pad(op, x, 2, kept, AB_SYM_ZERO, 0);
    if (op->output_count > 1)
        op->outputs[1] = ab_build_slice(op->builder, whole, 2, length, kept, 1);
    bool gated = ab_op_choice(op, "activation", (const char *[]){"none", "silu", "swish", NULL});
    if (length == AB_SYM_ZERO)
        return x;
    ab_value *y =
        ab_op_convolve(op, slides, ab_op_fixed(op, weights->shape.dims[0], "the number of channels"),
                       ab_op_channels_last(op, &slides, whole), ab_op_channels_last(op, &slides, weights),
                       ab_op_input(op, 2));
    return ab_op_channels_first(op, &slides, gated ? times(op, y, apply(op, AB_OP_SIGMOID, y)) : y);
}

typedef struct pooling {
    ab_pooling kind;
    ab_slides slides;
    ab_sym counts[AB_MAX_SPATIAL]; // of places for the window
} pooling;

static ab_value *pool_planes(ab_op *op, ab_pooling kind, const ab_slide plane[2], const ab_sym counts[2],
                             ab_value *image) {
    if (!image)
        return NULL;
    const ab_primitive primitive = {.kind = AB_POOL, .pool = {ab_op_window(op, plane), kind}};
    ab_shape shape = {4, {image->shape.dims[0], counts[0], counts[1], image->shape.dims[3]}};
    return ab_build_primitive(op->builder, &primitive, &image, 1, &shape);
}

// A volume is pooled within its planes, and then across them.
static ab_value *pool_image(ab_op *op, pooling how, ab_value *image) {
    const ab_slide *axes = how.slides.axes;
    image = ab_op_write_out_padding(op, &how.slides, image, how.kind == AB_POOL_MAX ? -INFINITY : 0);
    if (!image || how.slides.count == 2)
        return pool_planes(op, how.kind, axes, how.counts, image);
    const ab_sym *dims = image->shape.dims;
    ab_value *planes = pool_planes(op, how.kind, axes + 1, how.counts + 1, ab_op_merge_axes(op, image, 0));
    ab_value *pooled =
        pool_planes(op, how.kind, (ab_slide[]){axes[0], {.size = 1, .stride = 1, .dilation = 1}},
                    (ab_sym[]){how.counts[0], ab_sym_mul(op->syms, how.counts[1], how.counts[2])},
                    ab_op_merge_axes(op, as_volume(op, planes, dims[0], dims[1]), 2));
    return ab_build_reshape(op->builder, pooled,
                            &(ab_shape){5, {dims[0], how.counts[0], how.counts[1], how.counts[2], dims[4]}});
}

// Gives the input with its channels last.
static ab_value *read_pooling(ab_op *op, pooling *how) {
    ab_value *x = op->inputs[0];
    if (!ab_op_expect_rank(op, x, AB_FIRST_SPATIAL + 1, AB_FIRST_SPATIAL + AB_MAX_SPATIAL))
        return NULL;
    how->slides = ab_op_read_slides(op, x->shape.rank - AB_FIRST_SPATIAL, ab_op_ints(op, "kernel_shape"));
    bool round_up = ab_op_flag(op, "ceil_mode");
    if (round_up && how->slides.rule == AB_VALID)
        return AB_OP_UNSUPPORTED(
            op, "ceil_mode with auto_pad VALID is not supported: runtimes disagree on its size");
    ab_value *image = ab_op_channels_last(op, &how->slides, x);
    if (image)
        ab_op_apply_padding_rule(op, &how->slides, image);
    for (int i = 0; image && i < how->slides.count; i++)
        how->counts[i] = count_pool_places(op, &how->slides.axes[i], image->shape.dims[1 + i], round_up);
    return image;
}

static ab_value *max_pool(ab_op *op) {
    ab_dtype dtype = op->inputs[0]->dtype;
    pooling how = {.kind = AB_POOL_MAX};
    ab_value *image = read_pooling(op, &how);
    if (ab_op_flag(op, "storage_order") && ab_op_wants_output(op, 1))
        return AB_OP_UNSUPPORTED(op, "indices in column-major order are not supported");
    if (dtype == AB_INT8 || dtype == AB_UINT8)
        image = as_type(op, image, AB_FLOAT32);
    ab_value *maxima = ab_op_channels_first(op, &how.slides, as_type(op, pool_image(op, how, image), dtype));
    if (ab_op_wants_output(op, 1))
        op->outputs[1] = ab_op_indices_of_maxima(op, &how.slides, maxima);
    return maxima;
}

// The divisor of each window's mean, as the sum over an image of ones.
static ab_value *count_taps(ab_op *op, pooling how, const ab_value *image) {
    ab_shape shape = image->shape;
    shape.dims[0] = shape.dims[shape.rank - 1] = AB_SYM_ONE;
    for (int i = 0; how.kind == AB_POOL_MEAN_PADDED && i < how.slides.count; i++) {
        ab_slide *slide = &how.slides.axes[i];
        shape.dims[1 + i] =
            ab_sym_add(op->syms, shape.dims[1 + i], ab_sym_add(op->syms, slide->before, slide->after));
        slide->before = slide->after = AB_SYM_ZERO;
    }
    how.kind = AB_POOL_SUM;
    return pool_image(op, how, ab_build_expand(op->builder, number_like(op, image, 1), &shape));
}

static ab_value *average_pool(ab_op *op) {
    pooling how = {.kind = ab_op_flag(op, "count_include_pad") ? AB_POOL_MEAN_PADDED : AB_POOL_MEAN};
    ab_value *image = read_pooling(op, &how);
    bool fixed = true, dilated = false;
    for (int i = 0; i < how.slides.count; i++) {
        fixed &= has_fixed_padding(op, &how.slides.axes[i]);
        dilated |= how.slides.axes[i].dilation > 1;
    }
    // In ceil mode, ONNX's reference counts the taps past the padding in the divisor, while ONNX Runtime and
    // PyTorch do not. Models come from PyTorch, so its rule applies. It has no dilated average pooling,
    // though, so it cannot decide that case.
    if (dilated && how.kind == AB_POOL_MEAN_PADDED && ab_op_flag(op, "ceil_mode"))
        return AB_OP_UNSUPPORTED(op, "ceil_mode with count_include_pad and dilations is not supported: "
                                     "runtimes disagree on its divisor");
    if (how.slides.count == 2 && (fixed || how.kind == AB_POOL_MEAN_PADDED))
        return ab_op_channels_first(op, &how.slides, pool_image(op, how, image));
    // The primitive's own mean would divide twice in a volume, and count padding that is written out.
    pooling summing = how;
    summing.kind = AB_POOL_SUM;
    image = ab_op_widen(op, image);
    ab_value *means = image ? over(op, pool_image(op, summing, image), count_taps(op, how, image)) : NULL;
    return ab_op_channels_first(op, &how.slides, as_type(op, means, op->inputs[0]->dtype));
}

static ab_value *raised(ab_op *op, ab_value *x, int64_t order) {
    x = ab_op_widen(op, x);
    return order == 2 ? times(op, x, x) : ab_op_with(op, AB_OP_POW, apply(op, AB_OP_ABS, x), (double)order);
}

static ab_value *root(ab_op *op, ab_value *sum, int64_t order) {
    sum = order == 2 ? apply(op, AB_OP_SQRT, sum) : ab_op_with(op, AB_OP_POW, sum, 1 / (double)order);
    return as_type(op, sum, op->inputs[0]->dtype);
}

static ab_value *lp_pool(ab_op *op) {
    int64_t order = ab_op_count(op, "p", 2);
    pooling how = {.kind = AB_POOL_SUM};
    ab_value *image = read_pooling(op, &how);
    return ab_op_channels_first(op, &how.slides,
                                root(op, pool_image(op, how, raised(op, image, order)), order));
}

static ab_value *global_pool(ab_op *op) {
    ab_axis_list axes = ab_axes_between(AB_FIRST_SPATIAL, op->inputs[0]->shape.rank);
    if (op->variant != AB_SUM)
        return ab_op_reduce(op, op->variant, op->inputs[0], &axes, true);
    int64_t order = ab_op_count(op, "p", 2);
    return root(op, ab_op_reduce(op, AB_SUM, raised(op, op->inputs[0], order), &axes, true), order);
}

const ab_operator ab_conv_pool_operators[] = {
    {"AveragePool", average_pool, 1, 1, 0},
    {"CausalConvWithState", causal_conv, 2, 4, 0},
    {"Conv", conv, 2, 3, 0},
    {"GlobalAveragePool", global_pool, 1, 1, AB_MEAN},
    {"GlobalLpPool", global_pool, 1, 1, AB_SUM},
    {"GlobalMaxPool", global_pool, 1, 1, AB_MAX},
    {"LpPool", lp_pool, 1, 1, 0},
    {"MaxPool", max_pool, 1, 1, 0},
    {0},
};
