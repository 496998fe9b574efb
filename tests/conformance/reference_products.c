// Matrix products, convolution and attention.
#include "reference.h"
#include "suite.h"

double gelu(double x) {
    return x / 2 * erfc(-x / sqrt(2));
}

double gelu_tanh(double x) {
    return x / 2 * (1 + tanh(sqrt(2 / acos(-1)) * (x + 0.044715 * x * x * x)));
}

static double clip(double x, double low, double high) {
    return x < low ? low : x > high ? high : x;
}

double activate_epilogue(const ab_epilogue_params *params, double x) {
    switch (params->activation) {
    case AB_ACTIVATION_RELU: return x < 0 ? 0 : x;
    case AB_ACTIVATION_GELU: return gelu(x);
    case AB_ACTIVATION_GELU_TANH: return gelu_tanh(x);
    case AB_ACTIVATION_SILU: return x / (1 + exp(-x));
    case AB_ACTIVATION_SIGMOID: return 1 / (1 + exp(-x));
    case AB_ACTIVATION_LEAKY_RELU: return x < 0 ? params->alpha * x : x;
    case AB_ACTIVATION_CLIP: return clip(x, params->alpha, params->beta);
    case AB_ACTIVATION_HARD_SIGMOID: return clip(params->alpha * x + params->beta, 0, 1);
    case AB_ACTIVATION_HARD_SWISH: return x * clip(params->alpha * x + params->beta, 0, 1);
    default: return x;
    }
}

// The error of an activation's result, given that of its argument x.
static double activation_error(ab_activation activation, ab_dtype dtype, double x, double error) {
    double rounding = 8 * roundoff(dtype);
    switch (activation) {
    case AB_ACTIVATION_NONE:
    case AB_ACTIVATION_RELU:
    case AB_ACTIVATION_CLIP: return error;
    case AB_ACTIVATION_SIGMOID:
    case AB_ACTIVATION_HARD_SIGMOID: return error + rounding;
    // These are the steepest slopes, for the parameters that epilogue.h gives.
    case AB_ACTIVATION_HARD_SWISH: return 1.75 * error + rounding * fabs(x);
    default: return 1.13 * error + rounding * fabs(x);
    }
}

// The error of a dot product with terms of both signs, relative to its magnitude. Matrix units, which take
// the half types, truncate their partial sums rather than round them.
static double dot_error(const problem *given, int64_t terms) {
    ab_dtype dtype = given->step->output.layout.dtype;
    if (dtype == AB_FLOAT32 && given->tf32)
        return 0x1p-9;
    // Hopper aligns FP8 products to the greatest, and keeps 13 bits below that one's first.
    if (ab_math_mode_of(&given->step->primitive) == AB_MATH_MODE_FLOAT8)
        return 0x1p-13 * (8 + sqrt((double)terms));
    return roundoff(dtype) * (8 + (ab_dtype_is_half(dtype) ? sqrt((double)terms) : 0));
}

// Products and convolutions have their bias and residual at the same positions.
wanted finish_product(const problem *given, dot total, int64_t terms, int64_t row, int64_t column) {
    const ab_layout *output = &given->step->output.layout;
    const double *bias = given->reals[AB_MATMUL_BIAS], *residual = given->reals[AB_MATMUL_RESIDUAL];
    const ab_epilogue_params *params = ab_epilogue_of(&given->step->primitive);
    double other = residual ? residual[row * row_length(output) + column] : 0;
    if (bias)
        accumulate(&total, bias[column]);
    if (!params->gated)
        accumulate(&total, other);
    wanted result = {.real = activate_epilogue(params, total.sum)};
    if (!ab_dtype_is_float(output->dtype))
        return (wanted){.integer = (int64_t)result.real};
    result.slack = activation_error(params->activation, output->dtype, total.sum,
                                    dot_error(given, terms) * total.magnitude);
    if (params->gated) {
        result.real *= other;
        result.slack = result.slack * fabs(other) + roundoff(output->dtype) * fabs(result.real);
    }
    return result;
}

void reference_matmul(const problem *given, int64_t row, wanted *result) {
    const ab_layout *output = &given->step->output.layout;
    const ab_matmul_params *params = &given->step->primitive.matmul;
    int64_t m = output->dims[output->rank - 2], n = row_length(output);
    int64_t k = row_length(&given->step->inputs[AB_MATMUL_A].layout);
    const double *a = given->reals[AB_MATMUL_A] + row * k, *b = given->reals[AB_MATMUL_B] + row / m * k * n;
    dot *totals = allocate(n, sizeof *totals);
    for (int64_t i = 0; i < k; i++) {
        double factor = params->scale * a[i];
        for (int64_t column = 0; column < n; column++)
            accumulate(&totals[column], factor * b[i * n + column]);
    }
    for (int64_t column = 0; column < n; column++)
        result[column] = finish_product(given, totals[column], k, row, column);
    free(totals);
}

// `at` is the output's image, row, column and channel.
static dot convolve(const problem *given, const int64_t *at) {
    const ab_conv_params *params = &given->step->primitive.conv;
    const ab_window *window = &params->window;
    const int64_t *x = given->step->inputs[AB_CONV_X].layout.dims;
    const int64_t *w = given->step->inputs[AB_CONV_WEIGHTS].layout.dims;
    int64_t group = at[3] / (w[0] / params->groups);
    dot total = {0};
    for (int64_t i = 0; i < w[1]; i++)
        for (int64_t j = 0; j < w[2]; j++) {
            int64_t down = at[1] * window->stride[0] - window->pad_before[0] + i * window->dilation[0];
            int64_t across = at[2] * window->stride[1] - window->pad_before[1] + j * window->dilation[1];
            if (down < 0 || down >= x[1] || across < 0 || across >= x[2])
                continue;
            const double *pixel = given->reals[AB_CONV_X] + ((at[0] * x[1] + down) * x[2] + across) * x[3];
            const double *weights = given->reals[AB_CONV_WEIGHTS] + ((at[3] * w[1] + i) * w[2] + j) * w[3];
            for (int64_t c = 0; c < w[3]; c++)
                accumulate(&total, pixel[group * w[3] + c] * weights[c]);
        }
    return total;
}

void reference_conv(const problem *given, int64_t row, wanted *result) {
    const ab_layout *output = &given->step->output.layout;
    const int64_t *w = given->step->inputs[AB_CONV_WEIGHTS].layout.dims;
    int64_t at[AB_MAX_RANK];
    position_of(output, row * w[0], at);
    for (; at[3] < w[0]; at[3]++)
        result[at[3]] = finish_product(given, convolve(given, at), w[1] * w[2] * w[3], row, at[3]);
}

// One row of an attention's output.
typedef struct attending {
    int64_t row, sequence, query, head;
    token_range keys; // counted through the batch
} attending;

// It returns false for a spare token.
static bool locate(const problem *given, int64_t row, attending *at) {
    const ab_operand *inputs = given->step->inputs, *query_offsets = &inputs[AB_ATTENTION_QUERY_OFFSETS];
    const int64_t *q = inputs[AB_ATTENTION_Q].layout.dims, keys = inputs[AB_ATTENTION_K].layout.dims[1];
    *at = (attending){
        .row = row, .sequence = row / q[2] / q[1], .query = row / q[2] % q[1], .head = row % q[2]};
    for (; ab_operand_present(query_offsets); at->sequence++) {
        if (at->sequence == query_offsets->layout.dims[0] - 1)
            return false;
        int64_t length = tokens_of(given->memory, query_offsets, at->sequence).count;
        if (at->query < length)
            break;
        at->query -= length;
    }
    at->keys = ab_operand_present(&inputs[AB_ATTENTION_KEY_OFFSETS])
                   ? tokens_of(given->memory, &inputs[AB_ATTENTION_KEY_OFFSETS], at->sequence)
                   : (token_range){at->sequence * keys, keys};
    return true;
}

static const double *row_for_key(const problem *given, int input, const attending *at, int64_t key) {
    const int64_t *dims = given->step->inputs[input].layout.dims;
    int64_t group_size = given->step->inputs[AB_ATTENTION_Q].layout.dims[2] / dims[2];
    return given->reals[input] + ((at->keys.first + key) * dims[2] + at->head / group_size) * dims[3];
}

static wanted score(const problem *given, const attending *at, int64_t key) {
    const ab_step *step = given->step;
    int64_t width = step->inputs[AB_ATTENTION_Q].layout.dims[3];
    const double *query = given->reals[AB_ATTENTION_Q] + at->row * width;
    const double *other = row_for_key(given, AB_ATTENTION_K, at, key);
    const double *masks = given->reals[AB_ATTENTION_MASK], *keep = given->reals[AB_ATTENTION_KEEP];
    const int64_t *dims = step->inputs[masks ? AB_ATTENTION_MASK : AB_ATTENTION_KEEP].layout.dims;
    int64_t index = ((at->sequence * dims[1] + at->head) * dims[2] + at->query) * dims[3] + key;
    double mask = masks ? masks[index] : 0;
    if (keep && keep[index] == 0) // one sum of two float32 numbers, which has one right answer
        return (wanted){.real = step->primitive.attention.fill + (float)mask};
    dot total = {0};
    for (int64_t i = 0; i < width; i++)
        accumulate(&total, step->primitive.attention.scale * query[i] * other[i]);
    if (!isfinite(total.sum))
        return (wanted){.real = total.sum + mask};
    if (mask < -1e30) // the product is lost in the sum, without a trace
        return (wanted){.real = mask};
    double slack =
        dot_error(given, width) * total.magnitude + 4 * roundoff(step->output.layout.dtype) * fabs(mask);
    return (wanted){.real = total.sum + mask, .slack = slack};
}

// Turns scores into weights that sum to 1, each with its error. False if the softmax is NaN.
static bool weigh(const problem *given, wanted *scores, int64_t keys) {
    ab_dtype dtype = given->step->output.layout.dtype;
    double top = -INFINITY, sum = 0, shared_error = 0;
    for (int64_t key = 0; key < keys; key++)
        top = isnan(scores[key].real) ? INFINITY : fmax(top, scores[key].real);
    if (isinf(top))
        return false;
    for (int64_t key = 0; key < keys; key++) {
        scores[key].real = exp(scores[key].real - top);
        sum += scores[key].real;
        shared_error += scores[key].real * scores[key].slack;
    }
    // A matrix unit needs the weights in the half type, where float16's smallest are subnormal.
    const bool in_bfloat16 = dtype == AB_BFLOAT16 || ab_primitive_rounds_to_bfloat16(&given->step->primitive);
    double rounding = dtype == AB_FLOAT16 ? 0x1p-10 : in_bfloat16 ? 0x1p-7 : 0;
    double least = dtype == AB_FLOAT16 ? 0x1p-25 : underflow(dtype);
    shared_error = shared_error / sum + rounding + dot_error(given, keys) + summing_error(dtype, keys);
    for (int64_t key = 0; key < keys; key++) {
        scores[key].real /= sum;
        scores[key].slack = scores[key].real * (scores[key].slack + shared_error) + least / sum;
    }
    return true;
}

void reference_attention(const problem *given, int64_t row, wanted *result) {
    int64_t width = row_length(&given->step->output.layout);
    attending at;
    bool is_spare = !locate(given, row, &at);
    for (int64_t i = 0; i < width; i++)
        result[i] = (wanted){.slack = is_spare ? INFINITY : 0};
    if (is_spare)
        return;
    int64_t keys = at.keys.count;
    wanted *weights = allocate(keys, sizeof *weights);
    for (int64_t key = 0; key < keys; key++)
        weights[key] = score(given, &at, key);
    if (!weigh(given, weights, keys)) {
        bool all_masked = true;
        for (int64_t key = 0; key < keys; key++)
            all_masked &= weights[key].real == -INFINITY;
        ab_softmax_guard guard = given->step->primitive.attention.guard;
        bool zeroed = guard == AB_GUARD_ALL_NAN_ROWS || (guard == AB_GUARD_MASKED_ROWS && all_masked);
        for (int64_t key = 0; key < keys; key++)
            weights[key] = (wanted){.real = zeroed ? 0 : NAN};
    }
    for (int64_t key = 0; key < keys; key++) {
        const double *value = row_for_key(given, AB_ATTENTION_V, &at, key);
        for (int64_t i = 0; i < width; i++) {
            result[i].real += weights[key].real * value[i];
            result[i].slack += weights[key].slack * fabs(value[i]);
        }
    }
    free(weights);
}
