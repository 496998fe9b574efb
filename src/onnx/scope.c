// Resolves a graph's names, and walks its nodes so that each comes after those that it reads.
#include <string.h>

#include "base/alloc.h"
#include "onnx/axis_names.h"
#include "onnx/examples.h"

// A node's part in a depth-first walk, which keeps its own stack because a chain of nodes can be very long.
typedef struct visit {
    const ab_onnx_node *node;
    enum { UNSEEN, WAITING, LOWERED } state;
    struct visit *reader;         // the node that waits for this one
    AB_ARRAY(const char *) needs; // its inputs, and the outer names that its branches read
    size_t needs_met;
} visit;

typedef struct binding {
    ab_value *value;                   // NULL until it has been made from one of the next fields
    const ab_onnx_tensor *initializer; // read when first used
    ab_small_tensor small;             // in place of `value`, which then stays NULL
    visit *producer;
    bool is_argument; // which has no value if it is absent
} binding;

struct ab_scope {
    ab_importer *importer;
    ab_scope *outer;
    ab_map bindings;
    visit *visits; // one for each node
};

static binding *find(const ab_scope *scope, const char *name) {
    return ab_map_get(&scope->bindings, name, strlen(name));
}

static void define(ab_scope *scope, const char *name, binding meaning) {
    ab_builder *builder = &scope->importer->builder;
    if (find(scope, name))
        ab_build_fail(builder, AB_INVALID_MODEL, "\"%s\" is defined twice", name);
    binding *entry = ab_import_alloc(scope->importer, 1, sizeof *entry);
    if (!entry)
        return;
    *entry = meaning;
    ab_build_check(builder, ab_map_put(&scope->bindings, name, strlen(name), entry));
}

// This looks in the enclosing scopes too.
static binding *find_within(const ab_scope *scope, const char *name) {
    binding *entry = NULL;
    for (; scope && !entry; scope = scope->outer)
        entry = find(scope, name);
    return entry;
}

static ab_value *resolve(ab_scope *scope, const char *name) {
    ab_importer *importer = scope->importer;
    binding *entry = find_within(scope, name);
    if (entry && entry->small.type && !entry->initializer)
        return ab_build_fail(&importer->builder, AB_UNSUPPORTED,
                             "\"%s\" is %s, which only DequantizeLinear may read", name,
                             entry->small.type->name);
    if (entry && !entry->value && entry->initializer && ab_build_ok(&importer->builder)) {
        entry->value = ab_import_tensor_or_strings(importer, entry->initializer->message);
        if (!entry->value)
            ab_error_prefix("initializer \"%s\"", name);
    }
    if (!entry || !(entry->value || entry->is_argument))
        return ab_build_fail(&importer->builder, AB_INVALID_MODEL, "nothing defines \"%s\"", name);
    return entry->value;
}

// As `resolve`, but a tensor of a small type is accepted too.
static ab_value *resolve_small(ab_scope *scope, const char *name) {
    binding *entry = find_within(scope, name);
    if (entry && entry->initializer && !entry->value && !entry->small.value)
        entry->small = ab_import_small_tensor(scope->importer, entry->initializer->message);
    return entry && entry->small.value ? entry->small.value : resolve(scope, name);
}

const ab_small_type *ab_import_small_type_of(const ab_scope *scope, const char *name) {
    const binding *entry = find_within(scope, name);
    return entry ? entry->small.type : NULL;
}

void ab_import_declare_small(ab_scope *scope, const char *name, const ab_small_type *type) {
    if (*name)
        find(scope, name)->small.type = type;
}

ab_sym ab_import_dim(ab_builder *builder, const char *input, size_t axis, const struct ab_onnx_dim *dim) {
    if (dim->size >= 0)
        return ab_sym_constant(builder->graph->syms, dim->size);
    if (!ab_axis_name_is_placeholder(dim->name))
        return ab_sym_symbol(builder->graph->syms, dim->name);
    ab_text name = {0};
    ab_text_append(&name, "%s[%zu]", input, axis);
    if (name.failed)
        ab_build_fail(builder, AB_OUT_OF_MEMORY, "out of host memory");
    ab_sym symbol = name.failed ? AB_SYM_INVALID : ab_sym_symbol(builder->graph->syms, name.data);
    ab_free(name.data);
    return symbol;
}

static ab_value *import_input(ab_importer *importer, const ab_onnx_graph *graph, const ab_onnx_port *port) {
    ab_builder *builder = &importer->builder;
    if (!port->is_tensor)
        return ab_build_fail(builder, AB_UNSUPPORTED,
                             "only tensors are supported, not sequences, maps or optionals");
    if (ab_example_of(importer, port->name))
        return ab_import_example(importer, graph, port);
    if (!port->has_shape) {
        importer->examples->may_help = !importer->examples->items;
        return ab_build_fail(builder, AB_UNSUPPORTED,
                             "its rank is not declared; give it a shape, whose sizes may be dynamic");
    }
    if (port->rank > AB_MAX_RANK)
        return ab_build_fail(builder, AB_UNSUPPORTED, "rank %zu is past the limit of %d", port->rank,
                             AB_MAX_RANK);
    ab_dtype dtype = ab_import_dtype(importer, port->element_type);
    ab_shape shape = {.rank = (int)port->rank};
    for (size_t axis = 0; axis < port->rank; axis++)
        shape.dims[axis] = ab_import_dim(builder, port->name, axis, &port->dims[axis]);
    return ab_build_input(builder, ab_import_name(importer, port->name), dtype, &shape);
}

// An input that has an initializer is a default which callers can override. It is a constant unless an
// example does.
static void define_inputs(ab_scope *scope, const ab_onnx_graph *graph) {
    ab_builder *builder = &scope->importer->builder;
    for (size_t i = 0; i < graph->input_count && ab_build_ok(builder); i++) {
        const ab_onnx_port *port = &graph->inputs[i];
        binding *known = find(scope, port->name);
        bool has_default = known && known->initializer;
        if (has_default && (scope->outer || !ab_example_of(scope->importer, port->name)))
            continue;
        ab_value *value = scope->outer ? ab_build_fail(builder, AB_INVALID_MODEL, "a branch takes no inputs")
                                       : import_input(scope->importer, graph, port);
        if (!value)
            ab_error_prefix("input \"%s\"", port->name);
        if (has_default)
            *known = (binding){.value = value};
        else
            define(scope, port->name, (binding){.value = value});
    }
    if (!scope->outer)
        scope->importer->input_symbol_count = ab_syms_symbol_count(builder->graph->syms);
}

// `arguments` is NULL where only the names matter.
static void define_arguments(ab_scope *scope, const ab_onnx_graph *graph, ab_value *const *arguments) {
    for (size_t i = 0; i < graph->input_count; i++) {
        binding meaning = {.value = arguments ? arguments[i] : NULL, .is_argument = true};
        binding *known = find(scope, graph->inputs[i].name);
        if (!known || !known->initializer)
            define(scope, graph->inputs[i].name, meaning);
        else if (meaning.value)
            *known = meaning;
    }
}

static void open_scope(ab_scope *scope, const ab_onnx_graph *graph) {
    scope->visits = ab_import_alloc(scope->importer, graph->node_count, sizeof(visit));
    if (!scope->visits)
        return;
    for (size_t i = 0; i < graph->initializer_count; i++)
        define(scope, graph->initializers[i].name, (binding){.initializer = &graph->initializers[i]});
    for (size_t i = 0; i < graph->node_count; i++) {
        const ab_onnx_node *node = scope->visits[i].node = &graph->nodes[i];
        for (size_t j = 0; j < node->outputs.count; j++)
            if (*node->outputs.items[j])
                define(scope, node->outputs.items[j], (binding){.producer = &scope->visits[i]});
    }
}

// Notes a name that `reader` needs, unless one of the branches that lead to its use defines it.
static void add_need(ab_importer *importer, const ab_scope *branch, const char *name, visit *reader) {
    for (; branch; branch = branch->outer)
        if (find(branch, name))
            return;
    if (ab_build_ok(&importer->builder))
        ab_build_check(&importer->builder, AB_ARRAY_PUSH(&reader->needs, name));
}

static void add_needs(ab_importer *importer, ab_scope *branch, const ab_onnx_node *node, visit *reader) {
    for (size_t i = 0; i < node->inputs.count; i++)
        add_need(importer, branch, node->inputs.items[i], reader);
    for (size_t i = 0; i < node->attribute_count; i++) {
        const ab_onnx_graph *graph = node->attributes[i].graph;
        if (!graph)
            continue;
        ab_scope inner = {.importer = importer, .outer = branch};
        open_scope(&inner, graph);
        define_arguments(&inner, graph, NULL);
        for (size_t j = 0; j < graph->node_count; j++)
            add_needs(importer, &inner, &graph->nodes[j], reader);
        for (size_t j = 0; j < graph->output_count; j++)
            add_need(importer, &inner, graph->outputs[j].name, reader);
        ab_map_deinit(&inner.bindings);
    }
}

static void lower(ab_scope *scope, const ab_onnx_node *node) {
    ab_importer *importer = scope->importer;
    ab_value **inputs = ab_import_alloc(importer, node->inputs.count, sizeof(ab_value *));
    for (size_t i = 0; inputs && i < node->inputs.count; i++)
        if (*node->inputs.items[i])
            inputs[i] =
                (ab_import_takes_small_type(node, i) ? resolve_small : resolve)(scope, node->inputs.items[i]);
    ab_value **outputs = ab_import_node(importer, scope, node, inputs);
    if (!outputs)
        ab_error_prefix("node \"%s\" (%s)", node->name, node->op_type);
    for (size_t i = 0; outputs && i < node->outputs.count; i++) {
        binding *entry = *node->outputs.items[i] ? find(scope, node->outputs.items[i]) : NULL;
        if (entry)
            *(entry->small.type ? &entry->small.value : &entry->value) = outputs[i];
    }
}

// The next node that `reader` must wait for, or NULL.
static visit *next_producer(const ab_scope *scope, visit *reader) {
    for (; reader->needs_met < reader->needs.count; reader->needs_met++) {
        const binding *entry = find(scope, reader->needs.items[reader->needs_met]);
        if (entry && entry->producer && entry->producer->state != LOWERED)
            return entry->producer;
    }
    return NULL;
}

static void lower_with_producers(ab_scope *scope, visit *current) {
    ab_builder *builder = &scope->importer->builder;
    while (current && current->state != LOWERED && ab_build_ok(builder)) {
        if (current->state == UNSEEN)
            add_needs(scope->importer, NULL, current->node, current);
        current->state = WAITING;
        visit *producer = next_producer(scope, current);
        if (!producer) {
            lower(scope, current->node);
            current->state = LOWERED;
            current = current->reader;
        } else if (producer->state == WAITING) {
            ab_build_fail(builder, AB_INVALID_MODEL, "the graph has a cycle through node \"%s\"",
                          producer->node->name);
        } else {
            producer->reader = current;
            current = producer;
        }
    }
}

// PyTorch puts the division that computes a layer's output size before the layer itself, but it simplifies
// only under that layer's shape guards. So a division of sizes is lowered lazily, when it is first needed,
// and so is whatever follows from it and from other sizes alone.
static bool can_wait(const ab_scope *scope, const ab_onnx_node *node) {
    bool waits = strcmp(node->op_type, "Div") == 0;
    for (size_t i = 0; i < node->inputs.count; i++) {
        const binding *entry = find(scope, node->inputs.items[i]);
        if (entry && entry->producer && entry->producer->state == UNSEEN)
            waits = true;
        else if (!entry ||
                 !(entry->initializer || (entry->value && (entry->value->elements || entry->value->data))))
            return false;
    }
    return waits;
}

static void lower_nodes(ab_scope *scope, const ab_onnx_graph *graph) {
    for (size_t i = 0; scope->visits && i < graph->node_count; i++)
        if (!can_wait(scope, &graph->nodes[i]))
            lower_with_producers(scope, &scope->visits[i]);
    for (size_t i = 0; scope->visits && i < graph->node_count; i++)
        lower_with_producers(scope, &scope->visits[i]);
}

ab_value **ab_import_body(ab_importer *importer, const ab_onnx_graph *graph, ab_scope *outer,
                          ab_value *const *arguments) {
    ab_scope scope = {.importer = importer, .outer = outer};
    open_scope(&scope, graph);
    if (arguments)
        define_arguments(&scope, graph, arguments);
    else
        define_inputs(&scope, graph);
    lower_nodes(&scope, graph);
    ab_value **outputs = ab_import_alloc(importer, graph->output_count, sizeof(ab_value *));
    for (size_t i = 0; outputs && i < graph->output_count; i++) {
        outputs[i] = resolve(&scope, graph->outputs[i].name);
        if (!outputs[i])
            ab_build_fail(&importer->builder, AB_INVALID_MODEL, "output \"%s\" is an input that is absent",
                          graph->outputs[i].name);
        if (ab_import_is_sequence(outputs[i]) && !arguments)
            ab_build_fail(&importer->builder, AB_UNSUPPORTED,
                          "output \"%s\" is a sequence, which is not supported", graph->outputs[i].name);
        if (ab_import_labelled(outputs[i]) && outer)
            ab_build_fail(&importer->builder, AB_UNSUPPORTED,
                          "output \"%s\" holds strings or maps, which a branch or a loop cannot return",
                          graph->outputs[i].name);
    }

    for (size_t i = 0; scope.visits && i < graph->node_count; i++)
        ab_free(scope.visits[i].needs.items);
    ab_map_deinit(&scope.bindings);
    return ab_build_ok(&importer->builder) ? outputs : NULL;
}

ab_value **ab_import_graph(ab_importer *importer, const ab_onnx_graph *graph, ab_scope *outer) {
    return ab_import_body(importer, graph, outer, NULL);
}
