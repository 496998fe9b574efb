#include "graph/ir/graph.h"

#include "base/alloc.h"

ab_status ab_graph_create(ab_evaluator *evaluate, ab_graph **graph) {
    ab_graph *made = AB_NEW(ab_graph);
    if (!made)
        return AB_FAIL_NO_MEMORY();
    made->evaluate = evaluate;
    made->metadata = (ab_metadata){sizeof(ab_metadata), NULL, 0, "", "", "", "", "", "", 0};
    ab_list_init(&made->body.nodes);
    ab_status status = ab_syms_create(&made->syms);
    if (status == AB_OK)
        *graph = made;
    else
        ab_graph_destroy(made);
    return status;
}

ab_status ab_graph_create_selection(const ab_graph *whole, ab_graph **graph) {
    ab_graph *made = AB_NEW(ab_graph), empty = {0};
    if (!made)
        return AB_FAIL_NO_MEMORY();
    *made = *whole;
    made->whole = ab_graph_whole(whole);
    made->arena = empty.arena;
    made->outputs = empty.outputs;
    ab_list_init(&made->body.nodes);
    *graph = made;
    return AB_OK;
}

ab_status ab_graph_create_part(ab_graph *owner, ab_graph **part) {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): the items are pointers
    AB_TRY(AB_ARRAY_RESERVE(&owner->parts, owner->parts.count + 1));
    ab_graph *made = *part = AB_NEW(ab_graph);
    if (!made)
        return AB_FAIL_NO_MEMORY();
    *made = (ab_graph){.syms = owner->syms, .evaluate = owner->evaluate, .is_part = true};
    ab_list_init(&made->body.nodes);
    owner->parts.items[owner->parts.count++] = made;
    return AB_OK;
}

void ab_graph_drop_constants(ab_graph *graph) {
    for (size_t i = 0; i < graph->files.count; i++)
        ab_mapping_close(&graph->files.items[i]);
    graph->files.count = 0;
    ab_arena_deinit(&graph->constants);
    graph->constants = (ab_arena){0};
}

void ab_graph_clear(ab_graph *graph) {
    ab_list_init(&graph->body.nodes);
    graph->inputs.count = graph->outputs.count = graph->loops.count = 0;
    graph->shape_guards.count = graph->data_dependent_dims.count = 0;
    graph->seed = NULL;
}

static void free_shared_parts(ab_graph *graph) {
    ab_graph_drop_constants(graph);
    ab_free(graph->files.items);
    ab_free(graph->segments.items);
    ab_free(graph->loops.items);
    ab_free(graph->data_dependent_dims.items);
    ab_free(graph->shape_guards.items);
    ab_free(graph->inputs.items);
    for (size_t i = 0; i < graph->parts.count; i++)
        ab_graph_destroy(graph->parts.items[i]);
    ab_free(graph->parts.items);
    if (!graph->is_part)
        ab_syms_destroy(graph->syms);
}

void ab_graph_destroy(ab_graph *graph) {
    if (!graph)
        return;
    if (!graph->whole)
        free_shared_parts(graph);
    ab_free(graph->outputs.items);
    ab_arena_deinit(&graph->arena);
    ab_free(graph);
}
