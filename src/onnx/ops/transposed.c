// Operators that spread each element over a window, and add up the overlaps.
//
// With a stride of s, ConvTranspose's output position q * s + r is the sum of x[q - j] * w[j * s + r] over j.
// That is a plain convolution with s times the channels, one set for each phase r, and no product of it is
// wasted where s divides the kernel's size. In a signal the phases then already lie in order.
#include "base/checked.h"
#include "graph/constants.h"
#include "onnx/ops/windows.h"

enum { MAX_KERNEL_GROWTH = 64 };

// Appends zeros. They are a constant of their own, or the weights would not count as fixed.
static ab_value *filled_up(ab_op *op, ab_value *weights, int axis, int64_t count) {
    ab_graph *graph = op->builder->graph;
    ab_layout layout;
    if (!weights || count == 0 || !ab_value_is_fixed(graph, weights) ||
        !ab_value_fixed_layout(op->syms, weights, &layout))
        return ab_op_pad(op, weights, axis, AB_SYM_ZERO, size_of_number(op, count), 0);
    layout.dims[axis] = count;
    void *zeros =
        ab_arena_alloc(&graph->constants, (size_t)ab_layout_elements(&layout), ab_dtype_size(layout.dtype));
    if (!zeros)
        return ab_build_fail(op->builder, AB_OUT_OF_MEMORY, "out of host memory");
    ab_value *parts[] = {weights,
                         ab_build_constant(op->builder, layout.dtype, layout.rank, layout.dims, zeros)};
    return ab_build_concat(op->builder, parts, 2, axis);
}

// The window of the plain convolution. A dilation that meets a stride is written into the kernel.
static ab_slide plain_slide(const ab_slide *slide) {
    if (slide->stride == 1)
        return (ab_slide){.size = slide->size, .stride = 1, .dilation = slide->dilation};
    int64_t taps = ab_min(ab_ceil_div(ab_slide_span(slide), slide->stride), INT32_MAX);
    return (ab_slide){.size = (int32_t)taps, .stride = 1, .dilation = 1};
}

// Takes weights[group, output, kernel..., input], and moves the phases along one axis in among the outputs.
static ab_value *separate_phases(ab_op *op, ab_value *weights, int axis, const ab_slide *slide) {
    int64_t taps = plain_slide(slide).size, size = slide->size;
    if (slide->stride > 1 && slide->dilation > 1) {
        weights = filled_up(op, ab_op_insert_axes(op, weights, axis + 1, 1), axis + 1, slide->dilation - 1);
        size = ab_slide_span(slide);
        weights = ab_build_slice(op->builder, ab_op_merge_axes(op, weights, axis), axis, AB_SYM_ZERO,
                                 size_of_number(op, size), 1);
    }
    weights = filled_up(op, weights, axis, taps * slide->stride - size);
    weights = ab_op_split_axis(op, weights, axis, size_of_number(op, taps));
    weights = ab_build_slice(op->builder, weights, axis, size_of_number(op, taps - 1),
                             size_of_number(op, taps), -1);
    return ab_op_merge_axes(op, ab_op_move_axis(op, weights, axis + 1, 1), 1);
}

// From [input, output in its group, kernel...] to those of the plain convolution.
static ab_value *arrange_weights(ab_op *op, const ab_slides *slides, ab_sym groups) {
    double growth = 1;
    for (const ab_slide *slide = slides->axes; slide < slides->axes + slides->count; slide++)
        growth *= (double)plain_slide(slide).size * slide->stride / slide->size;
    if (growth > MAX_KERNEL_GROWTH)
        return AB_OP_UNSUPPORTED(op, "strides and dilations spread the kernel more than %d times",
                                 MAX_KERNEL_GROWTH);
    ab_value *weights = ab_op_insert_axes(op, op->inputs[1], AB_FIRST_SPATIAL, slides->first);
    weights = ab_op_move_axis(op, ab_op_split_axis(op, weights, 0, groups), 1, slides->count + 2);
    for (int i = slides->count - 1; i >= 0; i--)
        weights = separate_phases(op, weights, 2 + i, &slides->axes[i]);
    return ab_op_merge_axes(op, weights, 0);
}

static ab_value *arrange_bias(ab_op *op, const ab_slides *slides, ab_sym groups) {
    ab_value *bias = ab_op_input(op, 2);
    if (!bias || !ab_op_expect_rank(op, bias, 1, 1))
        return NULL;
    ab_sym phases = AB_SYM_ONE;
    for (int i = 0; i < slides->count; i++)
        phases = size_times(op, phases, slides->axes[i].stride);
    return ab_op_flatten_from(op, ab_op_repeat_each(op, ab_op_split_axis(op, bias, 0, groups), 0, phases), 0);
}

// Gives the output's sizes, and settles the padding before each axis, which here is cut off.
static ab_size_list output_sizes(ab_op *op, ab_slides *slides, const ab_value *image) {
    ab_syms *syms = op->syms;
    ab_size_list extras =
        ab_op_per_slide(op, slides, ab_op_ints(op, "output_padding"), "output_padding", AB_SYM_ZERO);
    ab_size_list named = ab_op_ints(op, "output_shape");
    ab_size_list sizes = ab_op_per_slide(op, slides, named, "output_shape", AB_SYM_ONE);
    for (int i = 0; i < slides->count; i++) {
        ab_slide *slide = &slides->axes[i];
        ab_sym spread = size_times(op, image->shape.dims[1 + i], slide->stride);
        int64_t overhang =
            ab_slide_span(slide) - slide->stride + ab_op_setting(op, extras.items[i], "output_padding", 0);
        ab_sym whole = size_plus(op, spread, overhang);
        if (named.count == 0 && slides->rule < AB_SAME_UPPER) {
            sizes.items[i] = ab_sym_sub(syms, whole, ab_sym_add(syms, slide->before, slide->after));
        } else {
            if (named.count == 0 && overhang < 0)
                AB_OP_UNSUPPORTED(op,
                                  "auto_pad with a stride past the kernel: runtimes disagree on its size");
            sizes.items[i] = named.count > 0 ? sizes.items[i] : spread;
            ab_sym cut = ab_sym_max(syms, ab_sym_sub(syms, whole, sizes.items[i]), AB_SYM_ZERO);
            slide->before = size_over(op, size_plus(op, cut, slides->rule != AB_SAME_UPPER), 2);
        }
        ab_build_require_at_most(op->builder, AB_SYM_ONE, sizes.items[i]);
    }
    return sizes;
}

// Moves the phases along each axis out of the channels, to between the positions.
static ab_value *interleave_phases(ab_op *op, const ab_slides *slides, ab_sym groups, ab_value *image) {
    int channels = slides->count + 1;
    for (int i = 0; i < slides->count; i++) {
        if (slides->axes[i].stride == 1)
            continue;
        image = ab_op_split_axis(op, image, channels, groups);
        image = ab_op_split_axis(op, image, channels + 1, size_of_number(op, slides->axes[i].stride));
        image = ab_op_merge_axes(op, ab_op_move_axis(op, image, channels + 1, i + 2), i + 1);
        image = ab_op_merge_axes(op, image, channels);
    }
    return image;
}

static ab_value *conv_transpose(ab_op *op) {
    ab_syms *syms = op->syms;
    ab_slides slides = ab_op_read_kernel(op), plain = slides;
    int64_t group_count = ab_op_count(op, "group", 1);
    ab_sym groups = size_of_number(op, group_count);
    ab_value *image = ab_op_channels_last(op, &slides, op->inputs[0]);
    ab_value *weights = image ? arrange_weights(op, &slides, groups) : NULL;
    if (!weights)
        return NULL;
    ab_size_list sizes = output_sizes(op, &slides, image);
    for (int i = 0; i < slides.count; i++) {
        const ab_slide *slide = &slides.axes[i];
        ab_sym needed = ab_op_ceil_div(op, ab_sym_add(syms, slide->before, sizes.items[i]), slide->stride);
        plain.axes[i] = plain_slide(slide);
        plain.axes[i].before = size_of_number(op, ab_slide_span(&plain.axes[i]) - 1);
        plain.axes[i].after =
            ab_sym_max(syms, ab_sym_sub(syms, needed, image->shape.dims[1 + i]), AB_SYM_ZERO);
    }
    int channels = slides.count + 1;
    if (group_count > 1 && weights->shape.dims[channels] == AB_SYM_ONE) {
        // With a copy of its channel for each output, it stays depthwise.
        image = ab_op_repeat_each(op, image, channels, size_over(op, weights->shape.dims[0], group_count));
        group_count = ab_op_fixed(op, weights->shape.dims[0], "the number of channels");
    }
    image = ab_op_convolve(op, plain, group_count, image, weights, arrange_bias(op, &slides, groups));
    image = interleave_phases(op, &slides, groups, image);
    for (int i = 0; i < slides.count; i++)
        image = ab_build_slice(op->builder, image, 1 + i, slides.axes[i].before, sizes.items[i], 1);
    return ab_op_channels_first(op, &slides, image);
}

// Turns an axis of taps and the next, of `places` for the window, into one axis of the image. Each position
// has at most one place for each tap.
static ab_value *add_overlaps(ab_op *op, ab_value *x, int axis, const ab_slide *slide, ab_sym size) {
    if (!x)
        return NULL;
    ab_shape shape = x->shape;
    ab_sym places = shape.dims[axis + 1];
    int trailing = shape.rank - axis - 2;
    ab_value *tap = positions_before(op, shape.dims[axis], trailing + 1);
    ab_value *position = plus(op, positions_before(op, size, trailing), ab_op_size_value(op, slide->before));
    ab_value *start = minus(op, position, scaled(op, tap, slide->dilation));
    ab_value *place = ab_op_with(op, AB_OP_MAX, ab_op_with(op, AB_OP_DIV, start, slide->stride), 0);
    place = combine(op, AB_OP_MIN, place, ab_op_size_value(op, size_plus(op, places, -1)));
    shape.dims[axis + 1] = size;
    ab_value *terms = kept_or(op, combine(op, AB_OP_EQUAL, scaled(op, place, slide->stride), start),
                              ab_op_take_along(op, x, axis + 1, place, &shape), 0);
    ab_axis_list taps = ab_axes_between(axis, axis + 1);
    return ab_op_reduce(op, AB_SUM, terms, &taps, false);
}

static ab_value *columns_to_image(ab_op *op) {
    ab_syms *syms = op->syms;
    ab_value *x = op->inputs[0];
    ab_size_list sizes = ab_op_sizes(op, 1);
    int spatial = sizes.count;
    if (!ab_op_expect_rank(op, x, 3, 3) || spatial < 1 || spatial > AB_MAX_SPATIAL)
        return AB_OP_UNSUPPORTED(op, "an image of %d axes is not supported", spatial);
    ab_slides slides = ab_op_read_slides(op, spatial, ab_op_sizes(op, 2));
    const ab_slide *axes = slides.axes + slides.first;
    ab_shape shape = {2 + 2 * spatial, {x->shape.dims[0]}};
    for (int i = 0; i < spatial; i++) {
        ab_sym padded = ab_sym_add(syms, sizes.items[i], ab_sym_add(syms, axes[i].before, axes[i].after));
        ab_sym room = size_plus(op, padded, -ab_slide_span(&axes[i]));
        ab_build_require_at_most(op->builder, AB_SYM_ZERO, sizes.items[i]);
        ab_build_require_at_most(op->builder, AB_SYM_ZERO, room);
        shape.dims[2 + i] = size_of_number(op, axes[i].size);
        shape.dims[2 + spatial + i] = size_plus(op, size_over(op, room, axes[i].stride), 1);
    }
    shape.dims[1] = ab_sym_div(syms, x->shape.dims[1], ab_shape_product(syms, &shape, 2, 2 + spatial));
    ab_build_require_equal(op->builder, x->shape.dims[2],
                           ab_shape_product(syms, &shape, 2 + spatial, shape.rank));
    x = ab_build_reshape(op->builder, x, &shape);
    for (int i = 0; i < spatial; i++)
        x = add_overlaps(op, ab_op_move_axis(op, x, 2 + spatial, 3 + i), 2 + i, &axes[i], sizes.items[i]);
    return x;
}

const ab_operator ab_transposed_operators[] = {
    {"Col2Im", columns_to_image, 3, 3, 0},
    {"ConvTranspose", conv_transpose, 2, 3, 0},
    {0},
};
