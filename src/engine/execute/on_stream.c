// A launch takes one of two forms. The plain one uses the caller's tensors where they lie. But an executable,
// such as a CUDA graph, is made for fixed addresses, and the caller's tensors change. So a program of many
// steps copies its ports to and from the workspace instead, which the stream's cache hands out again and
// again.
#include "engine/execute/on_stream.h"

#include <string.h>

#include "base/checked.h"
#include "device/stream/callback.h"
#include "engine/execute/faults.h"
#include "engine/observe/trace.h"

// An executable saves the launch of each step, which takes about as long as copying this many bytes on a GPU.
enum { BYTES_PER_LAUNCH = 256 << 10 };

// What a launch needs until the stream has passed it.
typedef struct stream_launch {
    ab_request *request;
    void (*done)(ab_request *request);
    ab_plan *plan;
    ab_tensor *flags; // pinned
    ab_trace_marks marks;
    ab_place *slots;
    ab_transfer transfers[]; // the flags' upload, one for each port, and the flags' download
} stream_launch;

ab_status ab_check_runs_on_streams(const ab_instance *instance) {
    const ab_compiled *compiled = instance->compiled;
    if (compiled->function.run)
        return AB_FAIL(AB_UNSUPPORTED, "a batch function cannot run on a stream");
    if (ab_graph_has_data_dependent_dims(compiled->graph))
        return AB_FAIL(AB_UNSUPPORTED, "a model cannot run on a stream if the host must follow its data: %s",
                       compiled->batching.obstacle);
    if (compiled->graph->specialization.count >
        0) // the stream's earlier work may still be writing the inputs
        return AB_FAIL(AB_UNSUPPORTED,
                       "a model cannot run on a stream if the host must follow its data: node '%s' has sizes "
                       "that depend on data",
                       compiled->graph->specialization.dims[0].node_name);
    if (instance->host_weights.device)
        return AB_FAIL(AB_UNSUPPORTED, "a model cannot run on a stream if a part of it runs on the CPU, "
                                       "as this one's report shows");
    return AB_OK;
}

static void destroy(stream_launch *self) {
    ab_trace_marks_deinit(&self->marks);
    ab_tensor_release(self->flags);
    ab_plan_release(self->plan);
    ab_free(self->slots);
    ab_free(self);
}

static void on_stream_done(ab_status status, void *context) {
    stream_launch *self = context;
    ab_request *request = self->request;
    ab_error_capture(status, &request->outcome);
    const ab_fault_site *site =
        status == AB_OK ? ab_plan_first_fault(self->plan, self->flags->place.host, self->plan->flag_count)
                        : NULL;
    if (site) // the stream's later work may be rewriting the input by now
        ab_request_fault(request, site, false);
    ab_trace_streamed(request, &self->marks);
    void (*done)(ab_request *) = self->done;
    destroy(self);
    done(request);
}

static ab_status check_places(const ab_request *request, const ab_stream_state *stream) {
    const ab_device *device = request->instance->device;
    if (stream->device != device)
        return AB_FAIL(AB_INVALID_ARGUMENT, "the stream's device (%s) is not the model's",
                       stream->device->name);
    for (size_t port = 0; port < request->port_count; port++) {
        const ab_tensor *tensor = request->ports[port].tensor;
        const char *name = ab_request_compiled(request)->ports[port].name;
        if (tensor->device != device)
            return AB_FAIL(AB_INVALID_ARGUMENT,
                           "on a stream, '%s' must be a pinned or device tensor of the stream's device",
                           name);
        if (!device->info.unified_memory && (uintptr_t)ab_tensor_data(tensor) % AB_SLOT_ALIGNMENT != 0)
            return AB_FAIL(AB_INVALID_ARGUMENT, "on a stream of %s, '%s' must be aligned to %d bytes",
                           device->name, name, AB_SLOT_ALIGNMENT);
    }
    return AB_OK;
}

// The copies cost a launch each, and the time for their bytes.
static bool is_worth_an_executable(const ab_plan *plan) {
    size_t copies = plan->end_port + (plan->flag_count > 0 ? 2 : 0);
    size_t launches = 1 + copies + (plan->end_offset - plan->ports_offset) / BYTES_PER_LAUNCH;
    return ab_plan_device(plan)->backend->executable_create && plan->step_count > launches;
}

// An executable may be in use on its stream at any time, so none is replaced. Once all places are taken,
// further streams and workspaces get plain launches.
static ab_plan_use *use_of(ab_plan *plan, const ab_stream_state *stream, uint64_t workspace) {
    for (ab_stream_use *entry = plan->stream_uses; entry < plan->stream_uses + AB_STREAM_EXECUTABLES;
         entry++) {
        const void *owner = NULL;
        if (atomic_compare_exchange_strong_explicit(&entry->stream, &owner, stream, memory_order_relaxed,
                                                    memory_order_relaxed))
            entry->use.addresses = workspace;
        else if (owner != stream)
            continue;
        if (entry->use.addresses == workspace)
            return &entry->use;
    }
    return NULL;
}

static void use_tensors_in_place(stream_launch *self, ab_place workspace) {
    ab_plan_point_slots(self->plan, workspace, self->flags->place, self->slots);
    for (size_t port = 0; port < self->request->port_count; port++)
        self->slots[AB_SLOT_FIRST_IO + port] = self->request->ports[port].tensor->place;
}

// The flags lie after the ports.
static void copy_through_workspace(stream_launch *self, ab_place workspace, ab_launch *launch) {
    const ab_request *request = self->request;
    const ab_plan *plan = self->plan;
    ab_place flags = ab_place_advance(workspace, plan->end_offset);
    size_t flag_bytes = plan->flag_count * sizeof(uint32_t), count = 0;
    ab_plan_point_slots(plan, workspace, flags, self->slots);
    if (flag_bytes > 0)
        self->transfers[count++] = (ab_transfer){self->flags->place, flags, flag_bytes};
    launch->upload_count = count;
    for (size_t port = 0; port < request->port_count; port++) {
        const ab_tensor *tensor = request->ports[port].tensor;
        ab_place slot = self->slots[AB_SLOT_FIRST_IO + port] =
            ab_place_advance(workspace, plan->ports[port].offset);
        if (tensor->bytes == 0)
            continue;
        bool is_input = port < request->input_count;
        self->transfers[count++] = is_input ? (ab_transfer){tensor->place, slot, tensor->bytes}
                                            : (ab_transfer){slot, tensor->place, tensor->bytes};
        launch->upload_count += is_input;
    }
    if (flag_bytes > 0)
        self->transfers[count++] = (ab_transfer){flags, self->flags->place, flag_bytes};
    launch->uploads = self->transfers;
    launch->downloads = self->transfers + launch->upload_count;
    launch->download_count = count - launch->upload_count;
}

// As on a lane, the second launch of a plan makes the executable, and a failure to make it costs only time.
static ab_launch describe_launch(stream_launch *self, const ab_stream_state *stream, ab_place workspace) {
    ab_plan *plan = self->plan;
    ab_launch launch = {.program = plan->program,
                        .slots = self->slots,
                        .slot_count = AB_SLOT_FIRST_IO + self->request->port_count,
                        .most_cores = plan->compiled->options.threads_per_request};
    ab_plan_use *use = is_worth_an_executable(plan) ? use_of(plan, stream, workspace.handle) : NULL;
    if (!use || !use->launched) {
        use_tensors_in_place(self, workspace);
        if (use)
            use->launched = true;
        return launch;
    }
    copy_through_workspace(self, workspace, &launch);
    const ab_device *device = stream->device;
    if (!use->executable &&
        device->backend->executable_create(device->driver, stream->backend_stream, plan->program,
                                           launch.slots, launch.slot_count, false, &use->executable) != AB_OK)
        use->executable = NULL;
    launch.executable = use->executable;
    return launch;
}

static ab_status launch_entered(stream_launch *self, ab_stream_state *stream, ab_place workspace) {
    const ab_request *request = self->request;
    AB_TRY(check_places(request, stream));
    // A launch that fails part-way has no callback, yet may have left work on the tensors.
    for (size_t port = 0; port < request->port_count; port++)
        AB_TRY(ab_tensor_record_use(request->ports[port].tensor, stream));
    ab_event *callback;
    AB_TRY(ab_callback_prepare(stream, &callback));
    ab_launch launch = describe_launch(self, stream, workspace);
    ab_trace_mark(stream, &self->marks, &self->marks.before);
    ab_status status =
        stream->device->backend->launch(stream->device->driver, stream->backend_stream, &launch);
    if (status != AB_OK) {
        ab_event_release(callback);
        return status;
    }
    ab_trace_mark(stream, &self->marks, &self->marks.after);
    ab_completion_post(callback, on_stream_done, self);
    return AB_OK;
}

// The tensor is never empty, so that every slot has an address.
static ab_status create_bytes(ab_stream stream, ab_memory memory, size_t bytes, ab_tensor **tensor) {
    return ab_tensor_create_on_stream(stream, memory, AB_UINT8, 1, &(int64_t){(int64_t)bytes + 1}, tensor);
}

// On success `self` belongs to the stream.
static ab_status launch(stream_launch *self) {
    const ab_request *request = self->request;
    ab_stream stream = request->home.stream;
    if (!(self->slots = AB_NEW_ARRAY(ab_place, AB_SLOT_FIRST_IO + request->port_count)))
        return AB_FAIL_NO_MEMORY();
    AB_TRY(ab_instance_plan(request->instance, 0, request->symbols, &self->plan));
    const ab_plan *plan = self->plan;
    size_t flag_bytes = plan->flag_count * sizeof(uint32_t);
    size_t bytes = is_worth_an_executable(plan) ? plan->end_offset + flag_bytes : plan->ports_offset;
    AB_TRY(ab_instance_check_footprint(request->instance,
                                       (ab_footprint){.device = bytes + request->made_bytes}));
    AB_TRY(create_bytes(stream, AB_MEMORY_PINNED, flag_bytes, &self->flags));
    memset(self->flags->place.host, 0, self->flags->bytes);
    ab_tensor *workspace;
    AB_TRY(create_bytes(stream, AB_MEMORY_DEVICE, bytes, &workspace));

    ab_stream_state *entered;
    ab_status status = ab_stream_enter(stream, &entered);
    if (status == AB_OK) {
        status = launch_entered(self, entered, workspace->place);
        ab_stream_leave(entered);
    }
    ab_tensor_release(workspace); // only this stream's later work can get it before the launch is done
    return status;
}

ab_status ab_launch_on_stream(ab_request *request, void (*done)(ab_request *request)) {
    stream_launch *self = ab_alloc(1, sizeof *self + (request->port_count + 2) * sizeof(ab_transfer));
    if (!self)
        return AB_FAIL_NO_MEMORY();
    self->request = request;
    self->done = done;
    ab_status status = launch(self);
    if (status != AB_OK)
        destroy(self);
    return status;
}
