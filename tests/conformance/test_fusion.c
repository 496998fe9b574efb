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

static image run(const layer *l, way how) {
    job work;
    require(job_create(l->steps, l->count, (ab_program_options){0}, &work), "a supported step was refused");
    image after = job_run(&work, &l->memory, how);
    job_destroy(&work);
    return after;
}

static void check_layer(layer *l) {
    const ab_operand *output = &l->steps[l->count - 1].output;
    image after = run(l, PLAINLY);
    for (size_t i = 0; i < l->count; i++) {
        verdict result = judge(&l->steps[i], false, &after, &after);
        if (!result.accepted)
            case_fail("step %zu: %s", i, result.complaint);
        l->steps[i].lifetime = l->count - 1 - i;
    }
    double *apart = load_reals(&after, output);
    after = run(l, BY_EXECUTABLE);
    double *together = load_reals(&after, output), error = 0, size = 0;
    for (int64_t i = 0; i < ab_layout_elements(&output->layout); i++) {
        error += (together[i] - apart[i]) * (together[i] - apart[i]);
        size += apart[i] * apart[i];
    }
    double last_digit = l->dtype == AB_FLOAT16 ? 0x1p-10 : l->dtype == AB_BFLOAT16 ? 0x1p-7 : 0x1p-23;
    EXPECT(sqrt(error) <= last_digit / 2 * sqrt(size));
    free(apart);
    free(together);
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
    check_layer(&l);
    case_end();
    image_free(&l.memory);
}

static void fusion_gated_units(void) {
    for_required_types(AB_MATMUL, 21, check_gated_unit);
}

const test fusion_tests[] = {TEST(fusion_gated_units), {0}};
