#include "lazy_backend.h"

#include "base/alloc.h"
#include "device/device.h"
#include "device/lifetime/create.h"

enum { MOST_DEVICES = 2, MOST_QUEUES = 6, MOST_WORK = 8 };
enum { BACKED_BYTES = 512 }; // of each buffer, since only the pages of a state are ever written

// The first `position` pieces of a stream's work.
typedef struct point {
    ab_backend_stream *stream;
    int position;
} point;

struct ab_backend_stream {
    struct {
        const void *memory;
        point awaited;
    } work[MOST_WORK];
    int enqueued, done;
    bool in_call;
};

struct ab_backend_event {
    point latest;
    int waiters;
};

static ab_backend_stream streams[MOST_QUEUES];
static int queue_count, live_objects;
static bool ruined;
// A driver is the flag that says whether it alone is ruined.
static bool drivers[MOST_DEVICES];
static int driver_count, open_drivers;

static void enter_driver(void) {
    REQUIRE(!explore_holds_lock() && !explore_is_exiting());
    explore_yield();
}

static ab_status health(ab_driver *driver) {
    return ruined || (driver && *(bool *)driver) ? AB_FAIL(AB_DEVICE_ERROR, "ruined") : AB_OK;
}

static ab_status enter_queue(ab_backend_stream *stream) {
    REQUIRE(!stream->in_call);
    stream->in_call = true;
    enter_driver();
    stream->in_call = false;
    return health(NULL);
}

static void enqueue(ab_backend_stream *stream, const void *memory, point awaited) {
    REQUIRE(stream->enqueued < MOST_WORK);
    stream->work[stream->enqueued].memory = memory;
    stream->work[stream->enqueued++].awaited = awaited;
}

static bool is_reached(point at) {
    return !at.stream || at.stream->done >= at.position;
}

static void reach(point at) {
    for (; !is_reached(at); at.stream->done++)
        reach(at.stream->work[at.stream->done].awaited);
}

static bool is_busy(const void *memory, const ab_backend_stream *except) {
    for (const ab_backend_stream *stream = streams; stream < streams + queue_count; stream++)
        for (int i = stream->done; i < stream->enqueued && stream != except; i++)
            if (stream->work[i].memory == memory)
                return true;
    return false;
}

static ab_status driver_open(int ordinal, int threads, ab_driver_info *info, ab_driver **driver) {
    (void)ordinal, (void)threads;
    *info = (ab_driver_info){.lanes = 1, .unified_memory = true, .computes_on_caller = true};
    REQUIRE(driver_count < MOST_DEVICES);
    *driver = (ab_driver *)&drivers[driver_count++];
    open_drivers++;
    live_objects++;
    return AB_OK;
}

static void driver_close(ab_driver *driver) {
    (void)driver;
    enter_driver();
    REQUIRE(--live_objects == --open_drivers);
}

static ab_status buffer_create(ab_driver *driver, ab_memory memory, size_t size, ab_buffer *buffer) {
    (void)driver, (void)memory;
    enter_driver();
    *buffer = (ab_buffer){.host = ab_alloc(1, BACKED_BYTES), .size = size};
    live_objects++;
    return AB_OK;
}

static void buffer_destroy(ab_driver *driver, ab_memory memory, const ab_buffer *buffer) {
    (void)driver, (void)memory;
    REQUIRE(!is_busy(buffer->host, NULL));
    enter_driver();
    ab_free(buffer->host);
    live_objects--;
}

static ab_status stream_create(ab_driver *driver, int priority, ab_backend_stream **stream) {
    (void)driver, (void)priority;
    enter_driver();
    REQUIRE(queue_count < MOST_QUEUES);
    *stream = &streams[queue_count++];
    live_objects++;
    return AB_OK;
}

static void stream_destroy(ab_driver *driver, ab_backend_stream *stream) {
    (void)driver;
    enter_queue(stream);
    reach((point){stream, stream->enqueued});
    live_objects--;
}

static void *stream_native(ab_backend_stream *stream) {
    return stream;
}

static ab_status stream_wait(ab_driver *driver, ab_backend_stream *stream, ab_backend_event *event) {
    (void)driver;
    AB_TRY(enter_queue(stream));
    enqueue(stream, NULL, event->latest);
    return AB_OK;
}

static ab_status event_create(ab_driver *driver, bool timed, ab_backend_event **event) {
    (void)timed;
    enter_driver();
    AB_TRY(health(driver));
    *event = AB_NEW(ab_backend_event);
    live_objects++;
    return AB_OK;
}

static void event_destroy(ab_driver *driver, ab_backend_event *event) {
    (void)driver;
    enter_driver();
    REQUIRE(event->waiters == 0);
    ab_free(event);
    live_objects--;
}

static ab_status event_record(ab_driver *driver, ab_backend_event *event, ab_backend_stream *stream) {
    (void)driver;
    AB_TRY(enter_queue(stream));
    REQUIRE(event->waiters == 0);
    event->latest = (point){stream, stream->enqueued};
    return AB_OK;
}

static ab_status event_wait(ab_driver *driver, ab_backend_event *event, ab_time deadline) {
    event->waiters++;
    enter_driver();
    event->waiters--;
    AB_TRY(health(driver));
    if (deadline == 0 && !is_reached(event->latest) && explore_choose(2) == 0)
        return AB_TIMED_OUT;
    reach(event->latest);
    return AB_OK;
}

// It stands in for both real ones.
const ab_backend ab_cuda_backend = {.name = "cuda"}, ab_vulkan_backend = {.name = "vulkan"};
const ab_backend ab_cpu_backend = {
    .name = "cpu",
    .open = driver_open,
    .close = driver_close,
    .health = health,
    .buffer_create = buffer_create,
    .buffer_destroy = buffer_destroy,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .stream_native = stream_native,
    .stream_wait = stream_wait,
    .event_create = event_create,
    .event_destroy = event_destroy,
    .event_record = event_record,
    .event_wait = event_wait,
};

ab_device *lazy_open(ab_device_options options) {
    ab_device *device;
    options.size = sizeof(options);
    REQUIRE_OK(ab_device_create(&ab_cpu_backend, 0, &options, &device));
    return device;
}

void lazy_require_closed(void) {
    explore_await_others();
    REQUIRE(live_objects == 0);
}

void lazy_ruin(void) {
    explore_yield();
    ruined = true;
}

void lazy_ruin_one(ab_device *device) {
    explore_yield();
    *(bool *)device->driver = true;
}

static ab_backend_stream *stream_of(ab_stream stream) {
    void *native;
    REQUIRE_OK(ab_stream_native(stream, &native));
    return native;
}

void lazy_launch(ab_stream stream, const void *memory) {
    enqueue(stream_of(stream), memory, (point){0});
}

bool lazy_is_busy(const void *memory, ab_stream except) {
    return is_busy(memory, except.id ? stream_of(except) : NULL);
}
