#include "engine/compiled/selection.h"

#include <string.h>

#include "base/alloc.h"
#include "engine/compiled/carry.h"
#include "engine/compiled/ports.h"

static ab_status copy_ports(const ab_compiled *whole, const char *const *names, ab_compiled *self,
                            ab_packing *packing) {
    for (size_t port = 0; port < self->port_count; port++) {
        size_t from = port;
        if (port >= self->input_count) {
            AB_TRY(ab_find_output(whole, names[port - self->input_count], &from));
            for (size_t earlier = self->input_count; earlier < port; earlier++)
                if (self->ports[earlier].name == whole->ports[from].name)
                    return AB_FAIL(AB_INVALID_ARGUMENT, "output '%s' is named twice",
                                   whole->ports[from].name);
            AB_TRY(AB_ARRAY_PUSH(&self->graph->outputs, *ab_compiled_graph_port(whole, from)));
        }
        self->ports[port] = whole->ports[from];
        self->port_symbols[port] = whole->port_symbols[from];
        if (packing)
            packing->ports[port] = whole->graph->packing->ports[from];
    }
    return AB_OK;
}

static ab_status select_ports(const ab_compiled *whole, const char *const *names, size_t count,
                              ab_compiled **result) {
    ab_compiled *self = *result = AB_NEW(ab_compiled);
    if (!self)
        return AB_FAIL_NO_MEMORY();
    *self = *whole;
    self->report = NULL;
    self->graph = NULL;
    self->tokens = NULL;
    self->port_count = self->input_count + count;
    AB_TRY(ab_graph_create_selection(whole->graph, &self->graph));
    ab_arena *arena = &self->graph->arena;
    self->ports = AB_ARENA_NEW(arena, ab_port, self->port_count);
    self->port_symbols = AB_ARENA_NEW(arena, ab_port_symbols, self->port_count);
    ab_packing *packing = AB_ARENA_NEW(arena, ab_packing, 1);
    ab_packed_port *packed_ports = AB_ARENA_NEW(arena, ab_packed_port, self->port_count);
    if (!self->ports || !self->port_symbols || !packing || !packed_ports)
        return AB_FAIL_NO_MEMORY();
    if (!whole->graph->packing)
        return copy_ports(whole, names, self, NULL);
    *packing = *whole->graph->packing;
    ab_list_init(&packing->body.nodes);
    packing->ports = packed_ports;
    self->graph->packing = packing;
    return copy_ports(whole, names, self, packing);
}

static ab_status select_tokens(const ab_compiled *whole, ab_compiled *self) {
    const char **names = AB_NEW_ARRAY(const char *, self->port_count);
    if (!names)
        return AB_FAIL_NO_MEMORY();
    size_t count = 0;
    for (size_t port = self->input_count; port < self->port_count; port++)
        if (!self->is_carried[port])
            names[count++] = self->ports[port].name;
    ab_status status = select_ports(whole->tokens, names, count, &self->tokens);
    ab_free((void *)names);
    return status;
}

ab_status ab_compiled_select(const ab_compiled *whole, const char *const *names, size_t count,
                             ab_compiled **result) {
    AB_TRY(select_ports(whole, names, count, result));
    AB_TRY(ab_select_carried(whole, *result));
    return whole->tokens && (*result)->carried_count > 0 ? select_tokens(whole, *result) : AB_OK;
}
