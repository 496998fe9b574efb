#include "engine/request/request.h"

#include <inttypes.h>
#include <string.h>

#include "device/memory/reserve.h"
#include "engine/compiled/ports.h"
#include "graph/lower/specialize.h"
#include "graph/packing/sequences.h"
#include "os/entropy.h"
#include "os/system.h"

// Outputs below this are not charged to the memory budget. The bound on requests in flight bounds them too,
// and small requests are spared the budget's contended counters.
enum { LEAST_CHARGED_BYTES = 64 << 10 };

static ab_status take_inputs(ab_request *request, const ab_input *inputs, size_t count) {
    const ab_compiled *compiled = ab_request_compiled(request);
    for (size_t i = 0; i < count; i++) {
        if (!inputs || !inputs[i].name || !inputs[i].tensor)
            return AB_FAIL(AB_INVALID_ARGUMENT, "the name or tensor of input %zu is NULL", i);
        size_t port = i;
        AB_TRY(ab_find_input(compiled, inputs[i].name, &port));
        if (request->ports[port].tensor)
            return AB_FAIL(AB_INVALID_ARGUMENT, "input '%s' is given twice", inputs[i].name);
        ab_tensor_retain(request->ports[port].tensor = inputs[i].tensor);
    }
    return AB_OK;
}

// The seed is pinned, so that a request on a stream can read it too.
static ab_status draw_seed(ab_request *request) {
    const ab_compiled *compiled = ab_request_compiled(request);
    ab_tensor **seed = &request->ports[ab_compiled_given_count(compiled)].tensor;
    AB_TRY(ab_tensor_create_on(request->instance->device, AB_MEMORY_PINNED, AB_UINT64, 0, NULL, seed));
    int error = ab_entropy((*seed)->place.host, (*seed)->bytes);
    char reason[128];
    return error == 0 ? AB_OK
                      : AB_FAIL(AB_UNAVAILABLE, "the system gave no random seed: %s",
                                ab_errno_text(error, reason, sizeof reason));
}

// An axis's size belongs to the first input that has its symbol. A state's tensors come after the others.
static const char *binder_of(const ab_request *request, int32_t symbol) {
    const ab_compiled *compiled = ab_request_compiled(request);
    for (size_t turn = 0;; turn++) {
        size_t port = turn % compiled->input_count;
        bool is_due = turn >= compiled->input_count || !request->keeps_state || !compiled->is_carried[port];
        for (int axis = 0; is_due && axis < compiled->ports[port].rank; axis++)
            if (compiled->port_symbols[port].by_axis[axis] == symbol)
                return compiled->ports[port].name;
    }
}

static ab_status bind_port(ab_request *request, size_t port, const ab_tensor *tensor) {
    const ab_compiled *compiled = ab_request_compiled(request);
    for (int axis = 0; axis < tensor->rank; axis++) {
        int32_t symbol = compiled->port_symbols[port].by_axis[axis];
        if (symbol < 0)
            continue;
        int64_t *size = &request->symbols[symbol];
        if (*size != AB_UNKNOWN_SIZE && *size != tensor->shape[axis])
            return AB_FAIL(AB_INVALID_ARGUMENT,
                           "input '%s' has the wrong size: expected %s with %s = %" PRId64
                           " as in '%s', given %s; axis %d differs",
                           compiled->ports[port].name, ab_port_text(&compiled->ports[port]).text,
                           compiled->ports[port].axis_names[axis], *size, binder_of(request, symbol),
                           ab_shape_text(tensor->rank, tensor->shape).text, axis);
        *size = tensor->shape[axis];
    }
    return AB_OK;
}

static ab_status check_tensor(const ab_request *request, const char *role, const ab_port *wanted,
                              const ab_tensor *tensor) {
    const char *wrong = tensor->dtype != wanted->dtype ? "type"
                        : tensor->rank != wanted->rank ? "rank"
                                                       : NULL;
    if (wrong)
        return AB_FAIL(AB_INVALID_ARGUMENT, "%s '%s' has the wrong %s: expected %s, given %s %s", role,
                       wanted->name, wrong, ab_port_text(wanted).text, ab_dtype_name(tensor->dtype),
                       ab_shape_text(tensor->rank, tensor->shape).text);
    for (int axis = 0; axis < tensor->rank; axis++)
        if (wanted->shape[axis] >= 0 && wanted->shape[axis] != tensor->shape[axis])
            return AB_FAIL(AB_INVALID_ARGUMENT,
                           "%s '%s' has the wrong size: expected %s, given %s %s; axis %d differs", role,
                           wanted->name, ab_port_text(wanted).text, ab_dtype_name(tensor->dtype),
                           ab_shape_text(tensor->rank, tensor->shape).text, axis);
    if (tensor->device && !tensor->device->info.survives_fork && ab_device_inherited(tensor->device))
        return ab_device_health(tensor->device); // which names the fork
    if (tensor->bytes > 0 && !tensor->place.host && tensor->device != request->instance->device)
        return AB_FAIL(AB_INVALID_ARGUMENT,
                       "%s '%s' is in the memory of a device (%s) that is not the model's", role,
                       wanted->name, tensor->device->name);
    return AB_OK;
}

// A port in padded form is copied by the host, row by row. Tokens are counted in 32 bits.
static int32_t length_if_packable(const ab_request *request) {
    const ab_graph *graph = ab_request_compiled(request)->graph;
    if (!graph->packing || ab_request_compiled(request)->padding ||
        !ab_packing_admits(graph, request->symbols))
        return 0;
    for (size_t port = 0; port < request->port_count; port++) {
        const ab_tensor *tensor = request->ports[port].tensor;
        if (graph->packing->ports[port].form == AB_PORT_PADDED && tensor && !tensor->place.host)
            return 0;
    }
    int64_t length = request->symbols[graph->packing->length];
    return ab_max(request->rows, 1) <= AB_MAX_PACKED_TOKENS / length ? (int32_t)length : 0;
}

// An output whose size depends on data has none yet, and is left out.
ab_status ab_request_measure(ab_request *request) {
    const ab_compiled *compiled = ab_request_compiled(request);
    request->rows = compiled->batching.proven ? request->symbols[compiled->batching.symbol] : 1;
    size_t known_ports =
        ab_graph_has_data_dependent_dims(compiled->graph) ? compiled->input_count : compiled->port_count;
    double with_rows = (double)request->rows, shared = 0;
    for (size_t port = 0; port < known_ports; port++) {
        const ab_tensor *input =
            port < compiled->input_count && !request->is_padded ? request->ports[port].tensor : NULL;
        int64_t shape[AB_MAX_RANK];
        size_t bytes = input ? input->bytes : 0;
        if (!input)
            AB_TRY(ab_port_shape(compiled, port, request->symbols, shape, &bytes));
        *(ab_port_has_rows(compiled, port) ? &with_rows : &shared) += (double)bytes;
    }
    request->row_bytes = request->rows > 0 ? with_rows / (double)request->rows : 1;
    request->bytes = with_rows + shared;
    request->length = length_if_packable(request);
    return AB_OK;
}

// Binds the sizes and conditions that follow from the values of small inputs.
static ab_status specialize(ab_request *request) {
    const ab_graph *graph = ab_request_compiled(request)->graph;
    const void **elements = AB_NEW_ARRAY(const void *, request->input_count);
    ab_tensor **copies = AB_NEW_ARRAY(ab_tensor *, request->input_count);
    ab_status status = elements && copies ? AB_OK : AB_FAIL_NO_MEMORY();
    request->is_specialized = true;
    for (size_t port = 0; status == AB_OK && port < request->input_count; port++)
        if (graph->specialization.inputs[port] &&
            (status = ab_tensor_on_host(request->ports[port].tensor, &copies[port])) == AB_OK)
            elements[port] = copies[port]->place.host;
    if (status == AB_OK)
        status = ab_graph_bind_specialized_dims(graph, elements, request->symbols);
    for (size_t port = 0; copies && port < request->input_count; port++)
        ab_tensor_release(copies[port]);
    ab_free(copies);
    ab_free(elements);
    return status;
}

void ab_request_forget_sizes(ab_request *request) {
    const ab_compiled *compiled = ab_request_compiled(request);
    for (size_t i = 0; i < compiled->symbol_count; i++)
        if (!request->is_padded || compiled->padding->is_length[i])
            request->symbols[i] = AB_UNKNOWN_SIZE;
    request->is_padded = false;
    if (compiled->batching.is_hidden)
        request->symbols[compiled->batching.symbol] = 1;
}

ab_status ab_request_bind_input(ab_request *request, size_t port, const ab_tensor *tensor) {
    const ab_port *wanted = &ab_request_compiled(request)->ports[port];
    if (!tensor)
        return AB_FAIL(AB_INVALID_ARGUMENT, "missing input '%s': expected %s", wanted->name,
                       ab_port_text(wanted).text);
    AB_TRY(check_tensor(request, "input", wanted, tensor));
    return bind_port(request, port, tensor);
}

ab_status ab_request_check_sizes(ab_request *request) {
    const ab_graph *graph = ab_request_compiled(request)->graph;
    if (graph->specialization.count > 0 && !request->is_specialized)
        AB_TRY(specialize(request));
    return ab_graph_check_sizes(graph, request->symbols);
}

ab_status ab_request_bind_symbols(ab_request *request) {
    ab_request_forget_sizes(request);
    for (size_t port = 0; port < request->input_count; port++)
        AB_TRY(ab_request_bind_input(request, port, request->ports[port].tensor));
    AB_TRY(ab_request_check_sizes(request));
    return ab_request_measure(request);
}

// The request's own room for ports must be zero.
static ab_status make_ports(ab_request *request, ab_instance *instance) {
    const ab_compiled *compiled = instance->compiled;
    request->instance = instance;
    request->input_count = compiled->input_count;
    request->port_count = compiled->port_count;
    request->ports = compiled->port_count <= AB_FEW_PORTS ? request->few_ports
                                                          : AB_NEW_ARRAY(ab_port_io, compiled->port_count);
    return request->ports ? AB_OK : AB_FAIL_NO_MEMORY();
}

static void release_ports(ab_request *request) {
    for (size_t port = 0; request->ports && port < request->port_count; port++) {
        ab_tensor_release(request->ports[port].tensor);
        ab_tensor_release(request->ports[port].bounce);
    }
    if (request->ports != request->few_ports)
        ab_free(request->ports);
}

ab_status ab_request_take_inputs(ab_request *request, ab_instance *instance, const ab_input *inputs,
                                 size_t input_count) {
    const ab_compiled *compiled = instance->compiled;
    // The message is large, and is read only after a failure.
    memset(request, 0, offsetof(ab_request, outcome.message));
    memset(&request->outcome + 1, 0, sizeof *request - offsetof(ab_request, outcome) - sizeof(ab_error));
    request->arrival = ab_clock_now();
    AB_TRY(make_ports(request, instance));
    request->symbols = compiled->symbol_count <= AB_FEW_PORTS ? request->few_symbols
                                                              : AB_NEW_ARRAY(int64_t, compiled->symbol_count);
    if (!request->symbols)
        return AB_FAIL_NO_MEMORY();
    AB_TRY(ab_compiled_check_runnable(compiled));
    AB_TRY(take_inputs(request, inputs, input_count));
    return compiled->graph->seed ? draw_seed(request) : AB_OK;
}

ab_status ab_request_init(ab_request *request, ab_instance *instance, const ab_input *inputs,
                          size_t input_count) {
    AB_TRY(ab_request_take_inputs(request, instance, inputs, input_count));
    return ab_request_bind_symbols(request);
}

ab_status ab_request_change_instance(ab_request *request, ab_instance *instance) {
    assert(instance->compiled->symbol_count == ab_request_compiled(request)->symbol_count);
    release_ports(request);
    memset(request->few_ports, 0, sizeof request->few_ports);
    return make_ports(request, instance);
}

void ab_request_deinit(ab_request *request) {
    assert(request->charged_bytes == 0);
    release_ports(request);
    if (request->symbols != request->few_symbols)
        ab_free(request->symbols);
}

static bool share_memory(const ab_tensor *a, const ab_tensor *b) {
    uintptr_t from_a = (uintptr_t)ab_tensor_data(a), from_b = (uintptr_t)ab_tensor_data(b);
    return a->bytes > 0 && b->bytes > 0 && from_a < from_b + b->bytes && from_b < from_a + a->bytes;
}

static bool goes_to_state(const ab_request *request, size_t port) {
    return request->keeps_state && ab_request_compiled(request)->is_carried[port];
}

static ab_status make_output(ab_request *request, const ab_port *wanted, size_t bytes, ab_tensor **tensor) {
    ab_output_home home = request->home;
    size_t total = request->made_bytes + bytes;
    if (total >= LEAST_CHARGED_BYTES) {
        ab_footprint footprint = {0};
        *(home.memory == AB_MEMORY_DEVICE ? &footprint.device : &footprint.host) = total;
        ab_status status = ab_instance_check_footprint(request->instance, footprint);
        request->outputs_cannot_fit = status != AB_OK;
        AB_TRY(status);
    }
    AB_TRY(home.stream.id != 0 ? ab_tensor_create_on_stream(home.stream, home.memory, wanted->dtype,
                                                            wanted->rank, wanted->shape, tensor)
                               : ab_tensor_create_on(request->instance->device, home.memory, wanted->dtype,
                                                     wanted->rank, wanted->shape, tensor));
    request->made_bytes = total;
    return AB_OK;
}

// Makes the output, or checks the one that the request has.
static ab_status complete_output(ab_request *request, size_t port, const int64_t *symbols) {
    const ab_compiled *compiled = ab_request_compiled(request);
    const ab_port *declared = &compiled->ports[port];
    ab_port wanted = {.name = declared->name, .dtype = declared->dtype, .rank = declared->rank};
    size_t bytes;
    AB_TRY(ab_port_shape(compiled, port, symbols, wanted.shape, &bytes));
    ab_port_io *io = &request->ports[port];
    if (io->tensor)
        return check_tensor(request, "output", &wanted, io->tensor);
    return goes_to_state(request, port)
               ? ab_tensor_create_on(request->instance->device, AB_MEMORY_DEVICE, wanted.dtype, wanted.rank,
                                     wanted.shape, &io->tensor)
               : make_output(request, &wanted, bytes, &io->tensor);
}

static ab_status add_output(ab_request *request, size_t port) {
    const ab_compiled *compiled = ab_request_compiled(request);
    const ab_tensor *supplied = request->ports[port].tensor;
    if (goes_to_state(request, port))
        return supplied
                   ? AB_FAIL(AB_INVALID_ARGUMENT, "output '%s' is kept by the state, so it takes no tensor",
                             compiled->ports[port].name)
                   : AB_OK;
    if (!ab_graph_has_data_dependent_dims(compiled->graph))
        AB_TRY(complete_output(request, port, request->symbols));
    else if (supplied)
        AB_TRY(check_tensor(request, "output", &compiled->ports[port], supplied));
    for (size_t other = 0; supplied && other < port; other++)
        if (request->ports[other].tensor && share_memory(supplied, request->ports[other].tensor))
            return AB_FAIL(AB_INVALID_ARGUMENT, "output '%s' shares memory with '%s'",
                           compiled->ports[port].name, compiled->ports[other].name);
    return AB_OK;
}

ab_status ab_request_take_outputs(ab_request *request, ab_tensor *const *outputs, size_t output_count,
                                  ab_output_home home) {
    size_t wanted_count = request->port_count - request->input_count;
    if (outputs && output_count != wanted_count)
        return AB_FAIL(AB_INVALID_ARGUMENT, "wrong number of outputs: expected %zu, given %zu", wanted_count,
                       output_count);
    request->home = home;
    for (size_t i = 0; outputs && i < wanted_count; i++) {
        if (outputs[i])
            ab_tensor_retain(request->ports[request->input_count + i].tensor = outputs[i]);
        request->has_supplied_outputs |= outputs[i] != NULL;
    }
    return AB_OK;
}

// Finds the bytes that a decoder's presents take side by side. With a block that large, it makes them in it.
static ab_status lay_out_presents(ab_request *request, ab_tensor *block, size_t *total) {
    const ab_compiled *compiled = ab_request_compiled(request);
    *total = 0;
    for (size_t port = request->input_count; port < request->port_count; port++) {
        ab_tensor **present = &request->ports[port].tensor;
        const ab_port *declared = &compiled->ports[port];
        int64_t shape[AB_MAX_RANK];
        size_t bytes;
        if (!compiled->is_carried[port] || *present)
            continue;
        AB_TRY(ab_port_shape(compiled, port, request->symbols, shape, &bytes));
        AB_TRY(block ? ab_tensor_view(block, *total, declared->dtype, declared->rank, shape, present)
                     : AB_OK);
        *total += ab_align(bytes, AB_CACHE_LINE);
    }
    return AB_OK;
}

// Each present is too small for a huge page, and faulting in small pages takes longer than the step does.
static ab_status make_presents_in_one_block(ab_request *request) {
    size_t bytes;
    ab_tensor *block = NULL;
    AB_TRY(lay_out_presents(request, NULL, &bytes));
    if (bytes < AB_LARGE_BLOCK)
        return AB_OK;
    AB_TRY(make_output(request, &(ab_port){.dtype = AB_UINT8, .rank = 1, .shape = {(int64_t)bytes}}, bytes,
                       &block));
    ab_status status = lay_out_presents(request, block, &bytes);
    ab_tensor_release(block);
    return status;
}

ab_status ab_request_make_outputs(ab_request *request) {
    if (ab_request_compiled(request)->tokens && !request->keeps_state &&
        request->home.memory == AB_MEMORY_HOST)
        AB_TRY(make_presents_in_one_block(request));
    for (size_t port = request->input_count; port < request->port_count; port++)
        AB_TRY(add_output(request, port));
    if (request->length > 0) // the outputs have a say in it too
        request->length = length_if_packable(request);
    return AB_OK;
}

ab_status ab_request_complete_outputs(ab_request *request, const int64_t *symbols) {
    for (size_t port = request->input_count; port < request->port_count; port++)
        AB_TRY(complete_output(request, port, symbols));
    return AB_OK;
}

// The allocator has charged for pinned and device memory already.
ab_status ab_request_charge_outputs(ab_request *request) {
    if (request->made_bytes < LEAST_CHARGED_BYTES || request->home.memory != AB_MEMORY_HOST)
        return AB_OK;
    AB_TRY(ab_device_charge(request->instance->device, request->made_bytes - request->charged_bytes));
    request->charged_bytes = request->made_bytes;
    return AB_OK;
}

void ab_request_refund_outputs(ab_request *request) {
    if (request->charged_bytes == 0)
        return;
    ab_device_refund(request->instance->device, request->charged_bytes);
    request->charged_bytes = 0;
}

// This runs under the scheduler's lock, so large tensors must be the very same memory. Their shapes can
// differ only where both requests are padded to one size.
static bool known_equal(const ab_tensor *a, const ab_tensor *b) {
    enum { LARGEST_COMPARED = 4096 };
    if (memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape) != 0)
        return false;
    if (a->bytes == 0 || ab_tensor_data(a) == ab_tensor_data(b))
        return true;
    return a->bytes <= LARGEST_COMPARED && a->place.host && b->place.host &&
           memcmp(a->place.host, b->place.host, a->bytes) == 0;
}

bool ab_requests_can_merge(const ab_request *a, const ab_request *b) {
    const ab_compiled *compiled = ab_request_compiled(a);
    if (a->instance != b->instance || a->rows == 0 || b->rows == 0 || (a->length > 0) != (b->length > 0))
        return false;
    size_t length = a->length > 0 ? compiled->graph->packing->length : SIZE_MAX;
    for (size_t i = 0; i < compiled->symbol_count; i++)
        if (i != compiled->batching.symbol && i != length && a->symbols[i] != b->symbols[i])
            return false;
    for (size_t port = 0; port < compiled->input_count; port++)
        if (!ab_port_has_rows(compiled, port) && !known_equal(a->ports[port].tensor, b->ports[port].tensor))
            return false;
    return true;
}
