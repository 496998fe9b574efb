#include "judge.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/checked.h"
#include "random.h"
#include "reference.h"
#include "suite.h"

enum { AFFORDABLE_TERMS = 3 << 20, FEWEST_SAMPLED_ROWS = 12, FEWEST_FOR_L2 = 64, WATCHED_FLAGS = 4096 };

// Each element's slack bounds its worst case. All of them together may use only this much of it.
static const double typical_share_of_slack = 0.5;

static const struct {
    reference *by_row;
    element_reference *by_element;
} references[AB_PRIMITIVE_KIND_COUNT] = {
    [AB_COPY] = {NULL, reference_copy},
    [AB_ELEMENTWISE] = {NULL, reference_elementwise},
    [AB_MATMUL] = {reference_matmul, NULL},
    [AB_CONV] = {reference_conv, NULL},
    [AB_POOL] = {reference_pool, NULL},
    [AB_ATTENTION] = {reference_attention, NULL},
    [AB_NORM] = {reference_norm, NULL},
    [AB_SOFTMAX] = {reference_softmax, NULL},
    [AB_REDUCE] = {NULL, reference_reduce},
    [AB_GATHER] = {NULL, reference_gather},
    [AB_SCATTER] = {NULL, reference_scatter},
    [AB_SORT] = {reference_sort, NULL},
    [AB_SCAN] = {reference_scan, NULL},
    [AB_INTEGER_MATMUL] = {reference_integer_matmul, NULL},
    [AB_INTEGER_CONV] = {reference_integer_conv, NULL},
    [AB_WEIGHT_ONLY_MATMUL] = {reference_weight_only, NULL},
    [AB_RECURRENT] = {reference_recurrent, NULL},
    [AB_SUPPRESS] = {reference_suppress, NULL},
    [AB_DETERMINANT] = {reference_determinant, NULL},
    [AB_TREES] = {reference_trees, NULL},
};

typedef struct hearing {
    problem given;
    const image *after;
    bool bitwise;
    int64_t compared, wrong, first_wrong;
    char first[128];
    double error, value, rounding, slack; // sums of squares
    uint32_t flags[WATCHED_FLAGS];
} hearing;

static bool note_wrong(hearing *h, int64_t index) {
    if (h->wrong++ == 0)
        h->first_wrong = index;
    return h->wrong == 1;
}

static void compare_real(hearing *h, int64_t index, double got, wanted want) {
    ab_dtype dtype = h->given.step->output.layout.dtype;
    double nearest = round_to(dtype, want.real);
    bool right = isnan(want.real) ? isnan(got)
                                  : got == nearest || (got >= round_to(dtype, want.real - want.slack) &&
                                                       got <= round_to(dtype, want.real + want.slack));
    if (!right && note_wrong(h, index))
        snprintf(h->first, sizeof h->first, "got %.9g, want %.9g +-%.1e", got, want.real, want.slack);
    if (!isfinite(got) || !isfinite(nearest) || fabs(nearest) > 1e30) // these would drown the rest
        return;
    h->error += (got - want.real) * (got - want.real);
    h->value += want.real * want.real;
    h->rounding += (nearest - want.real) * (nearest - want.real);
    h->slack += want.slack * want.slack;
}

static void compare_bits(hearing *h, int64_t index, const void *element, wanted want) {
    ab_dtype dtype = h->given.step->output.layout.dtype;
    uint64_t got = element_bits(dtype, element), bits = element_bits(dtype, &want.integer);
    if (got != bits && note_wrong(h, index))
        snprintf(h->first, sizeof h->first, "got 0x%" PRIx64 ", want 0x%" PRIx64, got, bits);
}

static void expect_fault(hearing *h, int64_t index) {
    const ab_step *step = h->given.step;
    int64_t at[AB_MAX_RANK];
    position_of(&step->output.layout, index, at);
    int64_t row = step->fault.row_axis < 0 ? 0 : at[step->fault.row_axis];
    require(row < WATCHED_FLAGS, "too many rows");
    h->flags[row] = step->fault.tag;
}

static void compare_row(hearing *h, int64_t row, wanted *wants) {
    const ab_step *step = h->given.step;
    int64_t length = row_length(&step->output.layout);
    if (references[step->primitive.kind].by_row)
        references[step->primitive.kind].by_row(&h->given, row, wants);
    for (int64_t i = 0, index = row * length; i < length; i++, index++) {
        element_reference *by_element = references[step->primitive.kind].by_element;
        wanted want = by_element ? by_element(&h->given, index) : wants[i];
        if (isinf(want.slack))
            continue;
        h->compared++;
        if (want.faulted)
            expect_fault(h, index);
        const void *element = element_at(h->after, &step->output, index);
        if (h->bitwise)
            compare_bits(h, index, element, want);
        else
            compare_real(h, index, ab_element_load(step->output.layout.dtype, element), want);
    }
}

// The outputs that are sampled are dense.
static void glance_at_row(hearing *h, int64_t row) {
    const ab_operand *output = &h->given.step->output;
    int64_t length = row_length(&output->layout);
    size_t size = ab_dtype_size(output->layout.dtype);
    const uint8_t *element = element_at(h->after, output, row * length);
    for (int64_t i = 0; i < length; i++, element += size)
        if (!isfinite(ab_element_load(output->layout.dtype, element)) && note_wrong(h, row * length + i))
            snprintf(h->first, sizeof h->first, "not finite, or never written");
}

static int64_t terms_per_row(const ab_step *step) {
    const ab_layout *second = &step->inputs[1].layout;
    switch (step->primitive.kind) {
    case AB_MATMUL: return second->dims[second->rank - 2] * row_length(second);
    case AB_CONV: return ab_layout_elements(second);
    case AB_ATTENTION: // a mask or a spare token can make a row NaN, and only the reference knows which
        if (ab_operand_present(&step->inputs[AB_ATTENTION_QUERY_OFFSETS]))
            return 0;
        if (step->primitive.attention.guard != AB_GUARD_NONE ||
            !(ab_operand_present(&step->inputs[AB_ATTENTION_MASK]) ||
              ab_operand_present(&step->inputs[AB_ATTENTION_KEEP])))
            return 4 * second->dims[1] * second->dims[3];
        return 0;
    default: return 0;
    }
}

static void compare_rows(hearing *h) {
    const ab_layout *output = &h->given.step->output.layout;
    int64_t rows = row_count(output), terms = terms_per_row(h->given.step);
    int64_t affordable = terms ? ab_max(AFFORDABLE_TERMS / terms, FEWEST_SAMPLED_ROWS) : rows;
    int64_t band = ab_ceil_div(rows, affordable), sampled = 0;
    wanted *wants = allocate(row_length(output), sizeof *wants);
    for (int64_t row = 0; row < rows; row++) {
        if (row % band == 0)
            sampled = row + random_between(0, band - 1);
        if (row == sampled || row == 0 || row == rows - 1)
            compare_row(h, row, wants);
        else
            glance_at_row(h, row);
    }
    free(wants);
}

// An elementwise program's results span all magnitudes, so their L2 error is just that of the largest.
static bool has_typical_error(const hearing *h) {
    return h->compared >= FEWEST_FOR_L2 && h->given.step->primitive.kind != AB_ELEMENTWISE;
}

static verdict conclude(const hearing *h) {
    verdict result = {.compared = h->compared};
    const ab_layout *output = &h->given.step->output.layout;
    double norm = sqrt(h->value) + DBL_MIN, error = sqrt(h->error) / norm;
    double limit = (1.1 * sqrt(h->rounding) + typical_share_of_slack * sqrt(h->slack)) / norm;
    const uint32_t *flags = (const void *)h->after->bytes[AB_SLOT_FAULTS];
    int row = 0;
    while (row < WATCHED_FLAGS && flags[row] == h->flags[row])
        row++;
    if (h->wrong) {
        int64_t at[AB_MAX_RANK];
        position_of(output, h->first_wrong, at);
        snprintf(result.complaint, sizeof result.complaint,
                 "%" PRId64 "/%" PRId64 " wrong, L2 %.1e, first at %.80s: %s", h->wrong, h->compared, error,
                 ab_shape_text(output->rank, at).text, h->first);
    } else if (has_typical_error(h) && error > limit) {
        snprintf(result.complaint, sizeof result.complaint, "L2 error %.2e is over %.2e", error, limit);
    } else if (row < WATCHED_FLAGS) {
        snprintf(result.complaint, sizeof result.complaint, "fault flag %d is %" PRIu32 ", want %" PRIu32,
                 row, flags[row], h->flags[row]);
    } else {
        result.accepted = true;
    }
    return result;
}

static void round_factors(const problem *given) {
    const ab_math_mode mode = ab_math_mode_of(&given->step->primitive);
    const ab_layout *a = &given->step->inputs[AB_MATMUL_A].layout,
                    *b = &given->step->inputs[AB_MATMUL_B].layout;
    const ab_step *step = given->step;
    const int factors = !ab_primitive_rounds_to_bfloat16(&step->primitive) ? 0
                        : step->primitive.kind == AB_ATTENTION             ? 3
                                                                           : 2;
    for (int input = 0; input < factors; input++)
        for (int64_t i = 0, count = ab_layout_elements(&step->inputs[input].layout); i < count; i++)
            given->reals[input][i] = round_to(AB_BFLOAT16, given->reals[input][i]);
    for (int64_t row = 0; mode == AB_MATH_MODE_FLOAT8 && row < a->dims[0]; row++)
        round_to_float8(given->reals[AB_MATMUL_A] + row * a->dims[1], a->dims[1], 1);
    for (int64_t column = 0; mode == AB_MATH_MODE_FLOAT8 && column < b->dims[1]; column++)
        round_to_float8(given->reals[AB_MATMUL_B] + column, b->dims[0], b->dims[1]);
}

verdict judge(const ab_step *step, bool tf32, const image *before, const image *after) {
    ab_primitive_kind kind = step->primitive.kind;
    hearing h = {.given = {.step = step, .memory = before, .tf32 = tf32}, .after = after};
    h.bitwise = kind == AB_COPY || kind == AB_GATHER || !ab_dtype_is_float(step->output.layout.dtype);
    for (int input = 0; input < AB_MAX_INPUTS; input++)
        if ((references[kind].by_row || kind == AB_REDUCE) && ab_operand_present(&step->inputs[input]))
            h.given.reals[input] = load_reals(before, &step->inputs[input]);
    round_factors(&h.given);
    compare_rows(&h);
    for (int input = 0; input < AB_MAX_INPUTS; input++)
        free(h.given.reals[input]);
    return conclude(&h);
}
