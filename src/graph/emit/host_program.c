// Each input and each constant has the slot that its id gives, and the outputs' slots follow.
#include "graph/emit/host_program.h"

#include "base/alloc.h"
#include "graph/ir/nodes.h"

static size_t output_slot(const ab_graph *graph, size_t output) {
    return AB_SLOT_FIRST_IO + (size_t)graph->value_count + output;
}

static ab_status find_place(ab_host_program *program, const ab_value *value, ab_operand *place) {
    if (!value || value->producer) {
        *place = value ? program->places[value->id] : (ab_operand){0};
        return AB_OK;
    }
    *place = (ab_operand){.slot = AB_SLOT_FIRST_IO + value->id};
    program->slots[place->slot] = (void *)value->data;
    return ab_sizes_layout(program->emitter.sizes, value, &place->layout);
}

static ab_status emit(ab_host_program *program, const ab_node *node) {
    ab_operand *inputs = AB_NEW_ARRAY(ab_operand, node->input_count);
    ab_status status = inputs ? AB_OK : AB_FAIL_NO_MEMORY();
    for (size_t i = 0; status == AB_OK && i < node->input_count; i++)
        status = find_place(program, node->inputs[i], &inputs[i]);
    if (status == AB_OK)
        status = ab_emit_node(&program->emitter, node, inputs, &program->places[node->output->id]);
    ab_free(inputs);
    return status;
}

ab_status ab_host_program_init(ab_host_program *program, const ab_graph *graph, const int64_t *symbols) {
    // A part of a large graph has few of its values, so these tables are not cleared.
    *program = (ab_host_program){
        .graph = graph,
        .emitter.sizes = {graph->syms, symbols},
        .places = ab_realloc(NULL, (size_t)graph->value_count, sizeof(ab_operand)),
        .slots = (void **)ab_realloc(NULL, output_slot(graph, graph->outputs.count), sizeof(void *))};
    if (!program->places || !program->slots)
        return AB_FAIL_NO_MEMORY();
    AB_LIST_FOR_EACH (link, &graph->body.nodes)
        AB_TRY(emit(program, ab_node_at(link)));
    for (size_t i = 0; i < graph->outputs.count; i++) {
        ab_operand place;
        AB_TRY(find_place(program, graph->outputs.items[i].value, &place));
        AB_TRY(ab_emit_output(&program->emitter, &place, (int32_t)output_slot(graph, i)));
    }
    return ab_emitter_finish(&program->emitter, &program->arena_bytes);
}

void ab_host_program_deinit(ab_host_program *program) {
    ab_emitter_deinit(&program->emitter);
    ab_free(program->places);
    ab_free((void *)program->slots);
}

void ab_host_program_set_input(ab_host_program *program, size_t input, const void *elements) {
    program->slots[AB_SLOT_FIRST_IO + program->graph->inputs.items[input].value->id] = (void *)elements;
}

void ab_host_program_set_output(ab_host_program *program, size_t output, void *elements) {
    program->slots[output_slot(program->graph, output)] = elements;
}

ab_status ab_host_program_run(ab_host_program *program) {
    uint32_t fault = 0;
    ab_temporary arena = ab_temporary_alloc(program->arena_bytes);
    ab_status status = arena.data ? AB_OK : AB_FAIL_NO_MEMORY();
    program->slots[AB_SLOT_ARENA] = arena.data;
    program->slots[AB_SLOT_FAULTS] = &fault;
    for (size_t i = 0; status == AB_OK && i < program->emitter.steps.count; i++)
        status = program->graph->evaluate(&program->emitter.steps.items[i], program->slots);
    program->slots[AB_SLOT_FAULTS] = NULL;
    ab_temporary_free(arena);
    return status == AB_OK && fault ? AB_FAIL(AB_INVALID_ARGUMENT, "index out of range") : status;
}
