// Runs a small graph on the calling thread, at one set of sizes. Nothing is kept for the next run, so it
// suits sizes that are new each time, as those of a decoder's prologue are.
#ifndef AB_GRAPH_EMIT_HOST_PROGRAM_H
#define AB_GRAPH_EMIT_HOST_PROGRAM_H

#include "graph/emit/emitter.h"

typedef struct ab_host_program {
    const ab_graph *graph;
    ab_emitter emitter;
    ab_operand *places; // by value id
    void **slots;
    size_t arena_bytes; // that running it will allocate
} ab_host_program;

// The graph has no regions, and its constants are aligned. `program` must be deinitialised either way.
ab_status ab_host_program_init(ab_host_program *program, const ab_graph *graph, const int64_t *symbols);
void ab_host_program_deinit(ab_host_program *program);

// These say where the dense elements of a port lie.
void ab_host_program_set_input(ab_host_program *program, size_t input, const void *elements);
void ab_host_program_set_output(ab_host_program *program, size_t output, void *elements);

// An index out of range is AB_INVALID_ARGUMENT.
ab_status ab_host_program_run(ab_host_program *program);

#endif
