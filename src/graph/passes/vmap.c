// This is vmap, as in JAX. Every value that depends on an input gains a leading axis that counts requests,
// and is then called batched. Every other value is shared. No node of the file can reach the new axis, so
// whatever the file does across its own batch stays inside one request.
//
// The new nodes are built beside the old ones, which go back into the graph if anything fails. The row proof
// then checks the result, so a mistake here cannot let one request's values reach another's.
#include "graph/passes/vmap.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "graph/build/builder.h"
#include "graph/build/verify.h"
#include "graph/ir/nodes.h"
#include "graph/passes/common/passes.h"

typedef struct mapper {
    ab_builder *builder;
    ab_syms *syms;
    ab_sym requests;
    ab_value **mapped; // by the id of an old value, other than a constant
} mapper;

// An old value's counterpart. This is NULL for an absent input.
static ab_value *mapped(const mapper *self, ab_value *old) {
    return !old || old->data ? old : self->mapped[old->id];
}

static bool is_batched(const mapper *self, const ab_value *value) {
    return value && value->shape.rank > 0 && value->shape.dims[0] == self->requests;
}

// The shape that one request sees.
static ab_shape own_shape(const mapper *self, const ab_value *value) {
    ab_shape shape = value->shape;
    if (is_batched(self, value))
        memmove(shape.dims, shape.dims + 1, (size_t)--shape.rank * sizeof(ab_sym));
    return shape;
}

static ab_shape with_requests(const mapper *self, ab_shape own) {
    if (own.rank == AB_MAX_RANK) {
        ab_build_fail(self->builder, AB_UNSUPPORTED, "has rank %d, which leaves no axis for the requests",
                      own.rank);
        return own;
    }
    memmove(own.dims + 1, own.dims, (size_t)own.rank++ * sizeof(ab_sym));
    own.dims[0] = self->requests;
    return own;
}

static ab_value *reshaped(const mapper *self, ab_value *value, ab_shape shape) {
    return ab_build_reshape(self->builder, value, &shape);
}

// Broadcasting aligns the last axes, so a batched value needs the full rank to keep its requests in front.
static ab_value *aligned(const mapper *self, ab_value *value, int own_rank) {
    if (!is_batched(self, value))
        return value;
    ab_shape own = own_shape(self, value);
    return reshaped(self, value, with_requests(self, ab_shape_padded(&own, own_rank)));
}

// The value as a batched one of this shape, to which it broadcasts.
static ab_value *expanded(const mapper *self, ab_value *value, ab_shape own) {
    ab_shape shape = with_requests(self, own);
    return ab_build_expand(self->builder, aligned(self, value, own.rank), &shape);
}

static ab_value *as_batched(const mapper *self, ab_value *value) {
    return value ? expanded(self, value, own_shape(self, value)) : NULL;
}

// Folds the requests into the first axis of an operand of a primitive whose ranks are fixed.
static ab_value *folded(const mapper *self, ab_value *value, ab_sym batch, int own_rank) {
    if (!value)
        return NULL;
    ab_shape own = own_shape(self, value), shape = ab_shape_padded(&own, own_rank);
    shape.dims[0] = batch;
    value = expanded(self, value, shape);
    shape.dims[0] = ab_sym_mul(self->syms, self->requests, batch);
    return reshaped(self, value, shape);
}

// A shared operand that broadcasts over the batch needs no folding.
static ab_value *folded_or_broadcast(const mapper *self, ab_value *value, ab_sym batch, int own_rank) {
    if (value && !is_batched(self, value) && ab_shape_padded(&value->shape, own_rank).dims[0] == AB_SYM_ONE)
        return value;
    return folded(self, value, batch, own_rank);
}

static ab_value *build(const mapper *self, const ab_node *node, ab_dtype dtype, ab_shape own) {
    ab_shape shape = with_requests(self, own);
    return ab_build_like(self->builder, node, dtype, &shape);
}

// `node` is a copy of an old one, with its inputs mapped. It still has the old output.
static ab_value *build_batched(const mapper *self, const ab_node *node) {
    return build(self, node, node->output->dtype, node->output->shape);
}

static ab_value *build_folded(const mapper *self, const ab_node *node) {
    ab_shape shape = node->output->shape;
    shape.dims[0] = ab_sym_mul(self->syms, self->requests, shape.dims[0]);
    return reshaped(self, ab_build_like(self->builder, node, node->output->dtype, &shape),
                    with_requests(self, node->output->shape));
}

static void align_inputs(const mapper *self, const ab_node *node, size_t first, int own_rank) {
    for (size_t i = first; i < node->input_count; i++)
        node->inputs[i] = aligned(self, node->inputs[i], own_rank);
}

static ab_value *combined(const mapper *self, ab_opcode opcode, ab_value *a, ab_value *b, int own_rank) {
    if (!a || !b)
        return a ? a : b;
    return ab_build_binary(self->builder, opcode, aligned(self, a, own_rank), aligned(self, b, own_rank));
}

static void require_shared(const mapper *self, const ab_value *weights) {
    if (is_batched(self, weights))
        ab_build_fail(self->builder, AB_UNSUPPORTED, "has weights that depend on an input");
}

// All rows share a bias, so one that differs between requests becomes a part of the residual.
static void move_batched_bias(const mapper *self, ab_node *node) {
    _Static_assert((int)AB_CONV_BIAS == AB_MATMUL_BIAS && (int)AB_CONV_RESIDUAL == AB_MATMUL_RESIDUAL,
                   "a convolution has a matmul's epilogue");
    ab_value **inputs = node->inputs;
    if (!is_batched(self, inputs[AB_MATMUL_BIAS]))
        return;
    if (ab_epilogue_of(&node->primitive)->gated)
        ab_build_fail(self->builder, AB_UNSUPPORTED, "has a gate, and a bias that depends on an input");
    inputs[AB_MATMUL_RESIDUAL] = combined(self, AB_OP_ADD, inputs[AB_MATMUL_BIAS], inputs[AB_MATMUL_RESIDUAL],
                                          node->output->shape.rank);
    inputs[AB_MATMUL_BIAS] = NULL;
    node->input_count = (size_t)ab_max((int64_t)node->input_count, AB_MATMUL_RESIDUAL + 1);
}

static ab_value *map_elementwise(const mapper *self, ab_node *node) {
    ab_expression *program = &node->primitive.expression;
    for (int i = 0; i < program->count; i++)
        if (program->instructions[i].opcode == AB_OP_INDEX)
            program->instructions[i].immediate.integer++;
    align_inputs(self, node, 0, node->output->shape.rank);
    return build_batched(self, node);
}

// A product with one matrix B runs as one GEMM. Where each request has its own B, it stays one GEMM for each.
static ab_value *build_gemm_for_each_request(const mapper *self, const ab_node *node) {
    const ab_shape *own = &node->output->shape;
    ab_sym rows = ab_shape_product(self->syms, own, 0, own->rank - 1);
    for (size_t i = 0; i < node->input_count; i++) {
        ab_value *input = node->inputs[i];
        if (!input || i == AB_MATMUL_B || (input->shape.rank <= 1 && !is_batched(self, input)))
            continue;
        ab_shape whole = *own;
        whole.dims[own->rank - 1] =
            i > AB_MATMUL_RESIDUAL ? AB_SYM_ONE : ab_last_dim(i == AB_MATMUL_A ? input : node->output);
        node->inputs[i] = reshaped(self, expanded(self, input, whole),
                                   (ab_shape){3, {self->requests, rows, ab_shape_last_dim(&whole)}});
    }
    ab_value *flat = build(self, node, node->output->dtype, (ab_shape){2, {rows, ab_shape_last_dim(own)}});
    return reshaped(self, flat, with_requests(self, *own));
}

static ab_value *map_matmul(const mapper *self, ab_node *node) {
    ab_value **inputs = node->inputs;
    int rank = node->output->shape.rank;
    move_batched_bias(self, node);
    if (!is_batched(self, inputs[AB_MATMUL_B]))
        inputs[AB_MATMUL_A] = as_batched(self, inputs[AB_MATMUL_A]);
    else if (rank > 2 && own_shape(self, inputs[AB_MATMUL_B]).rank == 2)
        return build_gemm_for_each_request(self, node);
    align_inputs(self, node, 0, rank);
    return build_batched(self, node);
}

static ab_value *map_conv(const mapper *self, ab_node *node) {
    ab_value **inputs = node->inputs;
    ab_sym batch = node->output->shape.dims[0];
    require_shared(self, inputs[AB_CONV_WEIGHTS]);
    require_shared(self, inputs[AB_INTEGER_COLUMN_ZERO]);
    move_batched_bias(self, node);
    inputs[AB_CONV_X] = folded(self, inputs[AB_CONV_X], batch, 4);
    for (size_t i = AB_CONV_RESIDUAL; i <= AB_INTEGER_ROW_SCALE; i++)
        inputs[i] = folded_or_broadcast(self, inputs[i], batch, 4);
    return build_folded(self, node);
}

static ab_value *map_pool(const mapper *self, const ab_node *node) {
    node->inputs[0] = folded(self, node->inputs[0], node->output->shape.dims[0], 4);
    return build_folded(self, node);
}

static ab_value *map_attention(const mapper *self, const ab_node *node) {
    ab_sym batch = node->output->shape.dims[0];
    for (size_t i = 0; i < node->input_count; i++)
        node->inputs[i] =
            (i <= AB_ATTENTION_V ? folded : folded_or_broadcast)(self, node->inputs[i], batch, 4);
    return build_folded(self, node);
}

static ab_value *map_recurrent(const mapper *self, const ab_node *node) {
    for (size_t i = 0; i < node->input_count; i++) {
        ab_value *input = node->inputs[i];
        if (i == AB_RECURRENT_WEIGHTS || i >= AB_RECURRENT_EXTRA)
            require_shared(self, input);
        else if (input)
            node->inputs[i] = folded(self, input, node->output->shape.dims[0], own_shape(self, input).rank);
    }
    return build_folded(self, node);
}

// All rows share a norm's scale and bias, so those that differ between requests are applied afterwards.
static ab_value *map_norm(const mapper *self, const ab_node *node) {
    ab_value **inputs = node->inputs, *scale = NULL, *bias = NULL;
    int rank = node->output->shape.rank;
    if (is_batched(self, inputs[AB_NORM_SCALE])) {
        scale = inputs[AB_NORM_SCALE];
        inputs[AB_NORM_SCALE] = NULL;
    }
    if (scale || is_batched(self, inputs[AB_NORM_BIAS])) {
        bias = inputs[AB_NORM_BIAS];
        inputs[AB_NORM_BIAS] = NULL;
    }
    inputs[AB_NORM_X] = as_batched(self, inputs[AB_NORM_X]);
    inputs[AB_NORM_RESIDUAL] = aligned(self, inputs[AB_NORM_RESIDUAL], rank);
    return combined(self, AB_OP_ADD, combined(self, AB_OP_MUL, build_batched(self, node), scale, rank), bias,
                    rank);
}

// The axes that the data follows move up by one, and its request axis follows the first.
static void map_places(const mapper *self, ab_gather_params *places, const ab_value *data) {
    if (!data)
        return;
    if (is_batched(self, data))
        memmove(places->axes + 1, places->axes, (AB_MAX_RANK - 1) * sizeof *places->axes);
    for (int axis = 0; axis < data->shape.rank; axis++)
        if (!places->axes[axis].indexed)
            places->axes[axis].source++;
    if (is_batched(self, data))
        places->axes[0] = (struct ab_gather_axis){.source = 0};
}

static ab_value *map_gather(const mapper *self, ab_node *node) {
    map_places(self, &node->primitive.gather, node->inputs[AB_GATHER_DATA]);
    align_inputs(self, node, AB_GATHER_FIRST_INDEX, node->output->shape.rank);
    return build_batched(self, node);
}

static ab_value *map_scatter(const mapper *self, ab_node *node) {
    ab_value **inputs = node->inputs;
    align_inputs(self, node, AB_SCATTER_FIRST_INDEX, own_shape(self, inputs[AB_SCATTER_UPDATES]).rank);
    inputs[AB_SCATTER_DATA] = as_batched(self, inputs[AB_SCATTER_DATA]);
    inputs[AB_SCATTER_UPDATES] = as_batched(self, inputs[AB_SCATTER_UPDATES]);
    map_places(self, &node->primitive.scatter.places, inputs[AB_SCATTER_DATA]);
    return build_batched(self, node);
}

// The switch has no default, so that the compiler reports a primitive without a rule.
static ab_value *map_primitive(const mapper *self, ab_node *node) {
    switch (node->primitive.kind) {
    case AB_ELEMENTWISE: return map_elementwise(self, node);
    case AB_MATMUL:
    case AB_INTEGER_MATMUL:
    case AB_WEIGHT_ONLY_MATMUL: return map_matmul(self, node);
    case AB_CONV:
    case AB_INTEGER_CONV: return map_conv(self, node);
    case AB_POOL: return map_pool(self, node);
    case AB_ATTENTION: return map_attention(self, node);
    case AB_RECURRENT: return map_recurrent(self, node);
    case AB_NORM: return map_norm(self, node);
    case AB_GATHER: return map_gather(self, node);
    case AB_SCATTER: return map_scatter(self, node);
    case AB_COPY: // these take one input that is not constant, with any leading axes
    case AB_TREES:
    case AB_SOFTMAX:
    case AB_REDUCE:
    case AB_SORT:
    case AB_SCAN:
    case AB_DETERMINANT: return build_batched(self, node);
    case AB_SUPPRESS:
    case AB_PAGED_ATTENTION:
    case AB_PRIMITIVE_KIND_COUNT: break;
    }
    return ab_build_fail(self->builder, AB_UNSUPPORTED, "runs for one request at a time");
}

static ab_value *map_batched_node(const mapper *self, ab_node *node) {
    const size_t kept = AB_MAX_RANK - 1;
    switch (node->kind) {
    case AB_NODE_PRIMITIVE: return map_primitive(self, node);
    case AB_NODE_EXPAND: align_inputs(self, node, 0, node->output->shape.rank); break;
    case AB_NODE_TRANSPOSE:
        for (size_t axis = kept; axis > 0; axis--)
            node->permutation[axis] = node->permutation[axis - 1] + 1;
        node->permutation[0] = 0;
        break;
    case AB_NODE_SLICE:
        memmove(node->slice.starts + 1, node->slice.starts, kept * sizeof *node->slice.starts);
        memmove(node->slice.steps + 1, node->slice.steps, kept * sizeof *node->slice.steps);
        node->slice.starts[0] = AB_SYM_ZERO;
        node->slice.steps[0] = 1;
        break;
    case AB_NODE_CONCAT:
        for (size_t i = 0; i < node->input_count; i++)
            node->inputs[i] = as_batched(self, node->inputs[i]);
        node->axis++;
        break;
    default: break;
    }
    return build_batched(self, node);
}

static bool map_nodes(const mapper *self, const ab_list *old_nodes);

// Gives the If new branches, and returns whether their results are batched. Either both are or neither is.
static bool map_branches(const mapper *self, ab_node *node) {
    ab_builder *builder = self->builder;
    const ab_region *old = node->regions;
    ab_list *outside = builder->before;
    ab_value **results = ab_build_alloc(builder, 2, sizeof(ab_value *));
    node->regions = ab_build_alloc(builder, 2, sizeof *node->regions);
    for (int i = 0; i < 2; i++) {
        if (!results || !node->regions)
            return false;
        node->regions[i] = (ab_region){.results = &results[i], .result_count = 1};
        ab_list_init(builder->before = &node->regions[i].nodes);
        if (!map_nodes(self, &old[i].nodes))
            return false;
        results[i] = mapped(self, old[i].results[0]);
    }
    builder->name = node->name;
    bool batched = is_batched(self, results[0]) || is_batched(self, results[1]);
    for (int i = 0; batched && i < 2; i++) {
        builder->before = &node->regions[i].nodes;
        results[i] = as_batched(self, results[i]);
    }
    builder->before = outside;
    return batched;
}

static ab_value *map_node(const mapper *self, const ab_node *old) {
    ab_node node = *old;
    self->builder->name = old->name;
    size_t room = old->input_count > AB_MAX_INPUTS ? old->input_count : AB_MAX_INPUTS; // for absent inputs
    node.inputs = AB_NEW_ARRAY(ab_value *, room);
    if (!node.inputs)
        return ab_build_fail(self->builder, AB_OUT_OF_MEMORY, "out of host memory");
    bool batched = false;
    for (size_t i = 0; i < old->input_count; i++)
        batched |= is_batched(self, node.inputs[i] = mapped(self, old->inputs[i]));
    if (old->kind == AB_NODE_IF)
        batched = map_branches(self, &node);
    ab_value *result = batched ? map_batched_node(self, &node)
                               : ab_build_like(self->builder, &node, old->output->dtype, &old->output->shape);
    ab_free(node.inputs);
    return result;
}

static bool map_nodes(const mapper *self, const ab_list *old_nodes) {
    AB_LIST_FOR_EACH (link, old_nodes) {
        const ab_node *old = ab_node_at(link);
        self->mapped[old->output->id] = map_node(self, old);
        if (!ab_build_ok(self->builder))
            return false;
    }
    return true;
}

// What the pass replaces in a graph.
typedef struct original {
    ab_list nodes;
    ab_graph_port *ports; // the inputs, and then the outputs
    ab_value *seed;
} original;

static void move_nodes(ab_list *from, ab_list *to) {
    ab_list_init(to);
    for (ab_list *link; (link = ab_list_pop(from));)
        ab_list_append(to, link);
}

static ab_graph_port *port_at(const ab_graph *graph, size_t port) {
    return port < graph->inputs.count ? &graph->inputs.items[port]
                                      : &graph->outputs.items[port - graph->inputs.count];
}

static void set_aside(ab_graph *graph, original *old) {
    move_nodes(&graph->body.nodes, &old->nodes);
    for (size_t port = 0; port < graph->inputs.count + graph->outputs.count; port++)
        old->ports[port] = *port_at(graph, port);
    old->seed = graph->seed;
}

static void put_back(ab_graph *graph, original *old) {
    move_nodes(&old->nodes, &graph->body.nodes);
    for (size_t port = 0; port < graph->inputs.count + graph->outputs.count; port++)
        *port_at(graph, port) = old->ports[port];
    graph->seed = old->seed;
    ab_syms_forget_overflow(graph->syms);
}

// On failure, the builder has the name of the node or port at fault, and `*what` says which of them it is.
static bool map_graph(const mapper *self, const original *old, const char **what) {
    ab_builder *builder = self->builder;
    ab_graph *graph = builder->graph;
    *what = "input";
    for (size_t i = 0; i < graph->inputs.count; i++) {
        ab_graph_port *port = &graph->inputs.items[i];
        builder->name = port->name;
        ab_shape shape = with_requests(self, port->value->shape);
        ab_value *batched = self->mapped[port->value->id] =
            ab_build_value(builder, port->value->dtype, &shape);
        if (!batched)
            return false;
        port->value = batched;
    }
    graph->seed = mapped(self, graph->seed);
    *what = "node";
    if (!map_nodes(self, &old->nodes))
        return false;
    *what = "output";
    for (size_t i = 0; i < graph->outputs.count && ab_build_ok(builder); i++) {
        ab_graph_port *port = &graph->outputs.items[i];
        builder->name = port->name;
        port->value = as_batched(self, mapped(self, port->value));
    }
    return ab_build_ok(builder);
}

static ab_status map_and_prove(const mapper *self, const original *old, const ab_compile_target *target,
                               ab_batching *batching) {
    ab_builder *builder = self->builder;
    const char *what;
    if (!map_graph(self, old, &what)) {
        if (builder->status == AB_OUT_OF_MEMORY)
            return builder->status;
        char why[AB_MESSAGE_SIZE];
        (void)snprintf(why, sizeof why, "%s", ab_error_message());
        return AB_FAIL(builder->status, "%s '%s' %s", what, ab_short_name(builder->name).text, why);
    }
    AB_TRY(ab_check_support(builder->graph, target));
    AB_TRY(ab_graph_verify(builder->graph));
    return ab_graph_analyze_batching(builder->graph, batching);
}

static ab_status add_request_axis(ab_graph *graph, const ab_compile_target *target, ab_batching *batching) {
    // The old graph's shape guards remain, and imply all that the new nodes need.
    ab_builder builder = {.graph = graph, .before = &graph->body.nodes, .skipped = AB_SYM_ONE};
    mapper self = {.builder = &builder,
                   .syms = graph->syms,
                   .requests = ab_sym_new_symbol(graph->syms, "requests", false),
                   .mapped = AB_NEW_ARRAY(ab_value *, (size_t)graph->value_count)};
    original old = {.ports = AB_NEW_ARRAY(ab_graph_port, graph->inputs.count + graph->outputs.count)};
    ab_batching result = {0};
    ab_status status = self.mapped && old.ports ? AB_OK : AB_FAIL_NO_MEMORY();
    if (status == AB_OK) {
        set_aside(graph, &old);
        status = map_and_prove(&self, &old, target, &result);
        if (!result.proven)
            put_back(graph, &old);
    }
    ab_free(self.mapped);
    ab_free(old.ports);
    if (status == AB_OUT_OF_MEMORY)
        return status;
    if (result.proven) {
        result.is_hidden = graph->has_request_axis = true;
        memcpy(result.obstacle, batching->obstacle, sizeof result.obstacle);
    } else if (status != AB_OK) {
        ab_text_shorten(result.obstacle, sizeof result.obstacle, ab_error_message());
        ab_text_defuse(result.obstacle);
    }
    *batching = result;
    return AB_OK;
}

ab_status ab_graph_make_batchable(ab_graph *graph, const ab_compile_target *target, ab_batching *batching) {
    AB_TRY(ab_graph_analyze_batching(graph, batching));
    // Requests in a batch would have to agree on sizes that are known only once they have run.
    if (batching->proven || graph->inputs.count == 0 || ab_graph_has_data_dependent_dims(graph))
        return AB_OK;
    return add_request_axis(graph, target, batching);
}
