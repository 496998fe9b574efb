// Maximum, mean and sum pooling.
#include <string.h>

#include "backends/cpu/kernels/window.h"

typedef struct pool_plan {
    const ab_simd *simd;
    ab_sliding sliding;
    ab_pooling pooling;
    int64_t pixels_per_task;
} pool_plan;

static int64_t taps_in_padded_image(const ab_sliding *sliding, const ab_cursor *pixel) {
    const ab_window *window = &sliding->window;
    int64_t taps = 1;
    for (int axis = 0; axis < 2; axis++) {
        int64_t extent = sliding->x.dims[1 + axis] + window->pad_before[axis] + window->pad_after[axis];
        taps *= ab_window_taps(window, axis, pixel->position[1 + axis] * window->stride[axis], extent).count;
    }
    return taps;
}

static void pool_task(const ab_call *call, int64_t task, void *workspace) {
    (void)workspace;
    const pool_plan *plan = call->plan;
    const ab_sliding *sliding = &plan->sliding;
    ab_span pixels = ab_piece(ab_layout_elements(&sliding->pixels), plan->pixels_per_task, task);
    ab_cursor pixel;
    ab_cursor_seek(&pixel, &sliding->pixels, pixels.first);
    for (int64_t left = pixels.count; left > 0;) {
        ab_patch patch = ab_patch_at(sliding, &pixel, left, call->inputs[0], NULL, 1);
        float *y = (float *)call->output + pixel.offset * patch.channels;
        patch.divisor = plan->pooling == AB_POOL_MEAN          ? (float)(patch.rows * patch.columns)
                        : plan->pooling == AB_POOL_MEAN_PADDED ? (float)taps_in_padded_image(sliding, &pixel)
                                                               : 1;
        (plan->pooling == AB_POOL_MAX ? plan->simd->patch_max : plan->simd->patch_mean)(&patch, y);
        ab_cursor_advance(&pixel, patch.pixels);
        left -= patch.pixels;
    }
}

static void raise_bytes(uint8_t *restrict greatest, const uint8_t *restrict x, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        greatest[i] = x[i] > greatest[i] ? x[i] : greatest[i];
}

static void pool_bytes_task(const ab_call *call, int64_t task, void *workspace) {
    (void)workspace;
    const pool_plan *plan = call->plan;
    const ab_window *window = &plan->sliding.window;
    const int64_t *dims = plan->sliding.x.dims, *strides = plan->sliding.x.strides;
    const ab_span pixels = ab_piece(ab_layout_elements(&plan->sliding.pixels), plan->pixels_per_task, task);
    uint8_t *y =
        memset((uint8_t *)call->output + pixels.first * dims[3], 0, (size_t)(pixels.count * dims[3]));
    ab_cursor pixel;
    ab_cursor_seek(&pixel, &plan->sliding.pixels, pixels.first);
    for (int64_t done = 0; done < pixels.count; done++, y += dims[3], ab_cursor_advance(&pixel, 1)) {
        const int64_t top = pixel.position[1] * window->stride[0] - window->pad_before[0],
                      left = pixel.position[2] * window->stride[1] - window->pad_before[1];
        const ab_span rows = ab_window_taps(window, 0, top, dims[1]),
                      columns = ab_window_taps(window, 1, left, dims[2]);
        for (int64_t i = rows.first; i < rows.first + rows.count; i++)
            for (int64_t j = columns.first; j < columns.first + columns.count; j++)
                raise_bytes(y,
                            (const uint8_t *)call->inputs[0] +
                                (pixel.position[0] * strides[0] +
                                 (top + i * window->dilation[0]) * strides[1] +
                                 (left + j * window->dilation[1]) * strides[2]),
                            dims[3]);
    }
}

ab_status ab_plan_pool(ab_planner *planner, const ab_step *step) {
    const ab_pool_params *params = &step->primitive.pool;
    pool_plan plan = {.simd = planner->target.simd,
                      .sliding =
                          ab_sliding_over(&params->window, &step->inputs[0].layout, &step->output.layout),
                      .pooling = params->pooling};
    plan.pixels_per_task = ab_pixels_per_task(&plan.sliding);
    int64_t task_count = ab_ceil_div(ab_layout_elements(&plan.sliding.pixels), plan.pixels_per_task);
    return ab_planner_add(planner, step, step->output.layout.dtype == AB_UINT8 ? pool_bytes_task : pool_task,
                          task_count, &plan, sizeof plan);
}
