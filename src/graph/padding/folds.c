// The padding proof for the primitives that combine elements along an axis. If that axis is a length, its
// padding must be neutral: 0 in a sum, low in a maximum, and far below some real score in a softmax.
#include "base/checked.h"
#include "graph/ir/shape.h"
#include "graph/padding/prover.h"

// A score that is this far below another gets a weight of exactly 0, even in float64.
static const double vanishing_gap = 800;
// The bounds of attention scores are far too loose for the many models that mask by adding -10000. So a score
// is taken to be within this factor of what parallel queries and keys of their estimated sizes would give.
static const double score_margin = 16;

enum { SUMMED = AB_MAX_RANK }; // the first axis of the space that no output has

typedef struct fold {
    ab_space space;
    ab_prover *prover;
    const ab_node *node;
    ab_reader inputs[AB_MAX_INPUTS];
    ab_zone along; // the set of the lengths that are combined
} fold;

static bool join(fold *self, size_t input, const int *destinations) {
    return ab_space_join(&self->space, ab_node_input(self->node, input), destinations, &self->inputs[input]);
}

// Joins the inputs from `first` on as broadcasting has it, and applies the rule.
static bool finish(fold *self, size_t first, int first_axis, int end_axis, ab_zone_rule *rule) {
    for (size_t i = first; i < self->node->input_count; i++)
        if (!join(self, i, NULL))
            return false;
    if (!ab_space_complete(&self->space))
        return false;
    self->along |= ab_space_lengths(&self->space, first_axis, end_axis);
    return ab_space_finish(&self->space, rule, self);
}

static ab_bounds real(const fold *self, size_t input, ab_zone zone) {
    return ab_read(&self->inputs[input], ab_zone_with(zone, self->along, AB_REAL));
}

static ab_bounds padding(const fold *self, size_t input, ab_zone zone) {
    return ab_read_padding(&self->inputs[input], zone, self->along);
}

static ab_bounds everything(const fold *self, size_t input, ab_zone zone) {
    ab_bounds range = real(self, input, zone);
    return self->along ? ab_bounds_union(range, padding(self, input, zone)) : range;
}

static ab_bounds plus(ab_bounds a, ab_bounds b) {
    return ab_bounds_apply(AB_OP_ADD, AB_FLOAT64, a, b);
}

static ab_bounds minus(ab_bounds a, ab_bounds b) {
    return ab_bounds_apply(AB_OP_SUB, AB_FLOAT64, a, b);
}

static ab_bounds times(ab_bounds a, ab_bounds b) {
    return ab_bounds_apply(AB_OP_MUL, AB_FLOAT64, a, b);
}

// The range of the number of elements on the last `axis_count` axes of an input.
static ab_bounds term_count(const fold *self, size_t input, int axis_count) {
    const ab_shape *shape = &self->node->inputs[input]->shape;
    ab_sym size = ab_shape_product(self->prover->syms, shape, shape->rank - axis_count, shape->rank);
    int64_t constant;
    if (ab_sym_as_constant(self->prover->syms, size, &constant))
        return ab_bounds_point((double)constant);
    for (int i = 0; i < self->space.count; i++)
        if (self->along == ab_length_bit(i) && self->space.lengths[i].size == size)
            return (ab_bounds){.low = 1, .high = (double)self->prover->longest, .origin = size};
    return ab_bounds_between(0, (double)AB_MAX_TENSOR_BYTES);
}

// A sum of up to `count` products of these two. Their signs are unrelated, as far as the estimate goes.
static ab_bounds dot(ab_bounds a, ab_bounds b, double count) {
    ab_bounds product = times(a, b), sum = times(product, ab_bounds_between(0, count));
    sum.rms = sqrt(count) * ab_bounds_rms(product);
    return ab_bounds_is_finite(ab_bounds_stored(sum, AB_FLOAT32)) ? sum : ab_bounds_of_type(AB_FLOAT32);
}

static ab_bounds clipped(ab_bounds x, double low, double high) {
    x = ab_bounds_apply(AB_OP_MAX, AB_FLOAT64, x, ab_bounds_point(low));
    return ab_bounds_apply(AB_OP_MIN, AB_FLOAT64, x, ab_bounds_point(high));
}

static ab_bounds hard_sigmoid(const ab_epilogue_params *params, ab_bounds x) {
    return clipped(plus(times(x, ab_bounds_point(params->alpha)), ab_bounds_point(params->beta)), 0, 1);
}

static ab_bounds activated(const ab_epilogue_params *params, ab_bounds x) {
    switch (params->activation) {
    case AB_ACTIVATION_NONE: return x;
    case AB_ACTIVATION_RELU: return ab_bounds_apply(AB_OP_RELU, AB_FLOAT64, x, x);
    // Each of these is its argument times a number from 0 to 1.
    case AB_ACTIVATION_GELU:
    case AB_ACTIVATION_GELU_TANH:
    case AB_ACTIVATION_SILU:
    case AB_ACTIVATION_HARD_SWISH: return ab_bounds_apply(AB_OP_GELU, AB_FLOAT64, x, x);
    case AB_ACTIVATION_SIGMOID: return ab_bounds_apply(AB_OP_SIGMOID, AB_FLOAT64, x, x);
    case AB_ACTIVATION_LEAKY_RELU: return ab_bounds_union(x, times(x, ab_bounds_point(params->alpha)));
    case AB_ACTIVATION_CLIP: return clipped(x, params->alpha, params->beta);
    case AB_ACTIVATION_HARD_SIGMOID: return hard_sigmoid(params, x);
    default: return ab_bounds_of_type(AB_FLOAT32);
    }
}

static bool has_integer_bias(const fold *self) {
    const ab_value *bias = ab_node_input(self->node, AB_MATMUL_BIAS);
    return ab_integer_params_of(&self->node->primitive) && bias && bias->dtype == AB_INT32;
}

static ab_bounds epilogue(const fold *self, ab_zone zone, ab_bounds sum) {
    const ab_epilogue_params *params = ab_epilogue_of(&self->node->primitive);
    ab_bounds residual = real(self, AB_MATMUL_RESIDUAL, zone);
    if (!has_integer_bias(self))
        sum = plus(sum, real(self, AB_MATMUL_BIAS, zone));
    return params->gated ? times(activated(params, sum), residual) : activated(params, plus(sum, residual));
}

static ab_bounds scale_or_one(const fold *self, size_t input, ab_zone zone) {
    return ab_node_input(self->node, input) ? real(self, input, zone) : ab_bounds_point(1);
}

// An integer matmul or convolution of these steps.
static ab_bounds integer_range(const fold *self, ab_zone zone, ab_bounds x, ab_bounds weights, double terms) {
    const ab_integer_params *params = ab_integer_params_of(&self->node->primitive);
    const ab_value *residual = ab_node_input(self->node, AB_MATMUL_RESIDUAL);
    if (residual && residual->dtype != AB_FLOAT32)
        return ab_bounds_of_type(params->output);
    ab_bounds sum = dot(minus(x, real(self, AB_INTEGER_ROW_ZERO, zone)),
                        minus(weights, real(self, AB_INTEGER_COLUMN_ZERO, zone)), terms);
    if (has_integer_bias(self))
        sum = plus(sum, real(self, AB_MATMUL_BIAS, zone));
    sum = ab_bounds_stored(sum, AB_INT32);
    if (params->output == AB_INT32)
        return sum;
    ab_bounds scale = times(scale_or_one(self, AB_INTEGER_ROW_SCALE, zone),
                            scale_or_one(self, AB_INTEGER_COLUMN_SCALE, zone));
    sum = times(ab_bounds_stored(sum, AB_FLOAT32), ab_bounds_stored(scale, AB_FLOAT32));
    ab_bounds result = ab_bounds_stored(epilogue(self, zone, ab_bounds_stored(sum, AB_FLOAT32)), AB_FLOAT32);
    if (params->output == AB_FLOAT32)
        return result;
    result =
        plus(ab_bounds_apply(AB_OP_ROUND, AB_FLOAT32, result, result), ab_bounds_point(params->output_zero));
    return ab_bounds_apply(AB_OP_CAST, params->output, result, result);
}

static ab_bounds matmul_range(void *context, ab_zone zone) {
    const fold *self = context;
    const ab_primitive *primitive = &self->node->primitive;
    if (zone == 0 && self->along) {
        // A quantised product shifts B by its zero point, and may shift A.
        ab_bounds b =
            primitive->kind == AB_MATMUL ? padding(self, AB_MATMUL_B, 0) : ab_bounds_of_type(AB_INT32);
        ab_bounds a = padding(self, AB_MATMUL_A, 0);
        if (primitive->kind == AB_INTEGER_MATMUL)
            a = minus(a, real(self, AB_INTEGER_ROW_ZERO, 0));
        if (!ab_bounds_is(times(a, b), 0))
            ab_prover_refuse(self->prover, "sums products over padding that is not known to be 0");
    }
    ab_bounds a = everything(self, AB_MATMUL_A, zone);
    double terms = term_count(self, AB_MATMUL_A, 1).high;
    if (primitive->kind == AB_INTEGER_MATMUL)
        return integer_range(self, zone, a, everything(self, AB_MATMUL_B, zone), terms);
    if (primitive->kind == AB_WEIGHT_ONLY_MATMUL) {
        double steps = (1 << primitive->weight_only.bits) - 1;
        ab_bounds weights = times(ab_bounds_between(-steps, steps), real(self, AB_WEIGHT_ONLY_SCALES, zone));
        return epilogue(self, zone, dot(a, weights, terms));
    }
    ab_bounds sum = dot(a, everything(self, AB_MATMUL_B, zone), terms);
    return epilogue(self, zone, times(sum, ab_bounds_point(primitive->matmul.scale)));
}

static bool follow_matmul(fold *self) {
    for (size_t input = AB_MATMUL_A; input <= AB_MATMUL_B; input++) {
        int rank = self->node->inputs[input]->shape.rank, destinations[AB_MAX_RANK];
        int summed = input == AB_MATMUL_A ? rank - 1 : rank - 2;
        for (int axis = 0; axis < rank; axis++)
            destinations[axis] = axis == summed ? SUMMED : axis + self->node->output->shape.rank - rank;
        if (!join(self, input, destinations))
            return false;
    }
    return finish(self, AB_MATMUL_BIAS, SUMMED, AB_SPACE_RANK, matmul_range);
}

// The scores of a softmax, or of attention, in one zone.
typedef ab_bounds score_rule(const fold *self, ab_zone zone);

// A number that the greatest real score of each row reaches.
static double least_maximum(const fold *self, score_rule *scores, ab_zone zone) {
    double least = scores(self, ab_zone_with(zone, self->along, AB_FIRST)).low;
    for (int key = 0; key < self->space.count; key++) {
        for (int query = 0; self->along == ab_length_bit(key) && query < self->space.count; query++) {
            ab_zone both = ab_length_bit(query) | ab_length_bit(key);
            bool others_are_real = ab_zone_with(zone, both, AB_REAL) == 0;
            if (query != key && ab_zone_part(zone, query) != AB_PADDING && others_are_real &&
                self->space.lengths[query].size == self->space.lengths[key].size)
                least = fmax(least, scores(self, both * AB_DIAGONAL).low);
        }
    }
    return least;
}

static ab_bounds padding_scores(const fold *self, score_rule *scores, ab_zone zone) {
    ab_bounds range = scores(self, ab_zone_with(zone, self->along, AB_PADDING));
    for (ab_zone set = (self->along - 1) & self->along; set != 0; set = (set - 1) & self->along)
        range =
            ab_bounds_union(range, scores(self, ab_zone_with(zone, self->along, AB_REAL) | set * AB_PADDING));
    return range;
}

static bool ignores_padding(const fold *self, score_rule *scores, ab_zone zone) {
    ab_bounds masked = padding_scores(self, scores, zone);
    return !masked.may_be_nan &&
           (masked.high == -INFINITY || least_maximum(self, scores, zone) - masked.high >= vanishing_gap);
}

static ab_bounds probabilities(const fold *self, score_rule *scores, ab_zone zone, ab_softmax_guard guard) {
    if (zone == 0 && self->along && !ignores_padding(self, scores, 0))
        ab_prover_refuse(self->prover, "takes a softmax in which the padding is not masked");
    ab_bounds row = ab_bounds_union(scores(self, ab_zone_with(zone, self->along, AB_REAL)),
                                    padding_scores(self, scores, zone));
    bool is_masked = (ab_padded_lengths(zone) & self->along) && ignores_padding(self, scores, zone);
    bool may_be_empty = guard == AB_GUARD_NONE && least_maximum(self, scores, zone) == -INFINITY;
    bool may_be_spoilt = guard != AB_GUARD_ALL_NAN_ROWS && (row.may_be_nan || row.high == INFINITY);
    return (ab_bounds){.high = is_masked ? 0 : 1, .may_be_nan = may_be_spoilt || may_be_empty};
}

static ab_bounds softmax_scores(const fold *self, ab_zone zone) {
    return ab_read(&self->inputs[0], zone);
}

static ab_bounds softmax_range(void *context, ab_zone zone) {
    const fold *self = context;
    ab_bounds range = probabilities(self, softmax_scores, zone, AB_GUARD_NONE);
    if (!self->node->primitive.softmax.logarithm)
        return range;
    // The logarithm is a score less the greatest, less the logarithm of a sum that no tensor can take past
    // this.
    double largest_log_sum = log((double)AB_MAX_TENSOR_BYTES);
    ab_bounds own = softmax_scores(self, zone);
    double low = fmax(-INFINITY, own.low - everything(self, 0, zone).high - largest_log_sum);
    return (ab_bounds){.low = low, .may_be_nan = range.may_be_nan};
}

static ab_bounds query_key_products(const fold *self, ab_zone zone) {
    ab_bounds queries = ab_read(&self->inputs[AB_ATTENTION_Q], zone),
              keys = ab_read(&self->inputs[AB_ATTENTION_K], zone);
    double depth = term_count(self, AB_ATTENTION_Q, 1).high;
    ab_bounds products = dot(queries, keys, depth);
    double limit = score_margin * depth * ab_bounds_rms(queries) * ab_bounds_rms(keys);
    if (ab_bounds_is_finite(products))
        products = ab_bounds_between(fmax(products.low, -limit), fmin(products.high, limit));
    return products;
}

static ab_bounds attention_scores(const fold *self, ab_zone zone) {
    const ab_attention_params *attention = &self->node->primitive.attention;
    ab_bounds scores = times(query_key_products(self, zone), ab_bounds_point(attention->scale));
    if (ab_node_input(self->node, AB_ATTENTION_KEEP))
        scores = ab_bounds_select(ab_read(&self->inputs[AB_ATTENTION_KEEP], zone), scores,
                                  ab_bounds_point(attention->fill));
    return ab_bounds_apply(AB_OP_ADD, AB_FLOAT32, scores, ab_read(&self->inputs[AB_ATTENTION_MASK], zone));
}

static ab_bounds attention_range(void *context, ab_zone zone) {
    const fold *self = context;
    ab_bounds weights = probabilities(self, attention_scores, zone, self->node->primitive.attention.guard);
    if (zone == 0 && self->along && !ab_bounds_is_finite(padding(self, AB_ATTENTION_V, 0)))
        ab_prover_refuse(self->prover, "attends to padding that may be NaN or infinite, which no mask hides");
    return times(weights, everything(self, AB_ATTENTION_V, zone));
}

static bool follow_attention(fold *self) {
    enum { KEYS = SUMMED, DEPTH };
    static const int destinations[][4] = {
        [AB_ATTENTION_Q] = {0, 1, 2, DEPTH},   [AB_ATTENTION_K] = {0, KEYS, 2, DEPTH},
        [AB_ATTENTION_V] = {0, KEYS, 2, 3},    [AB_ATTENTION_MASK] = {0, 2, 1, KEYS},
        [AB_ATTENTION_KEEP] = {0, 2, 1, KEYS},
    };
    for (size_t i = 0; i < self->node->input_count; i++) {
        const ab_value *input = self->node->inputs[i];
        if (input && i >= AB_COUNT_OF(destinations))
            return ab_prover_refuse(self->prover, "has an input that the proof does not cover");
        if (input && !join(self, i, destinations[i] + 4 - input->shape.rank))
            return false;
    }
    if (ab_space_lengths(&self->space, DEPTH, AB_SPACE_RANK))
        return ab_prover_refuse(self->prover, "multiplies queries and keys along the padded axis");
    return finish(self, self->node->input_count, KEYS, DEPTH, attention_range);
}

// A sum that has the first element among its terms.
static ab_bounds sum_range(const fold *self, ab_zone zone, ab_bounds count) {
    ab_bounds terms = everything(self, 0, zone), sum = times(terms, count);
    ab_bounds rounded = ab_bounds_stored(sum, self->node->output->dtype);
    sum.may_be_nan |= rounded.low == -INFINITY && rounded.high == INFINITY;
    if (terms.low >= 0 && count.low >= 1)
        sum.low = fmax(sum.low, ab_read(&self->inputs[0], ab_zone_with(zone, self->along, AB_FIRST)).low);
    // The sum of a mask is at most the unpadded length, so it can index the last token.
    if (count.origin != AB_ORIGIN_NONE && terms.low >= 0 && terms.high <= 1 &&
        ab_bounds_is(padding(self, 0, zone), 0)) {
        sum.origin = count.origin;
        sum.below = -count.high;
    }
    return sum;
}

static ab_bounds negated_scores(const fold *self, ab_zone zone) {
    ab_bounds scores = softmax_scores(self, zone);
    return ab_bounds_apply(AB_OP_NEG, AB_FLOAT64, scores, scores);
}

static bool is_neutral(const fold *self, ab_reduction reduction) {
    if (reduction != AB_MAX && reduction != AB_MIN)
        return reduction != AB_MEAN && ab_bounds_is(padding(self, 0, 0), reduction == AB_PRODUCT);
    score_rule *scores = reduction == AB_MAX ? softmax_scores : negated_scores;
    ab_bounds filled = padding_scores(self, scores, 0);
    return !filled.may_be_nan && filled.high <= least_maximum(self, scores, 0);
}

static ab_bounds reduce_range(void *context, ab_zone zone) {
    static const char *const obstacles[] = {
        [AB_SUM] = "sums padding that is not known to be 0",
        [AB_MEAN] = "takes a mean that counts the padding",
        [AB_MAX] = "takes a maximum that the padding could win",
        [AB_MIN] = "takes a minimum that the padding could win",
        [AB_PRODUCT] = "multiplies by padding that is not known to be 1",
    };
    const fold *self = context;
    ab_reduction reduction = self->node->primitive.reduce.reduction;
    if (zone == 0 && self->along && !is_neutral(self, reduction))
        ab_prover_refuse(self->prover, obstacles[reduction]);
    ab_bounds count = term_count(self, 0, self->node->primitive.reduce.axis_count);
    if (reduction == AB_SUM)
        return sum_range(self, zone, count);
    if (reduction == AB_PRODUCT || count.low < 1)
        return ab_bounds_of_type(self->node->output->dtype);
    ab_bounds terms = everything(self, 0, zone);
    if (reduction == AB_MEAN)
        return (ab_bounds){.low = terms.low, .high = terms.high, .may_be_nan = !ab_bounds_is_finite(terms)};
    if (reduction == AB_MAX)
        terms.low = least_maximum(self, softmax_scores, zone);
    else
        terms.high = -least_maximum(self, negated_scores, zone);
    return terms;
}

static bool follow_reduce(fold *self) {
    int destinations[AB_MAX_RANK];
    for (int axis = 0; axis < AB_MAX_RANK; axis++)
        destinations[axis] = axis < self->node->output->shape.rank ? axis : SUMMED + axis;
    return join(self, 0, destinations) && finish(self, 1, SUMMED, AB_SPACE_RANK, reduce_range);
}

static ab_bounds scan_range(void *context, ab_zone zone) {
    const fold *self = context;
    ab_scan_params scan = self->node->primitive.scan;
    ab_bounds count = term_count(self, 0, 1);
    // A forward scan reaches the padding last, unless the length shares its axis.
    bool meets_padding = self->along && (scan.reverse || count.origin == AB_ORIGIN_NONE);
    if (zone == 0 && meets_padding && !is_neutral(self, scan.product ? AB_PRODUCT : AB_SUM))
        ab_prover_refuse(self->prover, "accumulates over padding that is not neutral");
    if (scan.product)
        return ab_bounds_of_type(self->node->output->dtype);
    count.low = fmin(count.low, !scan.exclusive);
    if (scan.exclusive || scan.reverse)
        return ab_bounds_union(sum_range(self, zone, count), times(everything(self, 0, zone), count));
    return sum_range(self, zone, count);
}

static ab_bounds norm_range(void *context, ab_zone zone) {
    const fold *self = context;
    if (self->along)
        ab_prover_refuse(self->prover, "normalises across the padded axis");
    // The squares of the normalised elements have a mean of at most 1.
    double largest = sqrt(term_count(self, AB_NORM_X, 1).high);
    ab_bounds range = {.low = -largest, .high = largest, .rms = 1};
    range.may_be_nan =
        !(self->node->primitive.norm.epsilon > 0) ||
        !ab_bounds_is_finite(ab_bounds_apply(AB_OP_ADD, AB_FLOAT32, real(self, AB_NORM_X, zone),
                                             real(self, AB_NORM_RESIDUAL, zone)));
    if (ab_node_input(self->node, AB_NORM_SCALE))
        range = times(range, real(self, AB_NORM_SCALE, zone));
    return plus(range, real(self, AB_NORM_BIAS, zone));
}

static ab_bounds sort_range(void *context, ab_zone zone) {
    (void)zone;
    const fold *self = context;
    if (self->along)
        ab_prover_refuse(self->prover, "sorts the padded axis");
    return ab_bounds_between(0, fmax(0, term_count(self, 0, 1).high - 1));
}

static bool follow_sort(fold *self) {
    int rank = self->node->output->shape.rank, destinations[AB_MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        destinations[axis] = axis < rank - 1 ? axis : SUMMED;
    return join(self, 0, destinations) && finish(self, 1, rank - 1, AB_SPACE_RANK, sort_range);
}

// Whether a window may hold none of the image, so that its mean or maximum is no ordinary number.
static bool may_miss_image(const ab_window *window) {
    for (int side = 0; side < 2; side++) {
        int64_t pad = ab_max(window->pad_before[side], window->pad_after[side]);
        if (pad >= window->size[side] || (pad > 0 && window->dilation[side] > 1))
            return true;
    }
    return false;
}

static ab_bounds window_range(void *context, ab_zone zone) {
    const fold *self = context;
    const ab_primitive *primitive = &self->node->primitive;
    if (self->along)
        ab_prover_refuse(self->prover, "has the padded axis among its channels or weights");
    ab_bounds x = real(self, 0, zone);
    if (primitive->kind == AB_CONV)
        return epilogue(self, zone,
                        dot(x, real(self, AB_CONV_WEIGHTS, zone), term_count(self, AB_CONV_WEIGHTS, 3).high));
    if (primitive->kind == AB_INTEGER_CONV)
        return integer_range(self, zone, x, real(self, AB_CONV_WEIGHTS, zone),
                             term_count(self, AB_CONV_WEIGHTS, 3).high);
    const ab_pool_params *pool = &primitive->pool;
    if (pool->pooling == AB_POOL_SUM)
        return dot(x, ab_bounds_point(1), (double)pool->window.size[0] * pool->window.size[1]);
    if (pool->pooling != AB_POOL_MEAN_PADDED && may_miss_image(&pool->window))
        return ab_bounds_of_type(self->node->output->dtype);
    return pool->pooling == AB_POOL_MAX ? x : times(x, ab_bounds_between(0, 1));
}

// Whether a window may read the padding of one of the image's lengths in place of the zeros, or the nothing,
// that lies past the end of the unpadded image.
static bool can_overhang(const fold *self, int length) {
    const ab_facts *image = self->inputs[0].facts;
    const ab_primitive *primitive = &self->node->primitive;
    ab_bounds filled = image->ranges[ab_zone_with(0, ab_length_bit(length), AB_PADDING)];
    for (ab_zone zone = 0; zone < ab_zone_count(image->count); zone++)
        if (ab_zone_part(zone, length) == AB_PADDING)
            filled = ab_bounds_union(filled, image->ranges[zone]);
    if (primitive->kind == AB_INTEGER_CONV) {
        // The zero point has no reader yet, since `finish` joins it.
        const ab_value *zero = ab_node_input(self->node, AB_INTEGER_ROW_ZERO);
        return ab_bounds_is(zero ? minus(filled, ab_facts_of(self->prover, zero)->ranges[0]) : filled, 0);
    }
    if (primitive->kind == AB_CONV || primitive->pool.pooling == AB_POOL_MEAN_PADDED ||
        primitive->pool.pooling == AB_POOL_SUM)
        return ab_bounds_is(filled, 0);
    return primitive->pool.pooling == AB_POOL_MAX && !may_miss_image(&primitive->pool.window) &&
           !filled.may_be_nan && filled.high <= image->ranges[0].low;
}

static bool slide_along(fold *self, int number) {
    const ab_primitive *primitive = &self->node->primitive;
    const ab_window *window = ab_window_of(primitive);
    const ab_length *length = &self->inputs[0].facts->lengths[number];
    ab_syms *syms = self->prover->syms;
    int side = length->axis - 1;
    ab_sym dim = self->space.dims[length->axis];
    if (length->size != self->node->inputs[0]->shape.dims[length->axis])
        return ab_prover_refuse(self->prover,
                                "slides a window along an axis that the length was folded into");
    int64_t extent = (int64_t)(window->size[side] - 1) * window->dilation[side] + 1;
    int64_t overhang = can_overhang(self, number) ? window->pad_after[side] : 0;
    ab_sym end = ab_sym_add(
        syms, ab_sym_mul(syms, dim, ab_sym_constant(syms, window->stride[side])),
        ab_sym_constant(syms, extent - window->stride[side] - window->pad_before[side] - overhang));
    if (!ab_size_at_most(self->prover, end, length->size))
        return ab_prover_refuse(self->prover, "has windows that reach into padding which is not neutral");
    // The image's own zeros, on either side, are covered by the ranges of products and means.
    bool varies = ab_size_varies(self->prover, dim);
    int followed = varies ? ab_space_add(&self->space,
                                         (ab_length){.axis = length->axis, .size = dim, .inner = AB_SYM_ONE})
                          : -1;
    self->inputs[0].routes[number] = ab_route_to_real(followed);
    return self->prover->status == AB_OK;
}

static bool follow_window(fold *self) {
    bool is_conv = ab_primitive_convolves(&self->node->primitive);
    const int image[] = {0, AB_OWN_ROUTE, AB_OWN_ROUTE, is_conv ? SUMMED : 3};
    const int weights[] = {SUMMED + 1, SUMMED + 2, SUMMED + 3, SUMMED + 4};
    if (!join(self, 0, image) || (is_conv && !join(self, AB_CONV_WEIGHTS, weights)))
        return false;
    const ab_facts *facts = self->inputs[0].facts;
    for (int i = 0; i < facts->count; i++)
        if (image[facts->lengths[i].axis] == AB_OWN_ROUTE && !slide_along(self, i))
            return false;
    return finish(self, AB_CONV_BIAS, SUMMED, AB_SPACE_RANK, window_range);
}

// Whether each state is a value of an activation that lies within 1 of 0, or a mean of that and the last
// state.
static bool squashes(const ab_recurrent_params *layer) {
    for (size_t i = 0; i < AB_COUNT_OF(layer->activations); i++) {
        ab_cell_function function = layer->activations[i].function;
        bool is_gate = i == 0 && layer->cell != AB_CELL_PLAIN; // which may not be negative
        if (function != AB_CELL_SIGMOID && function != AB_CELL_HARD_SIGMOID &&
            (is_gate || (function != AB_CELL_TANH && function != AB_CELL_SOFTSIGN)))
            return false;
    }
    return true;
}

static ab_bounds recurrent_range(void *context, ab_zone zone) {
    const fold *self = context;
    if (self->along)
        ab_prover_refuse(self->prover, "has the padded axis among its units");
    const ab_recurrent_params *layer = &self->node->primitive.recurrent;
    bool is_bounded = squashes(layer);
    for (size_t i = 0; i < self->node->input_count; i++)
        is_bounded &= ab_bounds_is_finite(real(self, i, zone));
    if (!is_bounded)
        return ab_bounds_of_type(self->node->output->dtype);
    ab_bounds range = ab_bounds_union(ab_bounds_between(-1, 1), real(self, AB_RECURRENT_STATE, zone));
    if (layer->cell != AB_CELL_LSTM)
        return range;
    // The output also holds the last cells, which gain at most 1 in each step.
    double steps =
        ab_space_lengths(&self->space, 1, 2) ? (double)self->prover->longest : (double)AB_MAX_TENSOR_BYTES;
    ab_bounds cells = plus(real(self, AB_RECURRENT_CELLS, zone), ab_bounds_between(-steps, steps));
    cells.rms = 1;
    return ab_bounds_union(range, cells);
}

static bool recur_along(fold *self, int number, ab_sym steps) {
    bool has_lengths = ab_node_input(self->node, AB_RECURRENT_LENGTHS) != NULL;
    ab_bounds lengths = ab_read(&self->inputs[AB_RECURRENT_LENGTHS], 0);
    if (steps != self->node->inputs[AB_RECURRENT_X]->shape.dims[1])
        return ab_prover_refuse(self->prover, "recurs along an axis that the length was folded into");
    if (has_lengths ? lengths.origin != steps || lengths.above > 0 : self->node->primitive.recurrent.reverse)
        return ab_prover_refuse(self->prover, "may recur over the padding before it reaches the real steps");
    ab_length length = {1, self->space.dims[1], AB_SYM_ONE, steps, .stops_in_time = has_lengths};
    self->inputs[AB_RECURRENT_X].routes[number] = ab_route_to_real(ab_space_add(&self->space, length));
    return self->prover->status == AB_OK;
}

static bool follow_recurrent(fold *self) {
    static const int steps[] = {0, AB_OWN_ROUTE, SUMMED}, state[] = {0, SUMMED}, weights[] = {SUMMED, SUMMED};
    for (size_t i = 0; i < self->node->input_count; i++) {
        bool is_weights = i == AB_RECURRENT_WEIGHTS || i >= AB_RECURRENT_EXTRA;
        if (!join(self, i, i == AB_RECURRENT_X ? steps : is_weights ? weights : state))
            return false;
    }
    const ab_facts *facts = ab_facts_of(self->prover, self->node->inputs[AB_RECURRENT_X]);
    for (int i = 0; i < facts->count; i++)
        if (facts->lengths[i].axis == 1 && !recur_along(self, i, facts->lengths[i].size))
            return false;
    return finish(self, self->node->input_count, SUMMED, AB_SPACE_RANK, recurrent_range);
}

static ab_bounds unknown_range(void *context, ab_zone zone) {
    (void)zone;
    return ab_bounds_of_type(((const fold *)context)->node->output->dtype);
}

// A primitive with no rule of its own is right only if padding does not reach it.
static bool follow_unpadded(fold *self) {
    for (size_t i = 0; i < self->node->input_count; i++)
        if (self->node->inputs[i] && ab_facts_of(self->prover, self->node->inputs[i])->count > 0)
            return ab_prover_refuse(self->prover,
                                    "reads the padded axis in a way that the proof does not cover");
    return ab_space_finish(&self->space, unknown_range, self);
}

bool ab_follow_fold(ab_prover *prover) {
    const ab_node *node = prover->node;
    fold self = {.space = ab_space_of(prover, node->output), .prover = prover, .node = node};
    int rank = node->output->shape.rank;
    switch (node->primitive.kind) {
    case AB_MATMUL:
    case AB_INTEGER_MATMUL:
    case AB_WEIGHT_ONLY_MATMUL: return follow_matmul(&self);
    case AB_CONV:
    case AB_INTEGER_CONV:
    case AB_POOL: return follow_window(&self);
    case AB_ATTENTION: return follow_attention(&self);
    case AB_NORM: return finish(&self, 0, rank - 1, rank, norm_range);
    case AB_SOFTMAX: return finish(&self, 0, rank - 1, rank, softmax_range);
    case AB_SCAN: return finish(&self, 0, rank - 1, rank, scan_range);
    case AB_REDUCE: return follow_reduce(&self);
    case AB_SORT: return follow_sort(&self);
    case AB_RECURRENT: return follow_recurrent(&self);
    default: return follow_unpadded(&self);
    }
}
