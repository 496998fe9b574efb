#include "graph/passes/common/match.h"

#include <math.h>

enum { MAX_VIEWS = 4 };

ab_operation ab_operation_of(const ab_value *value) {
    const ab_operation none = {.opcode = AB_OPCODE_COUNT};
    const ab_node *node = ab_computed_by(value, AB_ELEMENTWISE);
    if (!node)
        return none;
    const ab_expression *program = &node->primitive.expression;
    const ab_instruction *last = &program->instructions[program->count - 1];
    ab_operation found = {.opcode = last->opcode};
    for (int i = 0; i < ab_opcode_arity(found.opcode); i++) {
        const ab_instruction *argument = &program->instructions[last->arguments[i]];
        if (argument->opcode != AB_OP_INPUT)
            return none;
        found.arguments[i] = node->inputs[argument->immediate.integer];
    }
    return found.arguments[0] ? found : none;
}

ab_value *ab_argument_of(const ab_value *value, ab_opcode opcode) {
    ab_operation operation = ab_operation_of(value);
    return operation.opcode == opcode ? operation.arguments[0] : NULL;
}

ab_value *ab_before_expand(ab_value *value) {
    return ab_made_by(value, AB_NODE_EXPAND) ? value->producer->inputs[0] : value;
}

bool ab_is_single(const ab_shape *shape) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] != AB_SYM_ONE)
            return false;
    return true;
}

bool ab_match_scalar(const ab_value *value, double *number) {
    if (!value->data || !ab_is_single(&value->shape))
        return false;
    *number = ab_constant_element(value, 0);
    return true;
}

ab_value *ab_match_with_scalar(const ab_value *value, ab_opcode opcode, double *number) {
    ab_operation operation = ab_operation_of(value);
    if (operation.opcode != opcode)
        return NULL;
    if (ab_match_scalar(operation.arguments[1], number))
        return operation.arguments[0];
    bool commutes = opcode == AB_OP_ADD || opcode == AB_OP_MUL;
    return commutes && ab_match_scalar(operation.arguments[0], number) ? operation.arguments[1] : NULL;
}

ab_value *ab_match_scaled(const ab_value *value, double *factor) {
    ab_value *x = ab_match_with_scalar(value, AB_OP_MUL, factor);
    if (!x && (x = ab_match_with_scalar(value, AB_OP_DIV, factor)))
        *factor = 1 / *factor;
    return x && ab_dtype_is_float(x->dtype) && isnormal((float)*factor) &&
                   ab_shape_equal(&x->shape, &value->shape)
               ? x
               : NULL;
}

ab_value *ab_match_float_cast(const ab_value *value) {
    ab_value *x = ab_argument_of(value, AB_OP_CAST);
    return x && ab_dtype_is_float(x->dtype) && ab_dtype_is_float(value->dtype) &&
                   ab_shape_equal(&x->shape, &value->shape)
               ? x
               : NULL;
}

bool ab_is_row_vector(const ab_value *value, const ab_value *of) {
    ab_shape leading = value->shape;
    leading.rank--;
    return ab_last_dim(value) == ab_last_dim(of) && ab_is_single(&leading);
}

int64_t ab_constant_count(const ab_rewriter *rewriter, const ab_value *constant) {
    ab_layout layout;
    return ab_value_static_layout(rewriter->syms, constant, &layout) ? ab_layout_elements(&layout) : 0;
}

double ab_constant_element(const ab_value *constant, int64_t index) {
    return ab_element_load(constant->dtype,
                           (const char *)constant->data + (size_t)index * ab_dtype_size(constant->dtype));
}

ab_sketch ab_sketch_of(const ab_node *node) {
    ab_sketch sketch = {.primitive = node->primitive};
    for (size_t i = 0; i < node->input_count; i++)
        sketch.inputs[i] = node->inputs[i];
    return sketch;
}

ab_value *ab_sketch_build(ab_rewriter *rewriter, const ab_sketch *sketch, const ab_shape *shape) {
    size_t count = AB_MAX_INPUTS;
    while (count > 0 && !sketch->inputs[count - 1])
        count--;
    return ab_build_primitive(rewriter->builder, &sketch->primitive, sketch->inputs, count, shape);
}

// If the target lacks even the plain matmul, the node will run on the host. The host's support then decides
// the fusion.
static bool may_fuse(const ab_rewriter *rewriter, const ab_sketch *sketch) {
    const ab_integer_params *integer = ab_integer_params_of(&sketch->primitive);
    if (integer)
        return ab_target_runs(rewriter, sketch, integer->output) ||
               ab_host_runs(rewriter, sketch, integer->output);
    ab_dtype dtype = ab_target_arithmetic(rewriter->target, sketch->inputs[0]->dtype);
    const ab_sketch plain = {{.kind = AB_MATMUL, .matmul.scale = 1}, {sketch->inputs[0], sketch->inputs[1]}};
    bool is_hosts = sketch->primitive.kind == AB_MATMUL && !ab_target_runs(rewriter, &plain, dtype);
    return is_hosts ? ab_host_runs(rewriter, sketch, dtype) : ab_target_runs(rewriter, sketch, dtype);
}

ab_value *ab_sketch_fuse(ab_rewriter *rewriter, const ab_sketch *sketch, const ab_shape *shape) {
    if (!ab_build_ok(rewriter->builder) || !may_fuse(rewriter, sketch))
        return NULL;
    return ab_sketch_build(rewriter, sketch, shape);
}

ab_value *ab_repeat_view(ab_rewriter *rewriter, const ab_node *view, ab_value *x) {
    ab_builder *builder = rewriter->builder;
    const ab_shape *shape = &view->output->shape;
    if (x == view->inputs[0])
        return view->output;
    switch (view->kind) {
    case AB_NODE_RESHAPE: return ab_build_reshape(builder, x, shape);
    case AB_NODE_EXPAND: return ab_build_expand(builder, x, shape);
    case AB_NODE_TRANSPOSE: return ab_build_transpose(builder, x, view->permutation);
    default:
        for (int axis = 0; axis < shape->rank; axis++)
            x = ab_build_slice(builder, x, axis, view->slice.starts[axis], shape->dims[axis],
                               view->slice.steps[axis]);
        return x;
    }
}

static ab_value *before_widening(ab_rewriter *rewriter, const ab_value *value, ab_dtype half, int depth) {
    const ab_node *view = depth < MAX_VIEWS ? ab_viewed_by(value) : NULL;
    if (!view) {
        ab_value *source = ab_match_float_cast(value);
        return source && source->dtype == half ? source : NULL;
    }
    ab_value *source = before_widening(rewriter, view->inputs[0], half, depth + 1);
    return source ? ab_repeat_view(rewriter, view, source) : NULL;
}

ab_value *ab_before_widening(ab_rewriter *rewriter, const ab_value *value, ab_dtype half) {
    return before_widening(rewriter, value, half, 0);
}

ab_value *ab_flatten_vector(ab_rewriter *rewriter, ab_value *vector) {
    return ab_build_reshape(rewriter->builder, vector, &(ab_shape){1, {ab_last_dim(vector)}});
}

ab_dtype ab_target_arithmetic(const ab_compile_target *target, ab_dtype dtype) {
    if (!ab_dtype_is_single_or_half(dtype))
        return dtype;
    const ab_primitive product = {.kind = AB_MATMUL, .matmul.scale = 1};
    const int64_t widths[AB_MAX_INPUTS] = {0};
    ab_dtype wanted = target->dtype == AB_DTYPE_NONE ? dtype : target->dtype;
    return ab_dtype_is_half(wanted) && target->supports(&product, wanted, widths) ? wanted : AB_FLOAT32;
}

bool ab_target_rounds_to_bfloat16(const ab_compile_target *target) {
    return target->dtype == AB_BFLOAT16 && ab_target_arithmetic(target, AB_FLOAT32) == AB_FLOAT32;
}

static bool runs(const ab_rewriter *rewriter, ab_support *supports, const ab_sketch *sketch, ab_dtype dtype) {
    int64_t widths[AB_MAX_INPUTS] = {0};
    for (int i = 0; i < AB_MAX_INPUTS; i++)
        if (sketch->inputs[i] &&
            !ab_sym_as_constant(rewriter->syms, ab_last_dim(sketch->inputs[i]), &widths[i]))
            widths[i] = 0;
    return supports(&sketch->primitive, dtype, widths);
}

bool ab_target_runs(const ab_rewriter *rewriter, const ab_sketch *sketch, ab_dtype dtype) {
    return runs(rewriter, rewriter->target->supports, sketch, dtype);
}

bool ab_host_runs(const ab_rewriter *rewriter, const ab_sketch *sketch, ab_dtype dtype) {
    return rewriter->graph->host_supports && runs(rewriter, rewriter->graph->host_supports, sketch, dtype);
}
