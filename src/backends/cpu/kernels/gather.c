// Gathers, as copies of the runs of output over which no index changes. Where those are short, the places of
// a block of elements are found together.
#include "backends/cpu/kernels/places.h"
#include "backends/cpu/kernels/values.h"

enum { SHORT_RUN = 8 };

typedef struct gather_plan {
    const ab_simd *simd;
    ab_places places;
} gather_plan;

typedef struct buffers {
    ab_block elements, indices, offsets;
} buffers;

AB_INLINE void gather_run(const ab_call *call, int64_t in_order, int64_t in_data, int64_t count, bool found,
                          void *workspace) {
    (void)workspace;
    const ab_places *plan = &((const gather_plan *)call->plan)->places;
    int64_t size = plan->element_size;
    char *output = (char *)call->output + in_order * size;
    if (found)
        ab_copy_run(size, count, (const char *)call->inputs[AB_GATHER_DATA] + in_data * size,
                    ab_last_stride(&plan->walks[AB_WALK_DATA]), output, 1);
    else
        memset(output, 0, count * size);
}

static void runs_task(const ab_call *call, int64_t task, void *workspace) {
    const ab_places *plan = &((const gather_plan *)call->plan)->places;
    ab_places_visit(call, plan, ab_piece(plan->element_count, AB_TASK_ELEMENTS, task), gather_run, workspace);
}

static void write_offsets(const ab_layout *layout, ab_span span, int64_t *offsets) {
    ab_cursor cursor;
    ab_cursor_seek(&cursor, layout, span.first);
    for (int64_t done = 0; done < span.count;) {
        ab_rectangle part = ab_cursor_take(&cursor, span.count - done);
        for (int64_t i = 0; i < part.rows; i++)
            for (int64_t j = 0; j < part.columns; j++)
                offsets[done++] = part.offset + i * part.strides.row + j * part.strides.column;
    }
}

// False if an index is out of range.
static bool find_offsets(const ab_call *call, ab_span span, buffers *work) {
    const gather_plan *plan = call->plan;
    const ab_places *places = &plan->places;
    write_offsets(&places->walks[AB_WALK_DATA], span, work->offsets.integers);
    for (int walk = AB_WALK_FIRST_INDEX; walk < places->walk_count; walk++) {
        const ab_layout *layout = &places->walks[walk];
        const void *elements =
            ab_read_span(layout, call->inputs[places->indexed[walk].input], span, &work->elements);
        const int64_t *indices = plan->simd->load(layout->dtype, elements, span.count, &work->indices);
        const int64_t dim = places->indexed[walk].dim, stride = places->indexed[walk].stride;
        for (int64_t i = 0; i < span.count; i++) {
            int64_t index = indices[i] < 0 ? indices[i] + dim : indices[i];
            if (index < 0 || index >= dim)
                return false;
            work->offsets.integers[i] += index * stride;
        }
    }
    return true;
}

// Inlined, so that for a known size every memcpy is one move.
AB_INLINE void pick(int64_t size, const ab_call *call, const int64_t *offsets, ab_span span) {
    const char *data = call->inputs[AB_GATHER_DATA];
    char *output = (char *)call->output + span.first * size;
    for (int64_t i = 0; i < span.count; i++)
        memcpy(output + i * size, data + offsets[i] * size, size);
}

static void elements_task(const ab_call *call, int64_t task, void *workspace) {
    const ab_places *plan = &((const gather_plan *)call->plan)->places;
    buffers *work = workspace;
    ab_span all = ab_piece(plan->element_count, AB_TASK_ELEMENTS, task);
    for (int64_t done = 0; done < all.count; done += AB_BLOCK) {
        ab_span span = {all.first + done, ab_min(AB_BLOCK, all.count - done)};
        if (!find_offsets(call, span, work))
            ab_places_visit(call, plan, span, gather_run, NULL);
        else if (plan->element_size == sizeof(float))
            pick(sizeof(float), call, work->offsets.integers, span);
        else
            pick(plan->element_size, call, work->offsets.integers, span);
    }
}

ab_status ab_plan_gather(ab_planner *planner, const ab_step *step) {
    const ab_layout *output = &step->output.layout;
    gather_plan plan = {planner->target.simd,
                        ab_places_plan(step, &step->primitive.gather, output,
                                       &step->inputs[AB_GATHER_DATA].layout,
                                       step->fault.row_axis < output->rank ? step->fault.row_axis : -1)};
    const ab_layout *walk = plan.places.walks;
    bool has_long_runs = plan.places.has_runs && walk->dims[walk->rank - 1] >= SHORT_RUN;
    return ab_planner_add(planner, step, has_long_runs ? runs_task : elements_task,
                          ab_ceil_div(plan.places.element_count, AB_TASK_ELEMENTS), &plan, sizeof plan);
}
