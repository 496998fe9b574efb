// Windows and images for the tests of convolutions and pools.
#ifndef AB_CONFORMANCE_WINDOWS_H
#define AB_CONFORMANCE_WINDOWS_H

#include "base/checked.h"
#include "trial.h"

static inline int64_t reach(const ab_window *window, int axis) {
    return (int64_t)(window->size[axis] - 1) * window->dilation[axis] + 1;
}

// With `ceiling`, a last window may hang over the padding's end, if it starts before the image's.
static inline ab_layout slide(const ab_window *window, ab_layout x, int64_t channels, bool ceiling) {
    int64_t sizes[2];
    for (int axis = 0; axis < 2; axis++) {
        int64_t end = x.dims[1 + axis] + window->pad_before[axis], stride = window->stride[axis];
        int64_t travel = end + window->pad_after[axis] - reach(window, axis);
        sizes[axis] = travel / stride + 1;
        sizes[axis] += ceiling && travel % stride != 0 && sizes[axis] * stride < end;
    }
    return SHAPE(x.dtype, x.dims[0], sizes[0], sizes[1], channels);
}

static inline ab_window square_window(int32_t size, int32_t stride) {
    return (ab_window){{size, size}, {stride, stride}, {1, 1}, {size / 2, size / 2}, {size / 2, size / 2}};
}

static inline ab_window random_window(void) {
    ab_window window;
    for (int axis = 0; axis < 2; axis++) {
        window.size[axis] = (int32_t)random_between(1, 4);
        window.stride[axis] = (int32_t)random_between(1, 3);
        window.dilation[axis] = one_in(3) ? (int32_t)random_between(2, 3) : 1;
        window.pad_before[axis] = (int32_t)random_between(0, window.size[axis] - 1);
        window.pad_after[axis] = (int32_t)random_between(0, window.size[axis] - 1);
    }
    return window;
}

static inline ab_layout random_images(ab_dtype dtype, const ab_window *window, int64_t channels) {
    int64_t dims[4] = {random_between(1, 3), 0, 0, channels};
    for (int axis = 0; axis < 2; axis++) {
        int64_t least = reach(window, axis) - window->pad_before[axis] - window->pad_after[axis];
        dims[1 + axis] = ab_max(least, 1) + random_between(0, 10);
    }
    return ab_layout_dense(dtype, 4, dims);
}

#endif
