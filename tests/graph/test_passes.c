// Each pattern, and its near misses: the results must stay, and the launches must be the expected ones.
#include <math.h>

#include "harness.h"

static void repeats(ab_builder *b, int variant) {
    ab_value *x = input(b, "B,8");
    softmax(b, norm(b, x)); // dead
    ab_value *first = softmax(b, with_number(b, AB_OP_MUL, x, 3));
    output(b, add(b, first, softmax(b, with_number(b, AB_OP_MUL, x, variant ? 4 : 3))));
}

static void dead_and_repeated_nodes_go(void **state) {
    (void)state;
    assert_steps(repeats, 0, "elementwise softmax elementwise");
    assert_steps(repeats, 1, "elementwise softmax elementwise softmax elementwise");
}

static void derived_weights(ab_builder *b, int large) {
    const char *shape = large ? "200,200" : "8,8";
    ab_value *scaled = softmax(b, with_number(b, AB_OP_MUL, weights(b, shape), 2));
    output(b, matmul(b, input(b, large ? "B,200" : "B,8"), transpose(b, scaled, "10")));
}

static void outer_product(ab_builder *b, int variant) {
    (void)variant;
    output(b, matmul(b, input(b, "B,300"), mul(b, weights(b, "300,1"), weights(b, "300"))));
}

static void constants_fold_unless_they_grow(void **state) {
    (void)state;
    assert_steps(derived_weights, 0, "matmul");
    assert_steps(derived_weights, 1, "matmul");
    assert_steps(outer_product, 0, "elementwise matmul");
}

static void view_runs(ab_builder *b, int variant) {
    ab_value *x = transpose(b, input(b, "B,S,4,6"), "0213");
    if (variant == 0) // joins batch and heads, and parts them again
        x = transpose(b, reshape(b, transpose(b, reshape(b, x, "B*4,S,6"), "021"), "B,4,6,S"), "0312");
    else if (variant == 1) // 4 by 6 as 6 by 4 has no common factors to follow
        x = transpose(b, reshape(b, transpose(b, x, "0231"), "B,S,4,6"), "0132");
    else
        x = reshape(b, transpose(b, reshape(b, x, "1,B,2,2,S,1,6"), "5142306"), "B*S,24");
    output(b, softmax(b, x));
}

static void runs_of_views_collapse(void **state) {
    (void)state;
    assert_steps(view_runs, 0, "softmax");
    assert_steps(view_runs, 1, "copy copy softmax");
    assert_steps(view_runs, 2, "softmax");
}

static ab_value *relu(ab_builder *b, ab_value *x) {
    return ab_build_unary(b, AB_OP_RELU, x);
}

static ab_value *batch_norm(ab_builder *b, ab_value *x) {
    ab_value *scaled = mul(b, x, weights(b, "4,1,1"));
    return add(b, scaled, weights(b, "4,1,1"));
}

static void conv_net(ab_builder *b, int variant) {
    ab_value *stem =
        relu(b, batch_norm(b, conv(b, input(b, variant == 2 ? "1,3,S,6" : "B,3,S,6"), "4,3,3,3")));
    ab_value *branch = batch_norm(b, conv(b, stem, "4,4,3,3"));
    if (variant == 1)
        branch = conv(b, ab_build_concat(b, (ab_value *[]){stem, relu(b, branch)}, 2, 1), "4,8,3,3");
    output(b, reduce(b, AB_MEAN, relu(b, add(b, branch, stem)), false));
}

static void convolutions_stay_channels_last(void **state) {
    (void)state;
    assert_steps(conv_net, 0, "conv conv reduce");
    assert_steps(conv_net, 1, "conv conv copy copy conv reduce");
    assert_steps(conv_net, 2, "conv conv reduce");
}

enum { LAYER, RMS, BY_RECIPROCAL, OTHER_MEAN, CUBED, WIDE_SCALE };

static void spelled_norm(ab_builder *b, int variant) {
    ab_value *residual = input(b, "B,S,8"), *x = add(b, residual, input(b, "B,S,8"));
    if (variant != RMS)
        x = ab_build_binary(b, AB_OP_SUB, x, reduce(b, AB_MEAN, variant == OTHER_MEAN ? residual : x, true));
    ab_value *square = variant == RMS ? mul(b, x, x) : with_number(b, AB_OP_POW, x, variant == CUBED ? 4 : 2);
    ab_value *root =
        ab_build_unary(b, AB_OP_SQRT, with_number(b, AB_OP_ADD, reduce(b, AB_MEAN, square, true), 0.1));
    x = variant == BY_RECIPROCAL
            ? mul(b, ab_build_binary(b, AB_OP_DIV, ab_build_scalar(b, AB_FLOAT32, 1), root), x)
            : ab_build_binary(b, AB_OP_DIV, x, root);
    x = mul(b, x, variant == WIDE_SCALE ? input(b, "S,8") : weights(b, "8"));
    output(b, add(b, x, weights(b, "1,1,8")));
}

static void norms_are_recognised(void **state) {
    (void)state;
    assert_steps(spelled_norm, LAYER, "norm");
    assert_steps(spelled_norm, RMS, "norm");
    assert_steps(spelled_norm, BY_RECIPROCAL, "norm");
    assert_steps(spelled_norm, OTHER_MEAN, "reduce elementwise norm");
    assert_steps(spelled_norm, WIDE_SCALE, "norm elementwise");
    assert_null(strstr(optimised_steps(spelled_norm, CUBED, &float32_target, 2e-6), "norm"));
}

static void widened_sum(ab_builder *b, int result_is_half) {
    ab_value *wide = ab_build_cast(b, typed_input(b, AB_FLOAT16, "B,S,8"), AB_FLOAT32);
    ab_value *sum = reduce(b, AB_SUM, transpose(b, wide, "021"), true);
    output(b, ab_build_cast(b, sum, result_is_half ? AB_FLOAT16 : AB_BFLOAT16));
}

static void casts_around_a_half_sum_go(void **state) {
    (void)state;
    assert_string_equal(optimised_steps(widened_sum, true, &half_target, 0x1p-11), "reduce");
    assert_string_equal(optimised_steps(widened_sum, false, &half_target, 0x1p-8),
                        "elementwise reduce elementwise");
}

enum { ERF_LAST, ERF_FIRST, TANH_CUBE, TANH_NESTED, SILU, ERF_OFF, TANH_OFF, HALF_OFF };

static ab_value *gelu_gate(ab_builder *b, ab_value *x, int variant) {
    if (variant == TANH_NESTED) {
        ab_value *inner = with_number(b, AB_OP_ADD, mul(b, with_number(b, AB_OP_MUL, x, 0.044715), x), 1);
        return ab_build_unary(b, AB_OP_TANH, mul(b, with_number(b, AB_OP_MUL, x, 0.7978845608), inner));
    }
    if (variant != TANH_CUBE && variant != TANH_OFF)
        return ab_build_unary(b, AB_OP_ERF,
                              with_number(b, AB_OP_DIV, x, variant == ERF_OFF ? 1.414 : sqrt(2)));
    ab_value *cube =
        with_number(b, AB_OP_MUL, with_number(b, AB_OP_POW, x, 3), variant == TANH_OFF ? 0.045 : 0.044715);
    return ab_build_unary(b, AB_OP_TANH, with_number(b, AB_OP_MUL, add(b, x, cube), 0.7978845608));
}

static void spelled_activation(ab_builder *b, int variant) {
    ab_value *x = linear(b, input(b, "B,S,32"), "16");
    ab_value *gate = with_number(b, AB_OP_ADD, gelu_gate(b, x, variant), 1);
    if (variant == SILU)
        output(b, mul(b, ab_build_unary(b, AB_OP_SIGMOID, x), x));
    else if (variant == ERF_LAST || variant == HALF_OFF)
        output(b, with_number(b, AB_OP_MUL, mul(b, x, gate), variant == HALF_OFF ? 0.6 : 0.5));
    else
        output(b, mul(b, with_number(b, AB_OP_MUL, x, 0.5), gate));
}

static void activations_are_recognised(void **state) {
    (void)state;
    for (int variant = ERF_LAST; variant <= HALF_OFF; variant++)
        assert_steps(spelled_activation, variant, variant <= SILU ? "matmul" : "matmul elementwise");
}

enum { SCALED, ADDEND, THROUGH_RESHAPE, SHARED, AFTER_ACTIVATION, SCALE_AFTER_RESIDUAL, SUBTRACTED_FROM };

static void epilogue(ab_builder *b, int variant) {
    ab_value *x = input(b, "B,S,8"),
             *y = linear(b, variant == THROUGH_RESHAPE ? reshape(b, x, "B*S,8") : x, "8");
    switch (variant) {
    case SCALED:
        y = ab_build_binary(b, AB_OP_SUB, mul(b, with_number(b, AB_OP_DIV, y, 3), weights(b, "8")),
                            weights(b, "1"));
        break;
    case ADDEND: y = add(b, x, y); break;
    case THROUGH_RESHAPE: y = add(b, reshape(b, y, "B,S,8"), x); break;
    case SHARED: output(b, y); break;
    case AFTER_ACTIVATION: y = add(b, relu(b, y), x); break;
    case SCALE_AFTER_RESIDUAL: y = with_number(b, AB_OP_MUL, add(b, y, x), 2); break;
    default: y = ab_build_binary(b, AB_OP_SUB, weights(b, "8"), y); break;
    }
    output(b, relu(b, y));
}

static void matmuls_take_their_epilogues(void **state) {
    (void)state;
    for (int variant = SCALED; variant <= SUBTRACTED_FROM; variant++)
        assert_steps(epilogue, variant, variant <= THROUGH_RESHAPE ? "matmul" : "matmul elementwise");
}

static void siblings(ab_builder *b, int variant) {
    ab_value *x = input(b, "B,S,100");
    ab_value *first = matmul(b, x, transpose(b, weights(b, "200,100"), "10"));
    ab_value *second =
        variant == 2 ? matmul(b, x, transpose(b, weights(b, "200,100"), "10")) : linear(b, x, "200");
    output(b, mul(b, first, variant == 1 ? relu(b, second) : second));
}

static void siblings_share_one_matmul(void **state) {
    (void)state;
    assert_steps(siblings, 0, "matmul elementwise");
    assert_steps(siblings, 1, "matmul matmul"); // the activation keeps them apart, and one gates the other
    assert_steps(siblings, 2, "matmul elementwise");
}

enum { FORK, SMALL_PRODUCER, POSITIONS, LONG_CHAIN, MANY_INPUTS, TRANSPOSED };

static void programs(ab_builder *b, int variant) {
    ab_value *x = input(b, "B,S,4"), *y = ab_build_unary(b, AB_OP_EXP, x);
    if (variant == FORK)
        y = add(b, ab_build_unary(b, AB_OP_SIN, y), with_number(b, AB_OP_MUL, y, 2));
    if (variant == SMALL_PRODUCER)
        y = mul(b, y, ab_build_unary(b, AB_OP_TANH, input(b, "B,1,1")));
    if (variant == POSITIONS)
        y = mul(b, y,
                reshape(b, ab_build_cast(b, ab_build_positions(b, size_of(b, "S")), AB_FLOAT32), "S,1"));
    for (int i = 0; variant == LONG_CHAIN && i < 40; i++)
        y = ab_build_unary(b, AB_OP_SIN, y);
    for (int i = 0; variant == MANY_INPUTS && i < 10; i++)
        y = add(b, y, weights(b, "4"));
    output(b, variant == TRANSPOSED ? relu(b, transpose(b, y, "021")) : y);
}

static void elementwise_nodes_join(void **state) {
    (void)state;
    assert_steps(programs, FORK, "elementwise");
    assert_steps(programs, SMALL_PRODUCER, "elementwise elementwise");
    assert_steps(programs, POSITIONS, "elementwise");
    assert_steps(programs, LONG_CHAIN, "elementwise elementwise");
    assert_steps(programs, MANY_INPUTS, "elementwise elementwise");
    assert_steps(programs, TRANSPOSED, "elementwise");
}

enum { IN_ORDER, STRIDED, FLATTENED, UNPROVEN, COLUMN_MAJOR, FROM_THE_END };

static void ranged_lookup(ab_builder *b, int variant) {
    ab_value *x = input(b, "B,S,4"), *table = transpose(b, x, "102");
    ab_value *columns = ab_build_positions(b, size_of(b, "S")), *indices = columns;
    ab_value *rows = reshape(b, ab_build_positions(b, size_of(b, "B")), "B,1");
    if (variant == STRIDED) {
        table = reshape(b, input(b, "S,12"), "S*3,4");
        indices = with_number(b, AB_OP_ADD, with_number(b, AB_OP_MUL, columns, 3), 2);
    } else if (variant == FLATTENED || variant == COLUMN_MAJOR) {
        ab_sym stride = size_of(b, variant == FLATTENED ? "S" : "B");
        ab_value *factor = ab_build_sizes(b, AB_INT64, &(ab_shape){0}, &stride);
        table = reshape(b, x, "B*S,4");
        indices = variant == FLATTENED ? add(b, mul(b, rows, factor), columns)
                                       : add(b, rows, mul(b, columns, factor));
    } else if (variant == UNPROVEN) {
        table = weights(b, "9,4");
    } else if (variant == FROM_THE_END) {
        indices = with_number(b, AB_OP_SUB, columns, 1);
    }
    output(b, softmax(b, lookup(b, table, indices)));
}

static void indices_that_are_ranges_become_views(void **state) {
    (void)state;
    assert_steps(ranged_lookup, IN_ORDER, "copy softmax");
    assert_steps(ranged_lookup, STRIDED, "copy softmax");
    assert_steps(ranged_lookup, FLATTENED, "softmax");
    for (int variant = UNPROVEN; variant <= FROM_THE_END; variant++)
        assert_non_null(strstr(optimised_steps(ranged_lookup, variant, &float32_target, 2e-6), "gather"));
}

// Both branches repeat work that is also done after them.
static void branches(ab_builder *b, int variant) {
    (void)variant;
    ab_value *x = input(b, "B,8"), *product = linear(b, x, "8");
    ab_region *regions = ab_build_alloc(b, 2, sizeof *regions);
    ab_value **results = ab_build_alloc(b, 2, sizeof(ab_value *));
    require(regions && results, "out of memory");
    for (int i = 0; i < 2; i++) {
        regions[i] = (ab_region){.results = &results[i], .result_count = 1};
        ab_list_init(b->before = &regions[i].nodes);
        results[i] = i ? softmax(b, x) : add(b, relu(b, product), softmax(b, x));
    }
    b->before = &b->graph->body.nodes;
    ab_syms *syms = b->graph->syms;
    ab_sym several = ab_sym_min(syms, ab_sym_div(syms, size_of(b, "B"), size_of(b, "2")), AB_SYM_ONE);
    ab_value *chosen = ab_build_if(b, several, regions, NULL);
    output(b, mul(b, chosen, softmax(b, x)));
}

static void branches_keep_their_values_to_themselves(void **state) {
    (void)state;
    assert_steps(branches, 0, "softmax matmul elementwise softmax elementwise");
}

static bool takes_no_epilogue(const ab_primitive *primitive, ab_dtype dtype, const int64_t *widths) {
    return float32_target.supports(primitive, dtype, widths) &&
           (primitive->kind != AB_MATMUL || primitive->matmul.epilogue.activation == AB_ACTIVATION_NONE);
}

static void the_target_chooses_its_fusions(void **state) {
    (void)state;
    const ab_compile_target target = {"choosy", takes_no_epilogue, .dtype = AB_DTYPE_NONE};
    assert_string_equal(optimised_steps(epilogue, ADDEND, &target, 2e-6), "matmul elementwise");
}

static void a_missing_primitive_is_named(void **state) {
    (void)state;
    ab_builder b;
    draft_begin(&b);
    b.name = "projection";
    output(&b, linear(&b, typed_input(&b, AB_FLOAT64, "B,4"), "4"));
    assert_fails(ab_graph_optimize(b.graph, &float32_target), AB_UNSUPPORTED, "projection");
    assert_non_null(strstr(ab_error_message(), "matmul in float64"));
    draft_end(&b);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dead_and_repeated_nodes_go),
        cmocka_unit_test(constants_fold_unless_they_grow),
        cmocka_unit_test(runs_of_views_collapse),
        cmocka_unit_test(convolutions_stay_channels_last),
        cmocka_unit_test(norms_are_recognised),
        cmocka_unit_test(casts_around_a_half_sum_go),
        cmocka_unit_test(activations_are_recognised),
        cmocka_unit_test(matmuls_take_their_epilogues),
        cmocka_unit_test(siblings_share_one_matmul),
        cmocka_unit_test(elementwise_nodes_join),
        cmocka_unit_test(indices_that_are_ranges_become_views),
        cmocka_unit_test(branches_keep_their_values_to_themselves),
        cmocka_unit_test(the_target_chooses_its_fusions),
        cmocka_unit_test(a_missing_primitive_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
