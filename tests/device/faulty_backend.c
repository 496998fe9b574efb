#include "device/faulty_backend.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "device/lifetime/create.h"
#include "device/mock_gpu.h"
#include "device/stream/state.h"

// One record of an event. A held wait keeps the record that it was given, whatever the event does next.
typedef struct point {
    ab_backend_event *inner;
    int references;
    bool held;
} point;

typedef struct faulty_event {
    point *latest;
    bool timed;
} faulty_event;

typedef struct faulty_stream {
    ab_backend_stream *inner;
    void *native;
    bool held;
    ab_list link;
} faulty_stream;

// A call that puts work on a stream. While it is held, it owns the launch's arrays.
typedef struct work {
    enum { COPY, RECORD, WAIT, LAUNCH } kind;
    faulty_stream *on;
    ab_transfer transfer;
    point *at;
    ab_launch launch;
    ab_list link;
} work;

typedef struct faulty {
    const ab_backend *real;
    ab_driver *inner;
    ab_mutex lock; // guards the rest, and the streams, events and points
    ab_cond changed;
    ab_list streams, held_work;
    bool ruined, is_doomed, gate_closed, hides_memory, is_full;
    int at_gate, launching, peak_launching;
} faulty;

static const ab_backend *being_opened;
static atomic_long live_objects, calls; // relaxed: they only count

// The wrapper's own memory is no fault point.
static void *copy_of(const void *data, size_t size) {
    void *copy = malloc(size + 1);
    if (!copy)
        abort();
    return size ? memcpy(copy, data, size) : copy;
}

static ab_status count_created(ab_status status) {
    atomic_fetch_add_explicit(&live_objects, status == AB_OK, memory_order_relaxed);
    return status;
}

static void count_destroyed(void) {
    atomic_fetch_add_explicit(&calls, 1, memory_order_relaxed);
    atomic_fetch_sub_explicit(&live_objects, 1, memory_order_relaxed);
}

static faulty *lock(ab_driver *driver) {
    faulty *self = (faulty *)driver;
    ab_mutex_lock(&self->lock);
    return self;
}

static ab_status unlock(faulty *self, ab_status status) {
    ab_mutex_unlock(&self->lock);
    return status;
}

static ab_status check_ruin(const faulty *self) {
    return self->ruined ? AB_FAIL(AB_DEVICE_ERROR, FAULTY_RUIN_MESSAGE) : AB_OK;
}

static ab_status health(ab_driver *driver) {
    faulty *self = lock(driver);
    AB_TRY(unlock(self, check_ruin(self)));
    return self->real->health(self->inner);
}

static ab_status admit(ab_driver *driver, ab_status fault, const char *call) {
    atomic_fetch_add_explicit(&calls, 1, memory_order_relaxed);
    faulty *self = lock(driver);
    self->ruined |= self->is_doomed;
    unlock(self, AB_OK);
    AB_TRY(health(driver));
    return ab_fault_point() ? AB_FAIL(fault, "injected fault in %s", call) : AB_OK;
}
#define ADMIT(driver) AB_TRY(admit((driver), AB_DEVICE_ERROR, __func__))

static ab_status driver_open(int ordinal, int threads, ab_driver_info *info, ab_driver **driver) {
    if (ab_fault_point())
        return AB_FAIL(AB_DEVICE_ERROR, "injected fault in open");
    faulty made = {.real = being_opened};
    AB_TRY(count_created(made.real->open(ordinal, threads, info, &made.inner)));
    faulty *self = copy_of(&made, sizeof(made));
    ab_mutex_init(&self->lock, AB_LOCK_EVENT_POOL); // the last before the real back end's
    ab_cond_init(&self->changed);
    ab_list_init(&self->streams);
    ab_list_init(&self->held_work);
    *driver = (ab_driver *)self;
    return AB_OK;
}

static void driver_close(ab_driver *driver) {
    faulty *self = (faulty *)driver;
    self->real->close(self->inner);
    ab_cond_deinit(&self->changed);
    ab_mutex_deinit(&self->lock);
    free(self);
    count_destroyed();
}

static ab_status buffer_create(ab_driver *driver, ab_memory memory, size_t size, ab_buffer *buffer) {
    AB_TRY(admit(driver, AB_OUT_OF_MEMORY, __func__));
    faulty *self = lock(driver);
    AB_TRY(unlock(self, self->is_full ? AB_FAIL(AB_OUT_OF_MEMORY, "the device is full") : AB_OK));
    AB_TRY(count_created(self->real->buffer_create(self->inner, memory, size, buffer)));
    lock(driver);
    if (self->hides_memory && memory == AB_MEMORY_DEVICE)
        buffer->host = NULL;
    return unlock(self, AB_OK);
}

// Undoes that hiding. The CPU's handles are addresses.
static ab_place reveal(const faulty *self, ab_place place) {
    if (self->real == &ab_cpu_backend)
        place.host = ab_place_address(place);
    return place;
}

static void buffer_destroy(ab_driver *driver, ab_memory memory, const ab_buffer *buffer) {
    faulty *self = (faulty *)driver;
    ab_buffer real = {buffer->handle, reveal(self, ab_buffer_place(buffer, 0)).host, buffer->size};
    self->real->buffer_destroy(self->inner, memory, &real);
    count_destroyed();
}

// Held work. All of this is under the lock.

static void drop_point(faulty *self, point *at) {
    if (at && --at->references == 0) {
        self->real->event_destroy(self->inner, at->inner);
        free(at);
    }
}

static ab_status perform(faulty *self, const work *item) {
    switch (item->kind) {
    case COPY: return self->real->stream_copy(self->inner, item->on->inner, &item->transfer);
    case RECORD: return self->real->event_record(self->inner, item->at->inner, item->on->inner);
    case WAIT: return self->real->stream_wait(self->inner, item->on->inner, item->at->inner);
    default: return self->real->launch(self->inner, item->on->inner, &item->launch);
    }
}

static ab_status submit(faulty *self, work item) {
    AB_TRY(check_ruin(self));
    item.on->held |= item.kind == WAIT && item.at->held;
    if (!item.on->held)
        return perform(self, &item);
    if (item.at) {
        item.at->references++;
        item.at->held |= item.kind == RECORD;
    }
    ab_launch *launch = &item.launch;
    launch->slots = copy_of(launch->slots, launch->slot_count * sizeof(ab_place));
    launch->uploads = copy_of(launch->uploads, launch->upload_count * sizeof(ab_transfer));
    launch->downloads = copy_of(launch->downloads, launch->download_count * sizeof(ab_transfer));
    ab_list_append(&self->held_work, &((work *)copy_of(&item, sizeof(item)))->link);
    return AB_OK;
}

// Performs the held work, or on a ruined device forgets it.
static void let_go(faulty *self) {
    for (ab_list *link; (link = ab_list_pop(&self->held_work));) {
        work *item = AB_CONTAINER_OF(link, work, link);
        if (!self->ruined && perform(self, item) != AB_OK)
            abort(); // it was accepted, so nobody is left to tell: arm no fault across a resume
        if (item->kind == RECORD)
            item->at->held = false;
        drop_point(self, item->at);
        free((void *)item->launch.slots);
        free((void *)item->launch.uploads);
        free((void *)item->launch.downloads);
        free(item);
    }
    AB_LIST_FOR_EACH (link, &self->streams)
        AB_CONTAINER_OF(link, faulty_stream, link)->held = false;
    self->gate_closed = false;
    ab_cond_broadcast(&self->changed);
}

static bool wait_while(faulty *self, const bool *held, ab_time deadline) {
    while (*held && ab_cond_wait(&self->changed, &self->lock, deadline)) {
    }
    return !*held;
}

// Streams and events.

static ab_status stream_create(ab_driver *driver, int priority, ab_backend_stream **result) {
    ADMIT(driver);
    faulty *self = (faulty *)driver;
    faulty_stream made = {0};
    AB_TRY(count_created(self->real->stream_create(self->inner, priority, &made.inner)));
    made.native = self->real->stream_native(made.inner);
    faulty_stream *wrapped = copy_of(&made, sizeof(made));
    ab_list_append(&lock(driver)->streams, &wrapped->link);
    *result = (ab_backend_stream *)wrapped;
    return unlock(self, AB_OK);
}

static void stream_destroy(ab_driver *driver, ab_backend_stream *target) {
    faulty_stream *wrapped = (faulty_stream *)target;
    faulty *self = lock(driver);
    wait_while(self, &wrapped->held, AB_NEVER);
    ab_list_remove(&wrapped->link);
    unlock(self, AB_OK);
    self->real->stream_destroy(self->inner, wrapped->inner);
    free(wrapped);
    count_destroyed();
}

static void *stream_native(ab_backend_stream *target) {
    return ((faulty_stream *)target)->native;
}

static ab_status stream_copy(ab_driver *driver, ab_backend_stream *on, const ab_transfer *transfer) {
    ADMIT(driver);
    faulty *self = lock(driver);
    ab_transfer real = {reveal(self, transfer->from), reveal(self, transfer->to), transfer->bytes};
    return unlock(self, submit(self, (work){.kind = COPY, .on = (faulty_stream *)on, .transfer = real}));
}

static ab_status stream_wait(ab_driver *driver, ab_backend_stream *on, ab_backend_event *target) {
    ADMIT(driver);
    faulty *self = lock(driver);
    return unlock(self, submit(self, (work){.kind = WAIT,
                                            .on = (faulty_stream *)on,
                                            .at = ((faulty_event *)target)->latest}));
}

static ab_status renew_point(faulty *self, faulty_event *wrapped) {
    point made = {.references = 1};
    AB_TRY(self->real->event_create(self->inner, wrapped->timed, &made.inner));
    drop_point(self, wrapped->latest);
    wrapped->latest = copy_of(&made, sizeof(made));
    return AB_OK;
}

static ab_status event_create(ab_driver *driver, bool timed, ab_backend_event **result) {
    ADMIT(driver);
    faulty_event made = {.timed = timed};
    AB_TRY(count_created(renew_point((faulty *)driver, &made)));
    *result = copy_of(&made, sizeof(made));
    return AB_OK;
}

static void event_destroy(ab_driver *driver, ab_backend_event *target) {
    faulty *self = lock(driver);
    drop_point(self, ((faulty_event *)target)->latest);
    unlock(self, AB_OK);
    free(target);
    count_destroyed();
}

static ab_status event_record(ab_driver *driver, ab_backend_event *target, ab_backend_stream *on) {
    ADMIT(driver);
    faulty_event *wrapped = (faulty_event *)target;
    faulty *self = lock(driver);
    ab_status status = wrapped->latest->references > 1 ? renew_point(self, wrapped) : AB_OK;
    if (status == AB_OK)
        status = submit(self, (work){.kind = RECORD, .on = (faulty_stream *)on, .at = wrapped->latest});
    return unlock(self, status);
}

static ab_status event_wait(ab_driver *driver, ab_backend_event *target, ab_time deadline) {
    ADMIT(driver);
    faulty *self = lock(driver);
    point *at = ((faulty_event *)target)->latest;
    AB_TRY(unlock(self, wait_while(self, &at->held, deadline) ? check_ruin(self) : AB_TIMED_OUT));
    return self->real->event_wait(self->inner, at->inner, deadline);
}

static ab_status event_elapsed(ab_driver *driver, ab_backend_event *from, ab_backend_event *to,
                               int64_t *nanoseconds) {
    ADMIT(driver);
    faulty *self = (faulty *)driver;
    return self->real->event_elapsed(self->inner, ((faulty_event *)from)->latest->inner,
                                     ((faulty_event *)to)->latest->inner, nanoseconds);
}

// Programs.

static size_t packed_size(ab_driver *driver, const ab_primitive *primitive, int input,
                          const ab_layout *layout) {
    faulty *self = (faulty *)driver;
    return self->real->packed_size(self->inner, primitive, input, layout);
}

static void pack(ab_driver *driver, const ab_primitive *primitive, int input, const ab_layout *layout,
                 const void *data, void *packed) {
    faulty *self = (faulty *)driver;
    self->real->pack(self->inner, primitive, input, layout, data, packed);
}

static ab_status program_create(ab_driver *driver, const ab_step *steps, size_t step_count,
                                const ab_program_options *options, size_t *scratch_bytes,
                                ab_program **program) {
    ADMIT(driver);
    faulty *self = (faulty *)driver;
    return count_created(
        self->real->program_create(self->inner, steps, step_count, options, scratch_bytes, program));
}

static void program_destroy(ab_driver *driver, ab_program *program) {
    faulty *self = (faulty *)driver;
    self->real->program_destroy(self->inner, program);
    count_destroyed();
}

static ab_status executable_create(ab_driver *driver, ab_backend_stream *on, const ab_program *program,
                                   const ab_place *slots, size_t slot_count, bool for_blocking,
                                   ab_executable **executable) {
    ADMIT(driver);
    faulty *self = (faulty *)driver;
    return count_created(self->real->executable_create(self->inner, ((faulty_stream *)on)->inner, program,
                                                       slots, slot_count, for_blocking, executable));
}

static void executable_destroy(ab_driver *driver, ab_executable *executable) {
    faulty *self = (faulty *)driver;
    self->real->executable_destroy(self->inner, executable);
    count_destroyed();
}

// Under the lock, which it lets go of, so that blocking launches overlap as they really would.
static ab_status launch_and_wait(faulty *self, const work *item) {
    wait_while(self, &item->on->held, AB_NEVER);
    AB_TRY(check_ruin(self));
    ab_mutex_unlock(&self->lock);
    ab_status status = perform(self, item);
    ab_mutex_lock(&self->lock);
    return status;
}

static ab_status launch(ab_driver *driver, ab_backend_stream *on, const ab_launch *request) {
    ADMIT(driver);
    faulty *self = lock(driver);
    if (++self->launching > self->peak_launching)
        self->peak_launching = self->launching;
    self->at_gate++;
    ab_cond_broadcast(&self->changed);
    wait_while(self, &self->gate_closed, AB_NEVER);
    self->at_gate--;
    work item = {.kind = LAUNCH, .on = (faulty_stream *)on, .launch = *request};
    ab_status status = request->finished ? launch_and_wait(self, &item) : submit(self, item);
    self->launching--;
    return unlock(self, status);
}

static ab_backend wrap(const ab_backend *real) {
    return (ab_backend){
        .name = "faulty",
        .open = driver_open,
        .close = driver_close,
        .health = health,
        .buffer_create = buffer_create,
        .buffer_destroy = buffer_destroy,
        .stream_create = stream_create,
        .stream_destroy = stream_destroy,
        .stream_native = stream_native,
        .stream_copy = stream_copy,
        .stream_wait = stream_wait,
        .event_create = event_create,
        .event_destroy = event_destroy,
        .event_record = event_record,
        .event_wait = event_wait,
        .event_elapsed = event_elapsed,
        .supports = real->supports,
        .packed_size = packed_size,
        .pack = pack,
        .program_create = program_create,
        .program_destroy = program_destroy,
        .executable_create = real->executable_create ? executable_create : NULL,
        .executable_destroy = real->executable_destroy ? executable_destroy : NULL,
        .launch = launch,
    };
}

// Controls.

static ab_status open_over(const ab_backend *real, ab_backend *wrapped, const ab_device_options *options,
                           ab_device **device) {
    being_opened = real;
    if (!wrapped->name)
        *wrapped = wrap(real);
    return ab_device_create(wrapped, 0, options, device);
}

ab_status faulty_open(const char *name, const ab_device_options *options, ab_device **device) {
    const ab_backend *const backends[] = {&ab_cpu_backend, &ab_cuda_backend, &ab_vulkan_backend};
    static ab_backend wrapped[AB_COUNT_OF(backends)];
    size_t chosen = AB_COUNT_OF(backends) - 1;
    while (chosen > 0 && strcmp(backends[chosen]->name, name) != 0)
        chosen--;
    return open_over(backends[chosen], &wrapped[chosen], options, device);
}

ab_status faulty_open_mock(const ab_device_options *options, ab_device **device) {
    static ab_backend wrapped;
    return open_over(&mock_gpu_backend, &wrapped, options, device);
}

void faulty_hide_device_memory(ab_device *device) {
    faulty *self = lock(device->driver);
    self->hides_memory = true;
    unlock(self, AB_OK);
}

void faulty_exhaust_memory(ab_device *device) {
    faulty *self = lock(device->driver);
    self->is_full = true;
    unlock(self, AB_OK);
}

// A device that is really ruined touches no memory any more, so the real streams must be empty first.
static void drain(faulty *self, const faulty_stream *target) {
    ab_backend_event *end;
    if (self->real->event_create(self->inner, false, &end) != AB_OK ||
        self->real->event_record(self->inner, end, target->inner) != AB_OK ||
        self->real->event_wait(self->inner, end, AB_NEVER) != AB_OK)
        abort();
    self->real->event_destroy(self->inner, end);
}

void faulty_ruin(ab_device *device) {
    faulty *self = lock(device->driver);
    AB_LIST_FOR_EACH (link, &self->streams)
        drain(self, AB_CONTAINER_OF(link, faulty_stream, link));
    self->ruined = true;
    let_go(self);
    unlock(self, AB_OK);
}

void faulty_doom(ab_device *device) {
    faulty *self = lock(device->driver);
    self->is_doomed = true;
    unlock(self, AB_OK);
}

void faulty_hold_stream(ab_stream stream) {
    ab_stream_state *state;
    if (ab_stream_enter(stream, &state) != AB_OK)
        abort();
    faulty *self = lock(state->device->driver);
    ((faulty_stream *)state->backend_stream)->held = true;
    unlock(self, AB_OK);
    ab_stream_leave(state);
}

void faulty_hold_launches(ab_device *device) {
    faulty *self = lock(device->driver);
    self->gate_closed = true;
    unlock(self, AB_OK);
}

void faulty_resume(ab_device *device) {
    faulty *self = lock(device->driver);
    let_go(self);
    unlock(self, AB_OK);
}

bool faulty_await_launches(ab_device *device, int count, ab_timeout timeout) {
    ab_time deadline = ab_deadline(timeout);
    faulty *self = lock(device->driver);
    while (self->at_gate < count && ab_cond_wait(&self->changed, &self->lock, deadline)) {
    }
    bool arrived = self->at_gate >= count;
    unlock(self, AB_OK);
    return arrived;
}

int faulty_peak_launches(ab_device *device) {
    faulty *self = lock(device->driver);
    int peak = self->peak_launching;
    unlock(self, AB_OK);
    return peak;
}

long faulty_live_objects(void) {
    return atomic_load_explicit(&live_objects, memory_order_relaxed);
}

long faulty_calls(void) {
    return atomic_load_explicit(&calls, memory_order_relaxed);
}
