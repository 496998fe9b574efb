// Steps whose outputs die at once, which a back end may compute together. Run apart, each is held against the
// reference, and together they must give the same but for a rare last digit.
#include <math.h>

#include "trial.h"

typedef struct layer {
    ab_dtype dtype;
    image memory;
    ab_step steps[3];
    size_t count;
} layer;

static ab_operand filled(layer *l, int slot, ab_layout layout, double low, double high) {
    ab_operand operand = image_add(&l->memory, slot, layout, 0);
    fill_between(&l->memory, &operand, low, high);
    return operand;
}

static ab_operand optional_row(layer *l, int64_t width) {
    return one_in(2) ? filled(l, AB_SLOT_WEIGHTS, SHAPE(l->dtype, width), -2, 2) : (ab_operand){0};
}

static ab_operand add_norm(layer *l, ab_operand x) {
    ab_step *step = &l->steps[l->count++];
    *step = (ab_step){{AB_NORM, .norm = {1e-5F, one_in(2)}}, .inputs = {x}};
    step->inputs[AB_NORM_SCALE] = optional_row(l, x.layout.dims[1]);
    step->inputs[AB_NORM_BIAS] = optional_row(l, x.layout.dims[1]);
    return step->output = image_add(&l->memory, AB_SLOT_ARENA, x.layout, 0);
}

static ab_step *add_product(layer *l, ab_operand a, int64_t columns) {
    ab_step *step = &l->steps[l->count++];
    *step = (ab_step){{AB_MATMUL, .matmul.scale = 1}, .inputs = {a}};
    step->inputs[AB_MATMUL_B] = filled(
        l, AB_SLOT_WEIGHTS, restyle(SHAPE(l->dtype, a.layout.dims[1], columns), TRANSPOSED), -0.1, 0.1);
    step->inputs[AB_MATMUL_BIAS] = optional_row(l, columns);
    step->output = image_add(&l->memory, AB_SLOT_ARENA, SHAPE(l->dtype, a.layout.dims[0], columns), 0);
    return step;
}

static image run(const ab_step *steps, size_t count, ab_program_options options, const image *before,
                 way how) {
    job work;
    require(job_create(steps, count, options, &work), "a supported step was refused");
    image after = job_run(&work, before, how);
    job_destroy(&work);
    return after;
}

// It frees both arrays.
static double relative_error(double *got, double *wanted, const ab_operand *output) {
    double error = 0, size = 0;
    for (int64_t i = 0; i < ab_layout_elements(&output->layout); i++) {
        error += (got[i] - wanted[i]) * (got[i] - wanted[i]);
        size += wanted[i] * wanted[i];
    }
    free(got);
    free(wanted);
    return sqrt(error / size);
}

// Runs each step by itself and judges it. Returns the last one's output.
static double *run_apart(const layer *l, const ab_step *packed, ab_program_options options) {
    image memory = image_clone(&l->memory);
    for (size_t i = 0; i < l->count; i++) {
        image after = run(&packed[i], 1, options, &memory, PLAINLY);
        verdict result = judge(&l->steps[i], false, &memory, &after);
        if (!result.accepted)
            case_fail("step %zu: %s", i, result.complaint);
        image_free(&memory);
        memory = image_clone(&after);
    }
    double *output = load_reals(&memory, &l->steps[l->count - 1].output);
    image_free(&memory);
    return output;
}

static bool reads(const ab_step *step, const ab_operand *operand) {
    bool found = false;
    for (const ab_operand *input = step->inputs; input < step->inputs + AB_MAX_INPUTS; input++)
        found |= input->slot == operand->slot && input->offset == operand->offset;
    return found;
}

// Checks the steps, whose output may change by this relative error if they run together, and ends the case.
static void check_layer(layer *l, ab_program_options options, double bound) {
    const ab_operand *output = &l->steps[l->count - 1].output;
    ab_step packed[AB_COUNT_OF(l->steps)];
    for (size_t i = 0; i < l->count; i++) {
        packed[i] = l->steps[i];
        if (ab_math_mode_of(&packed[i].primitive) == AB_MATH_MODE_FLOAT8)
            pack_second_input(&l->memory, &packed[i]);
    }
    double *apart = run_apart(l, packed, options);
    for (size_t i = 0; i < l->count; i++)
        for (size_t reader = i + 1; reader < l->count; reader++)
            if (reads(&packed[reader], &packed[i].output))
                packed[i].lifetime = reader - i;
    const image after = run(packed, l->count, options, &l->memory, BY_EXECUTABLE);
    const double error = relative_error(load_reals(&after, output), apart, output);
    if (!(error <= bound))
        case_fail("together, the steps differ by %g", error);
    case_end();
    image_free(&l->memory);
}

static void check_gated_unit(ab_dtype dtype, int round) {
    static const int64_t depths[] = {8, 72, 256, 576, 1024, 1032, 100};
    bool has_norm = round % 3 != 0, is_gated = round % 3 != 1;
    int64_t rows = random_edge(33), columns = 31 + random_edge(33);
    layer l = {.dtype = dtype};
    case_begin(dtype, !is_gated  ? "a norm and a matmul"
                      : has_norm ? "a norm and a gated unit"
                                 : "a gated unit");
    ab_operand x = filled(&l, AB_SLOT_ARENA, SHAPE(dtype, rows, depths[round % AB_COUNT_OF(depths)]), -1, 3);
    ab_operand a = has_norm ? add_norm(&l, x) : x;
    ab_step *last = add_product(&l, a, columns);
    if (is_gated) {
        ab_operand up = last->output;
        last = add_product(&l, a, columns);
        last->inputs[AB_MATMUL_RESIDUAL] = up;
        last->primitive.matmul.epilogue = (ab_epilogue_params){AB_ACTIVATION_SILU, .gated = true};
    }
    double last_digit = dtype == AB_FLOAT16 ? 0x1p-10 : dtype == AB_BFLOAT16 ? 0x1p-7 : 0x1p-23;
    check_layer(&l, (ab_program_options){0}, last_digit / 2);
}

static void fusion_gated_units(void) {
    for_required_types(AB_MATMUL, 21, check_gated_unit);
}

static ab_step *add_float8_product(layer *l, ab_operand a, int64_t columns) {
    ab_step *step = add_product(l, a, columns);
    step->primitive.matmul.math_mode = AB_MATH_MODE_FLOAT8;
    return step;
}

// Where the first matmul rounds its own results to FP8, one in 128 takes the other step.
static void fusion_float8_layers(void) {
    static const int64_t widths[] = {384, 1024, 48, 200, 1040}, hidden[] = {1536, 144, 200};
    if (!driver_info.multiplies_float8)
        case_decline();
    for (int round = 0; round < 30 && driver_info.multiplies_float8; round++) {
        const int64_t rows = round % 7 == 0 ? 2500 : 16 + random_edge(129),
                      width = widths[round % AB_COUNT_OF(widths)];
        const ab_program_options options = {.reproducible = round % 4 == 3};
        layer l = {.dtype = AB_FLOAT16};
        case_begin(l.dtype, "a norm and two FP8 matmuls");
        ab_operand x = add_norm(&l, filled(&l, AB_SLOT_ARENA, SHAPE(l.dtype, rows, width), -1, 3));
        ab_step *first = add_float8_product(&l, x, hidden[round % AB_COUNT_OF(hidden)]);
        first->primitive.matmul.epilogue.activation = round % 2 ? AB_ACTIVATION_GELU : AB_ACTIVATION_NONE;
        if (round % 6 == 0) // the bound must allow for a bias that outweighs the sums
            first->inputs[AB_MATMUL_BIAS] =
                filled(&l, AB_SLOT_WEIGHTS, SHAPE(l.dtype, row_length(&first->output.layout)), -900, 900);
        add_float8_product(&l, first->output, 64);
        check_layer(&l, options, options.reproducible ? 0 : 0.012);
    }
}

const test fusion_tests[] = {TEST(fusion_gated_units), TEST(fusion_float8_layers), {0}};
