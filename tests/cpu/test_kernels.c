// What the conformance suite cannot reach: other machines' core counts and caches, this back end's own
// limits, and the caller's floating-point mode.
#include <fenv.h>
#include <math.h>

#include "backends/cpu/kernels/strided.h"
#include "base/alloc.h"
#include "rig.h"

static rig gemm_of(int64_t rows, int64_t depth, int64_t columns, ab_dtype dtype) {
    rig made = {
        .step.primitive = {AB_MATMUL, .matmul = {.scale = 0.5F, .epilogue.activation = AB_ACTIVATION_GELU}}};
    ab_layout layouts[] = {FLOATS(rows, depth), FLOATS(depth, columns), FLOATS(columns),
                           FLOATS(rows, columns)};
    for (int input = 0; input <= AB_MATMUL_RESIDUAL; input++) {
        layouts[input].dtype = dtype;
        rig_input(&made, input, layouts[input]);
    }
    rig_output(&made, layouts[AB_MATMUL_RESIDUAL]);
    return made;
}

// How these are cut into tasks depends on the cores that are free.
static rig integer_gemm_of(int64_t rows, int64_t depth, int64_t columns) {
    rig made = {.step.primitive = {AB_INTEGER_MATMUL, .integer_matmul.output = AB_FLOAT32}};
    const ab_layout layouts[] = {ab_layout_dense(AB_UINT8, 2, (int64_t[]){rows, depth}),
                                 ab_layout_dense(AB_INT8, 2, (int64_t[]){depth, columns})};
    for (int input = AB_MATMUL_A; input <= AB_MATMUL_B; input++) {
        uint8_t *bytes = rig_input(&made, input, layouts[input]);
        for (int64_t i = 0; i < ab_layout_elements(&layouts[input]); i++)
            bytes[i] = (uint8_t)(i * i % 251);
    }
    rig_output(&made, FLOATS(rows, columns));
    return made;
}

typedef struct layer {
    int32_t images, height, width, channels, outputs, size, padding, groups;
} layer;

static rig convolution_of(layer l) {
    ab_window window = {{l.size, l.size}, {1, 1}, {1, 1}, {l.padding, l.padding}, {l.padding, l.padding}};
    rig made = {.step.primitive = {AB_CONV, .conv = {.window = window,
                                                     .groups = l.groups,
                                                     .epilogue.activation = AB_ACTIVATION_SILU}}};
    int32_t growth = 2 * l.padding - l.size + 1;
    ab_layout output = FLOATS(l.images, l.height + growth, l.width + growth, l.outputs);
    rig_input(&made, AB_CONV_X, FLOATS(l.images, l.height, l.width, l.channels));
    rig_input(&made, AB_CONV_WEIGHTS, FLOATS(l.outputs, l.size, l.size, l.channels / l.groups));
    rig_input(&made, AB_CONV_BIAS, FLOATS(l.outputs));
    rig_input(&made, AB_CONV_RESIDUAL, output);
    rig_output(&made, output);
    return made;
}

static rig attention_of(int64_t queries, int64_t keys) {
    rig made = {.step.primitive = {AB_ATTENTION, .attention.scale = 3}};
    rig_input(&made, AB_ATTENTION_Q, FLOATS(2, queries, 2, 19));
    rig_input(&made, AB_ATTENTION_K, FLOATS(2, keys, 2, 19));
    rig_input(&made, AB_ATTENTION_V, FLOATS(2, keys, 2, 21));
    rig_input(&made, AB_ATTENTION_MASK, FLOATS(2, 2, queries, keys));
    rig_output(&made, FLOATS(2, queries, 2, 21));
    return made;
}

// It is wide enough for many cores to divide its units, and long enough for one core to take it in stretches.
static rig recurrence_of(ab_cell cell, int64_t rows, int64_t units, bool reverse) {
    const int64_t times = 40, gates = ab_cell_gates(cell);
    rig made = {.step.primitive = {AB_RECURRENT, .recurrent = {cell,
                                                               {{.function = AB_CELL_SIGMOID},
                                                                {.function = AB_CELL_TANH},
                                                                {.function = AB_CELL_TANH}},
                                                               .reverse = reverse}}};
    rig_input(&made, AB_RECURRENT_X, FLOATS(rows, times, gates * units));
    rig_input(&made, AB_RECURRENT_WEIGHTS, FLOATS(units, gates * units));
    rig_input(&made, AB_RECURRENT_STATE, FLOATS(rows, units));
    if (cell == AB_CELL_LSTM)
        rig_input(&made, AB_RECURRENT_CELLS, FLOATS(rows, units));
    if (cell == AB_CELL_LSTM || cell == AB_CELL_GRU_LATE_RESET)
        rig_input(&made, AB_RECURRENT_EXTRA, FLOATS(cell == AB_CELL_LSTM ? 3 * units : units));
    int32_t *lengths = rig_input(&made, AB_RECURRENT_LENGTHS, ab_layout_dense(AB_INT32, 1, &rows));
    for (int64_t i = 0; i < rows; i++)
        lengths[i] = (int32_t)(times - i * 13 % (times + 1));
    rig_output(&made, FLOATS(rows, times + 2, units));
    return made;
}

static rig unary_of(ab_primitive primitive, ab_layout x, ab_layout output) {
    rig made = {.step.primitive = primitive};
    rig_input(&made, 0, x);
    rig_output(&made, output);
    return made;
}

static ab_primitive function(ab_opcode opcode) {
    return (ab_primitive){AB_ELEMENTWISE, .expression = {2,
                                                         {{.opcode = AB_OP_INPUT, .dtype = AB_FLOAT32},
                                                          {.opcode = opcode, .dtype = AB_FLOAT32}}}};
}

// Each has several tasks, and sizes that no vector divides.
static void for_each_step(ab_cpu_target target, void (*check)(rig *step, ab_cpu_target target)) {
    ab_layout rows = FLOATS(301, 131), columns = FLOATS(131, 301);
    ab_swap_axes(&columns, 0, 1);
    ab_window window = {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
    rig steps[] = {
        gemm_of(1, 700, 333, AB_FLOAT32),
        gemm_of(50, 530, 131, AB_FLOAT32),
        gemm_of(700, 33, 70, AB_FLOAT32),
        integer_gemm_of(150, 200, 333),
        convolution_of((layer){2, 13, 11, 37, 70, 3, 1, 1}),
        convolution_of((layer){1, 30, 31, 3, 19, 5, 2, 1}),
        convolution_of((layer){1, 17, 19, 42, 26, 2, 1, 2}),
        convolution_of((layer){1, 17, 19, 83, 83, 3, 1, 83}),
        convolution_of((layer){2, 17, 19, 39, 26, 3, 1, 13}),
        attention_of(53, 301),
        recurrence_of(AB_CELL_LSTM, 7, 181, false),
        recurrence_of(AB_CELL_GRU_LATE_RESET, 2, 203, true),
        recurrence_of(AB_CELL_GRU, 4, 203, false),
        recurrence_of(AB_CELL_PLAIN, 1, 301, true),
        unary_of((ab_primitive){.kind = AB_NORM}, rows, rows),
        unary_of((ab_primitive){.kind = AB_SOFTMAX}, rows, rows),
        unary_of((ab_primitive){AB_POOL, .pool = {window, AB_POOL_MEAN}}, FLOATS(1, 17, 19, 83),
                 FLOATS(1, 17, 19, 83)),
        unary_of((ab_primitive){AB_REDUCE, .reduce = {AB_MEAN, 1}}, columns, FLOATS(301)),
        unary_of((ab_primitive){.kind = AB_COPY}, columns, rows),
        unary_of(function(AB_OP_TANH), columns, rows),
    };
    for (size_t i = 0; i < AB_COUNT_OF(steps); i++) {
        check(&steps[i], target);
        rig_deinit(&steps[i]);
    }
}

static float *copy_of_output(const rig *step) {
    float *copy = ab_alloc(1, step->sizes[RIG_OUTPUT]);
    require(copy, "no memory");
    memcpy(copy, step->slots[RIG_OUTPUT].host, step->sizes[RIG_OUTPUT]);
    for (size_t i = 0; i < step->sizes[RIG_OUTPUT] / sizeof(float); i++)
        require(isfinite(copy[i]), "element %zu was not written", i);
    return copy;
}

static void require_output(const rig *step, const float *wanted, const char *circumstance) {
    require(memcmp(step->slots[RIG_OUTPUT].host, wanted, step->sizes[RIG_OUTPUT]) == 0, "%s differs %s",
            ab_primitive_name(step->step.primitive.kind), circumstance);
}

static void check_same_bits(rig *step, ab_cpu_target target) {
    rig_run(step, target);
    float *wanted = copy_of_output(step);
    rig_run(step, (ab_cpu_target){target.isa, target.simd, 3, 16 << 10});
    require_output(step, wanted, "on 3 cores with small caches");
    rig_run(step, (ab_cpu_target){target.isa, target.simd, 16, 4 << 20});
    require_output(step, wanted, "on 16 cores with large caches");
    rig_evaluate(step);
    require_output(step, wanted, "when evaluated");

    fesetround(FE_UPWARD);
    feclearexcept(FE_ALL_EXCEPT);
    rig_run(step, target);
    volatile float tiny = 0x1p-140F, one = 1;
    bool untouched =
        !fetestexcept(FE_ALL_EXCEPT) && one + tiny > 1; // not so if rounded to nearest, or flushed
    fesetround(FE_TONEAREST);
    assert_true(untouched);
    require_output(step, wanted, "when the caller rounds upward");
    ab_free(wanted);
}

static void check_all_bits(ab_cpu_target target) {
    for_each_step(target, check_same_bits);
}

static void bits_depend_on_neither_cores_nor_caches_nor_the_callers_mode(void **state) {
    (void)state;
    for_each_instruction_set(check_all_bits);
}

static const float *input_of(const rig *step, int input) {
    return step->slots[AB_SLOT_FIRST_IO + input].host;
}

static double convolve_at(const rig *step, layer l, int64_t index) {
    const int64_t *dims = step->step.output.layout.dims;
    int64_t o = index % l.outputs, pixel = index / l.outputs, image = pixel / dims[2] / dims[1];
    const float *weights = input_of(step, AB_CONV_WEIGHTS) + o * l.size * l.size * l.channels;
    double sum = (double)input_of(step, AB_CONV_BIAS)[o] + input_of(step, AB_CONV_RESIDUAL)[index];
    for (int tap = 0; tap < l.size * l.size; tap++, weights += l.channels) {
        int64_t h = pixel / dims[2] % dims[1] + tap / l.size - l.padding,
                w = pixel % dims[2] + tap % l.size - l.padding;
        for (int c = 0; c < l.channels && h >= 0 && h < l.height && w >= 0 && w < l.width; c++)
            sum += (double)weights[c] *
                   input_of(step, AB_CONV_X)[((image * l.height + h) * l.width + w) * l.channels + c];
    }
    return sum / (1 + exp(-sum));
}

static void check_convolutions(ab_cpu_target target) {
    static const layer layers[] = {
        // Winograd's tiles: cut by each edge, alone, all padding, and as many channels as a block can hold.
        {2, 7, 5, 33, 67, 3, 1, 1},
        {1, 6, 9, 32, 32, 3, 0, 1},
        {3, 1, 1, 40, 35, 3, 1, 1},
        {1, 2, 3, 32, 48, 3, 4, 1},
        {1, 11, 10, 512, 32, 3, 1, 1},
        // More taps than a task has pointers for at once.
        {1, 30, 30, 16, 3, 21, 0, 1},
    };
    for (const layer *l = layers; l < layers + AB_COUNT_OF(layers); l++) {
        rig step = convolution_of(*l);
        rig_run(&step, target);
        const float *got = step.slots[RIG_OUTPUT].host;
        // The sums are about sqrt(terms) / 3, and each addition rounds once.
        double slack = 0x1p-24 * l->size * l->size * l->channels;
        for (int64_t i = 0; i < ab_layout_elements(&step.step.output.layout); i++) {
            double wanted = convolve_at(&step, *l, i);
            require(fabs(got[i] - wanted) <= slack, "%s, layer %d: got %.9g, want %.9g",
                    ab_isa_name(target.isa), (int)(l - layers), got[i], wanted);
        }
        rig_deinit(&step);
    }
}

static void convolutions_are_right_at_their_limits(void **state) {
    (void)state;
    for_each_instruction_set(check_convolutions);
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double gelu(double x) {
    return x / 2 * erfc(-x / sqrt(2));
}

// Magnitudes from `limit` down to 2^-30 or 2^-30 of it, evenly spaced in their bits, with both signs.
static double worst_ulps(ab_cpu_target target, ab_opcode opcode, double (*reference)(double), float limit) {
    enum { COUNT = 100001 };
    rig step = unary_of(function(opcode), FLOATS(COUNT), FLOATS(COUNT));
    float *x = step.slots[AB_SLOT_FIRST_IO].host, *y = step.slots[RIG_OUTPUT].host;
    for (int i = 0; i < COUNT; i++)
        x[i] = (float)((i % 2 ? -limit : limit) * exp2(fmax(30, 30 + log2f(limit)) * -i / COUNT));
    rig_run(&step, target);
    double worst = 0;
    for (int i = 0; i < COUNT; i++) {
        double wanted = reference(x[i]), ulp = fmax(0x1p-149, exp2(logb(wanted) - 23));
        double error =
            y[i] == (float)wanted || (isnan(y[i]) && isnan(wanted)) ? 0 : fabs(y[i] - wanted) / ulp;
        worst = isnan(error) ? INFINITY : fmax(worst, error);
    }
    rig_deinit(&step);
    print_message("%s %s: %.2f ulps\n", ab_isa_name(target.isa), ab_opcode_name(opcode), worst);
    return worst;
}

static void check_functions(ab_cpu_target target) {
    assert_true(worst_ulps(target, AB_OP_EXP, exp, 200) <= 2);
    assert_true(worst_ulps(target, AB_OP_TANH, tanh, 200) <= 2);
    assert_true(worst_ulps(target, AB_OP_ERF, erf, 200) <= 2);
    assert_true(worst_ulps(target, AB_OP_SIGMOID, sigmoid, 200) <= 3);
    assert_true(worst_ulps(target, AB_OP_LOG, log, 3e38F) <= 2);
    assert_true(worst_ulps(target, AB_OP_LOG, log, 1e-36F) <= 2);
    assert_true(worst_ulps(target, AB_OP_SIN, sin, 1e6F) <= 2);
    assert_true(worst_ulps(target, AB_OP_COS, cos, 1e6F) <= 2);
    // Without a fused multiply-add, the rounding of x^2 shows in the far tail.
    assert_true(worst_ulps(target, AB_OP_GELU, gelu, target.simd == &ab_simd_portable ? 2 : 12) <= 8);
}

static void functions_are_within_a_few_ulps(void **state) {
    (void)state;
    for_each_instruction_set(check_functions);
}

static void half_products_are_evaluated_in_float32(void **state) {
    (void)state;
    rig half = gemm_of(5, 40, 7, AB_FLOAT16), wide = gemm_of(5, 40, 7, AB_FLOAT32);
    for (int slot = AB_SLOT_FIRST_IO; slot < RIG_OUTPUT; slot++)
        for (size_t i = 0; i < half.sizes[slot] / 2; i++)
            ((float *)wide.slots[slot].host)[i] = ab_float16_to_float(((uint16_t *)half.slots[slot].host)[i]);
    rig_evaluate(&half);
    rig_evaluate(&wide);
    for (size_t i = 0; i < half.sizes[RIG_OUTPUT] / 2; i++)
        assert_int_equal(((uint16_t *)half.slots[RIG_OUTPUT].host)[i],
                         ab_float_to_float16(((float *)wide.slots[RIG_OUTPUT].host)[i]));
    rig_deinit(&half);
    rig_deinit(&wide);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bits_depend_on_neither_cores_nor_caches_nor_the_callers_mode),
        cmocka_unit_test(convolutions_are_right_at_their_limits),
        cmocka_unit_test(functions_are_within_a_few_ulps),
        cmocka_unit_test(half_products_are_evaluated_in_float32),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
