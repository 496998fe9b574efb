// A task transforms a block of input tiles into 16 terms, multiplies each term by its own matrix of weights,
// and applies the output transform, all in its workspace.
#include "backends/cpu/kernels/winograd.h"

#include <string.h>

#include "backends/cpu/kernels/gemm.h"

enum {
    TERMS = 16,
    // The GEMMs' work goes by the product of the inputs and outputs, and the transforms' by their sum. Below
    // this ratio, the transforms cost what the GEMMs save.
    LEAST_RATIO = 16,
    MOST_BLOCK_BYTES = 1088 * 1024,
    MOST_CHANNELS = 512, // so that a block has enough tiles
    // This bounds the weights of one tap. The packed form is 16/9 as large, so wider layers are bound by
    // memory.
    MOST_WEIGHTS = 128 * 1024,
    MOST_TILES = 56,   // in a block, to make the most of fetching the weights
    CACHED_TILES = 36, // enough if the weights stay in the cache
    PLANE_GAP = 16,    // keeps the planes of the terms in different cache sets
};
_Static_assert(MOST_BLOCK_BYTES <= (int)AB_WORKSPACE_BYTES, "a block lives in the workspace");

typedef struct winograd_plan {
    ab_sliding tiles; // a window of 4 x 4 that moves by 2
    ab_layout output;
    ab_blocking blocking; // the tiles are its rows
    ab_epilogue_params epilogue;
} winograd_plan;

typedef struct tile_block {
    const float *pointers[TERMS * MOST_TILES];
    int64_t pixels[MOST_TILES][4];
    _Alignas(64) float planes[]; // [TERMS][tiles][channels], then [TERMS][tiles][panel_width]
} tile_block;

bool ab_winograd_suits(const ab_conv_params *conv, const ab_layout *weights) {
    const ab_window *window = &conv->window;
    for (int axis = 0; axis < 2; axis++)
        if (window->size[axis] != 3 || window->stride[axis] != 1 || window->dilation[axis] != 1)
            return false;
    int64_t outputs = weights->dims[0], channels = weights->dims[3];
    return conv->groups == 1 && conv->math_mode == AB_MATH_MODE_DEFAULT && channels <= MOST_CHANNELS &&
           outputs * channels <= MOST_WEIGHTS &&
           outputs * channels >= LEAST_RATIO * ab_max(1, outputs + channels);
}

// The form is a packed matrix [TERMS * C, O].
size_t ab_winograd_packed_size(const ab_simd *simd, const ab_layout *weights) {
    return ab_packed_elements(simd, TERMS * weights->dims[3], weights->dims[0]) * sizeof(float);
}

// Three values `step` apart become four, in place.
static void spread_weights(double *g, int64_t step) {
    double middle = g[step], ends = g[0] + g[2 * step];
    g[3 * step] = g[2 * step];
    g[step] = (ends + middle) / 2;
    g[2 * step] = (ends - middle) / 2;
}

static void pack_filter(const ab_layout *weights, const char *filter, float *terms, int64_t stride) {
    double g[TERMS];
    for (int64_t i = 0; i < 3; i++) {
        for (int64_t j = 0; j < 3; j++) {
            float weight;
            memcpy(&weight,
                   filter + (i * weights->strides[1] + j * weights->strides[2]) * (int64_t)sizeof weight,
                   sizeof weight);
            g[4 * i + j] = weight;
        }
        spread_weights(g + 4 * i, 1);
    }
    for (int64_t j = 0; j < 4; j++)
        spread_weights(g + j, 4);
    for (int64_t term = 0; term < TERMS; term++)
        terms[term * stride] = (float)g[term];
}

void ab_winograd_pack(const ab_simd *simd, const ab_layout *weights, const void *data, float *packed) {
    int64_t outputs = weights->dims[0], channels = weights->dims[3];
    memset(packed, 0, ab_winograd_packed_size(simd, weights));
    for (int64_t panel = 0; panel * simd->panel_width < outputs; panel++) {
        ab_span columns = ab_panel_columns(simd, outputs, panel);
        int64_t stride = ab_panel_stride(simd, columns);
        for (int64_t c = 0; c < channels; c++) {
            float row[TERMS][AB_MAX_PANEL_WIDTH];
            for (int64_t o = 0; o < columns.count; o++) {
                int64_t offset = (columns.first + o) * weights->strides[0] + c * weights->strides[3];
                pack_filter(weights, (const char *)data + offset * (int64_t)sizeof(float), &row[0][0] + o,
                            AB_MAX_PANEL_WIDTH);
            }
            ab_copy_matrix(sizeof(float), TERMS, columns.count, row,
                           (ab_matrix_strides){AB_MAX_PANEL_WIDTH, 1},
                           packed + columns.first * TERMS * channels + c * stride,
                           (ab_matrix_strides){channels * stride, 1});
        }
    }
}

static void find_pixels(const winograd_plan *plan, ab_span tiles, tile_block *block) {
    int64_t height = plan->output.dims[1], width = plan->output.dims[2];
    ab_cursor tile;
    ab_cursor_seek(&tile, &plan->tiles.pixels, tiles.first);
    for (int64_t t = 0; t < tiles.count; t++, ab_cursor_advance(&tile, 1)) {
        for (int i = 0; i < 4; i++) {
            int64_t h = 2 * tile.position[1] + i / 2, w = 2 * tile.position[2] + i % 2;
            block->pixels[t][i] = h < height && w < width ? (tile.position[0] * height + h) * width + w : -1;
        }
    }
}

static void run_panel(const ab_call *call, tile_block *block, int64_t tiles, int64_t panel, float *products) {
    const winograd_plan *plan = call->plan;
    const ab_simd *simd = plan->blocking.simd;
    int64_t channels = plan->tiles.x.dims[3], outputs = plan->blocking.columns;
    ab_span columns = ab_panel_columns(simd, outputs, panel);
    int64_t width = ab_panel_stride(simd, columns), plane = tiles * width + PLANE_GAP;
    const float *weights = (const float *)call->inputs[AB_CONV_WEIGHTS] + columns.first * TERMS * channels;
    for (int64_t term = 0; term < TERMS; term++, weights += channels * width)
        simd->multiply(&(ab_panel_gemm){.a = block->pointers + term * tiles,
                                        .rows = tiles,
                                        .segments = 1,
                                        .depth = channels,
                                        .b = weights,
                                        .b_stride = width,
                                        .c = products + term * plane,
                                        .c_stride = width,
                                        .columns = width,
                                        .upcoming = (uintptr_t)(weights + channels * width)});
    ab_epilogue epilogue = ab_conv_epilogue(call, plan->epilogue, 0, columns.first, outputs);
    for (int64_t t = 0; t < tiles; t++)
        simd->winograd_collect(products + t * width, plane, columns.count, &epilogue, block->pixels[t],
                               (float *)call->output + columns.first, outputs);
}

static void winograd_task(const ab_call *call, int64_t index, void *workspace) {
    static const float zeros[MOST_CHANNELS];
    const winograd_plan *plan = call->plan;
    ab_gemm_task task = ab_blocking_task(&plan->blocking, index);
    tile_block *block = workspace;
    int64_t tiles = task.rows.count, channels = plan->tiles.x.dims[3];
    int64_t stride = ab_round_up(channels, PLANE_GAP), plane = tiles * stride + PLANE_GAP;
    ab_point_at_taps(&plan->tiles, call->inputs[AB_CONV_X], zeros, task.rows, (ab_span){0, TERMS},
                     block->pointers);
    for (int64_t t = 0; t < tiles; t++)
        plan->blocking.simd->winograd_spread(block->pointers + t, tiles, channels, block->planes + t * stride,
                                             plane);
    for (int64_t term = 0; term < TERMS; term++)
        ab_point_at_rows(block->planes + term * plane, stride, tiles, block->pointers + term * tiles);
    find_pixels(plan, task.rows, block);
    for (int64_t i = 0; i < task.panels.count; i++)
        run_panel(call, block, tiles, task.panels.first + i, block->planes + TERMS * plane);
}

// Each group of panels spreads its tiles anew, so the panels are divided only if there are too few blocks.
// The tasks are long, so their number is brought near a multiple of the cores.
static int64_t choose_blocking(const ab_cpu_target *target, int64_t channels, ab_blocking *blocking) {
    int64_t room =
        (int64_t)((MOST_BLOCK_BYTES - sizeof(tile_block)) / sizeof(float) / TERMS) - PLANE_GAP - PLANE_GAP;
    int64_t tiles = ab_min(MOST_TILES, room / (ab_round_up(channels, PLANE_GAP) + target->simd->panel_width));
    if (TERMS * channels * blocking->columns * (int64_t)sizeof(float) <= target->cache_bytes / 2)
        tiles = ab_min(tiles, CACHED_TILES);
    int64_t panels = ab_ceil_div(blocking->columns, target->simd->panel_width);
    blocking->row_blocks = ab_ceil_div(blocking->rows, tiles);
    blocking->group_panels = ab_ceil_div(panels, ab_ceil_div(target->cores, blocking->row_blocks));
    blocking->panel_groups = ab_ceil_div(panels, blocking->group_panels);
    int64_t wanted =
        ab_round_up(blocking->row_blocks * blocking->panel_groups, target->cores) / blocking->panel_groups;
    blocking->row_blocks = ab_max(blocking->row_blocks, ab_min(wanted, blocking->rows / AB_TILE_ROWS / 2));
    return blocking->row_blocks * blocking->panel_groups;
}

ab_status ab_plan_winograd(ab_planner *planner, const ab_step *step) {
    ab_window window = step->primitive.conv.window;
    ab_layout grid = step->output.layout;
    for (int axis = 0; axis < 2; axis++) {
        window.size[axis] = 4;
        window.stride[axis] = 2;
        grid.dims[1 + axis] = ab_ceil_div(grid.dims[1 + axis], 2);
    }
    winograd_plan plan = {.tiles = ab_sliding_over(&window, &step->inputs[AB_CONV_X].layout, &grid),
                          .output = step->output.layout,
                          .blocking = {.simd = planner->target.simd, .count = 1, .columns = grid.dims[3]},
                          .epilogue = step->primitive.conv.epilogue};
    plan.blocking.rows = ab_layout_elements(&plan.tiles.pixels);
    int64_t task_count = choose_blocking(&planner->target, plan.tiles.x.dims[3], &plan.blocking);
    return ab_planner_add(planner, step, winograd_task, task_count, &plan, sizeof plan);
}
