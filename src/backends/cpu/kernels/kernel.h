// What every kernel shares. A kernel plans its step as one or more stages; a stage is a parallel loop of
// tasks. How a stage is cut into tasks never changes the order in which any one element is summed.
#ifndef AB_CPU_KERNEL_H
#define AB_CPU_KERNEL_H

#include "backends/cpu/processor.h"
#include "base/arena.h"
#include "base/array.h"
#include "base/checked.h"
#include "primitives/step.h"

enum {
    AB_WORKSPACE_BYTES = 1152 * 1024, // for the widest LSTM; most tasks touch under a quarter of it
    // Elements in a task of a stage that does little with each: a few microseconds, well above a hand-off.
    AB_TASK_ELEMENTS = 8 * 1024,
    AB_CORE_COUNTS = 8, // the powers of two for which a stage may cut its tasks differently
};

// A stage with its addresses, for one launch.
typedef struct ab_call {
    const void *plan;
    const void *inputs[AB_MAX_INPUTS]; // NULL where absent
    void *output;
    void *faults;
    int64_t iteration;
    int log2_cores; // of those that the launch could expect when the stage began
} ab_call;

// `workspace` is AB_WORKSPACE_BYTES on a cache line, the task's own until it returns.
typedef void ab_task_function(const ab_call *call, int64_t task, void *workspace);

typedef struct ab_location {
    int32_t slot; // -1 where absent
    size_t offset;
} ab_location;

typedef struct ab_stage {
    ab_task_function *run;
    int64_t task_count;
    const int64_t *task_counts; // if not NULL, it has one for each `log2_cores`, to use instead
    int64_t iterations;         // how often the loop runs; each run sees the results of those before it
    const void *plan;
    ab_location inputs[AB_MAX_INPUTS], output;
    bool flushes_denormals;
} ab_stage;

// What a program is planned for.
typedef struct ab_cpu_target {
    ab_isa isa;
    const ab_simd *simd;
    int cores;
    int64_t cache_bytes; // one core's second level
} ab_cpu_target;

// A program under construction.
typedef struct ab_planner {
    ab_cpu_target target;
    ab_arena plans;
    AB_ARRAY(ab_stage) stages;
    size_t scratch_used; // by the step being planned
} ab_planner;

// Adds a stage over the operands of `step`, with a copy of `plan`.
ab_status ab_planner_add(ab_planner *planner, const ab_step *step, ab_task_function *run, int64_t task_count,
                         const void *plan, size_t plan_size);
// Makes the stage that was added last run this many times.
void ab_planner_repeat(ab_planner *planner, int64_t iterations);
// Gives the stage that was added last a number of tasks for each `log2_cores`.
ab_status ab_planner_vary_tasks(ab_planner *planner, const int64_t task_counts[AB_CORE_COUNTS]);
// A dense float32 tensor in the scratch slot, which lasts to the end of the step.
ab_status ab_planner_scratch(ab_planner *planner, int rank, const int64_t *dims, ab_operand *operand);

// Adds a stage that writes `bytes` of scratch from the weights, for those that are computed while the model
// runs. The operand then names that packed form.
ab_status ab_plan_repacking(ab_planner *planner, ab_operand *weights, size_t bytes, ab_task_function *run,
                            int64_t task_count, const void *plan, size_t plan_size);

static inline int64_t ab_stage_task_count(const ab_stage *stage, const ab_call *call) {
    return stage->task_counts ? stage->task_counts[call->log2_cores] : stage->task_count;
}

typedef ab_status ab_kernel(ab_planner *planner, const ab_step *step);
ab_kernel ab_plan_copy, ab_plan_elementwise, ab_plan_matmul, ab_plan_conv, ab_plan_pool, ab_plan_attention,
    ab_plan_norm, ab_plan_softmax, ab_plan_reduce, ab_plan_gather, ab_plan_scatter, ab_plan_sort,
    ab_plan_scan, ab_plan_dot_gemm, ab_plan_weight_only_matmul, ab_plan_plain_matmul, ab_plan_recurrent,
    ab_plan_suppress, ab_plan_determinant, ab_plan_trees, ab_plan_paged_attention;

// Stores a step's tag in a row's flag, unless that is set. Any number of tasks may do so at once.
void ab_raise_fault(const ab_call *call, int64_t row, uint32_t tag);

typedef struct ab_span {
    int64_t first, count;
} ab_span;

// Piece number `index` of `total` things cut into pieces of `size`.
static inline ab_span ab_piece(int64_t total, int64_t size, int64_t index) {
    ab_span piece = {index * size, ab_min(size, total - index * size)};
    return piece;
}

// The tokens of one sequence of a packed batch.
static inline ab_span ab_sequence(const int32_t *offsets, int64_t sequence) {
    return (ab_span){offsets[sequence], offsets[sequence + 1] - offsets[sequence]};
}

// How many things of `elements` elements each make a task.
static inline int64_t ab_per_task(int64_t elements) {
    return ab_max(1, AB_TASK_ELEMENTS / ab_max(1, elements));
}

#endif
