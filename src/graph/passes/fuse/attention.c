// This pass fuses attention. It matches backwards from the matmul of the probabilities and V, through the
// softmax and whatever scales and masks the scores, to the matmul of Q and K. The primitive then reads Q, K
// and V in place, through views.
#include <math.h>

#include "graph/passes/common/match.h"
#include "graph/passes/common/rounding.h"

enum { MAX_STAGES = 12, MAX_VIEWS = 6 };

// One operation on the scores between the first matmul and the softmax.
typedef struct stage {
    enum { SCALE, ADD, KEEP_IF, DROP_IF } kind;
    ab_value *operand; // the mask, or the condition
    double number;     // the factor, or what replaces a score
} stage;

typedef struct pattern {
    ab_rewriter *rewriter;
    const ab_node *scores, *mixing; // the matmuls Q K' and P V
    stage stages[MAX_STAGES];       // from the softmax back
    int stage_count;
    const ab_shape *masked_shape; // of the scores where masks meet them; see match_masked_shape
    ab_softmax_guard guard;
} pattern;

static bool is_plain_matmul(const ab_node *node) {
    return node && !ab_node_input(node, AB_MATMUL_BIAS) && !ab_node_input(node, AB_MATMUL_RESIDUAL) &&
           node->primitive.matmul.epilogue.activation == AB_ACTIVATION_NONE;
}

static bool same_matrices(const ab_shape *a, const ab_shape *b) {
    return a->rank >= 2 && b->rank >= 2 && ab_shape_last_dim(a) == ab_shape_last_dim(b) &&
           a->dims[a->rank - 2] == b->dims[b->rank - 2];
}

// Looks through a change of float type, or of leading axes; NULL if the value is neither.
static ab_value *before_disguise(const ab_value *value) {
    const ab_node *reshape = ab_made_by(value, AB_NODE_RESHAPE);
    if (reshape)
        return same_matrices(&reshape->inputs[0]->shape, &value->shape) ? reshape->inputs[0] : NULL;
    return value->dtype == AB_FLOAT64 ? NULL : ab_match_float_cast(value);
}

static bool is_private(const pattern *self, const ab_value *value) {
    return ab_use_count(self->rewriter, value) == 1;
}

static ab_value *undisguised(const pattern *self, ab_value *value) {
    for (int i = 0; i < MAX_VIEWS && is_private(self, value) && before_disguise(value); i++)
        value = before_disguise(value);
    return value;
}

// Returns the softmax that gives the probabilities, looking through a guard that turns its NaNs into 0.
static const ab_node *match_softmax(pattern *self, ab_value *probabilities) {
    ab_value *value = undisguised(self, probabilities);
    if (!is_private(self, value))
        return NULL;
    ab_operation guard = ab_operation_of(value);
    if (guard.opcode == AB_OP_SELECT) {
        double zero;
        ab_value *raw = guard.arguments[2];
        if (ab_argument_of(guard.arguments[0], AB_OP_IS_NAN) != raw ||
            !is_private(self, guard.arguments[0]) || !ab_match_scalar(guard.arguments[1], &zero) ||
            zero != 0 || ab_use_count(self->rewriter, raw) != 2 ||
            !ab_shape_equal(&raw->shape, &value->shape))
            return NULL;
        self->guard = AB_GUARD_ALL_NAN_ROWS;
        value = before_disguise(raw) ? undisguised(self, before_disguise(raw)) : raw;
        if (value != raw && !is_private(self, value))
            return NULL;
    }
    const ab_node *softmax = ab_computed_by(value, AB_SOFTMAX);
    return softmax && !softmax->primitive.softmax.logarithm ? softmax : NULL;
}

static bool match_scores(pattern *self, ab_value *value, int depth);

// Whether two shapes of the scores have the same heads, and differ only in how they divide the batch.
static bool same_heads(const ab_shape *a, const ab_shape *b) {
    return a->rank >= 4 && b->rank >= 4 && a->dims[a->rank - 3] == b->dims[b->rank - 3];
}

// Whether a mask has nothing but heads, queries and keys, so that it suits any division of the batch.
static bool is_shared_by_batch(ab_value *mask) {
    ab_shape leading = ab_before_expand(mask)->shape;
    leading.rank -= 3;
    return ab_is_single(&leading);
}

// Masks are combined in one shape of the scores. Those that the whole batch shares may have met another of
// lower rank, as Swin's bias does before its mask for each window. This returns NULL if there is no such
// shape.
static const ab_shape *match_masked_shape(const pattern *self, const ab_shape *shape, ab_value *mask) {
    const ab_shape *masked = self->masked_shape;
    if (!masked || ab_shape_equal(masked, shape))
        return shape;
    if (!same_heads(masked, shape))
        return NULL;
    if (shape->rank <= masked->rank)
        return is_shared_by_batch(mask) ? masked : NULL;
    for (const stage *each = self->stages; each < self->stages + self->stage_count; each++)
        if (each->operand && !is_shared_by_batch(each->operand))
            return NULL;
    return shape;
}

static bool match_stage(pattern *self, const ab_value *value, ab_value *scores, stage found, int depth) {
    const ab_shape *shape = &value->shape, *masked = self->masked_shape;
    const ab_shape *common = found.operand ? match_masked_shape(self, shape, found.operand) : masked;
    if (!ab_shape_equal(&scores->shape, shape) || (found.operand && !common))
        return false;
    self->stages[self->stage_count++] = found;
    self->masked_shape = common;
    if (match_scores(self, scores, depth + 1))
        return true;
    self->stage_count--;
    self->masked_shape = masked;
    return false;
}

static bool match_scores(pattern *self, ab_value *value, int depth) {
    value = undisguised(self, value);
    if (!is_private(self, value))
        return false;
    self->scores = ab_computed_by(value, AB_MATMUL);
    if (self->scores || depth == MAX_STAGES)
        return is_plain_matmul(self->scores);
    double number;
    ab_value *scaled = ab_match_scaled(value, &number);
    if (scaled)
        return number > 0 && match_stage(self, value, scaled, (stage){SCALE, NULL, number}, depth);
    ab_operation operation = ab_operation_of(value);
    ab_value *const *arguments = operation.arguments;
    for (int i = 0; i < 2; i++) {
        if (operation.opcode == AB_OP_ADD &&
            match_stage(self, value, arguments[i], (stage){ADD, arguments[1 - i], 0}, depth))
            return true;
        if (operation.opcode == AB_OP_SELECT && ab_match_scalar(arguments[2 - i], &number))
            return match_stage(self, value, arguments[1 + i],
                               (stage){i ? DROP_IF : KEEP_IF, arguments[0], number}, depth);
    }
    return false;
}

// The stages combined into the primitive's form: (keep ? scale * Q K' : fill) + addend.
typedef struct masking {
    double scale, fill;
    ab_value *keep, *addend; // each NULL if there is none; the addend is float32
} masking;

static ab_value *combine_optional(ab_builder *builder, ab_opcode opcode, ab_value *earlier, ab_value *next) {
    return earlier ? ab_build_binary(builder, opcode, earlier, next) : next;
}

// The primitive's `fill` can express a replacement of scores only if that is the first stage. After any other
// stage, the score is replaced by 0, and the number goes into the addend, where it overwrites the earlier
// terms.
static void replace_scores(ab_builder *builder, masking *form, ab_value *keep, double number) {
    ab_value *zero = ab_build_scalar(builder, AB_FLOAT32, 0);
    if (form->fill != 0) {
        ab_value *fill = ab_build_scalar(builder, AB_FLOAT32, form->fill);
        form->addend = combine_optional(builder, AB_OP_ADD, form->addend,
                                        ab_build_select(builder, form->keep, zero, fill));
    }
    bool is_first = !form->keep && !form->addend;
    form->fill = is_first ? number : 0;
    if (!is_first)
        form->addend = ab_build_select(builder, keep, form->addend ? form->addend : zero,
                                       ab_build_scalar(builder, AB_FLOAT32, number));
    form->keep = combine_optional(builder, AB_OP_AND, form->keep, keep);
}

static void apply_stage(ab_builder *builder, masking *form, const stage *next) {
    ab_value *operand = next->operand ? ab_before_expand(next->operand) : NULL;
    switch (next->kind) {
    case SCALE:
        form->scale *= next->number;
        form->fill *= next->number;
        if (form->addend)
            form->addend = ab_build_binary(builder, AB_OP_MUL, form->addend,
                                           ab_build_scalar(builder, AB_FLOAT32, next->number));
        break;
    case ADD:
        form->addend =
            combine_optional(builder, AB_OP_ADD, form->addend, ab_build_cast(builder, operand, AB_FLOAT32));
        break;
    case KEEP_IF: replace_scores(builder, form, operand, next->number); break;
    case DROP_IF:
        replace_scores(builder, form, ab_build_unary(builder, AB_OP_NOT, operand), next->number);
        break;
    }
}

// The primitive adds up the mask terms before it adds them to a score. That differs from the model if two
// large terms cancel, since in the model the first of them has already rounded the score away.
static bool terms_may_cancel(const pattern *self) {
    int terms = 0;
    bool any_large = false;
    for (const stage *each = self->stages; each < self->stages + self->stage_count; each++) {
        terms += each->kind == ADD;
        any_large |= each->kind == ADD &&
                     ab_constant_range(self->rewriter->syms, each->operand).high >= AB_LARGE_SHIFT;
    }
    return terms > 1 && any_large;
}

// Takes a factor out of Q or K, even from behind views.
static ab_value *unscale(ab_rewriter *rewriter, ab_value *value, double *scale, int depth) {
    double factor;
    ab_value *x = ab_match_scaled(value, &factor);
    if (x && factor > 0) {
        *scale *= factor;
        return x;
    }
    const ab_node *view = depth < MAX_VIEWS ? ab_viewed_by(value) : NULL;
    return view ? ab_repeat_view(rewriter, view, unscale(rewriter, view->inputs[0], scale, depth + 1))
                : value;
}

// If the heads were flattened into the batch axis, this splits them out again, since the flattening would
// cost a copy. Any split is correct, but strides can express only the one that Q was flattened from, or else
// the model's own batch.
static ab_shape unfold_heads(const ab_rewriter *rewriter, const ab_value *q, ab_sym folded) {
    const ab_node *fold = ab_made_by(q, AB_NODE_RESHAPE);
    const ab_shape *apart = fold ? &fold->inputs[0]->shape : NULL;
    if (apart && apart->rank == 4 && ab_shape_product(rewriter->syms, apart, 0, 2) == folded)
        return *apart;
    const ab_graph *graph = rewriter->graph;
    const ab_shape *first = graph->inputs.count ? &graph->inputs.items[0].value->shape : NULL;
    ab_sym heads;
    if (first && first->rank > 0 && ab_size_divides(rewriter->syms, first->dims[0], folded, &heads))
        return (ab_shape){4, {first->dims[0], heads}};
    return (ab_shape){4, {folded, AB_SYM_ONE}};
}

// The scores' leading axes as [batch, heads], followed by two for a matrix.
static ab_shape batch_and_heads(const pattern *self, const ab_value *q) {
    const ab_shape *shape = self->masked_shape ? self->masked_shape : &self->scores->output->shape;
    if (shape->rank <= 3)
        return unfold_heads(self->rewriter, q, shape->rank == 3 ? shape->dims[0] : AB_SYM_ONE);
    int heads = shape->rank - 3;
    return (ab_shape){4, {ab_shape_product(self->rewriter->syms, shape, 0, heads), shape->dims[heads]}};
}

// Gives an operand that broadcasts to `of`, in all but its last two axes, the leading axes of `frame`.
static ab_value *reframe(ab_builder *builder, ab_value *x, const ab_shape *of, ab_shape frame) {
    if (!x)
        return NULL;
    ab_shape own = ab_shape_padded(&x->shape, of->rank), wide = *of;
    for (int i = 1; i <= 2; i++)
        frame.dims[4 - i] = wide.dims[wide.rank - i] = own.dims[own.rank - i];
    return ab_build_reshape(builder, ab_build_expand(builder, x, &wide), &frame);
}

static ab_value *frame_mask(const pattern *self, ab_value *mask, const ab_shape *frame) {
    if (!mask || self->masked_shape->rank == 4)
        return mask;
    // Joining the axes of the batch may take a copy, which must not repeat a mask that the heads share.
    ab_shape of = *self->masked_shape, own = ab_shape_padded(&mask->shape, of.rank), small = *frame;
    if (of.rank > 4)
        small.dims[1] = of.dims[of.rank - 3] = own.dims[of.rank - 3];
    return reframe(self->rewriter->builder, mask, &of, small);
}

// A half model may widen V, or all three, only for the sake of the softmax.
static bool agree_on_type(ab_builder *builder, ab_value **operands) {
    ab_value *narrow[3];
    for (int i = 0; i < 3; i++) {
        if (!operands[i] || operands[i]->dtype == AB_FLOAT64)
            return false;
        ab_value *source = operands[i]->dtype == AB_FLOAT32 ? ab_match_float_cast(operands[i]) : NULL;
        narrow[i] = source && ab_dtype_is_half(source->dtype) ? source : operands[i];
    }
    bool alike = narrow[0]->dtype == narrow[1]->dtype && narrow[1]->dtype == narrow[2]->dtype;
    for (int i = 0; i < 3; i++)
        operands[i] = alike ? narrow[i] : ab_build_cast(builder, operands[i], AB_FLOAT32);
    return ab_build_ok(builder);
}

static ab_value *build(const pattern *self) {
    static const int swap_heads[] = {0, 2, 1, 3}, keys_by_row[] = {0, 3, 1, 2};
    ab_rewriter *rewriter = self->rewriter;
    ab_builder *builder = rewriter->builder;
    const ab_value *result = self->mixing->output;
    const ab_shape *scores = &self->scores->output->shape;
    masking form = {.scale = self->scores->primitive.matmul.scale};
    ab_value *qkv[] = {unscale(rewriter, self->scores->inputs[AB_MATMUL_A], &form.scale, 0),
                       unscale(rewriter, self->scores->inputs[AB_MATMUL_B], &form.scale, 0),
                       self->mixing->inputs[AB_MATMUL_B]};
    for (int i = self->stage_count - 1; i >= 0; i--)
        apply_stage(builder, &form, &self->stages[i]);
    if (!agree_on_type(builder, qkv) || !isnormal((float)form.scale) || form.scale < 0)
        return NULL;
    ab_shape frame = batch_and_heads(self, qkv[0]);
    ab_sketch sketch = {
        .primitive = {.kind = AB_ATTENTION,
                      .attention = {(float)form.scale, (float)form.fill, .guard = self->guard}},
        .inputs = {ab_build_transpose(builder, reframe(builder, qkv[0], scores, frame), swap_heads),
                   ab_build_transpose(builder, reframe(builder, qkv[1], scores, frame), keys_by_row),
                   ab_build_transpose(builder, reframe(builder, qkv[2], &result->shape, frame), swap_heads),
                   frame_mask(self, form.addend, &frame), frame_mask(self, form.keep, &frame)}};
    ab_value *fused = ab_sketch_fuse(rewriter, &sketch, NULL);
    if (!fused)
        return NULL;
    fused = ab_build_transpose(builder, ab_build_cast(builder, fused, result->dtype), swap_heads);
    return ab_build_reshape(builder, fused, &result->shape);
}

static ab_sym count_matrices(ab_syms *syms, const ab_value *value) {
    return ab_shape_product(syms, &value->shape, 0, value->shape.rank - 2);
}

static ab_value *fuse(ab_rewriter *rewriter, ab_node *node) {
    pattern self = {.rewriter = rewriter, .mixing = node};
    if (!ab_node_computes(node, AB_MATMUL) || !is_plain_matmul(node) || node->primitive.matmul.scale != 1)
        return NULL;
    const ab_node *softmax = match_softmax(&self, node->inputs[AB_MATMUL_A]);
    if (!softmax || !match_scores(&self, softmax->inputs[0], 0))
        return NULL;
    ab_sym matrices = count_matrices(rewriter->syms, self.scores->output);
    bool agree = matrices == count_matrices(rewriter->syms, node->output) &&
                 matrices == count_matrices(rewriter->syms, node->inputs[AB_MATMUL_A]);
    // If a right operand is a constant, this is an MLP and not attention, and it runs faster with its
    // weights packed.
    bool has_weights = ab_is_constant_expression(rewriter->graph, self.scores->inputs[AB_MATMUL_B]) ||
                       ab_is_constant_expression(rewriter->graph, node->inputs[AB_MATMUL_B]);
    return agree && !has_weights && !terms_may_cancel(&self) ? build(&self) : NULL;
}

ab_status ab_fuse_attention(ab_graph *graph, const ab_compile_target *target) {
    return ab_rewrite(graph, target, fuse, NULL);
}
