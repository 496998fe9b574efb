#include "graph/passes/common/activation.h"

#include <math.h>

#include "graph/passes/common/match.h"

enum { MAX_CASTS = 4, MAX_BOUNDS = 4, MAX_FORMULA = 16 };

// Looks through casts between a half type and float32.
static ab_value *without_casts(ab_value *value, ab_dtype dtype) {
    for (int i = 0; i < MAX_CASTS && ab_dtype_is_half(dtype); i++) {
        ab_value *source = ab_match_float_cast(value);
        if (!source || (source->dtype != dtype && source->dtype != AB_FLOAT32))
            break;
        value = source;
    }
    return value;
}

static ab_epilogue_params clip(float low, float high) {
    return low == 0 && high == INFINITY ? (ab_epilogue_params){.activation = AB_ACTIVATION_RELU}
                                        : (ab_epilogue_params){AB_ACTIVATION_CLIP, low, high, false};
}

// Returns false unless the activation only holds its argument between two bounds, which may be infinite.
static bool bounds_of(ab_epilogue_params params, float *low, float *high) {
    bool clips = params.activation == AB_ACTIVATION_CLIP;
    *low = params.activation == AB_ACTIVATION_NONE ? -INFINITY : params.alpha;
    *high = clips ? params.beta : INFINITY;
    return !params.gated &&
           (clips || params.activation == AB_ACTIVATION_NONE || params.activation == AB_ACTIVATION_RELU);
}

bool ab_compose_activations(ab_epilogue_params first, ab_epilogue_params second, ab_epilogue_params *both) {
    float low, high, floor, ceiling;
    if (first.activation == AB_ACTIVATION_NONE && !first.gated)
        *both = second;
    else if (bounds_of(first, &low, &high) && bounds_of(second, &floor, &ceiling))
        *both = clip(fminf(fmaxf(low, floor), ceiling), fminf(fmaxf(high, floor), ceiling));
    else
        return false;
    return true;
}

// The functions below take the type of the formula's result, and return values with their casts stripped.

static ab_operation operation_in(ab_dtype dtype, ab_value *value) {
    ab_operation operation = ab_operation_of(value);
    for (size_t i = 0; i < AB_COUNT_OF(operation.arguments) && operation.arguments[i]; i++)
        operation.arguments[i] = without_casts(operation.arguments[i], dtype);
    return operation;
}

// Matches `x op number` in either order, for a number that is not NaN.
static ab_value *beside_number(ab_dtype dtype, ab_value *value, ab_opcode opcode, double *number) {
    ab_operation operation = ab_operation_of(value);
    for (int i = 0; i < 2 && operation.opcode == opcode; i++)
        if (ab_match_scalar(operation.arguments[1 - i], number) && !isnan(*number))
            return without_casts(operation.arguments[i], dtype);
    return NULL;
}

// Strips at most one factor that is a number, and multiplies `*scale` by it.
static ab_value *unscaled(ab_dtype dtype, ab_value *value, double *scale) {
    double factor;
    ab_value *x = ab_match_scaled(value, &factor);
    if (!x)
        return value;
    *scale *= factor;
    return without_casts(x, dtype);
}

// Matches a run of minimums and maximums with numbers.
static ab_value *match_clip(ab_dtype dtype, ab_value *value, ab_epilogue_params *params) {
    *params = clip(-INFINITY, INFINITY);
    ab_value *x = NULL;
    for (int i = 0; i < MAX_BOUNDS; i++) {
        double bound;
        ab_value *inner;
        if ((inner = beside_number(dtype, value, AB_OP_MIN, &bound)))
            ab_compose_activations(clip(-INFINITY, (float)bound), *params, params);
        else if ((inner = beside_number(dtype, value, AB_OP_MAX, &bound)))
            ab_compose_activations(clip((float)bound, INFINITY), *params, params);
        else if ((inner = ab_argument_of(value, AB_OP_RELU)))
            ab_compose_activations(clip(0, INFINITY), *params, params);
        else
            break;
        value = x = without_casts(inner, dtype);
    }
    return x;
}

// Matches a value that is a hard sigmoid of x once it is multiplied by `scale`. Files write that as
// clip(a x + b, 0, 1), or as clip(x + 3, 0, 6) / 6.
static ab_value *match_ramp(ab_dtype dtype, ab_value *value, double scale, ab_epilogue_params *params) {
    ab_epilogue_params bounds;
    ab_value *line = match_clip(dtype, unscaled(dtype, value, &scale), &bounds);
    if (!line || bounds.activation != AB_ACTIVATION_CLIP || bounds.alpha != 0 ||
        !(fabs(bounds.beta * scale - 1) <= 0x1p-23))
        return NULL;
    double offset, slope = scale;
    ab_value *term = beside_number(dtype, line, AB_OP_ADD, &offset);
    if (!term)
        return NULL;
    ab_value *x = unscaled(dtype, term, &slope);
    *params = (ab_epilogue_params){AB_ACTIVATION_HARD_SIGMOID, (float)slope, (float)(offset * scale), false};
    return isnormal(params->alpha) && isfinite(params->beta) ? x : NULL;
}

// Matches x times a sigmoid of x, smooth or hard.
static ab_value *match_swish(ab_dtype dtype, ab_value *value, ab_epilogue_params *params) {
    double scale = 1;
    ab_operation product = operation_in(dtype, unscaled(dtype, value, &scale));
    for (int i = 0; i < 2 && product.opcode == AB_OP_MUL; i++) {
        ab_value *x = product.arguments[i], *gate = product.arguments[1 - i];
        ab_operation smooth = operation_in(dtype, gate);
        if (scale == 1 && smooth.opcode == AB_OP_SIGMOID && smooth.arguments[0] == x) {
            *params = (ab_epilogue_params){.activation = AB_ACTIVATION_SILU};
            return x;
        }
        if (match_ramp(dtype, gate, scale, params) == x) {
            params->activation = AB_ACTIVATION_HARD_SWISH;
            return x;
        }
    }
    return NULL;
}

// Matches x < 0 ? a x : x, or the greater of x and a x for an `a` between 0 and 1.
static ab_value *match_leaky_relu(ab_dtype dtype, ab_value *value, ab_epilogue_params *params) {
    ab_operation choice = operation_in(dtype, value);
    ab_value *const *arguments = choice.arguments, *x = NULL;
    double slope = 0, zero;
    if (choice.opcode == AB_OP_SELECT) {
        ab_value *tested = ab_match_with_scalar(arguments[0], AB_OP_LESS, &zero);
        if (tested && zero == 0 && without_casts(tested, dtype) == arguments[2] &&
            beside_number(dtype, arguments[1], AB_OP_MUL, &slope) == arguments[2])
            x = arguments[2];
    }
    for (int i = 0; i < 2 && !x && choice.opcode == AB_OP_MAX; i++)
        if (beside_number(dtype, arguments[1 - i], AB_OP_MUL, &slope) == arguments[i] && slope > 0 &&
            slope < 1)
            x = arguments[i];
    *params = (ab_epilogue_params){AB_ACTIVATION_LEAKY_RELU, (float)slope, 0, false};
    return isfinite(params->alpha) ? x : NULL;
}

static ab_value *match_function(ab_dtype dtype, ab_value *value, ab_epilogue_params *params) {
    ab_operation operation = operation_in(dtype, value);
    *params = (ab_epilogue_params){0};
    switch (operation.opcode) {
    case AB_OP_GELU: params->activation = AB_ACTIVATION_GELU; break;
    case AB_OP_GELU_TANH: params->activation = AB_ACTIVATION_GELU_TANH; break;
    case AB_OP_SIGMOID: params->activation = AB_ACTIVATION_SIGMOID; break;
    default: return NULL;
    }
    return operation.arguments[0];
}

// The values of a formula, from its result back to its argument, with the uses that each has within it.
typedef struct formula {
    const ab_value *values[MAX_FORMULA];
    size_t uses[MAX_FORMULA], count;
} formula;

static bool count_inner_uses(formula *self, const ab_value *value, const ab_value *x) {
    const ab_node *node = value == x ? NULL : value->producer;
    for (size_t i = 0; node && i < node->input_count; i++) {
        const ab_value *input = node->inputs[i];
        if (input->data)
            continue;
        size_t at = 0;
        while (at < self->count && self->values[at] != input)
            at++;
        if (at == MAX_FORMULA)
            return false;
        self->values[at] = input;
        self->count += at == self->count;
        if (self->uses[at]++ == 0 && !count_inner_uses(self, input, x))
            return false;
    }
    return true;
}

ab_activation_match ab_match_activation(const ab_rewriter *rewriter, ab_value *value) {
    const ab_activation_match none = {0};
    ab_dtype dtype = value->dtype;
    if (!ab_dtype_is_single_or_half(dtype))
        return none;
    ab_value *bare = without_casts(value, dtype);
    ab_activation_match found = none;
    found.x = match_function(dtype, bare, &found.params);
    found.x = found.x ? found.x : match_swish(dtype, bare, &found.params);
    found.x = found.x ? found.x : match_leaky_relu(dtype, bare, &found.params);
    found.x = found.x ? found.x : match_ramp(dtype, bare, 1, &found.params);
    found.x = found.x ? found.x : match_clip(dtype, bare, &found.params);
    formula inner = {0};
    if (!found.x || found.x->dtype != dtype || !ab_shape_equal(&found.x->shape, &value->shape) ||
        !count_inner_uses(&inner, value, found.x))
        return none;
    found.rounds_alike = found.params.activation != AB_ACTIVATION_HARD_SIGMOID &&
                         found.params.activation != AB_ACTIVATION_HARD_SWISH;
    for (size_t i = 0; i < inner.count; i++) {
        if (inner.uses[i] != ab_use_count(rewriter, inner.values[i]))
            return none;
        found.rounds_alike &= !ab_match_float_cast(inner.values[i]);
    }
    return found;
}
