#include "primitives/descriptor.h"

#include <assert.h>
#include <string.h>

#include "base/array.h"

// The size that each primitive's parameters had when the rules that read them were last checked. The structs
// have no padding, so any new parameter fails the assertion below. Before you update a size, check whether
// the parameter changes any of these for its primitive:
//   - its axis rule here (a causal flag, for one, makes the result depend on the query's position);
//   - its shape rule, in graph/build/;
//   - its rule in the padding proof, in graph/padding/;
//   - the passes that fuse into it, in graph/passes/;
//   - each back end's `supports`, which must refuse what its kernels ignore.
enum {
    CHECKED_AB_ELEMENTWISE = 8 + AB_MAX_INSTRUCTIONS * 16,
    CHECKED_AB_MATMUL = 24,
    CHECKED_AB_CONV = 64,
    CHECKED_AB_INTEGER_MATMUL = 44,
    CHECKED_AB_INTEGER_CONV = 88,
    CHECKED_AB_WEIGHT_ONLY_MATMUL = 24,
    CHECKED_AB_POOL = 44,
    CHECKED_AB_ATTENTION = 24,
    CHECKED_AB_PAGED_ATTENTION = 32,
    CHECKED_AB_NORM = 8,
    CHECKED_AB_SOFTMAX = 2,
    CHECKED_AB_REDUCE = 8,
    CHECKED_AB_GATHER = 2 * AB_MAX_RANK,
    CHECKED_AB_SCATTER = 2 * AB_MAX_RANK + 8,
    CHECKED_AB_SORT = 1,
    CHECKED_AB_SCAN = 3,
    CHECKED_AB_TREES = 12,
    CHECKED_AB_RECURRENT = 56,
};
#define ASSERT_CHECKED(kind, type, member)                                                                   \
    _Static_assert(sizeof(type) == CHECKED_##kind, #type " has changed: see the checklist above");
AB_PRIMITIVE_PARAMETERS(ASSERT_CHECKED)

_Static_assert((int)AB_MATMUL_B == AB_PACKED_INPUT && (int)AB_CONV_WEIGHTS == AB_PACKED_INPUT &&
                   (int)AB_RECURRENT_WEIGHTS == AB_PACKED_INPUT,
               "all primitives take their weights at the same position");

// Broadcasting aligns an input's last axis with the output's.
static int aligned(const ab_ranks *ranks, int input, int axis) {
    return axis + ranks->output - ranks->inputs[input];
}

static int keeps_all_axes(const ab_primitive *primitive, const ab_ranks *ranks, int input, int axis) {
    (void)primitive;
    return aligned(ranks, input, axis);
}

static int keeps_leading_axes(const ab_primitive *primitive, const ab_ranks *ranks, int input, int axis) {
    (void)primitive, (void)input;
    return axis < ranks->output ? axis : AB_AXIS_CONSUMED;
}

static int consumes_last_axis(const ab_primitive *primitive, const ab_ranks *ranks, int input, int axis) {
    (void)primitive;
    return axis == ranks->inputs[input] - 1 ? AB_AXIS_CONSUMED : aligned(ranks, input, axis);
}

static int consumes_all_axes(const ab_primitive *primitive, const ab_ranks *ranks, int input, int axis) {
    (void)primitive, (void)ranks, (void)input, (void)axis;
    return AB_AXIS_CONSUMED;
}

static int matmul_axis(const ab_primitive *primitive, const ab_ranks *ranks, int input, int axis) {
    (void)primitive;
    int rank = ranks->inputs[input];
    bool is_k = (input == AB_MATMUL_A && axis == rank - 1) || (input == AB_MATMUL_B && axis == rank - 2);
    return is_k ? AB_AXIS_CONSUMED : aligned(ranks, input, axis);
}

static int weight_only_axis(const ab_primitive *primitive, const ab_ranks *ranks, int input, int axis) {
    bool is_block = input >= AB_WEIGHT_ONLY_SCALES && axis == 0;
    return is_block ? AB_AXIS_CONSUMED : matmul_axis(primitive, ranks, input, axis);
}

static int conv_axis(const ab_primitive *primitive, const ab_ranks *ranks, int input, int axis) {
    (void)primitive;
    if (input >= AB_CONV_BIAS)
        return aligned(ranks, input, axis);
    return input == AB_CONV_X && axis == 0 ? 0 : AB_AXIS_CONSUMED;
}

static int pool_axis(const ab_primitive *primitive, const ab_ranks *ranks, int input, int axis) {
    (void)primitive, (void)ranks, (void)input;
    return axis == 0 || axis == 3 ? axis : AB_AXIS_CONSUMED;
}

// Grouped heads do not map position by position. But their numbers are constants, so no proof follows rows or
// lengths along them.
static int attention_axis(const ab_primitive *primitive, const ab_ranks *ranks, int input, int axis) {
    (void)primitive;
    enum { B, S, H, E, NONE = AB_AXIS_CONSUMED }; // the output's axes
    static const int output_axes[][4] = {
        [AB_ATTENTION_Q] = {B, S, H, NONE},    [AB_ATTENTION_K] = {B, NONE, H, NONE},
        [AB_ATTENTION_V] = {B, NONE, H, E},    [AB_ATTENTION_MASK] = {B, H, S, NONE},
        [AB_ATTENTION_KEEP] = {B, H, S, NONE},
    };
    if ((size_t)input >= AB_COUNT_OF(output_axes))
        return NONE;
    int to = output_axes[input][aligned(ranks, input, axis)];
    bool is_varlen =
        ranks->inputs[AB_ATTENTION_QUERY_OFFSETS] > 0 || ranks->inputs[AB_ATTENTION_KEY_OFFSETS] > 0;
    return is_varlen && (to == B || to == S) ? NONE : to;
}

// A segmented reduction puts the sequences' axis before those that it keeps.
static int reduce_axis(const ab_primitive *primitive, const ab_ranks *ranks, int input, int axis) {
    int to = axis + (ranks->inputs[AB_REDUCE_OFFSETS] > 0);
    return input == AB_REDUCE_X ? keeps_leading_axes(primitive, ranks, input, to) : AB_AXIS_CONSUMED;
}

static int gather_axis(const ab_primitive *primitive, const ab_ranks *ranks, int input, int axis) {
    if (input != AB_GATHER_DATA)
        return aligned(ranks, input, axis);
    return primitive->gather.axes[axis].indexed ? AB_AXIS_CONSUMED : primitive->gather.axes[axis].source;
}

// The indices broadcast to the updates. An axis of the updates reaches the output only if an axis of the data
// follows it, and is not indexed.
static int scatter_axis(const ab_primitive *primitive, const ab_ranks *ranks, int input, int axis) {
    if (input == AB_SCATTER_DATA)
        return axis;
    axis += ranks->inputs[AB_SCATTER_UPDATES] - ranks->inputs[input];
    const struct ab_gather_axis *places = primitive->scatter.places.axes;
    for (int to = 0; to < ranks->output; to++)
        if (!places[to].indexed && places[to].source == axis)
            return to;
    return AB_AXIS_CONSUMED;
}

static int recurrent_axis(const ab_primitive *primitive, const ab_ranks *ranks, int input, int axis) {
    (void)primitive, (void)ranks;
    return axis == 0 && input != AB_RECURRENT_WEIGHTS && input < AB_RECURRENT_EXTRA ? 0 : AB_AXIS_CONSUMED;
}

// A token does read the keys of other tokens, but only of those that the table puts in its own sequence, and
// so in its own request.
static int paged_axis(const ab_primitive *primitive, const ab_ranks *ranks, int input, int axis) {
    (void)primitive, (void)ranks;
    return axis == 0 && input != AB_PAGED_TABLE ? 0 : AB_AXIS_CONSUMED;
}

// clang-format off
#define QUANTIZATION_INPUTS                                                         \
    [AB_INTEGER_ROW_ZERO] = {"row zero", AB_ACCESS_ANY, AB_BROADCAST_OUTPUT},       \
    [AB_INTEGER_ROW_SCALE] = {"row scale", AB_ACCESS_ANY, AB_BROADCAST_OUTPUT},     \
    [AB_INTEGER_COLUMN_ZERO] = {"column zero", AB_ACCESS_ANY, AB_BROADCAST_NONE},   \
    [AB_INTEGER_COLUMN_SCALE] = {"column scale", AB_ACCESS_ANY, AB_BROADCAST_NONE}

static const ab_primitive_descriptor descriptors[] = {
    [AB_COPY] = {
        .name = "copy",
        .inputs = {{"x", AB_ACCESS_ANY, AB_BROADCAST_NONE}},
        .required_inputs = 1,
        .output_axis = keeps_all_axes,
        .mixes_rows = "pairs rows with other rows",
    },
    [AB_ELEMENTWISE] = {
        .name = "elementwise",
        .inputs = {{"x", AB_ACCESS_ANY, AB_BROADCAST_OUTPUT}},
        .required_inputs = 0,
        .output_axis = keeps_all_axes,
        .mixes_rows = "pairs rows with other rows",
        .is_variadic = true,
    },
    [AB_MATMUL] = {
        .name = "matmul",
        .inputs = {[AB_MATMUL_A] = {"A", AB_ACCESS_ANY, AB_BROADCAST_BATCH_AXES},
                   [AB_MATMUL_B] = {"B", AB_ACCESS_ANY, AB_BROADCAST_BATCH_AXES},
                   [AB_MATMUL_BIAS] = {"bias", AB_ACCESS_DENSE, AB_BROADCAST_NONE},
                   [AB_MATMUL_RESIDUAL] = {"residual", AB_ACCESS_DENSE_ROWS, AB_BROADCAST_OUTPUT}},
        .required_inputs = 2,
        .output_axis = matmul_axis,
        .mixes_rows = "multiplies across the batch",
        .weights_rank = 2,
        .is_compute_bound = true,
    },
    [AB_CONV] = {
        .name = "conv",
        .inputs = {[AB_CONV_X] = {"x", AB_ACCESS_ANY, AB_BROADCAST_NONE},
                   [AB_CONV_WEIGHTS] = {"weights", AB_ACCESS_DENSE, AB_BROADCAST_NONE},
                   [AB_CONV_BIAS] = {"bias", AB_ACCESS_DENSE, AB_BROADCAST_NONE},
                   [AB_CONV_RESIDUAL] = {"residual", AB_ACCESS_DENSE, AB_BROADCAST_OUTPUT}},
        .required_inputs = 2,
        .output_axis = conv_axis,
        .mixes_rows = "convolves across the batch",
        .weights_rank = 4,
        .is_compute_bound = true,
    },
    [AB_POOL] = {
        .name = "pool",
        .inputs = {{"x", AB_ACCESS_DENSE, AB_BROADCAST_NONE}},
        .required_inputs = 1,
        .output_axis = pool_axis,
        .mixes_rows = "pools across the batch",
    },
    [AB_ATTENTION] = {
        .name = "attention",
        .inputs = {[AB_ATTENTION_Q] = {"Q", AB_ACCESS_DENSE_ROWS, AB_BROADCAST_NONE},
                   [AB_ATTENTION_K] = {"K", AB_ACCESS_DENSE_ROWS, AB_BROADCAST_NONE},
                   [AB_ATTENTION_V] = {"V", AB_ACCESS_DENSE_ROWS, AB_BROADCAST_NONE},
                   [AB_ATTENTION_MASK] = {"mask", AB_ACCESS_ANY, AB_BROADCAST_SCORES},
                   [AB_ATTENTION_KEEP] = {"keep", AB_ACCESS_ANY, AB_BROADCAST_SCORES},
                   [AB_ATTENTION_QUERY_OFFSETS] = {"query offsets", AB_ACCESS_DENSE, AB_BROADCAST_NONE},
                   [AB_ATTENTION_KEY_OFFSETS] = {"key offsets", AB_ACCESS_DENSE, AB_BROADCAST_NONE}},
        .required_inputs = 3,
        .output_axis = attention_axis,
        .mixes_rows = "attends across the batch",
        .is_compute_bound = true,
    },
    [AB_NORM] = {
        .name = "norm",
        .inputs = {[AB_NORM_X] = {"x", AB_ACCESS_DENSE_ROWS, AB_BROADCAST_NONE},
                   [AB_NORM_SCALE] = {"scale", AB_ACCESS_DENSE_ROWS, AB_BROADCAST_NONE},
                   [AB_NORM_BIAS] = {"bias", AB_ACCESS_DENSE_ROWS, AB_BROADCAST_NONE},
                   [AB_NORM_RESIDUAL] = {"residual", AB_ACCESS_DENSE_ROWS, AB_BROADCAST_OUTPUT}},
        .required_inputs = 1,
        .output_axis = consumes_last_axis,
        .mixes_rows = "normalises across the batch",
    },
    [AB_SOFTMAX] = {
        .name = "softmax",
        .inputs = {{"x", AB_ACCESS_DENSE, AB_BROADCAST_NONE}},
        .required_inputs = 1,
        .output_axis = consumes_last_axis,
        .mixes_rows = "takes a softmax across the batch",
    },
    [AB_REDUCE] = {
        .name = "reduce",
        .inputs = {[AB_REDUCE_X] = {"x", AB_ACCESS_ANY, AB_BROADCAST_NONE},
                   [AB_REDUCE_OFFSETS] = {"offsets", AB_ACCESS_DENSE, AB_BROADCAST_NONE}},
        .required_inputs = 1,
        .output_axis = reduce_axis,
        .mixes_rows = "reduces across the batch",
    },
    [AB_GATHER] = {
        .name = "gather",
        .inputs = {[AB_GATHER_DATA] = {"data", AB_ACCESS_ANY, AB_BROADCAST_NONE},
                   [AB_GATHER_FIRST_INDEX] = {"indices", AB_ACCESS_ANY, AB_BROADCAST_OUTPUT}},
        .required_inputs = 1,
        .output_axis = gather_axis,
        .mixes_rows = "indexes across the batch",
        .is_variadic = true,
        .can_fault = true,
    },
    [AB_SCATTER] = {
        .name = "scatter",
        .inputs = {[AB_SCATTER_DATA] = {"data", AB_ACCESS_ANY, AB_BROADCAST_NONE},
                   [AB_SCATTER_UPDATES] = {"updates", AB_ACCESS_ANY, AB_BROADCAST_NONE},
                   [AB_SCATTER_FIRST_INDEX] = {"indices", AB_ACCESS_ANY, AB_BROADCAST_UPDATES}},
        .required_inputs = 2,
        .output_axis = scatter_axis,
        .mixes_rows = "scatters across the batch",
        .is_variadic = true,
        .can_fault = true,
    },
    [AB_SORT] = {
        .name = "sort",
        .inputs = {{"x", AB_ACCESS_DENSE_ROWS, AB_BROADCAST_NONE}},
        .required_inputs = 1,
        .output_axis = consumes_last_axis,
        .mixes_rows = "sorts across the batch",
        .output_dtype = AB_INT64,
    },
    [AB_SCAN] = {
        .name = "scan",
        .inputs = {{"x", AB_ACCESS_DENSE_ROWS, AB_BROADCAST_NONE}},
        .required_inputs = 1,
        .output_axis = consumes_last_axis,
        .mixes_rows = "accumulates across the batch",
    },
    [AB_INTEGER_MATMUL] = {
        .name = "integer matmul",
        .inputs = {[AB_MATMUL_A] = {"A", AB_ACCESS_DENSE_ROWS, AB_BROADCAST_BATCH_AXES},
                   [AB_MATMUL_B] = {"B", AB_ACCESS_ANY, AB_BROADCAST_BATCH_AXES},
                   [AB_MATMUL_BIAS] = {"bias", AB_ACCESS_DENSE, AB_BROADCAST_NONE},
                   [AB_MATMUL_RESIDUAL] = {"residual", AB_ACCESS_DENSE_ROWS, AB_BROADCAST_OUTPUT},
                   QUANTIZATION_INPUTS},
        .required_inputs = 2,
        .output_axis = matmul_axis,
        .mixes_rows = "multiplies across the batch",
        .weights_rank = 2,
    },
    [AB_INTEGER_CONV] = {
        .name = "integer conv",
        .inputs = {[AB_CONV_X] = {"x", AB_ACCESS_DENSE_ROWS, AB_BROADCAST_NONE},
                   [AB_CONV_WEIGHTS] = {"weights", AB_ACCESS_DENSE, AB_BROADCAST_NONE},
                   [AB_CONV_BIAS] = {"bias", AB_ACCESS_DENSE, AB_BROADCAST_NONE},
                   [AB_CONV_RESIDUAL] = {"residual", AB_ACCESS_DENSE, AB_BROADCAST_OUTPUT},
                   QUANTIZATION_INPUTS},
        .required_inputs = 2,
        .output_axis = conv_axis,
        .mixes_rows = "convolves across the batch",
        .weights_rank = 4,
    },
    [AB_WEIGHT_ONLY_MATMUL] = {
        .name = "weight-only matmul",
        .inputs = {[AB_MATMUL_A] = {"A", AB_ACCESS_DENSE_ROWS, AB_BROADCAST_BATCH_AXES},
                   [AB_MATMUL_B] = {"B", AB_ACCESS_ANY, AB_BROADCAST_BATCH_AXES},
                   [AB_MATMUL_BIAS] = {"bias", AB_ACCESS_DENSE, AB_BROADCAST_NONE},
                   [AB_MATMUL_RESIDUAL] = {"residual", AB_ACCESS_DENSE_ROWS, AB_BROADCAST_OUTPUT},
                   [AB_WEIGHT_ONLY_SCALES] = {"scales", AB_ACCESS_DENSE, AB_BROADCAST_NONE},
                   [AB_WEIGHT_ONLY_ZEROS] = {"zeros", AB_ACCESS_DENSE, AB_BROADCAST_NONE}},
        .required_inputs = 2,
        .output_axis = weight_only_axis,
        .mixes_rows = "multiplies across the batch",
        .weights_rank = 2,
        .is_compute_bound = true,
    },
    [AB_RECURRENT] = {
        .name = "recurrent",
        .inputs = {[AB_RECURRENT_X] = {"x", AB_ACCESS_DENSE_ROWS, AB_BROADCAST_NONE},
                   [AB_RECURRENT_WEIGHTS] = {"weights", AB_ACCESS_ANY, AB_BROADCAST_NONE},
                   [AB_RECURRENT_STATE] = {"state", AB_ACCESS_DENSE, AB_BROADCAST_NONE},
                   [AB_RECURRENT_CELLS] = {"cells", AB_ACCESS_DENSE, AB_BROADCAST_NONE},
                   [AB_RECURRENT_LENGTHS] = {"lengths", AB_ACCESS_DENSE, AB_BROADCAST_NONE},
                   [AB_RECURRENT_EXTRA] = {"extra", AB_ACCESS_DENSE, AB_BROADCAST_NONE},
                   [AB_RECURRENT_COLUMN_ZERO] = {"column zero", AB_ACCESS_ANY, AB_BROADCAST_NONE},
                   [AB_RECURRENT_COLUMN_SCALE] = {"column scale", AB_ACCESS_ANY, AB_BROADCAST_NONE}},
        .required_inputs = 2,
        .output_axis = recurrent_axis,
        .mixes_rows = "recurs across the batch",
        .weights_rank = 2,
        .can_fault = true,
    },
    [AB_SUPPRESS] = {
        .name = "suppress",
        .inputs = {[AB_SUPPRESS_BOXES] = {"boxes", AB_ACCESS_DENSE, AB_BROADCAST_NONE},
                   [AB_SUPPRESS_ELIGIBLE] = {"eligible", AB_ACCESS_DENSE, AB_BROADCAST_NONE},
                   [AB_SUPPRESS_LIMIT] = {"limit", AB_ACCESS_DENSE, AB_BROADCAST_NONE},
                   [AB_SUPPRESS_OVERLAP] = {"overlap", AB_ACCESS_DENSE, AB_BROADCAST_NONE}},
        .required_inputs = 4,
        .output_axis = consumes_all_axes,
        .mixes_rows = "runs non-maximum suppression across the batch",
        .output_dtype = AB_BOOL,
    },
    [AB_DETERMINANT] = {
        .name = "determinant",
        .inputs = {{"x", AB_ACCESS_DENSE, AB_BROADCAST_NONE}},
        .required_inputs = 1,
        .output_axis = keeps_leading_axes,
        .mixes_rows = "takes a determinant across the batch",
    },
    [AB_TREES] = {
        .name = "trees",
        .inputs = {[AB_TREES_X] = {"x", AB_ACCESS_DENSE, AB_BROADCAST_NONE},
                   [AB_TREES_ROOTS] = {"roots", AB_ACCESS_DENSE, AB_BROADCAST_NONE},
                   [AB_TREES_BRANCHES] = {"branches", AB_ACCESS_DENSE, AB_BROADCAST_NONE},
                   [AB_TREES_VOTES] = {"votes", AB_ACCESS_DENSE, AB_BROADCAST_NONE}},
        .required_inputs = 4,
        .output_axis = consumes_last_axis,
        .mixes_rows = "takes the batch as a tree's features",
    },
    [AB_PAGED_ATTENTION] = {
        .name = "paged attention",
        .inputs = {[AB_PAGED_Q] = {"Q", AB_ACCESS_DENSE_ROWS, AB_BROADCAST_NONE},
                   [AB_PAGED_TABLE] = {"table", AB_ACCESS_DENSE, AB_BROADCAST_NONE},
                   [AB_PAGED_K] = {"K", AB_ACCESS_DENSE_ROWS, AB_BROADCAST_NONE},
                   [AB_PAGED_V] = {"V", AB_ACCESS_DENSE_ROWS, AB_BROADCAST_NONE}},
        .required_inputs = 2,
        .output_axis = paged_axis,
        .mixes_rows = "attends across the batch",
        .is_compute_bound = true,
    },
};
// clang-format on
_Static_assert(AB_COUNT_OF(descriptors) == AB_PRIMITIVE_KIND_COUNT, "a primitive has no descriptor");

const ab_primitive_descriptor *ab_primitive_describe(ab_primitive_kind kind) {
    assert((size_t)kind < AB_COUNT_OF(descriptors));
    return &descriptors[kind];
}

const char *ab_primitive_name(ab_primitive_kind kind) {
    return ab_primitive_describe(kind)->name;
}

const char *ab_activation_name(ab_activation activation) {
    static const char *const names[AB_ACTIVATION_COUNT] = {
        [AB_ACTIVATION_NONE] = "none",
        [AB_ACTIVATION_RELU] = "relu",
        [AB_ACTIVATION_GELU] = "gelu",
        [AB_ACTIVATION_GELU_TANH] = "gelu_tanh",
        [AB_ACTIVATION_SILU] = "silu",
        [AB_ACTIVATION_SIGMOID] = "sigmoid",
        [AB_ACTIVATION_LEAKY_RELU] = "leaky_relu",
        [AB_ACTIVATION_CLIP] = "clip",
        [AB_ACTIVATION_HARD_SIGMOID] = "hard_sigmoid",
        [AB_ACTIVATION_HARD_SWISH] = "hard_swish",
    };
    return names[activation];
}

bool ab_primitive_can_fault(ab_primitive_kind kind) {
    return ab_primitive_describe(kind)->can_fault;
}

int ab_primitive_max_inputs(ab_primitive_kind kind) {
    const ab_primitive_descriptor *descriptor = ab_primitive_describe(kind);
    int count = 0;
    while (count < AB_MAX_INPUTS && (descriptor->is_variadic || descriptor->inputs[count].name))
        count++;
    return count;
}

const ab_input_descriptor *ab_primitive_input(ab_primitive_kind kind, int input) {
    assert(input >= 0 && input < ab_primitive_max_inputs(kind));
    const ab_input_descriptor *inputs = ab_primitive_describe(kind)->inputs;
    while (input > 0 && !inputs[input].name)
        input--;
    return &inputs[input];
}

ab_parameter_bytes ab_primitive_parameters(const ab_primitive *primitive) {
#define SIZE_OF(kind, type, member) [kind] = sizeof(type),
    static const size_t sizes[AB_PRIMITIVE_KIND_COUNT] = {AB_PRIMITIVE_PARAMETERS(SIZE_OF)};
    const ab_expression *program = &primitive->expression;
    if (primitive->kind == AB_ELEMENTWISE) // the instructions past its count mean nothing
        return (ab_parameter_bytes){program->instructions, (size_t)program->count * sizeof(ab_instruction)};
    return (ab_parameter_bytes){program, sizes[primitive->kind]}; // a union's members share their address
}

bool ab_primitives_equal(const ab_primitive *a, const ab_primitive *b) {
    ab_parameter_bytes of_a = ab_primitive_parameters(a), of_b = ab_primitive_parameters(b);
    return a->kind == b->kind && of_a.size == of_b.size && memcmp(of_a.data, of_b.data, of_a.size) == 0;
}

static ab_primitive without_epilogue(const ab_primitive *primitive) {
    ab_primitive bare = *primitive;
    if (bare.kind == AB_MATMUL)
        bare.matmul.scale = 1;
    if (ab_integer_params_of(&bare))
        *ab_integer_params_of(&bare) = (ab_integer_params){0};
    else if (ab_epilogue_of(&bare))
        *ab_epilogue_of(&bare) = (ab_epilogue_params){0};
    return bare;
}

// A back end's packed layout may depend on any parameter outside the epilogue. The math mode, for one,
// decides whether the CPU stores a convolution's weights in Winograd's form.
bool ab_primitives_pack_alike(const ab_primitive *a, const ab_primitive *b) {
    ab_primitive bare_a = without_epilogue(a), bare_b = without_epilogue(b);
    return ab_primitives_equal(&bare_a, &bare_b);
}
