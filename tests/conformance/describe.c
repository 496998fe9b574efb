#include "describe.h"

#include <inttypes.h>

static void describe_list(const int64_t *items, int count, ab_text *line) {
    ab_text_append(line, "[");
    for (int i = 0; i < count; i++)
        ab_text_append(line, "%s%" PRId64, i ? "," : "", items[i]);
    ab_text_append(line, "]");
}

static void describe_operand(const ab_operand *operand, ab_dtype usual, ab_text *line) {
    const ab_layout *layout = &operand->layout;
    if (layout->dtype != usual)
        ab_text_append(line, "%s", ab_dtype_name(layout->dtype));
    describe_list(layout->dims, layout->rank, line);
    if (!ab_layout_is_dense(layout)) {
        ab_text_append(line, "/");
        describe_list(layout->strides, layout->rank, line);
    }
    if (operand->packed)
        ab_text_append(line, "packed");
    else if (operand->offset % 16)
        ab_text_append(line, "+%zu", operand->offset % 16);
}

static void describe_window(const ab_window *w, ab_text *line) {
    ab_text_append(line, " window %dx%d stride %d,%d dilation %d,%d pads %d,%d..%d,%d", w->size[0],
                   w->size[1], w->stride[0], w->stride[1], w->dilation[0], w->dilation[1], w->pad_before[0],
                   w->pad_before[1], w->pad_after[0], w->pad_after[1]);
}

static void describe_expression(const ab_expression *program, ab_text *line) {
    for (int i = 0; i < program->count; i++) {
        const ab_instruction *instruction = &program->instructions[i];
        int arity = ab_opcode_arity(instruction->opcode);
        ab_text_append(line, " %d=%s(", i, ab_opcode_name(instruction->opcode));
        for (int j = 0; j < arity; j++)
            ab_text_append(line, "%s%d", j ? "," : "", instruction->arguments[j]);
        if (instruction->opcode == AB_OP_CONSTANT && ab_dtype_is_float(instruction->dtype))
            ab_text_append(line, "%g", instruction->immediate.real);
        else if (arity == 0)
            ab_text_append(line, "%" PRId64, instruction->immediate.integer);
        bool typed = instruction->opcode == AB_OP_CONSTANT || instruction->opcode == AB_OP_CAST;
        ab_text_append(line, ")%s", typed ? ab_dtype_name(instruction->dtype) : "");
    }
}

static void describe_gather(const ab_step *step, ab_text *line) {
    for (int axis = 0; axis < step->inputs[AB_GATHER_DATA].layout.rank; axis++) {
        struct ab_gather_axis from = step->primitive.gather.axes[axis];
        ab_text_append(line, " %s%d", from.indexed ? "input" : "axis", from.source);
    }
    ab_text_append(line, " row_axis %d", step->fault.row_axis);
}

static void describe_epilogue(const ab_epilogue_params *epilogue, ab_text *line) {
    ab_text_append(line, " %s(%g, %g)%s", ab_activation_name(epilogue->activation), epilogue->alpha,
                   epilogue->beta, epilogue->gated ? " gated" : "");
}

static void describe_parameters(const ab_step *step, ab_text *line) {
    static const char *const poolings[] = {"max", "mean", "mean_padded", "sum"};
    static const char *const reductions[] = {"sum", "mean", "max", "min", "product"};
    const ab_primitive *p = &step->primitive;
    switch (p->kind) {
    case AB_ELEMENTWISE: describe_expression(&p->expression, line); break;
    case AB_MATMUL:
        ab_text_append(line, " scale %g", p->matmul.scale);
        describe_epilogue(&p->matmul.epilogue, line);
        break;
    case AB_CONV:
        describe_window(&p->conv.window, line);
        ab_text_append(line, " groups %d", p->conv.groups);
        describe_epilogue(&p->conv.epilogue, line);
        break;
    case AB_POOL:
        describe_window(&p->pool.window, line);
        ab_text_append(line, " %s", poolings[p->pool.pooling]);
        break;
    case AB_ATTENTION:
        ab_text_append(line, " scale %.3g fill %g guard %d", p->attention.scale, p->attention.fill,
                       (int)p->attention.guard);
        if (p->attention.max_queries || p->attention.max_keys)
            ab_text_append(line, " at most %d x %d", (int)p->attention.max_queries,
                           (int)p->attention.max_keys);
        break;
    case AB_NORM:
        ab_text_append(line, " epsilon %g%s", p->norm.epsilon, p->norm.root_mean_square ? " rms" : "");
        break;
    case AB_SOFTMAX:
        ab_text_append(line, "%s%s", p->softmax.logarithm ? " log" : "",
                       p->softmax.exact_near_one ? " exact" : "");
        break;
    case AB_REDUCE: ab_text_append(line, " %s", reductions[p->reduce.reduction]); break;
    case AB_GATHER: describe_gather(step, line); break;
    default: break;
    }
}

void describe(const ab_step *step, ab_program_options options, ab_text *line) {
    ab_dtype dtype = step->output.layout.dtype;
    ab_text_append(line, "%s %s ", ab_primitive_name(step->primitive.kind), ab_dtype_name(dtype));
    describe_operand(&step->output, dtype, line);
    ab_text_append(line, " <-");
    for (int input = 0; input < AB_MAX_INPUTS; input++)
        if (ab_operand_present(&step->inputs[input])) {
            ab_text_append(line, " %d:", input);
            describe_operand(&step->inputs[input], dtype, line);
        }
    describe_parameters(step, line);
    ab_text_append(line, "%s%s", options.reproducible ? " reproducible" : "", options.tf32 ? " tf32" : "");
}
