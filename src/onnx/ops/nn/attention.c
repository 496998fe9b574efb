// The standard's Attention, and the steps that the others share with it.
#include "onnx/ops/nn/attention.h"

#include <math.h>

ab_value *ab_op_split_heads(ab_op *op, ab_value *x, int64_t heads) {
    if (!x || !ab_op_expect_rank(op, x, 3, 3))
        return NULL;
    return ab_op_move_axis(op, ab_op_split_axis(op, x, 2, size_of_number(op, heads)), 2, AB_HEAD);
}

ab_value *ab_op_after_past(ab_op *op, ab_value *past, ab_value *x) {
    return past ? ab_build_concat(op->builder, (ab_value *[]){past, x}, 2, AB_POSITION) : x;
}

ab_value *ab_op_key_distances(ab_op *op, const ab_attending *how, ab_value *start) {
    ab_value *query = plus(op, positions_before(op, how->q->shape.dims[AB_POSITION], 1), start);
    return minus(op, query, positions_before(op, how->k->shape.dims[AB_POSITION], 0));
}

static ab_dtype score_type(const ab_attending *how) {
    return how->q->dtype == AB_FLOAT64 ? AB_FLOAT64 : AB_FLOAT32;
}

// A sum of terms needs the scores' precision. A lone term may stay in the queries' type, which halves its
// bytes.
void ab_op_add_to_mask(ab_op *op, ab_attending *how, ab_value *term) {
    if (how->mask)
        how->mask = plus(op, as_type(op, how->mask, score_type(how)), as_type(op, term, score_type(how)));
    else
        how->mask = term && term->dtype == how->q->dtype ? term : as_type(op, term, score_type(how));
}

void ab_op_allow_only(ab_op *op, ab_attending *how, ab_value *allowed, double penalty) {
    ab_dtype dtype = isinf(penalty) && !how->mask ? how->q->dtype : AB_FLOAT32;
    ab_op_add_to_mask(op, how, kept_or(op, allowed, ab_build_scalar(op->builder, dtype, 0), penalty));
}

static ab_value *note_scores(ab_op *op, const ab_attending *how, ab_score_stage stage, ab_value *scores) {
    if (how->scores && how->stage == stage)
        *how->scores = as_type(op, scores, how->q->dtype);
    return scores;
}

// Builds attention from matmuls and a softmax, for the cases that the fused primitive does not cover.
static ab_value *attend_by_steps(ab_op *op, const ab_attending *how) {
    ab_value *keys = ab_op_move_axis(op, ab_op_widen(op, how->k), AB_WIDTH, AB_POSITION);
    ab_value *scores =
        note_scores(op, how, AB_RAW, ab_op_matmul(op, ab_op_widen(op, how->q), keys, how->scale));
    if (how->softcap > 0)
        scores =
            scaled(op, apply(op, AB_OP_TANH, ab_op_with(op, AB_OP_DIV, scores, how->softcap)), how->softcap);
    note_scores(op, how, AB_CAPPED, scores);
    if (scores && how->mask)
        ab_build_require_broadcast(op->builder, &how->mask->shape, &scores->shape);
    scores = note_scores(op, how, AB_MASKED,
                         how->mask ? plus(op, scores, as_type(op, how->mask, score_type(how))) : scores);
    ab_value *weights =
        ab_op_softmax(op, how->in_float64 ? as_type(op, scores, AB_FLOAT64) : scores, AB_WIDTH, false);
    if (how->mask) {
        ab_axis_list keys_axis = ab_axes_between(AB_WIDTH, AB_WIDTH + 1);
        ab_value *blind =
            ab_op_with(op, AB_OP_EQUAL, ab_op_reduce(op, AB_MAX, scores, &keys_axis, true), -INFINITY);
        weights = either(op, blind, number_like(op, weights, 0), weights);
    }
    note_scores(op, how, AB_PROBABILITIES, weights);
    ab_value *values = ab_op_widen(op, how->v);
    ab_value *mixed = values ? ab_op_matmul(op, as_type(op, weights, values->dtype), values, 1) : NULL;
    return ab_op_move_axis(op, as_type(op, mixed, how->q->dtype), AB_HEAD, AB_POSITION);
}

// For grouped-query attention, this repeats each KV head for the query heads that share it.
static ab_value *for_each_head(ab_op *op, const ab_value *q, ab_value *x) {
    ab_sym heads = q->shape.dims[AB_HEAD], own = x->shape.dims[AB_HEAD];
    ab_sym share = own == heads ? AB_SYM_ONE : ab_sym_div(op->syms, heads, own);
    ab_build_require_equal(op->builder, ab_sym_mul(op->syms, own, share), heads);
    return ab_op_repeat_each(op, x, AB_HEAD, share);
}

ab_value *ab_op_attend(ab_op *op, ab_attending how) {
    if (!ab_build_ok(op->builder))
        return NULL;
    how.k = for_each_head(op, how.q, how.k);
    how.v = for_each_head(op, how.q, how.v);
    ab_sym width = how.q->shape.dims[AB_WIDTH];
    int64_t fixed_width;
    if (how.scale == 0 && ab_sym_as_constant(op->syms, width, &fixed_width) && fixed_width > 0) {
        how.scale = (float)(1 / sqrt((double)fixed_width));
    } else if (how.scale == 0) {
        ab_value *q = ab_op_widen(op, how.q);
        q = q ? over(op, q, apply(op, AB_OP_SQRT, size_as(op, width, q->dtype))) : NULL;
        how.q = as_type(op, q, how.q->dtype);
        how.scale = 1;
    }
    if (!how.q || !how.k || !how.v)
        return NULL;
    ab_dtype dtype = how.q->dtype;
    if (how.scores || how.softcap > 0 || how.in_float64 || dtype == AB_FLOAT64 || how.v->dtype != dtype ||
        !(how.scale > 0))
        return attend_by_steps(op, &how);
    ab_value *inputs[] = {how.q, how.k, how.v, how.mask};
    for (int i = AB_ATTENTION_Q; i <= AB_ATTENTION_V; i++)
        inputs[i] = ab_op_move_axis(op, inputs[i], AB_HEAD, AB_POSITION);
    const ab_primitive primitive = {.kind = AB_ATTENTION,
                                    .attention = {how.scale, .guard = AB_GUARD_MASKED_ROWS}};
    return ab_build_primitive(op->builder, &primitive, inputs, how.mask ? 4 : 3, NULL);
}

enum { Q, K, V, MASK, PAST_K, PAST_V, KEY_COUNTS };

static ab_value *read_heads(ab_op *op, size_t position, const char *count) {
    ab_value *x = op->inputs[position];
    if (x->shape.rank == 3)
        return ab_op_split_heads(op, x, ab_op_count(op, count, 0));
    if (ab_op_expect_rank(op, x, 4, 4) && ab_op_attribute(op, count, AB_ATTRIBUTE_INT))
        ab_build_require_equal(op->builder, x->shape.dims[AB_HEAD],
                               size_of_number(op, ab_op_count(op, count, 0)));
    return x;
}

// From opset 24 a mask may stop short of the last keys, which it then excludes.
static void apply_given_mask(ab_op *op, ab_attending *how, ab_value *mask) {
    if (mask->dtype == AB_BOOL)
        ab_op_allow_only(op, how, mask, -INFINITY);
    else
        ab_op_add_to_mask(op, how, mask);
    int last = mask->shape.rank - 1;
    if (op->opset < 24 || last < 0)
        return;
    ab_sym keys = how->k->shape.dims[AB_POSITION], covered = mask->shape.dims[last];
    ab_build_require_at_most(op->builder, covered, keys);
    how->mask = ab_op_pad(op, how->mask, last, AB_SYM_ZERO, ab_sym_sub(op->syms, keys, covered), -INFINITY);
}

// Applies the causal mask and the other limits on positions. The queries follow the past keys, or else line
// up with the last valid keys.
static void apply_bounds(ab_op *op, ab_attending *how) {
    const ab_value *past = ab_op_input(op, PAST_K);
    ab_value *counts = ab_op_input(op, KEY_COUNTS);
    ab_value *start = ab_op_size_value(op, past ? past->shape.dims[AB_POSITION] : AB_SYM_ZERO);
    if (counts) {
        counts = ab_op_insert_axes(op, ab_op_flatten_from(op, counts, 0), 1, 3);
        start = minus(op, counts, ab_op_size_value(op, how->q->shape.dims[AB_POSITION]));
        ab_value *key = positions_before(op, how->k->shape.dims[AB_POSITION], 0);
        ab_op_allow_only(op, how, combine(op, AB_OP_LESS, key, counts), -INFINITY);
    }
    int64_t behind = ab_op_int(op, "left_window_size", -1), ahead = ab_op_int(op, "right_window_size", -1);
    if (behind < -1 || ahead < -1)
        AB_OP_INVALID(op, "a window's size is negative");
    if (ab_op_flag(op, "is_causal"))
        ahead = 0;
    if (behind < 0 && ahead < 0)
        return;
    ab_value *distance = ab_op_key_distances(op, how, start);
    if (behind >= 0)
        ab_op_allow_only(op, how, is_below(op, distance, (double)behind + 1), -INFINITY);
    if (ahead >= 0)
        ab_op_allow_only(op, how, is_above(op, distance, -(double)ahead - 1), -INFINITY);
}

static ab_value *attention(ab_op *op) {
    enum { PRESENT_K = 1, PRESENT_V, SCORES };
    ab_value *past_k = ab_op_input(op, PAST_K), *past_v = ab_op_input(op, PAST_V);
    if (!past_k != !past_v || (past_k && ab_op_input(op, KEY_COUNTS)))
        return AB_OP_INVALID(op, "past_key and past_value go together, and not with nonpad_kv_seqlen");
    int64_t stage = ab_op_int(op, "qk_matmul_output_mode", AB_RAW);
    if (stage < AB_RAW || stage > AB_PROBABILITIES)
        return AB_OP_INVALID(op, "qk_matmul_output_mode is out of range");
    ab_attending how = {.q = read_heads(op, Q, "q_num_heads"),
                        .k = ab_op_after_past(op, past_k, read_heads(op, K, "kv_num_heads")),
                        .v = ab_op_after_past(op, past_v, read_heads(op, V, "kv_num_heads")),
                        .scale = ab_op_float(op, "scale", 0),
                        .softcap = ab_op_float(op, "softcap", 0),
                        .in_float64 = ab_op_int(op, "softmax_precision", 0) == AB_FLOAT64,
                        .scores = ab_op_wants_output(op, SCORES) ? &op->outputs[SCORES] : NULL,
                        .stage = (ab_score_stage)stage};
    if (!how.q || !how.k || !how.v || !ab_build_ok(op->builder))
        return NULL;
    for (size_t i = PRESENT_K; i <= PRESENT_V && i < op->output_count; i++)
        op->outputs[i] = i == PRESENT_K ? how.k : how.v;
    if (ab_op_input(op, MASK))
        apply_given_mask(op, &how, op->inputs[MASK]);
    apply_bounds(op, &how);
    ab_value *mixed = ab_op_attend(op, how);
    return op->inputs[Q]->shape.rank == 3 ? ab_op_flatten_from(op, mixed, 2)
                                          : ab_op_move_axis(op, mixed, AB_POSITION, AB_HEAD);
}

const ab_operator ab_attention_operators[] = {
    {"Attention", attention, 3, 7, 0},
    {0},
};
