// Products of integers, and of floats by quantised weights.
#include "reference.h"
#include "suite.h"

static double optional(const problem *given, int input, int64_t index, double absent) {
    return given->reals[input] ? given->reals[input][index] : absent;
}

static double requantized(ab_dtype dtype, double x, int32_t zero) {
    double least = dtype == AB_INT8 ? INT8_MIN : 0;
    return isnan(x) ? x : fmin(fmax(rint(x) + zero, least), least + UINT8_MAX);
}

// The contract fixes each rounding up to the activation, so bytes can be compared exactly.
static wanted finish_integers(const problem *given, int64_t sum, int64_t row, int64_t column) {
    const ab_integer_params *params = ab_integer_params_of(&given->step->primitive);
    const int64_t index = row * row_length(&given->step->output.layout) + column;
    problem floats = *given;
    if (given->step->inputs[AB_MATMUL_BIAS].layout.dtype == AB_INT32) {
        sum += (int64_t)given->reals[AB_MATMUL_BIAS][column];
        floats.reals[AB_MATMUL_BIAS] = NULL;
    }
    if (params->output == AB_INT32)
        return (wanted){.integer = sum};
    float scale = (float)(optional(given, AB_INTEGER_ROW_SCALE, index, 1) *
                          optional(given, AB_INTEGER_COLUMN_SCALE, column, 1));
    float x = (float)((double)(float)(int32_t)sum * scale);
    if (params->output == AB_FLOAT32)
        return finish_product(&floats, (dot){x, fabsf(x)}, 1, row, column);
    x += (float)optional(&floats, AB_MATMUL_BIAS, column, 0);
    const double residual = optional(given, AB_MATMUL_RESIDUAL, index, 0);
    const bool adds_bytes = given->step->inputs[AB_MATMUL_RESIDUAL].layout.dtype == params->output;
    x += adds_bytes ? 0 : (float)residual;
    double steps = requantized(params->output, activate_epilogue(&params->epilogue, x), params->output_zero);
    if (adds_bytes) {
        const ab_quantized_add *add = &params->add;
        float own = (float)((steps - params->output_zero) * add->scale),
              other = (float)((residual - add->residual_zero) * add->residual_scale);
        steps = requantized(params->output, own + other, add->zero);
    }
    return (wanted){.integer = isnan(steps) ? 0 : (int64_t)steps};
}

void reference_integer_matmul(const problem *given, int64_t row, wanted *result) {
    const ab_layout *output = &given->step->output.layout;
    int64_t depth = row_length(&given->step->inputs[AB_MATMUL_A].layout), columns = row_length(output);
    const double *a = given->reals[AB_MATMUL_A] + row * depth;
    const double *b = given->reals[AB_MATMUL_B] + row / output->dims[output->rank - 2] * depth * columns;
    double a_zero = optional(given, AB_INTEGER_ROW_ZERO, row * columns, 0);
    for (int64_t n = 0; n < columns; n++) {
        double sum = 0, b_zero = optional(given, AB_INTEGER_COLUMN_ZERO, n, 0);
        for (int64_t k = 0; k < depth; k++)
            sum += (a[k] - a_zero) * (b[k * columns + n] - b_zero);
        result[n] = finish_integers(given, (int64_t)sum, row, n);
    }
}

void reference_integer_conv(const problem *given, int64_t row, wanted *result) {
    const ab_integer_conv_params *params = &given->step->primitive.integer_conv;
    const ab_window *window = &params->window;
    const int64_t *x = given->step->inputs[AB_CONV_X].layout.dims,
                  *w = given->step->inputs[AB_CONV_WEIGHTS].layout.dims;
    int64_t at[AB_MAX_RANK];
    position_of(&given->step->output.layout, row * w[0], at);
    double x_zero = optional(given, AB_INTEGER_ROW_ZERO, row * w[0], 0);
    for (int64_t n = 0; n < w[0]; n++) {
        double sum = 0, w_zero = optional(given, AB_INTEGER_COLUMN_ZERO, n, 0);
        for (int64_t tap = 0; tap < w[1] * w[2]; tap++) {
            int64_t down =
                at[1] * window->stride[0] - window->pad_before[0] + tap / w[2] * window->dilation[0];
            int64_t across =
                at[2] * window->stride[1] - window->pad_before[1] + tap % w[2] * window->dilation[1];
            int64_t pixel =
                ((at[0] * x[1] + down) * x[2] + across) * x[3] + n / (w[0] / params->groups) * w[3];
            for (int64_t c = 0; c < w[3] && down >= 0 && down < x[1] && across >= 0 && across < x[2]; c++)
                sum += (given->reals[AB_CONV_X][pixel + c] - x_zero) *
                       (given->reals[AB_CONV_WEIGHTS][(n * w[1] * w[2] + tap) * w[3] + c] - w_zero);
        }
        result[n] = finish_integers(given, (int64_t)sum, row, n);
    }
}

void reference_weight_only(const problem *given, int64_t row, wanted *result) {
    const ab_weight_only_params *params = &given->step->primitive.weight_only;
    int64_t depth = row_length(&given->step->inputs[AB_MATMUL_A].layout),
            columns = row_length(&given->step->output.layout);
    for (int64_t n = 0; n < columns; n++) {
        dot total = {0};
        for (int64_t k = 0; k < depth; k++) {
            int64_t bit = k * params->bits, block = k / params->block * columns + n;
            int steps =
                (int)given->reals[AB_MATMUL_B][bit / 8 * columns + n] >> bit % 8 & ((1 << params->bits) - 1);
            double zero = optional(given, AB_WEIGHT_ONLY_ZEROS, block, 1 << (params->bits - 1));
            accumulate(&total,
                       given->reals[AB_MATMUL_A][row * depth + k] *
                           round_to(given->step->output.layout.dtype,
                                    (float)((steps - zero) * given->reals[AB_WEIGHT_ONLY_SCALES][block])));
        }
        result[n] = finish_product(given, total, depth, row, n);
    }
}

void round_to_float8(double *first, int64_t count, int64_t stride) {
    double greatest = 0, scale = 0x1p-68;
    for (int64_t i = 0; i < count; i++)
        greatest = isnan(first[i * stride]) ? INFINITY : fmax(greatest, fabs(first[i * stride]));
    while (isfinite(greatest) && greatest / scale > 448)
        scale *= 2;
    for (double *x = first; x < first + count * stride; x += stride) {
        double spacing = scale * exp2(fmax(logb(*x / scale), -6) - 3);
        *x = isfinite(greatest) ? rint(*x / spacing) * spacing : NAN;
    }
}
