// Reductions, carried out in float64 or 64-bit integers.
//
// Term number t goes to partial result t % AB_PARTIALS, and the partial results are then folded in halves. A
// task walks along the terms of one output or across many outputs, whichever lies denser in memory, and both
// keep that order. So the choice, which may depend on the number of rows, never shows in the bits.
#include <math.h>
#include <stdlib.h>

#include "backends/cpu/kernels/strided.h"
#include "backends/cpu/kernels/values.h"

enum { ACROSS_OUTPUTS = 128, LINE_FLOATS = 16 };
enum { TERMS_AT_ONCE = 4 * AB_PARTIALS }; // more would be read in an order that the prefetcher cannot follow

typedef struct reduce_plan {
    const ab_simd *simd;
    ab_layout outputs, terms;                           // x's kept axes, and its folded ones
    int64_t output_count, term_count, outputs_per_task; // in a segmented reduction, of one sequence
    int64_t sequences;
    ab_dtype dtype, wide; // of the operands, and of the arithmetic
    ab_reduction reduction;
    ab_opcode opcode;
    bool across;
} reduce_plan;

typedef struct buffers {
    ab_value_block elements, values, terms;
    ab_value_block partials[AB_PARTIALS]; // see partial_row; the results end in the first
} buffers;
_Static_assert(sizeof(buffers) <= AB_WORKSPACE_BYTES, "the buffers live in the workspace");

// Both wide forms take 8 bytes.
static void *wide_at(ab_value_block *block, int64_t index) {
    return &block->integers[index];
}

// Each partial result has a row with an element for each output. The rows lie end to end.
static int64_t *partial_row(buffers *work, int64_t partial, ab_span outputs) {
    return (int64_t *)work->partials + partial * outputs.count;
}

static void fold(const reduce_plan *plan, void *totals, const void *terms, int64_t count) {
    plan->simd->apply(plan->opcode, plan->wide, totals, terms, count, totals);
}

static void fold_across(const ab_call *call, ab_span outputs, buffers *work) {
    const reduce_plan *plan = call->plan;
    ab_cursor term, output;
    ab_cursor_seek(&term, &plan->terms, 0);
    ab_cursor_seek(&output, &plan->outputs, outputs.first);
    bool has_dense_floats = plan->dtype == AB_FLOAT32 && ab_last_stride(&plan->outputs) == 1 &&
                            ab_cursor_run(&output) >= outputs.count;
    for (int64_t t = 0, taken; t < plan->term_count; t += taken, ab_cursor_advance(&term, taken)) {
        void *partial = partial_row(work, t % AB_PARTIALS, outputs);
        const char *data = (const char *)call->inputs[0] + term.offset * (int64_t)ab_dtype_size(plan->dtype);
        int64_t run = ab_min(TERMS_AT_ONCE, ab_cursor_run(&term));
        if (has_dense_floats && (t % AB_PARTIALS == 0 || t > AB_PARTIALS)) {
            // The rows of partial results do not wrap round, so a run that starts among them stops at the
            // last.
            taken = t % AB_PARTIALS == 0 ? run : ab_min(run, AB_PARTIALS - t % AB_PARTIALS);
            ab_fold_terms terms = {(const float *)data + output.offset, taken, outputs.count,
                                   ab_last_stride(&plan->terms)};
            plan->simd->fold_across(plan->opcode, &terms, t > 0, partial);
            continue;
        }
        taken = 1;
        ab_values_widen(plan->simd, plan->dtype, ab_read_span(&plan->outputs, data, outputs, &work->elements),
                        outputs.count, t < AB_PARTIALS ? partial : &work->terms);
        if (t >= AB_PARTIALS)
            fold(plan, partial, &work->terms, outputs.count);
    }
}

// Takes a block of one output's terms into its partial results. The span starts at a multiple of them.
static void fold_block(const ab_call *call, int64_t offset, ab_span span, buffers *work,
                       ab_value_block *partials) {
    const reduce_plan *plan = call->plan;
    const int64_t size = (int64_t)ab_dtype_size(plan->dtype);
    const char *terms =
        ab_read_span(&plan->terms, (const char *)call->inputs[0] + offset * size, span, &work->elements);
    int64_t done = span.first == 0 ? ab_min(AB_PARTIALS, span.count) : 0;
    if (done > 0)
        ab_values_widen(plan->simd, plan->dtype, terms, done, partials);
    if (done < span.count)
        ab_values_widen(plan->simd, plan->dtype, terms + done * size, span.count - done, &work->terms);
    for (int64_t t = done; t < span.count; t += AB_PARTIALS)
        fold(plan, partials, wide_at(&work->terms, t - done), ab_min(AB_PARTIALS, span.count - t));
}

static void fold_along(const ab_call *call, ab_span outputs, buffers *work) {
    const reduce_plan *plan = call->plan;
    for (int64_t i = 0; i < outputs.count; i++) {
        int64_t offset = ab_layout_offset(&plan->outputs, plan->outputs.rank, outputs.first + i);
        for (int64_t block = 0; block * AB_BLOCK < plan->term_count; block++)
            fold_block(call, offset, ab_piece(plan->term_count, AB_BLOCK, block), work, &work->values);
        for (int64_t p = 0; p < ab_min(AB_PARTIALS, plan->term_count); p++)
            partial_row(work, p, outputs)[i] = work->values.integers[p];
    }
}

static void fold_partials(const reduce_plan *plan, ab_span outputs, buffers *work) {
    int64_t left = ab_min(AB_PARTIALS, plan->term_count);
    for (int64_t half = AB_PARTIALS / 2; half > 0; left = ab_min(left, half), half /= 2)
        if (left > half)
            fold(plan, work->partials, partial_row(work, half, outputs), (left - half) * outputs.count);
}

// The usual case has a loop of its own, which does the work of `fold_along` and `fold_partials` in registers.
static void fold_dense_floats(const ab_call *call, ab_span outputs, double *results) {
    const reduce_plan *plan = call->plan;
    ab_cursor output;
    ab_cursor_seek(&output, &plan->outputs, outputs.first);
    for (int64_t done = 0; done < outputs.count;) {
        ab_fold_terms terms = {(const float *)call->inputs[0] + output.offset,
                               ab_min(ab_cursor_run(&output), outputs.count - done), plan->term_count,
                               ab_last_stride(&plan->outputs)};
        plan->simd->fold_along(plan->opcode, &terms, results + done);
        ab_cursor_advance(&output, terms.rows);
        done += terms.rows;
    }
}

static bool has_dense_float_terms(const reduce_plan *plan) {
    return plan->dtype == AB_FLOAT32 && plan->terms.rank == 1 && plan->terms.strides[0] == 1;
}

static void fold_all(const ab_call *call, ab_span outputs, buffers *work) {
    const reduce_plan *plan = call->plan;
    if (has_dense_float_terms(plan) && plan->term_count > 1) {
        fold_dense_floats(call, outputs, work->partials[0].doubles);
        return;
    }
    (plan->across ? fold_across : fold_along)(call, outputs, work);
    fold_partials(plan, outputs, work);
}

// What a reduction of no terms gives. Casts saturate, so the infinities stand for every type's limits.
static double empty_result(const reduce_plan *plan) {
    switch (plan->reduction) {
    case AB_MEAN: return plan->dtype == AB_BOOL ? 0 : NAN;
    case AB_MAX: return plan->dtype == AB_BOOL ? 0 : -INFINITY;
    case AB_MIN: return INFINITY;
    case AB_PRODUCT: return 1;
    default: return 0;
    }
}

static void reduce_task(const ab_call *call, int64_t task, void *workspace) {
    const reduce_plan *plan = call->plan;
    buffers *work = workspace;
    ab_span outputs = ab_piece(plan->output_count, plan->outputs_per_task, task);
    ab_value_block *results = &work->partials[0];
    if (plan->term_count == 0) {
        ab_values_fill(AB_FLOAT64, empty_result(plan), 0, outputs.count, results);
        plan->simd->cast(AB_FLOAT64, results, plan->dtype, outputs.count, &work->values);
    } else {
        fold_all(call, outputs, work);
        if (plan->reduction == AB_MEAN) {
            ab_values_fill(plan->wide, (double)plan->term_count, plan->term_count, outputs.count,
                           &work->terms);
            plan->simd->apply(AB_OP_DIV, plan->wide, results, &work->terms, outputs.count, results);
        }
        plan->simd->cast(plan->wide, results, plan->dtype, outputs.count, &work->values);
    }
    plan->simd->store(plan->dtype, &work->values, outputs.count,
                      (char *)call->output + outputs.first * ab_dtype_size(plan->dtype));
}

// Reduces some outputs of one sequence, as if it were all of x. Neighbouring tasks take different sequences,
// so that each thread's share has long ones and short ones.
static void segment_task(const ab_call *call, int64_t task, void *workspace) {
    reduce_plan plan = *(const reduce_plan *)call->plan;
    int64_t sequence = task % plan.sequences, size = (int64_t)ab_dtype_size(plan.dtype);
    ab_span tokens = ab_sequence(call->inputs[AB_REDUCE_OFFSETS], sequence);
    ab_call alone = {.plan = &plan, .output = (char *)call->output + sequence * plan.output_count * size};
    plan.term_count = plan.terms.dims[0] = tokens.count;
    if (tokens.count > 0)
        alone.inputs[AB_REDUCE_X] =
            (const char *)call->inputs[AB_REDUCE_X] + tokens.first * plan.terms.strides[0] * size;
    reduce_task(&alone, task / plan.sequences, workspace);
}

// The least or greatest of a long row, such as dynamic quantisation seeks, is shared among the cores. The
// first stage takes a piece of one row.
static int64_t pieces_of(const reduce_plan *plan) {
    return plan->term_count / AB_TASK_ELEMENTS;
}

static const float *row_of(const ab_call *call, int64_t output) {
    const reduce_plan *plan = call->plan;
    return (const float *)call->inputs[0] + ab_layout_offset(&plan->outputs, plan->outputs.rank, output);
}

static void piece_task(const ab_call *call, int64_t task, void *workspace) {
    (void)workspace;
    const reduce_plan *plan = call->plan;
    int64_t pieces = pieces_of(plan), first = task % pieces * AB_TASK_ELEMENTS;
    ((float *)call->output)[task] =
        plan->simd->extreme(plan->opcode, row_of(call, task / pieces) + first,
                            task % pieces == pieces - 1 ? plan->term_count - first : AB_TASK_ELEMENTS);
}

static void join_task(const ab_call *call, int64_t output, void *workspace) {
    (void)workspace;
    const reduce_plan *plan = call->plan;
    double result;
    plan->simd->fold_along(plan->opcode,
                           &(ab_fold_terms){(const float *)call->inputs[1] + output * pieces_of(plan), 1,
                                            .columns = pieces_of(plan)},
                           &result);
    if (isnan(result))
        plan->simd->fold_along(
            plan->opcode, &(ab_fold_terms){row_of(call, output), 1, .columns = plan->term_count}, &result);
    ((float *)call->output)[output] = (float)result;
}

static ab_status plan_in_pieces(ab_planner *planner, const ab_step *step, const reduce_plan *plan) {
    ab_step first = *step, second = *step;
    int64_t piece_count = plan->output_count * pieces_of(plan);
    AB_TRY(ab_planner_scratch(planner, 1, &piece_count, &first.output));
    second.inputs[1] = first.output;
    AB_TRY(ab_planner_add(planner, &first, piece_task, piece_count, plan, sizeof *plan));
    return ab_planner_add(planner, &second, join_task, plan->output_count, plan, sizeof *plan);
}

// A task's partial results fit the first-level cache. Where it can, it takes an equal share of a dense run of
// outputs, and so never straddles two runs.
static int64_t outputs_across(const reduce_plan *plan, int cores) {
    int64_t most = plan->term_count < AB_PARTIALS ? AB_BLOCK : ACROSS_OUTPUTS,
            run = plan->outputs.dims[plan->outputs.rank - 1];
    if (plan->term_count > AB_TASK_ELEMENTS / LINE_FLOATS)
        most =
            ab_min(most, ab_round_up(ab_ceil_div(plan->output_count * plan->sequences, cores), LINE_FLOATS));
    for (int64_t share = ab_min(run, most); share >= ab_max(LINE_FLOATS, most / 8); share--)
        if (run % share == 0)
            return share;
    return most;
}

ab_status ab_plan_reduce(ab_planner *planner, const ab_step *step) {
    const ab_layout *x = &step->inputs[0].layout;
    int kept = x->rank - step->primitive.reduce.axis_count;
    reduce_plan plan = {.simd = planner->target.simd,
                        .outputs = ab_axes_of(x, 0, kept),
                        .terms = ab_axes_of(x, kept, x->rank),
                        .dtype = x->dtype,
                        .reduction = step->primitive.reduce.reduction,
                        .opcode = ab_reduction_opcode(step->primitive.reduce.reduction),
                        .wide = ab_values_wide_type(x->dtype)};
    plan.output_count = ab_layout_elements(&plan.outputs);
    plan.term_count = ab_layout_elements(&plan.terms);
    bool is_segmented = ab_operand_present(&step->inputs[AB_REDUCE_OFFSETS]);
    if (!is_segmented && has_dense_float_terms(&plan) &&
        (plan.reduction == AB_MIN || plan.reduction == AB_MAX) && pieces_of(&plan) > 1 &&
        plan.output_count < planner->target.cores)
        return plan_in_pieces(planner, step, &plan);
    plan.sequences = is_segmented ? step->output.layout.dims[0] : 1;
    int64_t mean_terms = plan.term_count / plan.sequences;
    bool outputs_are_denser = llabs(ab_last_stride(&plan.outputs)) < llabs(ab_last_stride(&plan.terms));
    plan.across = plan.output_count >= 8 && (outputs_are_denser || mean_terms < 8);
    plan.outputs_per_task = ab_min(AB_BLOCK, ab_per_task(mean_terms));
    if (plan.across)
        plan.outputs_per_task = outputs_across(&plan, planner->target.cores);
    return ab_planner_add(planner, step, is_segmented ? segment_task : reduce_task,
                          plan.sequences * ab_ceil_div(plan.output_count, plan.outputs_per_task), &plan,
                          sizeof plan);
}
