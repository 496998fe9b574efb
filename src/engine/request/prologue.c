#include "engine/request/prologue.h"

#include "device/memory/reserve.h"
#include "graph/emit/host_program.h"

// A long prompt's masks are large enough to be priced. A step's are not worth the budget's contended
// counters.
enum { LEAST_CHARGED_BYTES = 1 << 20 };

static ab_status make_results(ab_host_program *program, ab_tensor **results, size_t *bytes) {
    const ab_graph *prologue = program->graph;
    for (size_t i = 0; i < prologue->outputs.count; i++) {
        ab_layout layout;
        AB_TRY(ab_sizes_layout(program->emitter.sizes, prologue->outputs.items[i].value, &layout));
        AB_TRY(ab_tensor_create(layout.dtype, layout.rank, layout.dims, &results[i]));
        ab_host_program_set_output(program, i, results[i]->place.host);
        *bytes += results[i]->bytes;
    }
    return AB_OK;
}

static ab_status run_on_inputs(const ab_request *request, ab_host_program *program) {
    const size_t *ports = ab_request_compiled(request)->graph->decoder->prologue_inputs,
                 count = program->graph->inputs.count;
    ab_tensor **inputs = AB_NEW_ARRAY(ab_tensor *, count);
    ab_status status = inputs ? AB_OK : AB_FAIL_NO_MEMORY();
    for (size_t i = 0; status == AB_OK && i < count; i++)
        if ((status = ab_tensor_on_host(request->ports[ports[i]].tensor, &inputs[i])) == AB_OK)
            ab_host_program_set_input(program, i, inputs[i]->place.host);
    if (status == AB_OK)
        status = ab_host_program_run(program);
    for (size_t i = 0; inputs && i < count; i++)
        ab_tensor_release(inputs[i]);
    ab_free((void *)inputs);
    return status;
}

static ab_status run_within_budget(const ab_request *request, ab_host_program *program, ab_tensor **results) {
    ab_device *device = request->instance->device;
    size_t bytes = program->arena_bytes;
    AB_TRY(make_results(program, results, &bytes));
    if (bytes < LEAST_CHARGED_BYTES)
        return run_on_inputs(request, program);
    AB_TRY(ab_instance_check_footprint(request->instance, (ab_footprint){.host = bytes}));
    AB_TRY(ab_device_charge(device, bytes));
    ab_status status = run_on_inputs(request, program);
    ab_device_refund(device, bytes);
    return status;
}

// Whether each sequence's places are 0, 1, 2 and so on.
static bool counts_from_zero(const ab_tensor *order) {
    const int64_t *places = order->place.host;
    int64_t length = 1;
    for (int axis = 0; axis < order->rank; axis++)
        length = order->shape[axis] > 1 && axis > 0 ? order->shape[axis] : length;
    for (size_t row = 0; row < order->bytes / sizeof *places; row += (size_t)length)
        for (int64_t i = 0; i < length; i++)
            if (places[row + (size_t)i] != i)
                return false;
    return true;
}

ab_status ab_run_prologue(const ab_request *request, ab_tensor **results, bool *is_usable) {
    const ab_decoder *decoder = ab_request_compiled(request)->graph->decoder;
    ab_host_program program;
    ab_status status = ab_host_program_init(&program, decoder->prologue, request->symbols);
    if (status == AB_OK)
        status = run_within_budget(request, &program, results);
    ab_host_program_deinit(&program);
    *is_usable = status == AB_OK;
    for (size_t i = 0; *is_usable && i < decoder->row_order_count; i++)
        *is_usable = counts_from_zero(results[decoder->row_orders[i]]);
    return status == AB_INVALID_ARGUMENT ? AB_OK : status;
}
