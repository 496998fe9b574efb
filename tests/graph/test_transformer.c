// Attention in its many spellings, half precision, and a whole layer while allocations fail.
#include <float.h>
#include <math.h>

#include "base/alloc.h"
#include "harness.h"

enum {
    ADDED_MASK = 1 << 0,
    INFINITE_MASK = 1 << 1, // with the guard that turns NaN into 0
    REPLACING_MASK = 1 << 2,
    MILD_MASK = 1 << 3, // replaces scores by a number that still has weight
    SCALED_OPERANDS = 1 << 4,
    FOLDED_HEADS = 1 << 5,
    SHOWN_PROBABILITIES = 1 << 6,
    LOWEST_FILL = 1 << 7, // a replacing mask uses the type's lowest value, rather than -10000
    HALF_FILE = 1 << 8,
    POOLED = 1 << 9,
};

static ab_value *mask_scores(ab_builder *b, ab_value *scores, ab_value *keep, int variant) {
    ab_dtype dtype = scores->dtype;
    double lowest = dtype == AB_FLOAT16 ? -65504 : -FLT_MAX;
    if (variant & (ADDED_MASK | INFINITE_MASK)) {
        ab_value *fill = ab_build_scalar(b, dtype, variant & INFINITE_MASK ? -INFINITY : lowest);
        scores = add(b, scores,
                     ab_build_select(b, expand(b, keep, "B,1,S,S"), ab_build_scalar(b, dtype, 0), fill));
    }
    if (variant & (REPLACING_MASK | MILD_MASK))
        scores = ab_build_select(b, keep, scores,
                                 ab_build_scalar(b, dtype,
                                                 variant & MILD_MASK     ? -3
                                                 : variant & LOWEST_FILL ? lowest
                                                                         : -1e4));
    return scores;
}

static ab_value *attend(ab_builder *b, ab_value *x, ab_value *keep, int variant) {
    ab_value *qkv[3];
    for (int i = 0; i < 3; i++) {
        qkv[i] = linear(b, x, "8");
        if (variant & SCALED_OPERANDS && i < 2)
            qkv[i] = with_number(b, AB_OP_MUL, qkv[i], sqrt(0.5));
        qkv[i] = transpose(b, reshape(b, qkv[i], "B,S,2,4"), "0213");
        qkv[i] = variant & FOLDED_HEADS ? reshape(b, qkv[i], "B*2,S,4") : qkv[i];
    }
    ab_value *scores = matmul(b, qkv[0], transpose(b, qkv[1], variant & FOLDED_HEADS ? "021" : "0132"));
    scores = variant & SCALED_OPERANDS ? scores : with_number(b, AB_OP_DIV, scores, 2);
    ab_value *masked = mask_scores(b, reshape(b, scores, "B,2,S,S"), keep, variant);
    ab_value *p = softmax(b, variant & FOLDED_HEADS ? reshape(b, masked, "B*2,S,S") : masked);
    if (variant & INFINITE_MASK)
        p = ab_build_select(b, ab_build_unary(b, AB_OP_IS_NAN, p), ab_build_scalar(b, x->dtype, 0), p);
    if (variant & SHOWN_PROBABILITIES)
        output(b, p);
    return reshape(b, transpose(b, reshape(b, matmul(b, p, qkv[2]), "B,2,S,4"), "0213"), "B,S,8");
}

// A masked mean whose divisor is clamped, and a sum of squares that is past float16's range.
static ab_value *pool(ab_builder *b, ab_value *x, ab_value *mask) {
    ab_value *share = reshape(b, ab_build_cast(b, mask, x->dtype), "B,1,S");
    ab_value *count = with_number(b, AB_OP_MAX, reduce(b, AB_SUM, share, false), 1e-9);
    ab_value *mean =
        ab_build_binary(b, AB_OP_DIV, reduce(b, AB_SUM, mul(b, transpose(b, x, "021"), share), false), count);
    ab_value *large = with_number(b, AB_OP_MUL, mean, 2000);
    ab_value *length = ab_build_unary(b, AB_OP_SQRT, reduce(b, AB_SUM, mul(b, large, large), true));
    return ab_build_binary(b, AB_OP_DIV, large, with_number(b, AB_OP_MAX, length, 1e-12));
}

// Two layers. The last row of a batch is masked out whole.
static void encoder(ab_builder *b, int variant) {
    ab_value *x = typed_input(b, variant & HALF_FILE ? AB_FLOAT16 : AB_FLOAT32, "B,S,8");
    ab_value *mask = typed_input(b, AB_INT64, "B,S");
    for (int layer = 0; layer < 2; layer++) {
        ab_value *keep = reshape(b, ab_build_cast(b, mask, AB_BOOL), "B,1,1,S");
        x = norm(b, add(b, linear(b, attend(b, x, keep, variant), "8"), x));
    }
    output(b, variant & POOLED ? pool(b, x, mask) : x);
}

#define LAYER "matmul attention matmul norm"
#define MASKED_LAYERS "matmul elementwise attention matmul norm " LAYER

static void attention_fuses_in_every_spelling(void **state) {
    (void)state;
    const struct {
        int variant;
        const char *steps;
    } masks[] = {{0, LAYER " " LAYER},
                 {ADDED_MASK, MASKED_LAYERS},
                 {INFINITE_MASK, MASKED_LAYERS},
                 {REPLACING_MASK, "elementwise " LAYER " " LAYER},
                 {MILD_MASK, "elementwise " LAYER " " LAYER},
                 {ADDED_MASK | REPLACING_MASK, "elementwise " MASKED_LAYERS},
                 {ADDED_MASK | REPLACING_MASK | LOWEST_FILL, "elementwise " MASKED_LAYERS}};
    const int forms[] = {0, SCALED_OPERANDS, FOLDED_HEADS, SCALED_OPERANDS | FOLDED_HEADS};
    for (size_t mask = 0; mask < AB_COUNT_OF(masks); mask++)
        for (size_t form = 0; form < AB_COUNT_OF(forms); form++)
            assert_steps(encoder, masks[mask].variant | forms[form], masks[mask].steps);
}

static void probabilities_that_are_an_output_do_not_fuse(void **state) {
    (void)state;
    assert_null(strstr(optimised_steps(encoder, SHOWN_PROBABILITIES, &float32_target, 2e-6), "attention"));
}

static void optimise_and_run(int variant, const ab_compile_target *target, outcome *result) {
    ab_builder b;
    draft_begin(&b);
    encoder(&b, variant);
    assert_ok(ab_graph_optimize(b.graph, target));
    assert_ok(run_graph(b.graph, 2, 7, result));
    draft_end(&b);
}

static void a_padding_mask_has_one_row_for_each_request(void **state) {
    (void)state;
    outcome result;
    optimise_and_run(ADDED_MASK, &float32_target, &result);
    assert_int_equal(ab_layout_elements(&result.schedule.steps.items[1].output.layout), 2 * 7);
    outcome_deinit(&result);
}

static void assert_heavy_steps_in(ab_dtype dtype, int variant, const ab_compile_target *target) {
    outcome result;
    optimise_and_run(variant, target, &result);
    assert_true(count_steps(&result, AB_MATMUL) > 0);
    for (size_t i = 0; i < result.schedule.steps.count; i++) {
        const ab_step *step = &result.schedule.steps.items[i];
        ab_primitive_kind kind = step->primitive.kind;
        if (kind == AB_MATMUL || kind == AB_ATTENTION || kind == AB_NORM)
            assert_int_equal(step->output.layout.dtype, dtype);
    }
    outcome_deinit(&result);
}

static void narrowing_keeps_masks_clamps_and_sums(void **state) {
    (void)state;
    const int variants[] = {ADDED_MASK | POOLED, INFINITE_MASK, REPLACING_MASK,
                            ADDED_MASK | SHOWN_PROBABILITIES, INFINITE_MASK | SHOWN_PROBABILITIES | POOLED};
    const struct {
        ab_dtype dtype;
        double tolerance; // ten times the type's rounding error
    } halves[] = {{AB_FLOAT16, 10 * 0x1p-11}, {AB_BFLOAT16, 10 * 0x1p-8}};
    for (size_t i = 0; i < AB_COUNT_OF(halves); i++) {
        const ab_compile_target target = {"half", half_target.supports, .dtype = halves[i].dtype};
        for (size_t j = 0; j < AB_COUNT_OF(variants); j++) {
            optimised_steps(encoder, variants[j], &target, halves[i].tolerance);
            assert_heavy_steps_in(halves[i].dtype, variants[j], &target);
        }
        assert_string_equal(optimised_steps(encoder, ADDED_MASK, &target, halves[i].tolerance),
                            "elementwise " MASKED_LAYERS " elementwise");
    }
}

// Scores that are past the half type's range, straight into a product.
static void masked_logits(ab_builder *b, int variant) {
    (void)variant;
    ab_value *keep = ab_build_cast(b, typed_input(b, AB_INT64, "B,8"), AB_BOOL);
    ab_value *logits = ab_build_select(b, keep, input(b, "B,8"), ab_build_scalar(b, AB_FLOAT32, -FLT_MAX));
    output(b, matmul(b, logits, with_number(b, AB_OP_MUL, weights(b, "8,4"), 0)));
}

static void huge_constants_saturate(void **state) {
    (void)state;
    const ab_compile_target target = {"half", half_target.supports, .dtype = AB_FLOAT16};
    assert_string_equal(optimised_steps(masked_logits, 0, &target, 0), "elementwise matmul elementwise");
}

// Positions times frequencies, as rotary embeddings write it: float16 would lose most of a radian.
static void rotary_angles(ab_builder *b, int variant) {
    (void)variant;
    ab_value *positions = with_number(b, AB_OP_MUL, input(b, "B,1,S"), 2000);
    output(b, ab_build_unary(b, AB_OP_COS, matmul(b, weights(b, "1,8,1"), positions)));
}

static void an_outer_product_is_not_narrowed(void **state) {
    (void)state;
    const ab_compile_target target = {"half", half_target.supports, .dtype = AB_FLOAT16};
    assert_string_equal(optimised_steps(rotary_angles, 0, &target, 2e-6), "elementwise elementwise");
}

static void half_files_run_in_the_targets_type(void **state) {
    (void)state;
    const int variant = HALF_FILE | INFINITE_MASK;
    const double tolerance = 10 * 0x1p-11;
    const ab_compile_target widening = {"half", half_target.supports, .dtype = AB_FLOAT32};
    assert_string_equal(optimised_steps(encoder, variant, &half_target, tolerance), MASKED_LAYERS);
    assert_heavy_steps_in(AB_FLOAT16, variant, &half_target);
    for (int i = 0; i < 2; i++) {
        const ab_compile_target *target = i ? &widening : &float32_target;
        assert_string_equal(optimised_steps(encoder, variant, target, tolerance),
                            "elementwise " MASKED_LAYERS " elementwise");
        assert_heavy_steps_in(AB_FLOAT32, variant, target);
    }
}

static void a_target_without_half_types_ignores_the_wish(void **state) {
    (void)state;
    const ab_compile_target target = {"float32", float32_target.supports, .dtype = AB_FLOAT16};
    assert_string_equal(optimised_steps(encoder, ADDED_MASK, &target, 2e-6), MASKED_LAYERS);
}

// Leaks show under the sanitizers.
static void any_allocation_may_fail(void **state) {
    (void)state;
    const ab_compile_target target = {"half", half_target.supports, .dtype = AB_FLOAT16};
    for (long nth = 1;; nth++) {
        ab_builder b;
        outcome result = {0};
        draft_begin(&b);
        encoder(&b, ADDED_MASK | FOLDED_HEADS | POOLED);
        ab_fault_arm(nth, nth % 2);
        ab_status status = ab_graph_optimize(b.graph, &target);
        if (status == AB_OK)
            status = run_graph(b.graph, 2, 3, &result);
        bool fired = ab_fault_fired();
        ab_fault_arm(0, false);
        outcome_deinit(&result);
        draft_end(&b);
        require(status == (fired ? AB_OUT_OF_MEMORY : AB_OK), "allocation %ld: %s", nth, ab_error_message());
        if (!fired)
            break;
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(attention_fuses_in_every_spelling),
        cmocka_unit_test(probabilities_that_are_an_output_do_not_fuse),
        cmocka_unit_test(a_padding_mask_has_one_row_for_each_request),
        cmocka_unit_test(narrowing_keeps_masks_clamps_and_sums),
        cmocka_unit_test(huge_constants_saturate),
        cmocka_unit_test(an_outer_product_is_not_narrowed),
        cmocka_unit_test(half_files_run_in_the_targets_type),
        cmocka_unit_test(a_target_without_half_types_ignores_the_wish),
        cmocka_unit_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
