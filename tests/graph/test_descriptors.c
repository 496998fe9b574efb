// The table of primitives is complete, and the passes that compare primitives see all of their parameters.
#include "graph/build/draft.h"
#include "graph/passes/common/passes.h"
#include "harness.h"

static void every_primitive_is_described(void **state) {
    (void)state;
    for (ab_primitive_kind kind = 0; kind < AB_PRIMITIVE_KIND_COUNT; kind++) {
        const ab_primitive_descriptor *descriptor = ab_primitive_describe(kind);
        require(descriptor->name && descriptor->output_axis && descriptor->mixes_rows &&
                    descriptor->inputs[0].name,
                "primitive %d lacks a name, an axis rule, a message or its inputs", (int)kind);
        for (int input = 1; input < AB_MAX_INPUTS; input++)
            require(!descriptor->inputs[input].name || descriptor->inputs[input - 1].name,
                    "input %d of %s is not described", input - 1, descriptor->name);
        // Only an elementwise program, which has a type of its own, can do without a first input.
        assert_in_range(descriptor->required_inputs, kind != AB_ELEMENTWISE, ab_primitive_max_inputs(kind));
        assert_true(descriptor->weights_rank == 0 || descriptor->required_inputs > AB_PACKED_INPUT);
        for (ab_primitive_kind other = 0; other < kind; other++)
            assert_string_not_equal(ab_primitive_name(other), descriptor->name);
    }
}

// Whether common-subexpression elimination merges two nodes that differ only in their primitives. The nodes
// are appended without inference, so that their parameters may be any bytes.
static bool are_merged(const ab_primitive *first, const ab_primitive *second) {
    ab_builder b;
    draft_begin(&b);
    ab_value *x = input(&b, "B,4");
    ab_node node = {
        .kind = AB_NODE_PRIMITIVE, .inputs = &x, .input_count = 1, .output = x, .primitive = *first};
    output(&b, ab_draft_append(&b, &node));
    node.primitive = *second;
    output(&b, ab_draft_append(&b, &node));
    assert_ok(ab_share_subexpressions(b.graph, &float32_target));
    bool merged = b.graph->outputs.items[0].value == b.graph->outputs.items[1].value;
    draft_end(&b);
    return merged;
}

// Changes each byte of the union in turn. It must keep the nodes apart if it is a parameter, and only then.
static void check_each_byte(const ab_primitive *primitive, size_t first, size_t size) {
    assert_true(are_merged(primitive, primitive));
    for (size_t byte = first; byte < sizeof *primitive; byte++) {
        ab_primitive changed = *primitive;
        ((unsigned char *)&changed)[byte] ^= 1;
        bool is_parameter = byte - first < size;
        require(are_merged(primitive, &changed) != is_parameter &&
                    ab_primitives_equal(primitive, &changed) != is_parameter,
                "byte %zu of %s's parameters is %s", byte - first, ab_primitive_name(primitive->kind),
                is_parameter ? "ignored" : "past their end, but compared");
    }
}

static void every_parameter_byte_keeps_nodes_apart(void **state) {
    (void)state;
#define SIZE_OF(kind, type, member) [kind] = sizeof(((ab_primitive *)NULL)->member),
    static const size_t sizes[AB_PRIMITIVE_KIND_COUNT] = {AB_PRIMITIVE_PARAMETERS(SIZE_OF)};
    for (ab_primitive_kind kind = 0; kind < AB_PRIMITIVE_KIND_COUNT; kind++)
        if (kind != AB_ELEMENTWISE)
            check_each_byte(&(ab_primitive){.kind = kind}, offsetof(ab_primitive, expression), sizes[kind]);
}

static void every_instruction_byte_keeps_nodes_apart(void **state) {
    (void)state;
    const ab_primitive longest = {.kind = AB_ELEMENTWISE, .expression.count = AB_MAX_INSTRUCTIONS};
    const ab_primitive shortest = {.kind = AB_ELEMENTWISE, .expression.count = 1};
    size_t first = offsetof(ab_primitive, expression.instructions);
    check_each_byte(&longest, first, sizeof longest.expression.instructions);
    check_each_byte(&shortest, first, sizeof(ab_instruction));
    assert_false(are_merged(&longest, &shortest));
}

static void different_kinds_stay_apart(void **state) {
    (void)state;
    for (ab_primitive_kind kind = 0; kind < AB_PRIMITIVE_KIND_COUNT; kind++)
        for (ab_primitive_kind other = 0; other < kind; other++)
            assert_false(are_merged(&(ab_primitive){.kind = kind}, &(ab_primitive){.kind = other}));
}

static size_t pack_everything(void *context, const ab_primitive *primitive, int position,
                              const ab_layout *layout) {
    (void)context, (void)primitive, (void)position, (void)layout;
    return AB_SLOT_ALIGNMENT;
}

// The number of packed copies that two convolutions make of the weights that they share.
static size_t packed_copies(const ab_primitive *first, const ab_primitive *second) {
    ab_builder b;
    draft_begin(&b);
    ab_value *inputs[] = {input(&b, "B,8,8,4"), weights(&b, "4,3,3,4")};
    output(&b, ab_build_primitive(&b, first, inputs, 2, NULL));
    output(&b, ab_build_primitive(&b, second, inputs, 2, NULL));
    ab_weights *packed = NULL;
    assert_ok(ab_weights_create(b.graph, &(ab_packer){.size = pack_everything}, &packed));
    size_t count = ab_weights_piece_count(packed);
    ab_weights_destroy(packed);
    draft_end(&b);
    return count;
}

static void packed_weights_are_shared_only_across_epilogues(void **state) {
    (void)state;
    const ab_primitive plain = {
        .kind = AB_CONV,
        .conv = {.window = {.size = {3, 3}, .stride = {1, 1}, .dilation = {1, 1}}, .groups = 1}};
    ab_primitive activated = plain, strict = plain, strided = plain;
    activated.conv.epilogue.activation = AB_ACTIVATION_RELU;
    strict.conv.math_mode = AB_MATH_MODE_STRICT;
    strided.conv.window.stride[1] = 2;
    assert_int_equal(packed_copies(&plain, &activated), 1);
    assert_int_equal(packed_copies(&plain, &strict), 2);
    assert_int_equal(packed_copies(&plain, &strided), 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_primitive_is_described),
        cmocka_unit_test(every_parameter_byte_keeps_nodes_apart),
        cmocka_unit_test(every_instruction_byte_keeps_nodes_apart),
        cmocka_unit_test(different_kinds_stay_apart),
        cmocka_unit_test(packed_weights_are_shared_only_across_epilogues),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
