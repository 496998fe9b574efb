// Elementwise programs.
#include "program.h"
#include "reference.h"
#include "trial.h"

static bool between(ab_opcode opcode, ab_opcode first, ab_opcode last) {
    return opcode >= first && opcode <= last;
}

static bool gives_bool(ab_opcode opcode) {
    return between(opcode, AB_OP_IS_NAN, AB_OP_IS_INF) || between(opcode, AB_OP_EQUAL, AB_OP_LESS_EQUAL);
}

// For the opcodes from NEG on, and the type of their arguments.
static bool applies_to(ab_opcode opcode, ab_dtype dtype) {
    if (opcode == AB_OP_EQUAL || opcode == AB_OP_SELECT)
        return true;
    if (between(opcode, AB_OP_NOT, AB_OP_XOR))
        return !ab_dtype_is_float(dtype);
    if (between(opcode, AB_OP_SQRT, AB_OP_IS_INF) || opcode == AB_OP_POW)
        return ab_dtype_is_float(dtype);
    return dtype != AB_BOOL;
}

static const double special_reals[] = {
    0,      -0.0,    1,      -1,     0.5,     -0.5,   1.5,  -1.5,     2.5,       -2.5,  2,
    -2,     3,       -3,     1e-3,   -1e-5,   1e-30,  9,    -9,       20,        -20,   88,
    -88,    100,     -110,   127.5,  -128.5,  256,    1000, 32768,    65504,     65520, -7e4,
    0x1p31, -0x1p31, 0x1p32, 0x1p63, -0x1p63, 0x1p64, 3e38, INFINITY, -INFINITY, NAN};
static const int64_t special_integers[] = {0,         1,         -1,         2,         -2,
                                           3,         -3,        7,          -7,        100,
                                           INT8_MAX,  INT8_MIN,  255,        256,       2049,
                                           INT16_MAX, INT16_MIN, 65535,      65536,     (1 << 24) + 1,
                                           INT32_MAX, INT32_MIN, UINT32_MAX, 1LL << 32, (1LL << 53) + 1,
                                           INT64_MAX, INT64_MIN};

static int64_t special_count(ab_dtype dtype) {
    return ab_dtype_is_float(dtype) ? AB_COUNT_OF(special_reals) : AB_COUNT_OF(special_integers);
}

// Random values, of which the first `count` are special ones, each repeated `run` times.
static int special_input(trial *t, int input, ab_layout shape, int64_t count, int64_t run) {
    ab_dtype dtype = shape.dtype;
    const ab_operand *operand = trial_input(t, input, shape, -6, 6);
    if (!ab_dtype_is_float(dtype))
        fill_bits(&t->memory, operand);
    for (int64_t index = 0; dtype != AB_BOOL && index < count; index++) {
        int64_t which = index / run % special_count(dtype);
        if (ab_dtype_is_float(dtype))
            trial_set(t, input, index, special_reals[which]);
        else
            ab_element_store_integer(dtype, special_integers[which], element_at(&t->memory, operand, index));
    }
    return emit_leaf(&t->step.primitive.expression, AB_OP_INPUT, dtype, input);
}

// The output has the type of the program's last value.
static void finish_program(trial *t, ab_layout shape) {
    const ab_expression *program = &t->step.primitive.expression;
    shape.dtype = program->instructions[program->count - 1].dtype;
    trial_output(t, shape);
}

// Every special value meets every other.
static trial opcode_trial(ab_dtype dtype, ab_opcode opcode) {
    trial t = trial_new(AB_ELEMENTWISE, dtype);
    int arity = ab_opcode_arity(opcode);
    int64_t specials = special_count(dtype), count = arity == 1 ? specials : specials * specials;
    ab_layout shape = SHAPE(dtype, count + random_between(1000, 1016));
    for (int input = 0; input < arity; input++) {
        shape.dtype = opcode == AB_OP_SELECT && input == 0 ? AB_BOOL : dtype;
        special_input(&t, input, shape, count, input == 1 ? specials : 1);
    }
    emit(&t.step.primitive.expression, opcode, gives_bool(opcode) ? AB_BOOL : dtype, 0, arity > 1,
         arity > 2 ? 2 : 0);
    finish_program(&t, shape);
    return t;
}

static void opcode_case(ab_dtype dtype, int round) {
    ab_opcode opcode = AB_OP_NEG + round;
    if (!applies_to(opcode, dtype))
        return;
    trial t = opcode_trial(dtype, opcode);
    trial_check(&t);
}

static void elementwise_opcodes(void) {
    for_each_type(AB_ELEMENTWISE, AB_OPCODE_COUNT - AB_OP_NEG, opcode_case);
}

static void cast_case(ab_dtype dtype, int round) {
    trial t = trial_new(AB_ELEMENTWISE, dtype);
    ab_layout shape = SHAPE(dtype, random_between(200, 216));
    int x = special_input(&t, 0, shape, special_count(dtype), 1);
    emit(&t.step.primitive.expression, AB_OP_CAST, all_dtypes[round], x, 0, 0);
    finish_program(&t, shape);
    trial_check(&t);
}

static void elementwise_casts(void) {
    for_each_type(AB_ELEMENTWISE, DTYPE_COUNT, cast_case);
}

// (x + 4096) - 4096 keeps a half type's fraction, unless a CAST comes between.
static void carry_case(ab_dtype dtype, int round) {
    if (!ab_dtype_is_half(dtype))
        return;
    trial t = trial_new(AB_ELEMENTWISE, dtype);
    ab_expression *program = &t.step.primitive.expression;
    ab_layout shape = SHAPE(dtype, 256);
    int x = special_input(&t, 0, shape, 0, 1), large = emit_constant(program, dtype, 4096);
    int sum = emit(program, AB_OP_ADD, dtype, x, large, 0);
    emit(program, AB_OP_SUB, dtype, round ? emit(program, AB_OP_CAST, dtype, sum, 0, 0) : sum, large, 0);
    finish_program(&t, shape);
    trial_check(&t);
}

static void elementwise_half_types_round_only_when_told(void) {
    for_each_type(AB_ELEMENTWISE, 2, carry_case);
}

static void gelu_form_case(ab_dtype dtype, int round) {
    if (!ab_dtype_is_float(dtype))
        return;
    trial t = trial_of_model(AB_ELEMENTWISE, dtype);
    ab_layout shape = SHAPE(dtype, 1024);
    int x = special_input(&t, 0, shape, 0, 1);
    int y = emit(&t.step.primitive.expression, round ? AB_OP_GELU : AB_OP_GELU_TANH, dtype, x, 0, 0);
    finish_program(&t, shape);
    ab_step other = t.step;
    other.primitive.expression.instructions[y].opcode = round ? AB_OP_GELU_TANH : AB_OP_GELU;
    trial_check_refused(&t, &other, &t.memory);
}

static void elementwise_gelu_forms_are_told_apart(void) {
    for_each_type(AB_ELEMENTWISE, 2, gelu_form_case);
}

// The forms that a back end is likely to have a short cut for: x + y, with y dense, a row, a column or a
// scalar.
static void broadcast_case(ab_dtype dtype, int round) {
    if (!ab_dtype_is_float(dtype) && dtype != AB_INT64 && dtype != AB_UINT8)
        return;
    trial t = trial_new(AB_ELEMENTWISE, dtype);
    ab_expression *program = &t.step.primitive.expression;
    ab_layout shape =
        round < EDGE_COUNT ? SHAPE(dtype, random_edge(9), edges[round]) : SHAPE(dtype, 131, 520);
    ab_layout repeated = shape;
    repeated.strides[0] *= round & 1;
    repeated.strides[1] *= round >> 1 & 1;
    if (round % 4 == 1)
        repeated.strides[0] = 1;
    int x = special_input(&t, 0, shape, 0, 1), y = special_input(&t, 1, repeated, 0, 1);
    int sum = emit(program, AB_OP_ADD, dtype, x, y, 0);
    if (one_in(2))
        emit(program, AB_OP_RELU, dtype, sum, 0, 0);
    finish_program(&t, shape);
    trial_check(&t);
}

static void elementwise_broadcasts(void) {
    for_each_type(AB_ELEMENTWISE, EDGE_COUNT + 2, broadcast_case);
}

// The layout of a dense operand that is broadcast along the axes in a mask.
static ab_layout broadcast_along(ab_layout shape, int axes) {
    for (int64_t axis = shape.rank - 1, stride = 1; axis >= 0; axis--) {
        shape.strides[axis] = axes >> axis & 1 ? 0 : stride;
        stride *= axes >> axis & 1 ? 1 : shape.dims[axis];
    }
    return shape;
}

// x |y| + cast(z), for each way to broadcast y and z. The CPU keeps such values for as long as they repeat.
static void elementwise_long_repetitions(void) {
    static const int64_t widths[] = {3, 24, 96, 169, 512, 700, 1500};
    for (int round = 0; round < 64; round++) {
        trial t = trial_new(AB_ELEMENTWISE, AB_FLOAT32);
        ab_expression *program = &t.step.primitive.expression;
        const int64_t width = ANY_OF(widths);
        ab_layout shape = SHAPE(AB_FLOAT32, 3, 2 + random_between(1500, 6000) / width, width);
        const int x = special_input(&t, 0, shape, 0, 1),
                  y = special_input(&t, 1, broadcast_along(shape, round % 8), 0, 1);
        shape.dtype = AB_UINT8;
        const int z = special_input(&t, 2, broadcast_along(shape, round / 8), 0, 1);
        const int product =
            emit(program, AB_OP_MUL, AB_FLOAT32, x, emit(program, AB_OP_ABS, AB_FLOAT32, y, 0, 0), 0);
        emit(program, AB_OP_ADD, AB_FLOAT32, product, emit(program, AB_OP_CAST, AB_FLOAT32, z, 0, 0), 0);
        finish_program(&t, shape);
        trial_check(&t);
    }
}

// cast(round(x / scale) + zero), with each part or without. The numbers are such that no step but the
// rounding is inexact, so that ties have one right answer.
static void elementwise_quantization(void) {
    enum { DIVIDES = 1, ROUNDS = 2, ADDS = 4, IS_SIGNED = 8, FORMS = 16, ROWS = 3, LENGTH = 1203 };
    for (int form = 0; form < FORMS; form++) {
        trial t = trial_new(AB_ELEMENTWISE, AB_FLOAT32);
        ab_expression *program = &t.step.primitive.expression;
        const ab_layout shape = SHAPE(AB_FLOAT32, ROWS, LENGTH);
        const int64_t specials = special_count(AB_FLOAT32);
        int value = special_input(&t, 0, shape, specials, 1), input = 1;
        for (int64_t i = specials; i < ab_layout_elements(&shape); i++)
            trial_set(&t, 0, i, (double)random_between(-1200, 1200) / 4);
        if (form & DIVIDES) {
            const int scale = special_input(&t, input, broadcast_along(shape, 2), 0, 1);
            for (int64_t row = 0; row < ROWS; row++)
                trial_set(&t, input, row * LENGTH, ldexp(0.5, (int)row));
            value = emit(program, AB_OP_DIV, AB_FLOAT32, value, scale, 0);
            input++;
        }
        if (form & ROUNDS)
            value = emit(program, AB_OP_ROUND, AB_FLOAT32, value, 0, 0);
        if (form & ADDS) {
            const int zero = special_input(&t, input, broadcast_along(SHAPE(AB_INT8, ROWS, LENGTH), 2), 0, 1);
            value = emit(program, AB_OP_ADD, AB_FLOAT32, value,
                         emit(program, AB_OP_CAST, AB_FLOAT32, zero, 0, 0), 0);
        }
        emit(program, AB_OP_CAST, form & IS_SIGNED ? AB_INT8 : AB_UINT8, value, 0, 0);
        finish_program(&t, shape);
        trial_check(&t);
    }
}

// This is what follows an integer product whose bias is not a constant. The sums wrap, and then round.
static void elementwise_integer_sums_to_floats(void) {
    for (int round = 0; round < 12; round++) {
        trial t = trial_new(AB_ELEMENTWISE, AB_FLOAT32);
        ab_expression *program = &t.step.primitive.expression;
        const ab_layout shape = SHAPE(AB_INT32, random_edge(65), random_edge(65));
        for (int input = 0; input < 2; input++) {
            fill_bits(&t.memory, trial_input(&t, input, restyle(shape, random_between(0, REPEATED)), 0, 0));
            emit_leaf(program, AB_OP_INPUT, AB_INT32, input);
        }
        const int sum = emit(program, AB_OP_ADD, AB_INT32, 0, round % 4 ? 1 : 0, 0);
        emit(program, AB_OP_CAST, AB_FLOAT32, sum, 0, 0);
        finish_program(&t, shape);
        trial_check(&t);
    }
}

// x^2 - y, where x lies transposed, y does so and is repeated too, and the rows are short or long.
static void crosswise_case(ab_dtype dtype, int round) {
    if (!ab_dtype_is_float(dtype))
        return;
    static const int64_t widths[] = {3, 37, 150, 700};
    trial t = trial_new(AB_ELEMENTWISE, dtype);
    ab_expression *program = &t.step.primitive.expression;
    ab_layout shape = SHAPE(dtype, 2, random_between(16, 40), widths[round]);
    ab_layout turned = reorder(shape, (const int[]){0, 2, 1}), repeated = turned;
    repeated.strides[0] = 0;
    int x = special_input(&t, 0, turned, 0, 1), y = special_input(&t, 1, repeated, 0, 1);
    int square = emit(program, AB_OP_POW, dtype, x, emit_constant(program, dtype, 2), 0);
    emit(program, AB_OP_SUB, dtype, square, y, 0);
    finish_program(&t, shape);
    trial_check(&t);
}

static void elementwise_transposed_inputs(void) {
    for_each_type(AB_ELEMENTWISE, 4, crosswise_case);
}

// A rotary embedding's a b + c d, over so many elements that a GPU's threads take more each. c is a with its
// halves swapped, and b and d are shared by the heads.
static void large_case(ab_dtype dtype, int round) {
    trial t = trial_of_model(AB_ELEMENTWISE, dtype);
    ab_expression *program = &t.step.primitive.expression;
    const int64_t half = round ? 31 : 32;
    ab_layout shape = SHAPE(dtype, 1401, 13, 2, half), table = SHAPE(dtype, 1401, 1, 2, half);
    table.dims[1] = shape.dims[1];
    table.strides[1] = 0;
    int a = special_input(&t, 0, shape, 0, 1), b = special_input(&t, 1, table, 0, 1),
        d = special_input(&t, 3, table, 0, 1);
    t.step.inputs[2] = t.step.inputs[0];
    t.step.inputs[2].offset += (size_t)half * ab_dtype_size(dtype);
    t.step.inputs[2].layout.strides[2] = -half;
    int first = emit(program, AB_OP_MUL, dtype, a, b, 0), c = emit_leaf(program, AB_OP_INPUT, dtype, 2);
    emit(program, AB_OP_ADD, dtype, first, emit(program, AB_OP_MUL, dtype, c, d, 0), 0);
    finish_program(&t, shape);
    trial_check(&t);
}

static void elementwise_large_tensors(void) {
    if (backend != &ab_cuda_backend)
        case_decline();
    for (int round = 0; round < 4 && backend == &ab_cuda_backend; round++)
        large_case(all_dtypes[round % 3], round / 3);
}

// Builds a random program in which no step or comparison feeds on a value whose last bits are open.
typedef struct composer {
    ab_expression *program;
    bool inexact[AB_MAX_INSTRUCTIONS];
} composer;

static ab_dtype type_of(const composer *c, int value) {
    return c->program->instructions[value].dtype;
}

// Appends at most one instruction.
static int operand_of_type(composer *c, ab_dtype dtype, bool exact) {
    int value = (int)random_between(0, c->program->count - 1);
    if (c->inexact[value] && (exact || !ab_dtype_is_float(dtype)))
        return emit_constant(c->program, dtype, dtype == AB_BOOL ? 1 : (double)random_between(0, 12) / 4);
    if (type_of(c, value) == dtype)
        return value;
    int cast = emit(c->program, AB_OP_CAST, dtype, value, 0, 0);
    c->inexact[cast] = c->inexact[value];
    return cast;
}

// On floats, these turn on the sign of a zero, which the contract leaves open.
static bool is_touchy(ab_opcode opcode, ab_dtype dtype) {
    return ab_dtype_is_float(dtype) && (opcode == AB_OP_DIV || opcode == AB_OP_POW);
}

// Appends at most three instructions, of which the last uses the value before them.
static void compose_one(composer *c) {
    int last = c->program->count - 1;
    ab_dtype dtype = type_of(c, last);
    if (one_in(5)) {
        ab_dtype to = all_dtypes[random_between(0, c->inexact[last] ? 3 : DTYPE_COUNT - 1)];
        c->inexact[emit(c->program, AB_OP_CAST, to, last, 0, 0)] = c->inexact[last];
        return;
    }
    ab_opcode opcode;
    do {
        opcode = random_between(AB_OP_NEG, AB_OP_SELECT);
    } while (!applies_to(opcode, dtype) || is_touchy(opcode, dtype) ||
             (c->inexact[last] && !is_smooth(opcode) && opcode != AB_OP_SELECT));
    int other = ab_opcode_arity(opcode) > 1 ? operand_of_type(c, dtype, !is_smooth(opcode)) : 0;
    int result;
    if (opcode == AB_OP_SELECT)
        result = emit(c->program, opcode, dtype, operand_of_type(c, AB_BOOL, true), other, last);
    else
        result = emit(c->program, opcode, gives_bool(opcode) ? AB_BOOL : dtype, last, other, 0);
    bool rounds =
        between(opcode, AB_OP_SQRT, AB_OP_GELU_TANH) || (opcode == AB_OP_MUL && ab_dtype_is_float(dtype));
    c->inexact[result] = rounds || c->inexact[last] || c->inexact[other];
}

// With `uniform`, the inputs all have the trial's type.
static void compose(trial *t, ab_layout shape, bool uniform) {
    composer c = {.program = &t->step.primitive.expression};
    if (shape.rank > 0 && one_in(3))
        emit_leaf(c.program, AB_OP_INDEX, AB_INT64, random_between(0, shape.rank - 1));
    int inputs = (int)random_between(0, one_in(4) ? AB_MAX_INPUTS : 3);
    for (int input = 0; input < inputs; input++) {
        shape.dtype = uniform ? t->dtype : ANY_OF(all_dtypes);
        trial_input(t, input, restyle(shape, one_in(2) ? DENSE : random_between(0, STYLE_COUNT - 1)), -4, 4);
        emit_leaf(c.program, AB_OP_INPUT, shape.dtype, input);
    }
    if (c.program->count == 0)
        emit_constant(c.program, t->dtype, 1.25);
    int length = one_in(4) ? AB_MAX_INSTRUCTIONS : c.program->count + (int)random_between(0, 10);
    while (c.program->count + 3 <= length)
        compose_one(&c);
    finish_program(t, shape);
}

static void elementwise_random_programs(void) {
    int64_t elements = 0, compared = 0;
    for (int round = 0; round < 400; round++) {
        bool uniform = round % 2;
        trial t = trial_new(AB_ELEMENTWISE, all_dtypes[random_between(0, uniform ? 2 : DTYPE_COUNT - 1)]);
        ab_layout shape = random_shape(t.dtype, round % (AB_MAX_RANK + 1), 1200);
        compose(&t, shape, uniform);
        elements += ab_layout_elements(&shape);
        compared += trial_check(&t);
    }
    case_begin(AB_DTYPE_NONE, "the random programs");
    if (compared < elements * 3 / 4)
        case_fail("only %.0f%% of the results were checked", 100.0 * (double)compared / (double)elements);
    case_end();
}

// With so many elements, a GPU's thread has several of one row.
static void elementwise_large_random_programs(void) {
    for (int round = 0; round < 12; round++) {
        trial t = trial_new(AB_ELEMENTWISE, round % 2 ? AB_INT64 : ANY_OF(all_dtypes));
        int64_t length = random_between(2, round % 3 ? 40 : 2000);
        compose(&t, SHAPE(t.dtype, 2, 70000 / length, length), round % 2);
        trial_check(&t);
    }
}

// Each axis's position, as a digit of the result.
static void elementwise_positions(void) {
    for (int rank = 1; rank <= 6; rank++) {
        trial t = trial_new(AB_ELEMENTWISE, AB_INT64);
        ab_expression *program = &t.step.primitive.expression;
        int base = emit_constant(program, AB_INT64, 1000), number = base;
        for (int axis = 0; axis < rank; axis++) {
            int shifted = emit(program, AB_OP_MUL, AB_INT64, number, base, 0);
            number = emit(program, AB_OP_ADD, AB_INT64, shifted,
                          emit_leaf(program, AB_OP_INDEX, AB_INT64, axis), 0);
        }
        finish_program(&t, random_shape(AB_INT64, rank, 40000));
        trial_check(&t);
    }
}

// A vector body and a scalar tail must agree to the bit.
static void rows_case(ab_dtype dtype, int round) {
    static const ab_opcode opcodes[] = {AB_OP_EXP,     AB_OP_TANH, AB_OP_ERF,
                                        AB_OP_SIGMOID, AB_OP_GELU, AB_OP_GELU_TANH};
    if (!ab_dtype_is_float(dtype))
        return;
    trial t = trial_of_model(AB_ELEMENTWISE, dtype);
    ab_expression *program = &t.step.primitive.expression;
    ab_layout shape = SHAPE(dtype, 48, 37);
    int x = special_input(&t, 0, shape, 0, 1), y = emit(program, opcodes[round], dtype, x, 0, 0);
    emit(program, AB_OP_ADD, dtype, emit(program, AB_OP_MUL, dtype, x, y, 0), y, 0);
    finish_program(&t, shape);
    trial_check_rows(&t, 1);
}

static void elementwise_reproducible_rows(void) {
    for_each_type(AB_ELEMENTWISE, 6, rows_case);
}

const test elementwise_tests[] = {TEST(elementwise_opcodes),
                                  TEST(elementwise_casts),
                                  TEST(elementwise_half_types_round_only_when_told),
                                  TEST(elementwise_gelu_forms_are_told_apart),
                                  TEST(elementwise_broadcasts),
                                  TEST(elementwise_long_repetitions),
                                  TEST(elementwise_quantization),
                                  TEST(elementwise_integer_sums_to_floats),
                                  TEST(elementwise_transposed_inputs),
                                  TEST(elementwise_large_tensors),
                                  TEST(elementwise_positions),
                                  TEST(elementwise_random_programs),
                                  TEST(elementwise_large_random_programs),
                                  TEST(elementwise_reproducible_rows),
                                  {0}};
