#include "graph/emit/emitter.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"

static size_t block_number(const ab_operand *operand) {
    assert(operand->slot < 0);
    return (size_t)(-1 - operand->slot);
}

static size_t dense_bytes(const ab_layout *layout) {
    return (size_t)ab_layout_elements(layout) * ab_dtype_size(layout->dtype);
}

// Adds a block for a dense tensor, which is live from the next step on.
static ab_status new_block(ab_emitter *emitter, const ab_layout *like, ab_operand *operand) {
    size_t bytes, step = emitter->steps.count;
    if (!ab_dense_bytes(like->dtype, like->rank, like->dims, &bytes))
        return AB_FAIL(AB_INVALID_ARGUMENT, "a tensor of shape %s is too large",
                       ab_shape_text(like->rank, like->dims).text);
    *operand = (ab_operand){.layout = ab_layout_dense(like->dtype, like->rank, like->dims),
                            .slot = -1 - (int32_t)emitter->blocks.count};
    AB_TRY(AB_ARRAY_PUSH(&emitter->block_slots, AB_SLOT_ARENA));
    return AB_ARRAY_PUSH(&emitter->blocks, (ab_live_range){.bytes = bytes, .first = step, .last = step});
}

static void keep_alive(ab_emitter *emitter, const ab_operand *operand) {
    if (operand->slot < 0)
        emitter->blocks.items[block_number(operand)].last = emitter->steps.count;
}

static ab_status add_step(ab_emitter *emitter, const ab_step *step) {
    if (ab_layout_elements(&step->output.layout) == 0)
        return AB_OK;
    for (int i = 0; i < AB_MAX_INPUTS; i++)
        keep_alive(emitter, &step->inputs[i]);
    keep_alive(emitter, &step->output);
    return AB_ARRAY_PUSH(&emitter->steps, *step);
}

static ab_status add_copy(ab_emitter *emitter, const ab_operand *from, const ab_operand *to) {
    return add_step(emitter, &(ab_step){.primitive.kind = AB_COPY, .inputs = {*from}, .output = *to});
}

static ab_status make_dense(ab_emitter *emitter, ab_operand *operand) {
    ab_operand source = *operand;
    AB_TRY(new_block(emitter, &source.layout, operand));
    return add_copy(emitter, &source, operand);
}

// If no strides can express the new shape, `source` is replaced by a dense copy.
static ab_status reshape(ab_emitter *emitter, ab_operand *source, int rank, const int64_t *dims,
                         ab_operand *result) {
    ab_layout dense = ab_layout_dense(source->layout.dtype, rank, dims), layout;
    if (ab_layout_elements(&dense) != ab_layout_elements(&source->layout))
        return AB_FAIL(AB_INVALID_ARGUMENT, "shape %s cannot become %s",
                       ab_shape_text(source->layout.rank, source->layout.dims).text,
                       ab_shape_text(rank, dims).text);
    if (!ab_layout_reshape(&source->layout, rank, dims, &layout)) {
        AB_TRY(make_dense(emitter, source));
        layout = dense;
    }
    *result = *source;
    result->layout = layout;
    return AB_OK;
}

static ab_status emit_concat(ab_emitter *emitter, const ab_node *node, const ab_operand *parts,
                             const ab_layout *layout, ab_operand *result) {
    AB_TRY(new_block(emitter, layout, result));
    ab_operand part = *result;
    int axis = node->axis;
    int64_t room = layout->dims[axis];
    for (size_t i = 0; i < node->input_count; i++) {
        int64_t size = part.layout.dims[axis] = parts[i].layout.dims[axis];
        room -= size;
        if (room < 0 || memcmp(part.layout.dims, parts[i].layout.dims, layout->rank * sizeof(int64_t)) != 0)
            return AB_FAIL(AB_INVALID_ARGUMENT, "shape %s is not a part of %s",
                           ab_shape_text(layout->rank, parts[i].layout.dims).text,
                           ab_shape_text(layout->rank, layout->dims).text);
        AB_TRY(add_copy(emitter, &parts[i], &part));
        part.offset += (size_t)(size * layout->strides[axis]) * ab_dtype_size(layout->dtype);
    }
    return AB_OK;
}

static ab_status substitute_sizes(ab_sizes sizes, ab_expression *program) {
    for (int i = 0; i < program->count; i++) {
        ab_instruction *instruction = &program->instructions[i];
        if (instruction->opcode != AB_OP_SIZE)
            continue;
        instruction->opcode = AB_OP_CONSTANT;
        AB_TRY(ab_sizes_evaluate(sizes, (ab_sym)instruction->immediate.integer,
                                 &instruction->immediate.integer));
    }
    return AB_OK;
}

static ab_status substitute_bound(ab_sizes sizes, int32_t *bound) {
    int64_t length;
    AB_TRY(ab_sizes_evaluate(sizes, *bound, &length));
    if (length < 0 || length > INT32_MAX)
        return AB_FAIL(AB_INVALID_ARGUMENT, "a sequence cannot have %" PRId64 " tokens", length);
    *bound = (int32_t)length;
    return AB_OK;
}

// A matmul whose B is one matrix runs as one GEMM, with all the other axes of A flattened into M.
static bool is_single_gemm(const ab_step *step) {
    return ab_primitive_input(step->primitive.kind, 0)->broadcast == AB_BROADCAST_BATCH_AXES &&
           step->inputs[AB_MATMUL_B].layout.rank == 2;
}

static ab_status broadcast_input(ab_step *step, int input) {
    ab_layout *own = &step->inputs[input].layout;
    ab_layout target = step->output.layout;
    switch (ab_primitive_input(step->primitive.kind, input)->broadcast) {
    case AB_BROADCAST_NONE: return AB_OK;
    case AB_BROADCAST_OUTPUT: break;
    case AB_BROADCAST_BATCH_AXES:
        if (is_single_gemm(step))
            return AB_OK;
        target.dims[target.rank - 2] = own->dims[own->rank - 2];
        target.dims[target.rank - 1] = ab_layout_last_dim(own);
        break;
    case AB_BROADCAST_SCORES: {
        ab_score_dims scores = ab_score_dims_of(step);
        target =
            (ab_layout){.rank = 4, .dims = {scores.sequences, scores.heads, scores.queries, scores.keys}};
        break;
    }
    case AB_BROADCAST_UPDATES: target = step->inputs[AB_SCATTER_UPDATES].layout; break;
    }
    return ab_bind_broadcast(own, target.rank, target.dims);
}

// An operand that is the same throughout each row stays so, and needs at most a copy of one column.
static ab_status flatten_like_output(ab_emitter *emitter, const ab_layout *output, ab_operand *input) {
    int last = input->layout.rank - 1;
    if (input->layout.strides[last] != 0)
        return reshape(emitter, input, 2, output->dims, input);
    input->layout.dims[last] = 1;
    AB_TRY(reshape(emitter, input, 2, (int64_t[]){output->dims[0], 1}, input));
    return ab_bind_broadcast(&input->layout, 2, output->dims);
}

// `a` is the caller's operand for A. If flattening takes a copy, `a` becomes that copy, for later readers.
static ab_status flatten_gemm(ab_emitter *emitter, ab_step *step, ab_operand *a) {
    ab_layout *output = &step->output.layout;
    int64_t columns = ab_layout_last_dim(output), rows = ab_layout_elements(output) / columns;
    *output = ab_layout_dense(output->dtype, 2, (int64_t[]){rows, columns});
    AB_TRY(reshape(emitter, a, 2, (int64_t[]){rows, ab_layout_last_dim(&a->layout)},
                   &step->inputs[AB_MATMUL_A]));
    for (int i = 0; i < AB_MAX_INPUTS; i++) {
        ab_operand *input = &step->inputs[i];
        if (ab_operand_present(input) &&
            ab_primitive_input(step->primitive.kind, i)->broadcast == AB_BROADCAST_OUTPUT)
            AB_TRY(flatten_like_output(emitter, output, input));
    }
    return AB_OK;
}

// A graph leaves symbolic sizes, broadcasting and the flattening of a GEMM implicit. A step has them
// explicit.
static ab_status make_explicit(ab_emitter *emitter, ab_step *step, ab_operand *inputs) {
    if (step->primitive.kind == AB_ELEMENTWISE)
        AB_TRY(substitute_sizes(emitter->sizes, &step->primitive.expression));
    if (step->primitive.kind == AB_ATTENTION) {
        AB_TRY(substitute_bound(emitter->sizes, &step->primitive.attention.max_queries));
        AB_TRY(substitute_bound(emitter->sizes, &step->primitive.attention.max_keys));
    }
    for (int i = 0; i < AB_MAX_INPUTS; i++)
        if (ab_operand_present(&step->inputs[i]))
            AB_TRY(broadcast_input(step, i));
    return is_single_gemm(step) ? flatten_gemm(emitter, step, &inputs[AB_MATMUL_A]) : AB_OK;
}

static bool meets_access(const ab_operand *operand, ab_access access) {
    if (!ab_operand_present(operand) || operand->packed || access == AB_ACCESS_ANY)
        return true;
    return access == AB_ACCESS_DENSE ? ab_layout_is_dense(&operand->layout)
                                     : ab_layout_has_dense_rows(&operand->layout);
}

static ab_status copy_unreadable_inputs(ab_emitter *emitter, ab_primitive_kind kind, ab_operand *inputs,
                                        size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!meets_access(&inputs[i], ab_primitive_input(kind, (int)i)->access))
            AB_TRY(make_dense(emitter, &inputs[i]));
    return AB_OK;
}

static ab_status emit_primitive(ab_emitter *emitter, const ab_node *node, ab_operand *inputs,
                                const ab_layout *layout, ab_operand *result) {
    assert(node->input_count <= (size_t)ab_primitive_max_inputs(node->primitive.kind));
    ab_step step = {.primitive = node->primitive, .output.layout = *layout, .fault = {1, -1}};
    // Inputs are checked twice. Copies made before broadcasting are shared with other readers, and the second
    // check catches the inputs that broadcasting has left with strides of 0.
    AB_TRY(copy_unreadable_inputs(emitter, step.primitive.kind, inputs, node->input_count));
    for (size_t i = 0; i < node->input_count; i++)
        step.inputs[i] = inputs[i];
    AB_TRY(make_explicit(emitter, &step, inputs));
    AB_TRY(copy_unreadable_inputs(emitter, step.primitive.kind, step.inputs, node->input_count));
    for (int i = 0; i < (int)node->input_count; i++)
        assert(meets_access(&step.inputs[i], ab_primitive_input(step.primitive.kind, i)->access));
    AB_TRY(new_block(emitter, layout, result));
    step.output.slot = result->slot;
    return add_step(emitter, &step);
}

ab_status ab_emit_node(ab_emitter *emitter, const ab_node *node, ab_operand *inputs, ab_operand *result) {
    ab_layout layout;
    AB_TRY(ab_sizes_layout(emitter->sizes, node->output, &layout));
    if (ab_layout_elements(&layout) == 0) {
        *result = (ab_operand){.layout = layout, .slot = AB_SLOT_ARENA};
        return AB_OK;
    }
    switch (node->kind) {
    case AB_NODE_PRIMITIVE: return emit_primitive(emitter, node, inputs, &layout, result);
    case AB_NODE_CONCAT: return emit_concat(emitter, node, inputs, &layout, result);
    case AB_NODE_RESHAPE: return reshape(emitter, &inputs[0], layout.rank, layout.dims, result);
    case AB_NODE_SLICE: *result = inputs[0]; return ab_bind_slice(emitter->sizes, node, layout.dims, result);
    case AB_NODE_EXPAND:
        *result = inputs[0];
        return ab_bind_broadcast(&result->layout, layout.rank, layout.dims);
    case AB_NODE_TRANSPOSE:
        *result = inputs[0];
        ab_bind_transpose(&result->layout, node->permutation);
        return AB_OK;
    default: return AB_FAIL(AB_INTERNAL, "a region has no steps of its own");
    }
}

static bool is_whole_free_block(const ab_emitter *emitter, const ab_operand *operand) {
    return operand->slot < 0 && operand->offset == 0 && ab_layout_is_dense(&operand->layout) &&
           emitter->block_slots.items[block_number(operand)] == AB_SLOT_ARENA &&
           emitter->blocks.items[block_number(operand)].bytes == dense_bytes(&operand->layout);
}

ab_status ab_emit_output(ab_emitter *emitter, const ab_operand *result, int32_t slot) {
    const ab_layout *layout = &result->layout;
    if (!is_whole_free_block(emitter, result))
        return add_copy(emitter, result,
                        &(ab_operand){.layout = ab_layout_dense(layout->dtype, layout->rank, layout->dims),
                                      .slot = slot});
    emitter->block_slots.items[block_number(result)] = slot;
    emitter->blocks.items[block_number(result)].bytes = 0;
    return AB_OK;
}

static void resolve_slot(const ab_emitter *emitter, ab_operand *operand) {
    if (operand->slot >= 0)
        return;
    size_t block = block_number(operand);
    operand->slot = emitter->block_slots.items[block];
    operand->offset += emitter->blocks.items[block].offset;
}

ab_status ab_emitter_finish(ab_emitter *emitter, size_t *arena_bytes) {
    AB_TRY(ab_memory_plan(emitter->blocks.items, emitter->blocks.count, arena_bytes));
    for (size_t i = 0; i < emitter->steps.count; i++) {
        ab_step *step = &emitter->steps.items[i];
        for (int input = 0; input < AB_MAX_INPUTS; input++)
            resolve_slot(emitter, &step->inputs[input]);
        if (step->output.slot < 0 && emitter->block_slots.items[block_number(&step->output)] == AB_SLOT_ARENA)
            step->lifetime = emitter->blocks.items[block_number(&step->output)].last - i;
        resolve_slot(emitter, &step->output);
    }
    return AB_OK;
}

void ab_emitter_deinit(ab_emitter *emitter) {
    ab_free(emitter->steps.items);
    ab_free(emitter->blocks.items);
    ab_free(emitter->block_slots.items);
}
