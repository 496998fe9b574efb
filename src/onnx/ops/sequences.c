// Sequences whose length is known at load. Such a one is only a list of values, and leaves nothing in the
// graph.
#include <string.h>

#include "onnx/ops/formula.h"

enum { MAX_LENGTH = 1024 };

typedef struct sequence {
    ab_value value; // of no type, which is what marks it
    int64_t length;
    ab_value *items[];
} sequence;

static sequence *new_sequence(ab_op *op, int64_t length) {
    if (length < 0 || length > MAX_LENGTH)
        AB_OP_UNSUPPORTED(op, "a sequence has more than %d tensors", MAX_LENGTH);
    sequence *made = ab_import_alloc(op->importer, 1, sizeof *made + (size_t)length * sizeof(ab_value *));
    if (made)
        made->length = length;
    return made;
}

static const sequence *read_sequence(ab_op *op) {
    if (!ab_import_is_sequence(op->inputs[0]))
        AB_OP_INVALID(op, "its first input is not a sequence");
    return ab_build_ok(op->builder) ? AB_CONTAINER_OF(op->inputs[0], sequence, value) : NULL;
}

// `last` is the greatest that is valid, and the default.
static int64_t read_position(ab_op *op, size_t input, const sequence *list, int64_t last) {
    int64_t position = ab_op_input(op, input) ? ab_op_fixed(op, ab_op_size(op, input), "the position") : last;
    position += position < 0 && ab_op_input(op, input) ? list->length : 0;
    if (position < 0 || position > last)
        AB_OP_INVALID(op, "the position is out of range");
    return position;
}

static ab_value *construct(ab_op *op) {
    ab_op_int(op, "dtype", 0); // an empty one's, which the first tensor brings anyway
    sequence *made = new_sequence(op, (int64_t)op->input_count);
    if (!made)
        return NULL;
    memcpy(made->items, op->inputs, op->input_count * sizeof(ab_value *));
    return &made->value;
}

enum { ERASE = -1, INSERT = 1 };

static ab_value *edit(ab_op *op) {
    const sequence *list = read_sequence(op);
    if (!list)
        return NULL;
    bool inserts = op->variant == INSERT;
    int64_t position = read_position(op, 1 + (size_t)inserts, list, list->length - !inserts);
    sequence *made = new_sequence(op, list->length + op->variant);
    for (int64_t i = 0; made && i < made->length; i++)
        made->items[i] = i < position               ? list->items[i]
                         : i == position && inserts ? op->inputs[1]
                                                    : list->items[i - op->variant];
    return made ? &made->value : NULL;
}

static ab_value *item_at(ab_op *op) {
    const sequence *list = read_sequence(op);
    int64_t position = list ? read_position(op, 1, list, list->length - 1) : 0;
    return list && ab_build_ok(op->builder) ? list->items[position] : NULL;
}

static ab_value *length_of(ab_op *op) {
    const sequence *list = read_sequence(op);
    return list ? ab_op_size_value(op, size_of_number(op, list->length)) : NULL;
}

// By a list of sizes, or else into parts of one size, the last of which may be shorter.
static ab_value *split(ab_op *op) {
    ab_syms *syms = op->syms;
    ab_value *x = op->inputs[0];
    const ab_value *given = ab_op_input(op, 1);
    int axis = ab_op_axis(op, ab_op_int(op, "axis", 0), x->shape.rank);
    bool keeps_axis = ab_op_int(op, "keepdims", 1) || given, listed = given && given->shape.rank > 0;
    ab_size_list sizes = given ? ab_op_sizes(op, 1) : (ab_size_list){1, {AB_SYM_ONE}};
    ab_sym size = x->shape.dims[axis], start = AB_SYM_ZERO;
    if (!listed)
        ab_build_require_at_most(op->builder, AB_SYM_ONE, sizes.items[0]);
    ab_sym parts =
        listed ? size_of_number(op, sizes.count)
               : ab_sym_div(syms, size_plus(op, ab_sym_add(syms, size, sizes.items[0]), -1), sizes.items[0]);
    sequence *made = new_sequence(op, ab_op_fixed(op, parts, "the number of parts"));
    for (int64_t i = 0; made && i < made->length; i++) {
        ab_sym own =
            listed ? sizes.items[i] : ab_sym_min(syms, sizes.items[0], ab_sym_sub(syms, size, start));
        ab_build_require_at_most(op->builder, AB_SYM_ZERO, own);
        made->items[i] =
            keeps_axis ? ab_build_slice(op->builder, x, axis, start, own, 1) : ab_op_pick(op, x, axis, start);
        start = ab_sym_add(syms, start, own);
    }
    ab_build_require_equal(op->builder, start, size);
    return made ? &made->value : NULL;
}

static ab_value *join(ab_op *op) {
    const sequence *list = read_sequence(op);
    if (!list || list->length == 0)
        return AB_OP_INVALID(op, "the sequence is empty");
    bool stacks = ab_op_flag(op, "new_axis");
    int rank = list->items[0]->shape.rank,
        axis = ab_op_axis(op, ab_op_required_int(op, "axis"), rank + stacks);
    sequence *parts = new_sequence(op, list->length);
    for (int64_t i = 0; parts && i < list->length; i++)
        if (ab_op_expect_rank(op, list->items[i], rank, AB_MAX_RANK))
            parts->items[i] = ab_op_insert_axes(op, list->items[i], axis, stacks);
    return parts ? ab_build_concat(op->builder, parts->items, (size_t)parts->length, axis) : NULL;
}

const ab_operator ab_sequence_making_operators[] = {
    {"SequenceConstruct", construct, 1, AB_VARIADIC, 0},
    {"SequenceEmpty", construct, 0, 0, 0},
    {"SplitToSequence", split, 1, 2, 0},
    {0},
};

const ab_operator ab_sequence_reading_operators[] = {
    {"ConcatFromSequence", join, 1, 1, 0},  {"SequenceAt", item_at, 2, 2, 0},
    {"SequenceErase", edit, 1, 2, ERASE},   {"SequenceInsert", edit, 2, 3, INSERT},
    {"SequenceLength", length_of, 1, 1, 0}, {0},
};
