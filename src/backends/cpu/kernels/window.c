#include "backends/cpu/kernels/window.h"

// Where the first tap of an output pixel falls along height (0) or width (1).
static int64_t origin_of(const ab_window *window, const ab_cursor *pixel, int axis) {
    return pixel->position[1 + axis] * window->stride[axis] - window->pad_before[axis];
}

ab_span ab_window_taps(const ab_window *window, int axis, int64_t origin, int64_t extent) {
    int64_t size = window->size[axis], dilation = window->dilation[axis];
    if (origin >= 0 && origin + (size - 1) * dilation < extent)
        return (ab_span){0, size};
    int64_t first = ab_ceil_div(ab_max(0, -origin), dilation);
    int64_t end = ab_min(size, ab_ceil_div(ab_max(0, extent - origin), dilation));
    return first < end ? (ab_span){first, end - first} : (ab_span){0, 0};
}

ab_patch ab_patch_at(const ab_sliding *sliding, const ab_cursor *pixel, const float *x,
                     const float *weights) {
    const ab_window *window = &sliding->window;
    const int64_t *dims = sliding->x.dims, *strides = sliding->x.strides;
    int64_t top = origin_of(window, pixel, 0), left = origin_of(window, pixel, 1);
    ab_span rows = ab_window_taps(window, 0, top, dims[1]),
            columns = ab_window_taps(window, 1, left, dims[2]);
    ab_patch patch = {.channels = dims[3],
                      .row_stride = strides[1] * window->dilation[0],
                      .column_stride = strides[2] * window->dilation[1],
                      .weights_row_stride = window->size[1] * dims[3]};
    if (rows.count == 0 || columns.count == 0)
        return patch;
    patch.rows = rows.count;
    patch.columns = columns.count;
    patch.x = x + (pixel->position[0] * strides[0] + top * strides[1] + rows.first * patch.row_stride +
                   left * strides[2] + columns.first * patch.column_stride);
    if (weights)
        patch.weights = weights + rows.first * patch.weights_row_stride + columns.first * patch.channels;
    return patch;
}

int64_t ab_pixels_per_task(const ab_sliding *sliding) {
    return ab_max(1, ab_per_task(sliding->x.dims[3]) * 4 /
                         ((int64_t)sliding->window.size[0] * sliding->window.size[1]));
}

void ab_point_at_taps(const ab_sliding *sliding, const float *x, const float *zeros, ab_span pixels,
                      ab_span taps, const float **pointers) {
    const ab_window window = sliding->window;
    const ab_layout image = sliding->x;
    const int64_t first_i = taps.first / window.size[1], first_j = taps.first % window.size[1];
    ab_cursor pixel;
    ab_cursor_seek(&pixel, &sliding->pixels, pixels.first);
    for (int64_t row = 0; row < pixels.count; row++, ab_cursor_advance(&pixel, 1)) {
        int64_t top = origin_of(&window, &pixel, 0), left = origin_of(&window, &pixel, 1);
        int64_t start = pixel.position[0] * image.strides[0];
        for (int64_t tap = 0, i = first_i, j = first_j; tap < taps.count; tap++) {
            int64_t h = top + i * window.dilation[0], w = left + j * window.dilation[1];
            bool inside = x && h >= 0 && h < image.dims[1] && w >= 0 && w < image.dims[2];
            pointers[tap * pixels.count + row] =
                inside ? x + (start + h * image.strides[1] + w * image.strides[2]) : zeros;
            if (++j == window.size[1])
                j = 0, i++;
        }
    }
}
