// The operands of GEMMs that run on dot-product instructions; see dot_gemm.h.
#include <string.h>

#include "backends/cpu/kernels/dot_gemm.h"

static int64_t groups_of(const ab_primitive *primitive) {
    return primitive->kind == AB_CONV ? primitive->conv.groups : primitive->integer_conv.groups;
}

const ab_dots *ab_dots_for(const ab_cpu_target *target, const ab_primitive *primitive,
                           const ab_layout *weights) {
    if (ab_integer_params_of(primitive) ||
        (primitive->kind == AB_RECURRENT && primitive->recurrent.quantized))
        return ab_isa_integer_dots(target->isa);
    bool has_narrow_groups = primitive->kind == AB_CONV && primitive->conv.groups > 1 &&
                             weights->dims[0] / primitive->conv.groups < AB_DOT_COLUMNS;
    return ab_primitive_rounds_to_bfloat16(primitive) && !has_narrow_groups
               ? ab_isa_bfloat16_dots(target->isa)
               : NULL;
}

static int64_t element_size(const ab_dots *dots) {
    return dots->form == AB_DOT_BFLOAT16 ? sizeof(uint16_t) : 1;
}

ab_dot_matrices ab_dot_matrices_of(const ab_dots *dots, const ab_primitive *primitive,
                                   const ab_layout *weights) {
    const int64_t *dims = weights->dims;
    ab_dot_matrices self = {1, dims[weights->rank - 2], .columns = dims[weights->rank - 1]};
    if (ab_primitive_convolves(primitive))
        self = (ab_dot_matrices){groups_of(primitive), dims[1] * dims[2] * dims[3],
                                 .columns = dims[0] / groups_of(primitive)};
    else
        for (int axis = 0; axis < weights->rank - 2; axis++)
            self.count *= dims[axis];
    self.steps = ab_round_up(ab_ceil_div(self.depth * element_size(dots), AB_STEP_BYTES), dots->step_unit);
    self.panel_bytes = (1 + self.steps) * AB_DOT_LINE;
    self.matrix_bytes = ab_ceil_div(self.columns, AB_DOT_COLUMNS) * self.panel_bytes;
    return self;
}

size_t ab_dot_packed_size(const ab_dots *dots, const ab_primitive *primitive, const ab_layout *weights) {
    ab_dot_matrices matrices = ab_dot_matrices_of(dots, primitive, weights);
    return (size_t)(matrices.count * matrices.matrix_bytes);
}

// `column` is the layout of one column, and `stride` leads to the next. Floats may lie at any alignment.
static void pack_panel(const ab_dots *dots, const ab_layout *column, const char *data, int64_t stride,
                       int64_t columns, uint8_t *panel) {
    enum { PIECE = 256 };
    const int64_t depth = ab_layout_elements(column), size = element_size(dots),
                  per_step = AB_STEP_BYTES / size;
    const int64_t source_size = (int64_t)ab_dtype_size(column->dtype);
    uint32_t totals[AB_DOT_COLUMNS] = {0};
    float floats[PIECE];
    int8_t piece[AB_DOT_COLUMNS][PIECE * sizeof(uint16_t)];
    for (int64_t first = 0; first < depth; first += PIECE) {
        const ab_span span = {first, ab_min(PIECE, depth - first)};
        for (int64_t n = 0; n < columns; n++) {
            void *own = dots->bfloat16 ? (void *)floats : piece[n];
            memmove(own, ab_read_span(column, data + n * stride * source_size, span, own),
                    (size_t)(span.count * source_size));
            if (dots->bfloat16)
                dots->bfloat16->narrow(floats, span.count, piece[n]);
            for (int64_t k = 0; !dots->bfloat16 && !dots->prepare && k < span.count; k++)
                totals[n] += (uint32_t)piece[n][k];
        }
        for (int64_t k = 0; k < span.count; k += per_step)
            ab_interleave((size_t)size, ab_min(per_step, span.count - k), columns, &piece[0][k * size],
                          (ab_matrix_strides){1, (int64_t)sizeof *piece / size},
                          panel + (1 + (first + k) / per_step) * AB_DOT_LINE);
    }
    memcpy(panel, totals, sizeof totals);
}

static void pack_matrix(const ab_dots *dots, const ab_primitive *primitive, const ab_layout *weights,
                        int64_t matrix, const char *data, uint8_t *packed) {
    const ab_dot_matrices matrices = ab_dot_matrices_of(dots, primitive, weights);
    const bool convolves = ab_primitive_convolves(primitive);
    const int down = weights->rank - 2;
    const ab_layout column = convolves ? ab_axes_of(weights, 1, 4) : ab_axes_of(weights, down, down + 1);
    const int64_t stride = convolves ? weights->strides[0] : ab_last_stride(weights);
    const int64_t start =
        convolves ? matrix * matrices.columns * stride : ab_layout_offset(weights, down, matrix);
    packed += matrix * matrices.matrix_bytes;
    memset(packed, 0, (size_t)matrices.matrix_bytes);
    for (int64_t n = 0; matrices.depth > 0 && n < matrices.columns;
         n += AB_DOT_COLUMNS, packed += matrices.panel_bytes)
        pack_panel(dots, &column, data + (start + n * stride) * (int64_t)ab_dtype_size(weights->dtype),
                   stride, ab_min(AB_DOT_COLUMNS, matrices.columns - n), packed);
}

void ab_dot_pack(const ab_dots *dots, const ab_primitive *primitive, const ab_layout *weights,
                 const void *data, uint8_t *packed) {
    for (int64_t matrix = 0, count = ab_dot_matrices_of(dots, primitive, weights).count; matrix < count;
         matrix++)
        pack_matrix(dots, primitive, weights, matrix, data, packed);
}

typedef struct packing_plan {
    const ab_dots *dots;
    ab_primitive primitive;
    ab_layout weights;
} packing_plan;

static void packing_task(const ab_call *call, int64_t matrix, void *workspace) {
    (void)workspace;
    const packing_plan *plan = call->plan;
    pack_matrix(plan->dots, &plan->primitive, &plan->weights, matrix, call->inputs[0], call->output);
}

ab_status ab_plan_dot_packing(ab_planner *planner, const ab_dots *dots, ab_step *step) {
    ab_operand *weights = &step->inputs[AB_MATMUL_B];
    if (weights->packed)
        return AB_OK;
    int leading = ab_primitive_convolves(&step->primitive) ? 0 : weights->layout.rank - 2;
    const packing_plan plan = {dots, step->primitive, ab_without_repeats(&weights->layout, leading)};
    int64_t count = 1;
    for (int axis = leading - 1; axis >= 0; count *= plan.weights.dims[axis--])
        weights->layout.strides[axis] = plan.weights.dims[axis] == 1 ? 0 : count;
    return ab_plan_repacking(planner, weights, ab_dot_packed_size(dots, &step->primitive, &plan.weights),
                             packing_task, ab_dot_matrices_of(dots, &step->primitive, &plan.weights).count,
                             &plan, sizeof plan);
}

int32_t ab_dot_shift(const ab_dots *dots, ab_dtype dtype) {
    return (dots->form == AB_DOT_SIGNED ? INT8_MIN : 0) - (dtype == AB_INT8 ? INT8_MIN : 0);
}

// Pieces are summed in 16 bits, of which a vector holds twice as many.
static uint32_t sum_of_bytes(const uint8_t *bytes, int64_t count, bool are_signed) {
    enum { PIECE = 256 };
    const uint8_t top_bit = are_signed ? 0x80 : 0;
    uint32_t sum = 0;
    for (int64_t first = 0; first < count; first += PIECE) {
        uint16_t part = 0;
        for (int64_t i = first; i < ab_min(count, first + PIECE); i++)
            part += (uint8_t)(bytes[i] ^ top_bit);
        sum += part;
    }
    return sum - (uint32_t)count * top_bit;
}

void ab_dot_convert_row(const ab_dots *dots, ab_dtype dtype, uint8_t *row, int64_t count, int64_t steps,
                        uint32_t *total) {
    if (dots->form != AB_DOT_BFLOAT16 && ab_dot_shift(dots, dtype) != 0)
        for (int64_t i = 0; i < count; i++)
            row[i] ^= 0x80;
    if (total)
        *total += sum_of_bytes(row, count, dots->form == AB_DOT_SIGNED);
    if (count < steps * AB_STEP_BYTES)
        memset(row + count, 0, (size_t)(steps * AB_STEP_BYTES - count));
}

static void read_vector(ab_column_vector vector, ab_span columns, uint32_t absent, void *result) {
    uint32_t elements[AB_SUMS_WIDTH];
    for (int64_t i = 0; i < AB_SUMS_WIDTH; i++)
        elements[i] = absent;
    if (vector.data)
        ab_copy_matrix(sizeof *elements, 1, columns.count,
                       (const uint32_t *)vector.data + columns.first * vector.stride,
                       (ab_matrix_strides){0, vector.stride}, elements, (ab_matrix_strides){0, 1});
    memcpy(result, elements, sizeof elements);
}

void ab_dot_read_columns(const uint8_t *panel, int64_t panel_bytes, const ab_column_operands *operands,
                         ab_span columns, ab_integer_columns *result) {
    static const uint32_t bits_of_one = 0x3F800000, bits_of_minus_0 = 0x80000000; // these change nothing
    for (int64_t n = 0; n < columns.count; n += AB_DOT_COLUMNS, panel += panel_bytes)
        memcpy(result->totals + n, panel, AB_DOT_LINE);
    read_vector(operands->zeros, columns, 0, result->zeros);
    read_vector(operands->integer_biases, columns, 0, result->integer_biases);
    read_vector(operands->biases, columns, bits_of_minus_0, result->biases);
    result->has_zeros = operands->zeros.data != NULL;
    read_vector(operands->scales, columns, bits_of_one, result->scales);
}
