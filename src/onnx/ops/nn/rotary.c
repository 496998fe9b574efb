// Rotary position embeddings.
#include "onnx/ops/nn/attention.h"

ab_value *ab_op_rotate(ab_op *op, ab_value *x, ab_value *cosines, ab_value *sines, ab_sym turning,
                       bool interleaved) {
    ab_builder *builder = op->builder;
    if (!x || !cosines || !sines || !ab_op_expect_rank(op, cosines, 3, 3) ||
        !ab_op_expect_rank(op, sines, 3, 3))
        return NULL;
    ab_sym width = x->shape.dims[AB_WIDTH];
    ab_sym pairs = size_over(op, turning, 2);
    ab_build_require_equal(builder, size_times(op, pairs, 2), turning);
    ab_build_require_at_most(builder, turning, width);
    ab_build_require_equal(builder, cosines->shape.dims[2], pairs);
    ab_build_require_equal(builder, sines->shape.dims[2], pairs);
    // The two members of each pair lie along an axis of their own. Reversing it gives each one's partner, so
    // the rotation is one elementwise step that reads x in place.
    static const float signs[] = {-1, 1};
    int members = AB_WIDTH + interleaved;
    ab_sym two = size_of_number(op, 2);
    ab_value *own = ab_op_split_axis(op, ab_build_slice(builder, x, AB_WIDTH, AB_SYM_ZERO, turning, 1),
                                     AB_WIDTH, interleaved ? pairs : two);
    ab_value *partner = ab_build_slice(builder, own, members, AB_SYM_ONE, two, -1);
    ab_value *sign = ab_build_constant(builder, AB_FLOAT32, interleaved ? 1 : 2, (int64_t[]){2, 1}, signs);
    ab_value *factors[] = {cosines, sines};
    for (int i = 0; i < 2; i++)
        factors[i] = ab_op_insert_axes(op, ab_op_insert_axes(op, factors[i], 2, 1), members, 1);
    factors[1] = times(op, factors[1], as_type(op, sign, sines->dtype));
    ab_value *turned = plus(op, times(op, ab_op_widen(op, own), ab_op_widen(op, factors[0])),
                            times(op, ab_op_widen(op, partner), ab_op_widen(op, factors[1])));
    ab_value *parts[] = {
        ab_op_flatten_from(op, as_type(op, turned, x->dtype), AB_WIDTH),
        ab_build_slice(builder, x, AB_WIDTH, turning, ab_sym_sub(op->syms, width, turning), 1)};
    return ab_build_concat(builder, parts, turning == width ? 1 : 2, AB_WIDTH);
}

// `heads` is for an input of rank 3.
static ab_value *rotate_input(ab_op *op, ab_sym heads, ab_value *cosines, ab_value *sines) {
    bool flat = op->inputs[0]->shape.rank == 3;
    ab_value *x = flat ? ab_op_split_axis(op, op->inputs[0], 2, heads)
                       : ab_op_move_axis(op, op->inputs[0], AB_HEAD, AB_POSITION);
    if (!x)
        return NULL;
    ab_sym turning = ab_op_int(op, "rotary_embedding_dim", 0) != 0
                         ? size_of_number(op, ab_op_count(op, "rotary_embedding_dim", 0))
                         : x->shape.dims[AB_WIDTH];
    x = ab_op_rotate(op, x, cosines, sines, turning, ab_op_flag(op, "interleaved"));
    return flat ? ab_op_flatten_from(op, x, 2) : ab_op_move_axis(op, x, AB_POSITION, AB_HEAD);
}

static ab_value *rotary_embedding(ab_op *op) {
    ab_value *cosines = op->inputs[1], *sines = op->inputs[2], *positions = ab_op_input(op, 3);
    if (!ab_op_expect_rank(op, op->inputs[0], 3, 4))
        return NULL;
    int64_t heads =
        op->inputs[0]->shape.rank == 3 ? ab_op_count(op, "num_heads", 0) : ab_op_int(op, "num_heads", 0);
    if (positions && ab_op_expect_rank(op, cosines, 2, 2) && ab_op_expect_rank(op, sines, 2, 2)) {
        cosines = ab_op_take(op, cosines, 0, positions);
        sines = ab_op_take(op, sines, 0, positions);
    }
    return rotate_input(op, size_of_number(op, heads), cosines, sines);
}

// In Microsoft's operator the position ids precede the caches, and a single id is the offset from which
// positions count.
static ab_value *microsoft_rotary_embedding(ab_op *op) {
    ab_value *x = op->inputs[0], *positions = op->inputs[1], *cosines = op->inputs[2], *sines = op->inputs[3];
    if (ab_op_int(op, "is_packed_batching", 0) || ab_op_float(op, "scale", 1) != 1)
        return AB_OP_UNSUPPORTED(op, "is_packed_batching and scale are not supported");
    if (!ab_op_expect_rank(op, x, 3, 4) || !ab_op_expect_rank(op, cosines, 2, 2) ||
        !ab_op_expect_rank(op, sines, 2, 2))
        return NULL;
    ab_sym heads = ab_op_int(op, "num_heads", 0) != 0
                       ? size_of_number(op, ab_op_count(op, "num_heads", 0))
                       : ab_sym_div(op->syms, x->shape.dims[2], size_times(op, cosines->shape.dims[1], 2));
    if (positions->shape.rank < 2)
        positions =
            plus(op, ab_build_reshape(op->builder, positions, &(ab_shape){2, {AB_SYM_ONE, AB_SYM_ONE}}),
                 positions_before(op, x->shape.dims[x->shape.rank - 2], 0));
    return rotate_input(op, heads, ab_op_take(op, cosines, 0, positions),
                        ab_op_take(op, sines, 0, positions));
}

const ab_operator ab_rotary_operators[] = {
    {"RotaryEmbedding", rotary_embedding, 3, 4, 0},
    {"com.microsoft.RotaryEmbedding", microsoft_rotary_embedding, 4, 4, 0},
    {0},
};
