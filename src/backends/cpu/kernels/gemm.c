#include "backends/cpu/kernels/gemm.h"

#include <string.h>

enum {
    // A task goes through a panel in blocks of this size, and all its tiles use one block before the next is
    // touched.
    B_BLOCK_BYTES = 128 * 1024,
    TASK_MULTIPLY_ADDS = 256 * 1024,     // the least work that is worth giving to another thread
    TASKS_PER_CORE = 4,                  // several, so that others can steal from a core that falls behind
    LEAST_BLOCK_ROWS = 4 * AB_TILE_ROWS, // with fewer rows, fetching B takes longer than using it
    SHORT_BLOCK_ROWS = 8 * AB_TILE_ROWS, // enough rows to hide the fetching of B
};

void ab_pack_rows(const ab_simd *simd, const ab_matrix *source, int64_t first_row, int64_t depth,
                  ab_span panels, float *packed) {
    for (int64_t panel = panels.first; panel < panels.first + panels.count; panel++) {
        ab_span columns = ab_panel_columns(simd, source->columns, panel);
        int64_t stride = ab_panel_stride(simd, columns);
        float *to = packed + columns.first * depth + first_row * stride;
        if (stride > columns.count)
            memset(to, 0, source->rows * stride * sizeof(float));
        const char *from = source->data;
        ab_copy_matrix(sizeof(float), source->rows, columns.count,
                       from + columns.first * source->strides.column * (int64_t)sizeof(float),
                       source->strides, to, (ab_matrix_strides){stride, 1});
    }
}

typedef struct packing_plan {
    const ab_simd *simd;
    ab_layout source; // without the repeats of a broadcast
    int64_t panels, panel_count, panels_per_task;
} packing_plan;

static void packing_task(const ab_call *call, int64_t task, void *workspace) {
    (void)workspace;
    const packing_plan *plan = call->plan;
    const ab_layout *layout = &plan->source;
    int down = layout->rank - 2, across = down + 1;
    ab_matrix source = {
        NULL, layout->dims[down], layout->dims[across], {layout->strides[down], layout->strides[across]}};
    ab_span all = ab_piece(plan->panel_count, plan->panels_per_task, task);
    for (int64_t i = all.first; i < all.first + all.count; i++) {
        int64_t matrix = i / plan->panels;
        source.data = (const float *)call->inputs[0] + ab_layout_offset(layout, down, matrix);
        ab_pack_rows(plan->simd, &source, 0, source.rows, (ab_span){i % plan->panels, 1},
                     (float *)call->output +
                         matrix * ab_packed_elements(plan->simd, source.rows, source.columns));
    }
}

ab_status ab_plan_packing(ab_planner *planner, ab_operand *operand) {
    const ab_simd *simd = planner->target.simd;
    int down = operand->layout.rank - 2, across = down + 1;
    packing_plan plan = {.simd = simd, .source = ab_without_repeats(&operand->layout, down)};
    ab_layout padded = plan.source;
    padded.dims[across] = ab_round_up(padded.dims[across], simd->lanes);
    ab_step step = {.primitive.kind = AB_COPY, .inputs = {*operand}};
    AB_TRY(ab_planner_scratch(planner, padded.rank, padded.dims, &step.output));
    ab_operand_replace(operand, &step.output);
    operand->packed = true;
    if (ab_layout_elements(&padded) == 0)
        return AB_OK;
    plan.panels = ab_ceil_div(padded.dims[across], simd->panel_width);
    plan.panel_count = ab_layout_elements(&padded) / (padded.dims[down] * padded.dims[across]) * plan.panels;
    plan.panels_per_task =
        ab_per_task(2 * padded.dims[down] * ab_min(padded.dims[across], simd->panel_width));
    return ab_planner_add(planner, &step, packing_task, ab_ceil_div(plan.panel_count, plan.panels_per_task),
                          &plan, sizeof plan);
}

// The elements of an operand that can stay in a core's cache while the other passes through.
static int64_t cached_elements(const ab_cpu_target *target) {
    return target->cache_bytes / 2 / (int64_t)sizeof(float);
}

// A block of A stays in the cache while the panels pass. If all of B stays there instead, tasks can be short
// and as wide as C.
static void block_for_cache(const ab_cpu_target *target, int64_t row_footprint, int64_t wanted,
                            ab_blocking *blocking) {
    const int64_t width = target->simd->panel_width, depth = ab_max(blocking->depth, 1);
    const int64_t cached = cached_elements(target), b_elements = depth * blocking->columns;
    int64_t block_rows = ab_min(AB_MAX_BLOCK_ROWS, ab_max(SHORT_BLOCK_ROWS, cached / row_footprint));
    blocking->b_is_cached = b_elements <= cached && blocking->rows >= wanted * LEAST_BLOCK_ROWS;
    if (blocking->b_is_cached)
        block_rows = ab_min(block_rows, ab_max(SHORT_BLOCK_ROWS, TASK_MULTIPLY_ADDS / b_elements));
    blocking->row_blocks = ab_ceil_div(blocking->rows, block_rows);

    // Even one row costs about a tile's time, waiting for B.
    int64_t panel_gemms = ab_max(blocking->rows / blocking->row_blocks, AB_TILE_ROWS) * width * depth;
    int64_t panels = ab_ceil_div(blocking->columns, width);
    int64_t group_panels = ab_round_up(ab_ceil_div(TASK_MULTIPLY_ADDS, panel_gemms),
                                       blocking->rows <= target->simd->paired_rows ? 2 : 1);
    blocking->group_panels = blocking->b_is_cached ? panels : ab_min(panels, group_panels);
    blocking->panel_groups = ab_ceil_div(panels, blocking->group_panels);
}

// Estimates the elements that a core loads over a run of tasks. One operand changes with every task and
// repeats after `period` tasks, at which point the other changes.
static int64_t traffic(int64_t cached, int64_t run, int64_t period, int64_t fast_piece, int64_t slow_piece) {
    int64_t fast_fetches = period * fast_piece <= cached ? ab_min(run, period) : run;
    int64_t slow_fetches = slow_piece <= cached ? ab_ceil_div(run, period) : run;
    return fast_fetches * fast_piece + slow_fetches * slow_piece;
}

int64_t ab_blocking_choose(const ab_cpu_target *target, int64_t row_footprint, ab_blocking *blocking) {
    row_footprint = ab_max(row_footprint, 1);
    int64_t wanted = ab_ceil_div((int64_t)target->cores * TASKS_PER_CORE, blocking->count);
    blocking->simd = target->simd;
    block_for_cache(target, row_footprint, wanted, blocking);

    // Blocks of rows get shorter if there would be too few tasks for the cores.
    int64_t b_piece = blocking->group_panels * target->simd->panel_width * ab_max(blocking->depth, 1);
    int64_t most_blocks = blocking->rows / ab_max(LEAST_BLOCK_ROWS, TASK_MULTIPLY_ADDS / b_piece);
    blocking->row_blocks =
        ab_max(blocking->row_blocks, ab_min(most_blocks, ab_ceil_div(wanted, blocking->panel_groups)));

    int64_t tasks = blocking->row_blocks * blocking->panel_groups, cached = cached_elements(target);
    int64_t run = ab_min(tasks, ab_ceil_div(blocking->count * tasks, target->cores));
    int64_t a_piece = blocking->rows / blocking->row_blocks * row_footprint;
    blocking->rows_first = traffic(cached, run, blocking->row_blocks, a_piece, b_piece) <
                           traffic(cached, run, blocking->panel_groups, b_piece, a_piece);
    blocking->b_is_cached &= run >= TASKS_PER_CORE;
    return blocking->count * tasks;
}

ab_gemm_task ab_blocking_task(const ab_blocking *blocking, int64_t task) {
    int64_t per_matrix = blocking->row_blocks * blocking->panel_groups, within = task % per_matrix;
    int64_t block = blocking->rows_first ? within % blocking->row_blocks : within / blocking->panel_groups;
    int64_t group = blocking->rows_first ? within / blocking->row_blocks : within % blocking->panel_groups;
    int64_t least = blocking->rows / blocking->row_blocks, taller = blocking->rows % blocking->row_blocks;
    int64_t panels = ab_ceil_div(blocking->columns, blocking->simd->panel_width);
    return (ab_gemm_task){task / per_matrix,
                          {block * least + ab_min(block, taller), least + (block < taller)},
                          ab_piece(panels, blocking->group_panels, group)};
}

// Multiplies one panel, blocked along K: a block is several short segments, or a piece of a long one.
static void multiply_panel(const ab_simd *simd, const ab_gemm *gemm, const ab_epilogue *epilogue,
                           ab_panel_gemm *block) {
    const float *panel = block->b;
    int64_t most = B_BLOCK_BYTES / (int64_t)sizeof(float) / simd->panel_width;
    int64_t segment_depth = ab_max(gemm->segment_depth, 1);
    int64_t piece = ab_ceil_div(segment_depth, ab_ceil_div(segment_depth, most));
    int64_t together = ab_max(1, most / segment_depth), done = gemm->first_depth;
    for (int64_t segment = 0; segment < gemm->segments; segment += together) {
        block->a = gemm->a + segment * gemm->rows;
        block->segments = ab_min(together, gemm->segments - segment);
        for (block->start = 0; block->start < segment_depth; block->start += piece) {
            block->depth = ab_min(piece, gemm->segment_depth - block->start);
            block->b = ab_optional_at(panel, done * block->b_stride);
            block->resumes = done > 0 || gemm->accumulates;
            done += block->segments * block->depth;
            block->upcoming =
                gemm->b_is_cached ? 0 : (uintptr_t)panel + done * block->b_stride * sizeof(float);
            block->epilogue = done == gemm->depth ? epilogue : NULL;
            simd->multiply(block);
        }
    }
}

void ab_gemm_run(const ab_simd *simd, const ab_gemm *gemm, ab_span panels) {
    const int64_t width = simd->panel_width, end = panels.first + panels.count;
    const int64_t pairs_end = gemm->rows <= simd->paired_rows ? ab_min(end, gemm->columns / width) : 0;
    for (int64_t panel = panels.first, taken; panel < end; panel += taken) {
        taken = panel + 2 <= pairs_end ? 2 : 1;
        ab_span columns = ab_panel_columns(simd, gemm->columns, panel);
        ab_epilogue epilogue = gemm->epilogue;
        epilogue.bias = ab_optional_at(epilogue.bias, columns.first);
        epilogue.residual = ab_optional_at(epilogue.residual, columns.first);
        ab_panel_gemm block = {
            .rows = gemm->rows,
            .b = ab_optional_at(gemm->b, columns.first * (gemm->b_stride ? 1 : gemm->depth)),
            .b_stride = gemm->b_stride ? gemm->b_stride : ab_panel_stride(simd, columns),
            .next_panel = width * (gemm->b_stride ? 1 : gemm->depth),
            .c = gemm->c + columns.first,
            .c_stride = gemm->c_stride,
            .columns = taken * columns.count};
        multiply_panel(simd, gemm, &epilogue, &block);
    }
}

void ab_point_at_rows(const float *first, int64_t stride, int64_t count, const float **rows) {
    for (int64_t i = 0; i < count; i++)
        rows[i] = ab_optional_at(first, i * stride);
}
