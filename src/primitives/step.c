#include "primitives/step.h"

#include "base/checked.h"

// What a GEMM does in the time that one row takes to walk down a tree of usual depth.
enum { FLOPS_PER_WALK = 1024 };
// A multiply-add of narrow factors counts as this much less than one of floats, and unpacking a weight as
// reading so many bytes.
enum { INTEGER_SPEEDUP = 4, BFLOAT16_SPEEDUP = 8, BYTES_PER_UNPACKING = 2 };
// One plan serves caches of every length, so its price has to assume one.
enum { TYPICAL_CACHED_KEYS = 256 };

static double elements(const ab_operand *operand) {
    return ab_operand_present(operand) ? (double)ab_layout_elements(&operand->layout) : 0;
}

ab_score_dims ab_score_dims_of(const ab_step *attention) {
    const ab_operand *inputs = attention->inputs, *query_offsets = &inputs[AB_ATTENTION_QUERY_OFFSETS];
    const int64_t *q = inputs[AB_ATTENTION_Q].layout.dims;
    ab_score_dims dims = {q[0], q[2], q[1], inputs[AB_ATTENTION_K].layout.dims[1]};
    if (ab_operand_present(query_offsets)) {
        dims.sequences = query_offsets->layout.dims[0] - 1;
        dims.queries = attention->primitive.attention.max_queries;
    }
    if (ab_operand_present(&inputs[AB_ATTENTION_KEY_OFFSETS]))
        dims.keys = attention->primitive.attention.max_keys;
    return dims;
}

// The keys that a typical query meets. A packed batch's lengths are data, so this takes a length halfway
// between their mean and their bound: long sequences have most of the queries, and some may be empty.
static double keys_per_query(const ab_step *step) {
    ab_score_dims dims = ab_score_dims_of(step);
    int64_t tokens = step->inputs[AB_ATTENTION_K].layout.dims[1], longest = ab_min(dims.keys, tokens);
    if (!ab_operand_present(&step->inputs[AB_ATTENTION_KEY_OFFSETS]))
        return (double)dims.keys;
    return (double)(ab_min(longest, tokens / ab_max(dims.sequences, 1)) + longest) / 2;
}

// The multiply-adds behind each element of the output.
static double terms(const ab_step *step) {
    const ab_layout *first = &step->inputs[0].layout, *second = &step->inputs[1].layout;
    switch (step->primitive.kind) {
    case AB_MATMUL:
    case AB_INTEGER_MATMUL:
    case AB_WEIGHT_ONLY_MATMUL:
    case AB_RECURRENT: return (double)first->dims[first->rank - 1];
    case AB_CONV:
    case AB_INTEGER_CONV: return (double)second->dims[1] * (double)second->dims[2] * (double)second->dims[3];
    case AB_ATTENTION: return 2 * keys_per_query(step);
    case AB_PAGED_ATTENTION: return 2 * TYPICAL_CACHED_KEYS;
    default: return 0;
    }
}

static double speedup_of(const ab_primitive *primitive) {
    return ab_integer_params_of(primitive)              ? INTEGER_SPEEDUP
           : ab_primitive_rounds_to_bfloat16(primitive) ? BFLOAT16_SPEEDUP
                                                        : 1;
}

static ab_dtype stored_dtype(const ab_step *step, const ab_operand *factor) {
    return factor->packed && ab_primitive_rounds_to_bfloat16(&step->primitive) ? AB_BFLOAT16
                                                                               : factor->layout.dtype;
}

// Every step also counts for the elements that it passes over. A gather reads only as many as it writes.
ab_step_work ab_step_work_of(const ab_step *step) {
    double outputs = elements(&step->output), products = outputs * terms(step);
    ab_step_work work = {.flops = 2 * products / speedup_of(&step->primitive) + outputs};
    if (step->primitive.kind != AB_GATHER)
        work.flops += elements(&step->inputs[0]);
    if (step->primitive.kind == AB_TREES)
        work.flops += FLOPS_PER_WALK * elements(&step->inputs[AB_TREES_ROOTS]) * outputs /
                      step->primitive.trees.targets;
    for (const ab_operand *factor = step->inputs; products > 0 && factor < step->inputs + 2; factor++)
        if (factor->slot == AB_SLOT_WEIGHTS)
            work.weight_bytes += elements(factor) * (double)ab_dtype_size(stored_dtype(step, factor));
    if (step->primitive.kind == AB_WEIGHT_ONLY_MATMUL)
        work.reread_bytes =
            BYTES_PER_UNPACKING * terms(step) * (double)ab_layout_last_dim(&step->output.layout);
    if (step->primitive.kind == AB_RECURRENT)
        work.reread_bytes =
            work.weight_bytes * (double)ab_max(step->inputs[AB_RECURRENT_X].layout.dims[1] - 1, 0);
    return work;
}
