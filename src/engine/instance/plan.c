#include "engine/instance/plan.h"

#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "engine/compiled/ports.h"
#include "graph/emit/layouts.h"
#include "graph/ir/segments.h"

ab_plan *ab_plan_create(const ab_compiled *compiled, const ab_device_weights *weights, int lane_count,
                        int segment, const int64_t *symbols) {
    size_t key_bytes = compiled->symbol_count * sizeof *symbols;
    ab_plan *plan = ab_alloc(1, sizeof *plan + key_bytes);
    if (!plan)
        return NULL;
    ab_ref_init(&plan->ref);
    ab_list_init(&plan->link);
    plan->compiled = compiled;
    plan->weights = weights;
    plan->segment = segment;
    plan->lane_count = lane_count;
    plan->rows = compiled->batching.proven ? symbols[compiled->batching.symbol] : 1;
    plan->packing = ab_packing_for(compiled->graph, symbols);
    memcpy(plan->symbols, symbols, key_bytes);
    return plan;
}

ab_status ab_plan_bind(const ab_plan *plan, ab_schedule *schedule) {
    const ab_compiled *compiled = plan->compiled;
    return compiled->bind(compiled->graph, plan->weights->layout, &compiled->batching, plan->segment,
                          plan->symbols, schedule);
}

ab_program_options ab_plan_options(const ab_plan *plan) {
    return (ab_program_options){plan->compiled->options.reproducible, plan->compiled->options.tf32,
                                plan->rows <= 1};
}

static ab_status measure_port(const ab_plan *plan, size_t port, size_t *bytes) {
    const ab_compiled *compiled = plan->compiled;
    if (!plan->packing)
        return ab_port_shape(compiled, port, plan->symbols, (int64_t[AB_MAX_RANK]){0}, bytes);
    const ab_value *value =
        port < compiled->port_count ? plan->packing->ports[port].value : plan->packing->table;
    ab_layout layout;
    AB_TRY(ab_sizes_layout((ab_sizes){compiled->graph->syms, plan->symbols}, value, &layout));
    *bytes = (size_t)ab_layout_elements(&layout) * ab_dtype_size(layout.dtype);
    return AB_OK;
}

// The first segment copies the inputs in, and the last copies the outputs out.
static ab_status lay_out(ab_plan *plan, size_t arena_bytes, size_t scratch_bytes) {
    const ab_compiled *compiled = plan->compiled;
    bool is_last = ab_segment_writes_outputs(ab_graph_segment(compiled->graph, plan->segment));
    plan->first_port = plan->segment == 0 ? 0 : compiled->input_count;
    plan->end_port = is_last ? compiled->port_count : compiled->input_count;
    plan->scratch_offset = ab_align(arena_bytes, AB_SLOT_ALIGNMENT);
    plan->end_offset = plan->ports_offset = plan->scratch_offset + ab_align(scratch_bytes, AB_SLOT_ALIGNMENT);
    for (size_t port = plan->first_port; port < plan->end_port + (plan->packing != NULL); port++) {
        AB_TRY(measure_port(plan, port, &plan->ports[port].bytes));
        plan->ports[port].offset = plan->end_offset;
        plan->end_offset += ab_align(plan->ports[port].bytes, AB_SLOT_ALIGNMENT);
    }
    return AB_OK;
}

static ab_price price_of(const ab_plan *plan, const ab_schedule *schedule) {
    ab_price price = {.rows = plan->rows, .port_bytes = (double)plan->rows};
    for (size_t port = plan->first_port; port < plan->end_port; port++)
        *(ab_port_has_rows(plan->compiled, port) ? &price.port_bytes : &price.shared_bytes) +=
            (double)plan->ports[port].bytes;
    price.bytes = price.port_bytes + (double)schedule->arena_bytes;
    for (size_t i = 0; i < plan->io.count; i++)
        price.bytes += (double)plan->io.items[i].bytes;
    for (size_t i = 0; i < schedule->steps.count; i++) {
        ab_step_work work = ab_step_work_of(&schedule->steps.items[i]);
        price.flops += work.flops;
        price.shared_bytes += work.weight_bytes;
        price.reread_bytes += work.reread_bytes;
    }
    return price;
}

// This takes over the schedule's segment I/O and fault sites.
static ab_status compile(ab_plan *plan, ab_schedule *schedule) {
    plan->step_count = schedule->steps.count;
    plan->io = schedule->io;
    plan->faults = schedule->faults.items;
    plan->fault_count = schedule->faults.count;
    schedule->io.items = NULL;
    schedule->faults.items = NULL;
    plan->flag_count = plan->fault_count > 0 ? (size_t)ab_max(plan->rows, 1) : 0;
    plan->lane_uses = AB_NEW_ARRAY(ab_plan_use, (size_t)plan->lane_count);
    plan->ports = AB_NEW_ARRAY(struct ab_plan_port, plan->compiled->port_count + 1);
    if (!plan->lane_uses || !plan->ports)
        return AB_FAIL_NO_MEMORY();

    const ab_device *device = ab_plan_device(plan);
    ab_program_options options = ab_plan_options(plan);
    size_t scratch_bytes = 0;
    AB_TRY(device->backend->program_create(device->driver, schedule->steps.items, schedule->steps.count,
                                           &options, &scratch_bytes, &plan->program));
    AB_TRY(lay_out(plan, schedule->arena_bytes, scratch_bytes));
    plan->price = price_of(plan, schedule);
    return AB_OK;
}

ab_status ab_plan_build(ab_plan *plan) {
    ab_schedule schedule = {0};
    ab_status status = ab_plan_bind(plan, &schedule);
    if (status == AB_OK)
        status = compile(plan, &schedule);
    ab_schedule_deinit(&schedule);
    return status;
}

static void end_use(const ab_device *device, const ab_plan_use *use) {
    if (use->executable)
        device->backend->executable_destroy(device->driver, use->executable);
}

void ab_plan_release(ab_plan *plan) {
    if (!plan || !ab_ref_release(&plan->ref))
        return;
    const ab_device *device = ab_plan_device(plan);
    for (int lane = 0; plan->lane_uses && lane < plan->lane_count; lane++)
        end_use(device, &plan->lane_uses[lane]);
    for (int i = 0; i < AB_STREAM_EXECUTABLES; i++)
        end_use(device, &plan->stream_uses[i].use);
    if (plan->program)
        device->backend->program_destroy(device->driver, plan->program);
    ab_free(plan->lane_uses);
    ab_free(plan->io.items);
    ab_free(plan->faults);
    ab_free(plan->ports);
    ab_free(plan);
}

void ab_plan_point_slots(const ab_plan *plan, ab_place memory, ab_place flags, ab_place *slots) {
    slots[AB_SLOT_WEIGHTS] = ab_buffer_place(&plan->weights->memory, 0);
    slots[AB_SLOT_ARENA] = memory;
    slots[AB_SLOT_SCRATCH] = ab_place_advance(memory, plan->scratch_offset);
    slots[AB_SLOT_FAULTS] = flags;
}

const ab_fault_site *ab_plan_first_fault(const ab_plan *plan, const uint32_t *flags, size_t count) {
    uint32_t tag = UINT32_MAX;
    for (size_t row = 0; row < count; row++)
        if (flags[row] != 0 && flags[row] < tag)
            tag = flags[row];
    return tag <= plan->fault_count ? &plan->faults[tag - 1] : NULL;
}
