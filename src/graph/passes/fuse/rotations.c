// Rotary position embeddings (RoPE) are exported as x * cos + concat(-x[h:], x[:h]) * sin, which costs a
// negation and two copies. This pass has the elementwise node read x in place instead. It views the last axis
// as [2, h], where the swapped halves are a slice of step -1, and moves the sign into the small table.
// The interleaved form, which swaps neighbours, has the view [h, 2].
#include "graph/passes/common/axes.h"
#include "graph/passes/common/match.h"

enum { MAX_DEPTH = 4 };

// A concatenation that is x with the halves of its last axis swapped, each times its sign.
typedef struct rotation {
    ab_value *x;
    bool is_negated[2];
    bool is_interleaved; // the halves are the even and the odd positions
} rotation;

// Whether every value of type `of` is also one of `dtype`.
static bool holds(ab_dtype dtype, ab_dtype of) {
    return dtype == of || (dtype == AB_FLOAT32 && ab_dtype_is_half(of));
}

// Looks through the programs that only negate their one input, or cast it without changing it.
static ab_value *before_sign(ab_value *value, bool *is_negated) {
    for (int depth = 0; depth < MAX_DEPTH; depth++) {
        const ab_node *node = ab_computed_by(value, AB_ELEMENTWISE);
        if (!node || node->input_count != 1 || !ab_dtype_is_float(node->inputs[0]->dtype) ||
            !ab_shape_equal(&node->inputs[0]->shape, &value->shape))
            break;
        const ab_expression *program = &node->primitive.expression;
        bool negates = false, is_chain = program->instructions[0].opcode == AB_OP_INPUT;
        for (int i = 1; i < program->count; i++) {
            const ab_instruction *step = &program->instructions[i];
            is_chain &= (step->opcode == AB_OP_NEG || step->opcode == AB_OP_CAST) &&
                        step->arguments[0] == i - 1 && holds(step->dtype, node->inputs[0]->dtype);
            negates ^= step->opcode == AB_OP_NEG;
        }
        if (!is_chain)
            break;
        *is_negated ^= negates;
        value = node->inputs[0];
    }
    return value;
}

// Whether the node is a slice that cuts nothing but its last axis, and has this step along it.
static bool cuts_last_axis(const ab_node *slice, int64_t step) {
    int last = slice ? slice->output->shape.rank - 1 : -1;
    for (int axis = 0; axis < last; axis++)
        if (slice->slice.steps[axis] != 1 || slice->slice.starts[axis] != AB_SYM_ZERO ||
            slice->output->shape.dims[axis] != slice->inputs[0]->shape.dims[axis])
            return false;
    return last >= 0 && slice->slice.steps[last] == step;
}

// Interleaving stacks the halves along a new last axis, and then flattens that.
static const ab_node *match_stack(const ab_rewriter *rewriter, const ab_value *value) {
    const ab_node *flatten = ab_made_by(value, AB_NODE_RESHAPE);
    const ab_node *stack = flatten ? ab_made_by(flatten->inputs[0], AB_NODE_CONCAT) : NULL;
    return stack && ab_use_count(rewriter, stack->output) == 1 ? stack : NULL;
}

static bool match_rotation(ab_rewriter *rewriter, const ab_value *value, rotation *found) {
    ab_syms *syms = rewriter->syms;
    const ab_node *stack = match_stack(rewriter, value);
    const ab_node *concat = stack ? stack : ab_made_by(value, AB_NODE_CONCAT);
    int last = value->shape.rank - 1;
    int64_t width;
    if (!concat || concat->input_count != 2 || concat->axis != concat->output->shape.rank - 1 ||
        !ab_dtype_is_float(value->dtype) || !ab_sym_as_constant(syms, ab_last_dim(value), &width) ||
        width < 4 || width % 2 != 0)
        return false;
    *found = (rotation){.is_interleaved = stack != NULL};
    ab_shape half = value->shape;
    half.dims[last] = ab_sym_constant(syms, width / 2);
    ab_value *sources[2];
    ab_sym starts[2];
    for (int i = 0; i < 2; i++) {
        ab_value *part = before_sign(concat->inputs[i], &found->is_negated[i]);
        if (stack && (ab_last_dim(part) != AB_SYM_ONE || !ab_made_by(part, AB_NODE_RESHAPE)))
            return false;
        part = stack ? before_sign(part->producer->inputs[0], &found->is_negated[i]) : part;
        const ab_node *slice = ab_made_by(part, AB_NODE_SLICE);
        if (!cuts_last_axis(slice, stack ? 2 : 1) || !ab_shape_equal(&part->shape, &half))
            return false;
        sources[i] = before_sign(slice->inputs[0], &found->is_negated[i]);
        starts[i] = slice->slice.starts[last];
    }
    if (sources[0] != sources[1] ||
        starts[0] != ab_sym_add(syms, starts[1], stack ? AB_SYM_ONE : half.dims[last]))
        return false;
    found->x = ab_build_slice(rewriter->builder, sources[0], last, starts[1], ab_last_dim(value), 1);
    return found->x != NULL;
}

// The concatenation may lie behind views that have moved its leading axes.
static bool match_moved_rotation(ab_rewriter *rewriter, const ab_value *value, rotation *found, int depth) {
    ab_axis_map map;
    if (ab_use_count(rewriter, value) != 1)
        return false;
    if (depth == MAX_DEPTH || !ab_axis_map_of(value->producer, &map))
        return match_rotation(rewriter, value, found);
    if (map.rank == 0 || map.from[map.rank - 1] != map.source_rank - 1 ||
        !match_moved_rotation(rewriter, value->producer->inputs[0], found, depth + 1))
        return false;
    found->x = ab_repeat_view(rewriter, value->producer, found->x);
    return found->x != NULL;
}

static ab_shape in_halves(ab_syms *syms, ab_shape shape, const rotation *turn) {
    ab_sym *last = &shape.dims[shape.rank++ - 1], width = *last, two = ab_sym_constant(syms, 2);
    last[!turn->is_interleaved] = width == AB_SYM_ONE ? AB_SYM_ONE : ab_sym_div(syms, width, two);
    last[turn->is_interleaved] = width == AB_SYM_ONE ? AB_SYM_ONE : two;
    return shape;
}

static ab_value *split(ab_rewriter *rewriter, ab_value *x, const rotation *turn) {
    if (!x || x->shape.rank == 0)
        return x;
    ab_shape shape = in_halves(rewriter->syms, x->shape, turn);
    return ab_build_reshape(rewriter->builder, x, &shape);
}

// Returns the half value that a fused program widens as its last step, or else the value itself.
static ab_value *as_narrow(ab_rewriter *rewriter, ab_value *value, int depth) {
    const ab_node *view = depth < MAX_DEPTH ? ab_viewed_by(value) : NULL;
    if (view)
        return ab_repeat_view(rewriter, view, as_narrow(rewriter, view->inputs[0], depth + 1));
    const ab_node *node = value->dtype == AB_FLOAT32 ? ab_computed_by(value, AB_ELEMENTWISE) : NULL;
    if (!node)
        return value;
    ab_sketch sketch = ab_sketch_of(node);
    ab_expression *program = &sketch.primitive.expression;
    const ab_instruction *last = &program->instructions[--program->count];
    // Only a cast rounds, so any other half instruction may hold more digits than its type.
    if (last->opcode != AB_OP_CAST || last->arguments[0] != program->count - 1 ||
        last[-1].opcode != AB_OP_CAST || !ab_dtype_is_half(last[-1].dtype))
        return value;
    return ab_sketch_build(rewriter, &sketch, &value->shape);
}

static int count_readers(const ab_expression *program, int number) {
    int count = 0;
    for (const ab_instruction *each = program->instructions; each < program->instructions + program->count;
         each++)
        for (int i = 0; i < ab_opcode_arity(each->opcode); i++)
            count += each->arguments[i] == number;
    return count;
}

// The input that an instruction's value is, if nothing else reads either; else -1. Casts keep a sign.
static int private_input(const ab_expression *program, int number) {
    const ab_instruction *instruction = &program->instructions[number];
    if (count_readers(program, number) != 1 || !ab_dtype_is_float(instruction->dtype))
        return -1;
    if (instruction->opcode == AB_OP_CAST)
        return private_input(program, instruction->arguments[0]);
    return instruction->opcode == AB_OP_INPUT ? (int)instruction->immediate.integer : -1;
}

static bool is_table(const ab_node *node, const ab_value *input) {
    ab_shape shape = ab_shape_padded(&input->shape, node->output->shape.rank);
    return !ab_shape_equal(&shape, &node->output->shape);
}

// The input that takes the sign: a table that only multiplies the rotated input, or else that input itself.
static int find_signed_input(const ab_node *node, int rotated) {
    const ab_expression *program = &node->primitive.expression;
    for (const ab_instruction *each = program->instructions; each < program->instructions + program->count;
         each++) {
        for (int i = 0; i < 2 && each->opcode == AB_OP_MUL; i++) {
            int factor = private_input(program, each->arguments[1 - i]);
            if (private_input(program, each->arguments[i]) == rotated && factor >= 0 &&
                is_table(node, node->inputs[factor]))
                return factor;
        }
    }
    return rotated;
}

static ab_value *with_signs(ab_builder *builder, ab_value *x, const rotation *turn) {
    static const float signs[2][2][2] = {{{1, 1}, {1, -1}}, {{-1, 1}, {-1, -1}}};
    if (!x || !(turn->is_negated[0] || turn->is_negated[1]))
        return x;
    ab_value *factors = ab_build_constant(builder, AB_FLOAT32, turn->is_interleaved ? 1 : 2,
                                          (int64_t[]){2, 1}, signs[turn->is_negated[0]][turn->is_negated[1]]);
    return ab_build_binary(builder, AB_OP_MUL, x, ab_build_cast(builder, factors, x->dtype));
}

// Has the program cast each input that is now narrower than the type in which it was read.
static bool widen_inputs(ab_sketch *sketch) {
    const ab_expression old = sketch->primitive.expression;
    ab_expression *program = &sketch->primitive.expression;
    uint8_t numbers[AB_MAX_INSTRUCTIONS] = {0};
    program->count = 0;
    for (int i = 0; i < old.count; i++) {
        ab_instruction next = old.instructions[i];
        if (program->count + 2 > AB_MAX_INSTRUCTIONS)
            return false;
        for (int j = 0; j < ab_opcode_arity(next.opcode); j++)
            next.arguments[j] = numbers[next.arguments[j]];
        ab_dtype held =
            next.opcode == AB_OP_INPUT ? sketch->inputs[next.immediate.integer]->dtype : next.dtype;
        if (held != next.dtype) {
            program->instructions[program->count] =
                (ab_instruction){.opcode = AB_OP_INPUT, .dtype = held, .immediate = next.immediate};
            next = (ab_instruction){
                .opcode = AB_OP_CAST, .dtype = next.dtype, .arguments = {(uint8_t)program->count++}};
        }
        numbers[i] = (uint8_t)program->count;
        program->instructions[program->count++] = next;
    }
    return true;
}

// A sign that no table takes is left for elementwise fusion to absorb.
static ab_value *read_in_place(ab_rewriter *rewriter, const ab_node *node, int rotated,
                               const rotation *turn) {
    ab_builder *builder = rewriter->builder;
    ab_sketch sketch = ab_sketch_of(node);
    int signed_input = find_signed_input(node, rotated);
    for (int i = 0; i < (int)node->input_count; i++) {
        ab_value *input = node->inputs[i];
        if (i == rotated)
            input = turn->x;
        else if (is_table(node, input))
            input = as_narrow(rewriter, input, 0);
        ab_value *x = split(rewriter, input, turn);
        if (x && i == rotated)
            x = ab_build_slice(builder, x, x->shape.rank - 2 + turn->is_interleaved, AB_SYM_ONE,
                               ab_sym_constant(rewriter->syms, 2), -1);
        sketch.inputs[i] = i == signed_input ? with_signs(builder, x, turn) : x;
    }
    if (!ab_build_ok(builder) || !widen_inputs(&sketch))
        return NULL;
    ab_shape shape = in_halves(rewriter->syms, node->output->shape, turn);
    return ab_build_reshape(builder, ab_sketch_build(rewriter, &sketch, &shape), &node->output->shape);
}

static bool can_split_last_axis(const ab_node *node) {
    const ab_expression *program = &node->primitive.expression;
    int rank = node->output->shape.rank;
    for (int i = 0; i < program->count; i++)
        if (program->instructions[i].opcode == AB_OP_INDEX &&
            program->instructions[i].immediate.integer == rank - 1)
            return false;
    for (size_t i = 0; i < node->input_count; i++)
        if (ab_last_dim(node->inputs[i]) != AB_SYM_ONE &&
            ab_last_dim(node->inputs[i]) != ab_last_dim(node->output))
            return false;
    return rank + 1 < AB_MAX_RANK; // which leaves room for a request axis
}

static ab_value *fuse(ab_rewriter *rewriter, ab_node *node) {
    if (!ab_node_computes(node, AB_ELEMENTWISE) || !can_split_last_axis(node) ||
        ab_is_constant_expression(rewriter->graph, node->output))
        return NULL;
    for (size_t i = 0; i < node->input_count; i++) {
        rotation turn;
        if (match_moved_rotation(rewriter, node->inputs[i], &turn, 0))
            return read_in_place(rewriter, node, (int)i, &turn);
    }
    return NULL;
}

ab_status ab_fuse_rotations(ab_graph *graph, const ab_compile_target *target) {
    return ab_rewrite(graph, target, fuse, NULL);
}
