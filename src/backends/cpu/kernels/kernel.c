#include "backends/cpu/kernels/kernel.h"

#include <string.h>

#include "os/atomic.h"

static ab_location location_of(const ab_operand *operand) {
    return (ab_location){ab_operand_present(operand) ? operand->slot : -1, operand->offset};
}

// A denormal operand makes a multiplication a hundred times slower, and the tail of a softmax is full of
// them. They vanish in these sums anyway; the other primitives keep them.
static bool flushes_denormals(ab_primitive_kind kind) {
    return kind == AB_MATMUL || kind == AB_WEIGHT_ONLY_MATMUL || kind == AB_CONV || kind == AB_ATTENTION ||
           kind == AB_SOFTMAX || kind == AB_RECURRENT;
}

ab_status ab_planner_add(ab_planner *planner, const ab_step *step, ab_task_function *run, int64_t task_count,
                         const void *plan, size_t plan_size) {
    void *kept = ab_arena_alloc(&planner->plans, 1, plan_size);
    if (!kept)
        return AB_FAIL_NO_MEMORY();
    ab_stage stage = {.run = run,
                      .task_count = task_count,
                      .iterations = 1,
                      .plan = memcpy(kept, plan, plan_size),
                      .output = location_of(&step->output),
                      .flushes_denormals = flushes_denormals(step->primitive.kind) &&
                                           ab_dtype_is_single_or_half(step->output.layout.dtype)};
    for (int i = 0; i < AB_MAX_INPUTS; i++)
        stage.inputs[i] = location_of(&step->inputs[i]);
    return AB_ARRAY_PUSH(&planner->stages, stage);
}

void ab_planner_repeat(ab_planner *planner, int64_t iterations) {
    planner->stages.items[planner->stages.count - 1].iterations = iterations;
}

ab_status ab_planner_vary_tasks(ab_planner *planner, const int64_t task_counts[AB_CORE_COUNTS]) {
    int64_t *kept = ab_arena_alloc(&planner->plans, AB_CORE_COUNTS, sizeof *kept);
    if (!kept)
        return AB_FAIL_NO_MEMORY();
    planner->stages.items[planner->stages.count - 1].task_counts =
        memcpy(kept, task_counts, AB_CORE_COUNTS * sizeof *kept);
    return AB_OK;
}

void ab_raise_fault(const ab_call *call, int64_t row, uint32_t tag) {
    atomic_uint *flags = call->faults;
    unsigned clear = 0;
    // Relaxed: tasks race only to store the same tag, and the end of the stage publishes it.
    if (flags)
        atomic_compare_exchange_strong_explicit(&flags[row], &clear, tag, memory_order_relaxed,
                                                memory_order_relaxed);
}

ab_status ab_planner_scratch(ab_planner *planner, int rank, const int64_t *dims, ab_operand *operand) {
    size_t bytes;
    if (!ab_dense_bytes(AB_FLOAT32, rank, dims, &bytes))
        return AB_FAIL(AB_OUT_OF_MEMORY, "a workspace of shape %s is too large",
                       ab_shape_text(rank, dims).text);
    *operand = (ab_operand){.layout = ab_layout_dense(AB_FLOAT32, rank, dims),
                            .slot = AB_SLOT_SCRATCH,
                            .offset = planner->scratch_used};
    planner->scratch_used += ab_align(bytes, AB_SLOT_ALIGNMENT);
    return AB_OK;
}

ab_status ab_plan_repacking(ab_planner *planner, ab_operand *weights, size_t bytes, ab_task_function *run,
                            int64_t task_count, const void *plan, size_t plan_size) {
    if (bytes == 0)
        return AB_OK;
    ab_step step = {.primitive.kind = AB_COPY, .inputs = {*weights}};
    AB_TRY(
        ab_planner_scratch(planner, 1, &(int64_t){ab_ceil_div((int64_t)bytes, sizeof(float))}, &step.output));
    *weights = (ab_operand){weights->layout, step.output.slot, true, step.output.offset};
    return ab_planner_add(planner, &step, run, task_count, plan, plan_size);
}
