// A graph as text, for people.
#include <inttypes.h>

#include "graph/ir/packing.h"
#include "graph/ir/segments.h"
#include "graph/ir/shape.h"

static void print_region(const ab_graph *graph, const ab_region *region, int indent, ab_text *text);

static void print_type(const ab_syms *syms, const ab_value *value, ab_text *text) {
    ab_text_append(text, "%s", ab_dtype_name(value->dtype));
    ab_shape_print(syms, &value->shape, text);
}

// A constant's elements may be gone by now, so only its type is shown.
static void print_operand(const ab_syms *syms, const ab_value *value, ab_text *text) {
    if (!value) {
        ab_text_append(text, "-");
    } else if (value->data) {
        ab_text_append(text, "constant ");
        print_type(syms, value, text);
    } else {
        ab_text_append(text, "%%%d", value->id);
    }
}

static void print_expression(const ab_syms *syms, const ab_expression *expression, ab_text *text) {
    for (int i = 0; i < expression->count; i++) {
        const ab_instruction *instruction = &expression->instructions[i];
        int arity = ab_opcode_arity(instruction->opcode);
        ab_text_append(text, "%s%s", i > 0 ? "; " : " ", ab_opcode_name(instruction->opcode));
        for (int j = 0; j < arity; j++)
            ab_text_append(text, " $%d", instruction->arguments[j]);
        if (instruction->opcode == AB_OP_SIZE) {
            ab_text_append(text, " ");
            ab_sym_print(syms, (ab_sym)instruction->immediate.integer, text);
        } else if (instruction->opcode == AB_OP_CONSTANT && ab_dtype_is_float(instruction->dtype)) {
            ab_text_append(text, " %g", instruction->immediate.real);
        } else if (arity == 0) {
            ab_text_append(text, " %" PRId64, instruction->immediate.integer);
        }
    }
}

static void print_bound(const ab_syms *syms, const char *name, ab_sym bound, ab_text *text) {
    if (bound == AB_SYM_ZERO)
        return;
    ab_text_append(text, " %s ", name);
    ab_sym_print(syms, bound, text);
}

static void print_epilogue(const ab_epilogue_params *epilogue, ab_text *text) {
    if (epilogue->activation != AB_ACTIVATION_NONE)
        ab_text_append(text, " %s", ab_activation_name(epilogue->activation));
    if (epilogue->activation == AB_ACTIVATION_LEAKY_RELU)
        ab_text_append(text, " %g", epilogue->alpha);
    else if (epilogue->alpha != 0 || epilogue->beta != 0)
        ab_text_append(text, " %g %g", epilogue->alpha, epilogue->beta);
    if (epilogue->gated)
        ab_text_append(text, " gated");
}

static void print_primitive(const ab_syms *syms, const ab_primitive *primitive, ab_text *text) {
    static const char *const reductions[] = {"sum", "mean", "max", "min", "product"};
    switch (primitive->kind) {
    case AB_ELEMENTWISE: print_expression(syms, &primitive->expression, text); break;
    case AB_WEIGHT_ONLY_MATMUL:
        ab_text_append(text, " %d bits in blocks of %d", primitive->weight_only.bits,
                       primitive->weight_only.block);
        break;
    case AB_POOL: ab_text_append(text, " %s", primitive->pool.pooling == AB_POOL_MAX ? "max" : "mean"); break;
    case AB_ATTENTION:
        print_bound(syms, "max_queries", primitive->attention.max_queries, text);
        print_bound(syms, "max_keys", primitive->attention.max_keys, text);
        break;
    case AB_REDUCE: ab_text_append(text, " %s", reductions[primitive->reduce.reduction]); break;
    default: break;
    }
    if (ab_epilogue_of(primitive))
        print_epilogue(ab_epilogue_of(primitive), text);
}

static void print_parameters(const ab_syms *syms, const ab_node *node, ab_text *text) {
    int rank = node->output->shape.rank;
    if (node->kind == AB_NODE_PRIMITIVE)
        print_primitive(syms, &node->primitive, text);
    if (node->kind == AB_NODE_CONCAT)
        ab_text_append(text, " axis %d", node->axis);
    for (int axis = 0; node->kind == AB_NODE_TRANSPOSE && axis < rank; axis++)
        ab_text_append(text, " %d", node->permutation[axis]);
    for (int axis = 0; node->kind == AB_NODE_SLICE && axis < rank; axis++) {
        ab_text_append(text, " ");
        ab_sym_print(syms, node->slice.starts[axis], text);
        ab_text_append(text, "::%" PRId64, node->slice.steps[axis]);
    }
    if (node->kind == AB_NODE_IF) {
        ab_text_append(text, " ");
        ab_sym_print(syms, node->condition, text);
    }
}

static void print_variables(const ab_syms *syms, const ab_loop *loop, int indent, ab_text *text) {
    ab_text_append(text, "%*s%%%d = iteration, of at most ", indent, "", loop->iteration->id);
    ab_sym_print(syms, loop->max_iterations, text);
    ab_text_append(text, ", while ");
    ab_sym_print(syms, loop->condition, text);
    ab_text_append(text, "\n");
    for (size_t i = 0; i < loop->body.result_count; i++) {
        ab_text_append(text, "%*s%%%d = %s -> ", indent, "", loop->variables[i]->id,
                       i < loop->state_count ? "state" : "list");
        print_type(syms, loop->variables[i], text);
        ab_text_append(text, "\n");
    }
}

static void print_node(const ab_graph *graph, const ab_node *node, int indent, ab_text *text) {
    const ab_syms *syms = graph->syms;
    static const char *const kinds[] = {
        [AB_NODE_RESHAPE] = "reshape", [AB_NODE_TRANSPOSE] = "transpose", [AB_NODE_SLICE] = "slice",
        [AB_NODE_EXPAND] = "expand",   [AB_NODE_CONCAT] = "concat",       [AB_NODE_IF] = "if",
        [AB_NODE_LOOP] = "loop"};
    ab_text_append(text, "%*s%%%d = %s(", indent, "", node->output->id,
                   node->kind == AB_NODE_PRIMITIVE ? ab_primitive_name(node->primitive.kind)
                                                   : kinds[node->kind]);
    for (size_t i = 0; i < node->input_count; i++) {
        ab_text_append(text, "%s", i > 0 ? ", " : "");
        print_operand(syms, node->inputs[i], text);
    }
    ab_text_append(text, ")");
    print_parameters(syms, node, text);
    ab_text_append(text, " -> ");
    print_type(syms, node->output, text);
    if (!node->of_weights && ab_graph_segment(graph, node->segment)->on_host)
        ab_text_append(text, " on the CPU");
    ab_text_append(text, "  # ");
    ab_text_append_name(text, node->name);
    ab_text_append(text, "\n");
    if (node->kind == AB_NODE_LOOP)
        print_variables(syms, node->loop, indent + 2, text);
    for (size_t i = 0; i < node->region_count; i++)
        print_region(graph, &node->regions[i], indent + 2, text);
}

static void print_region(const ab_graph *graph, const ab_region *region, int indent, ab_text *text) {
    AB_LIST_FOR_EACH (link, &region->nodes)
        print_node(graph, AB_CONTAINER_OF(link, ab_node, link), indent, text);
    for (size_t i = 0; i < region->result_count; i++) {
        ab_text_append(text, "%*sresult ", indent, "");
        print_operand(graph->syms, region->results[i], text);
        ab_text_append(text, "\n");
    }
}

static void print_ports(const ab_syms *syms, const char *role, const ab_graph_port *ports, size_t count,
                        ab_text *text) {
    for (size_t i = 0; i < count; i++) {
        ab_text_append(text, "%s ", role);
        ab_text_append_name(text, ports[i].name);
        ab_text_append(text, " = %%%d -> ", ports[i].value->id);
        print_type(syms, ports[i].value, text);
        ab_text_append(text, "\n");
    }
}

static void print_symbols(const ab_syms *syms, const ab_data_dependent_dims *dims, ab_text *text) {
    ab_text_append(text, "sizes ");
    for (size_t i = 0; i < dims->count; i++) {
        ab_text_append_name(text, ab_syms_symbol_name(syms, dims->first_symbol + i));
        ab_text_append(text, " ");
    }
}

static void print_data_dependent_dims(const ab_syms *syms, const ab_data_dependent_dims *dims,
                                      ab_text *text) {
    print_symbols(syms, dims, text);
    ab_text_append(text, "= ");
    print_operand(syms, dims->value, text);
    ab_text_append(text, ", after segment %d\n", dims->segment + 1);
}

static void print_packed_ports(const ab_graph *graph, const char *role, const ab_graph_port *ports,
                               size_t count, const ab_packed_port *packed, ab_text *text) {
    for (size_t i = 0; i < count; i++)
        print_ports(graph->syms, role, &(ab_graph_port){ports[i].name, packed[i].value, NULL}, 1, text);
}

static void print_packed_body(const ab_graph *graph, ab_text *text) {
    const ab_packing *packing = graph->packing;
    ab_text_append(text, "\npacked:\n");
    print_packed_ports(graph, "input", graph->inputs.items, graph->inputs.count, packing->ports, text);
    print_ports(graph->syms, "table", &(ab_graph_port){"of sequences", packing->table, NULL}, 1, text);
    print_region(graph, &packing->body, 0, text);
    print_packed_ports(graph, "output", graph->outputs.items, graph->outputs.count,
                       packing->ports + graph->inputs.count, text);
}

void ab_graph_print(const ab_graph *graph, ab_text *text) {
    print_ports(graph->syms, "input", graph->inputs.items, graph->inputs.count, text);
    for (size_t i = 0; i < graph->specialization.count; i++) {
        print_symbols(graph->syms, &graph->specialization.dims[i], text);
        ab_text_append(text, "from the request's values\n");
    }
    print_region(graph, &graph->body, 0, text);
    for (size_t i = 0; i < graph->data_dependent_dims.count; i++)
        print_data_dependent_dims(graph->syms, &graph->data_dependent_dims.items[i], text);
    print_ports(graph->syms, "output", graph->outputs.items, graph->outputs.count, text);
    if (graph->packing)
        print_packed_body(graph, text);
}
