// A strided copy, as tiles of the two axes along which the two sides are densest.
#include <assert.h>
#include <stdlib.h>

#include "backends/cpu/kernels/strided.h"

enum { FROM, TO, SIDES };
enum { TRANSPOSED_TILE_COLUMNS = 128 };

typedef struct copy_plan {
    ab_layout sides[SIDES]; // of rank 2 or more; the last two axes are tiled
    int64_t tile_rows, tile_columns;
    int64_t tiles_down, tiles_across, tile_count, tiles_per_task;
} copy_plan;

static void copy_tile(const ab_call *call, int64_t tile) {
    const copy_plan *plan = call->plan;
    int down = plan->sides[TO].rank - 2, across = down + 1;
    const int64_t *dims = plan->sides[TO].dims;
    int64_t band = tile / plan->tiles_across;
    ab_span columns = ab_piece(dims[across], plan->tile_columns, tile % plan->tiles_across);
    ab_span rows = ab_piece(dims[down], plan->tile_rows, band % plan->tiles_down);
    int64_t size = (int64_t)ab_dtype_size(plan->sides[TO].dtype), offsets[SIDES];
    ab_matrix_strides strides[SIDES];
    for (int side = 0; side < SIDES; side++) {
        const ab_layout *layout = &plan->sides[side];
        strides[side] = (ab_matrix_strides){layout->strides[down], layout->strides[across]};
        offsets[side] = ab_layout_offset(layout, down, band / plan->tiles_down) +
                        rows.first * strides[side].row + columns.first * strides[side].column;
    }
    ab_copy_matrix(size, rows.count, columns.count, (const char *)call->inputs[0] + offsets[FROM] * size,
                   strides[FROM], (char *)call->output + offsets[TO] * size, strides[TO]);
}

static void copy_task(const ab_call *call, int64_t task, void *workspace) {
    (void)workspace;
    const copy_plan *plan = call->plan;
    ab_span tiles = ab_piece(plan->tile_count, plan->tiles_per_task, task);
    for (int64_t i = 0; i < tiles.count; i++)
        copy_tile(call, tiles.first + i);
}

static void swap_axes(ab_layout *sides, int a, int b) {
    ab_swap_axes(&sides[FROM], a, b);
    ab_swap_axes(&sides[TO], a, b);
}

// Puts the axes in the order in which the output lies, and makes at least two.
static void order_axes(ab_layout *sides) {
    for (int end = 1; end < sides[TO].rank; end++)
        for (int i = end; i > 0 && llabs(sides[TO].strides[i - 1]) < llabs(sides[TO].strides[i]); i--)
            swap_axes(sides, i - 1, i);
    ab_layouts_coalesce(sides, SIDES);
    if (sides[TO].rank > 1)
        return;
    for (int side = 0; side < SIDES; side++) {
        sides[side].rank = 2;
        sides[side].dims[1] = 1;
        sides[side].strides[1] = 0;
    }
    swap_axes(sides, 0, 1);
}

ab_status ab_plan_copy(ab_planner *planner, const ab_step *step) {
    copy_plan plan = {.sides = {step->inputs[0].layout, step->output.layout}};
    order_axes(plan.sides);
    int down = plan.sides[TO].rank - 2, across = down + 1;
    int64_t widest = AB_TASK_ELEMENTS;
    for (int axis = 0; axis <= down && plan.sides[FROM].strides[across] != 1; axis++) {
        if (plan.sides[FROM].strides[axis] == 1) {
            swap_axes(plan.sides, axis, down);
            widest = TRANSPOSED_TILE_COLUMNS;
        }
    }
    const int64_t *dims = plan.sides[TO].dims;
    plan.tile_columns = ab_min(dims[across], widest);
    plan.tile_rows = ab_min(dims[down], ab_per_task(plan.tile_columns));
    plan.tiles_across = ab_ceil_div(dims[across], plan.tile_columns);
    plan.tiles_down = ab_ceil_div(dims[down], plan.tile_rows);
    int64_t matrices = ab_layout_elements(&plan.sides[TO]) / (dims[down] * dims[across]);
    plan.tile_count = matrices * plan.tiles_down * plan.tiles_across;
    plan.tiles_per_task = ab_per_task(plan.tile_rows * plan.tile_columns);
    return ab_planner_add(planner, step, copy_task, ab_ceil_div(plan.tile_count, plan.tiles_per_task), &plan,
                          sizeof plan);
}

ab_status ab_plan_dense_copy(ab_planner *planner, ab_operand *operand, int axis_count) {
    ab_step copy = {.primitive.kind = AB_COPY, .inputs = {*operand}};
    ab_layout *distinct = &copy.inputs[0].layout;
    *distinct = ab_without_repeats(distinct, axis_count);
    AB_TRY(ab_planner_scratch(planner, distinct->rank, distinct->dims, &copy.output));
    assert(ab_dtype_size(distinct->dtype) <= sizeof(float));
    copy.output.layout.dtype = distinct->dtype;
    ab_operand_replace(operand, &copy.output);
    return ab_plan_copy(planner, &copy);
}
